import os

import pytest

from tests.engine.host import Host
from tests.postgres import Postgres, binaries


@pytest.fixture(scope="session")
def postgres():
    if binaries() is None and not os.environ.get("CI"):
        pytest.skip("PostgreSQL's server programs are not installed")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def host(tmp_path, store):
    """A host on each of the two stores."""
    with Host(tmp_path, store) as host:
        yield host


@pytest.fixture
def local(tmp_path):
    """A host on SQLite alone, for behaviour that the store has no part in."""
    with Host(tmp_path, f"sqlite:///{tmp_path}/store.db") as host:
        yield host
