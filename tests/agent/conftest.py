import pytest

from tests.agent.shop import Shop


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    yield shop
    for engine in shop.engines:
        engine.close()
