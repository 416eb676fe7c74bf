import pytest

from tests.hook.kit import Machine


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        yield machine


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One engine for the tests that change no file. Starting one takes a second."""
    with Machine(tmp_path_factory.mktemp("home")) as machine:
        yield machine
