import uuid

import pytest

from tests.api.kit import serving, write_deployment


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server, shared by the tests that do not change it."""
    with serving(write_deployment(tmp_path_factory.mktemp("api"), "metrics: true\n")) as running:
        yield running


@pytest.fixture
def session():
    return {"id": uuid.uuid4().hex, "user": "ana", "scopes": ["pay"]}
