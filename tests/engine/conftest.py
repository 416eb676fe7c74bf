import os
from contextlib import closing

import pytest

from policyengine.store import open_store
from tests.engine.host import Host
from tests.postgres import Pgbouncer, Postgres, binaries, pgbouncer_program


def start_postgres():
    if binaries() is None and not os.environ.get("CI"):
        pytest.skip("PostgreSQL's server programs are not installed")
    return Postgres()


@pytest.fixture(scope="session")
def postgres():
    with start_postgres() as server:
        yield server


@pytest.fixture
def own_postgres():
    """A server to crash. Recovery syncs every file, so with the other tests' databases it can take minutes."""
    with start_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    if pgbouncer_program() is None and not os.environ.get("CI"):
        pytest.skip("pgbouncer is not installed")
    with Pgbouncer(postgres) as pooler:
        yield pooler


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue(request.param).new_database()


@pytest.fixture
def database(store):
    """A connection to the same store as `host`, for what the public API does not show."""
    with closing(open_store(store, 30, 2)) as database:
        yield database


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
