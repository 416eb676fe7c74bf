"""PostgreSQL as it is deployed: behind a pooler, with a restricted role, or stalled."""

import os
import signal
import socket
import uuid
from contextlib import contextmanager

import psycopg
import pytest

from policyengine import PolicyError, StoreError
from tests.engine.host import Host, in_processes, in_threads
from tests.engine.test_format import restore
from tests.engine.test_store import KEYED, A, connect, eventually, locked

behind_pgbouncer = pytest.mark.parametrize("store", ["pgbouncer"], indirect=True)
on_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)


def backends(connection, condition="true"):
    others = "datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
    return [pid for (pid,) in connection.execute(f"SELECT pid FROM pg_stat_activity WHERE {others} AND {condition}")]


@contextmanager
def stalled(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def as_new_role(store):
    """Return the store's URL for a role that can use the existing tables, but not create or alter any."""
    role = f"role_{uuid.uuid4().hex}"
    with connect(store) as connection:
        connection.execute(f"CREATE ROLE {role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        connection.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
        connection.execute(f"ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO {role}")
    return store.replace("user=postgres", f"user={role}")


@behind_pgbouncer
def test_each_key_runs_once_behind_a_transaction_pooler(host):
    host.write(KEYED + "limits: {cap: {tools: cancel, per: session.user, max: 15, window: 1h}}")

    def work():
        session = host.session(store_timeout="30s")
        return [session.call("cancel", {"order": str(order)}).status for order in range(20)]

    statuses = [status for batch in in_processes(6, work) for status in batch]
    assert [statuses.count(status) for status in ("ok", "duplicate", "denied")] == [15, 75, 30]
    assert sorted(int(args["order"]) for _, args in host.ran) == list(range(15))


@behind_pgbouncer
def test_nothing_is_left_on_a_pooler_s_server_connections(host):
    session = host.session(KEYED)
    assert {session.call("cancel", {"order": str(order)}).status for order in range(10)} == {"ok"}
    with connect(host.store) as connection:
        for _ in range(4):
            leftovers = (
                "SELECT name FROM pg_prepared_statements UNION SELECT name FROM pg_settings "
                "WHERE source = 'session' AND name NOT IN ('client_encoding', 'application_name')"
            )
            assert connection.execute(leftovers, prepare=False).fetchall() == []


@behind_pgbouncer
def test_a_stalled_pooler_denies_and_then_recovers(host, pgbouncer):
    session = host.session(KEYED, store_timeout="1s")
    with stalled(pgbouncer.process.pid):
        assert in_threads(3, lambda: session.call("cancel", A).rule) == ["store"] * 3
        with pytest.raises(StoreError):
            session.new_request()
        with pytest.raises(PolicyError, match="did not answer"):
            host.load(store_timeout="0.2s")
    eventually(lambda: session.call("cancel", A).status == "ok")
    assert len(host.ran) == 1


@behind_pgbouncer
def test_a_stall_during_a_call_leaves_its_outcome_to_be_recorded_later(host, pgbouncer):
    session = host.session(KEYED, store_timeout="1s")
    stall = stalled(pgbouncer.process.pid)
    try:
        outcome = session.call("cancel", A, handler=lambda order: stall.__enter__() or "cancelled")
    finally:
        stall.__exit__(None, None, None)
    assert (outcome.status, outcome.recorded) == ("ok", False)
    eventually(lambda: session.call("cancel", A).result == "cancelled")


def test_a_server_that_accepts_and_never_answers_fails_the_load(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = Host(tmp_path, f"postgresql://postgres@127.0.0.1:{listener.getsockname()[1]}/any")
        with pytest.raises(PolicyError, match="did not answer within `store_timeout`"):
            host.load("", store_timeout="0.2s")


@on_postgres
def test_a_read_that_times_out_does_not_stay_waiting_on_the_server(host):
    engine = host.load(KEYED, store_timeout="1s")
    with locked(host.store), connect(host.store) as connection:
        with pytest.raises(StoreError):
            engine.keys.count()
        eventually(lambda: not backends(connection, "wait_event_type = 'Lock'"))


@on_postgres
def test_a_role_that_cannot_create_tables_opens_an_existing_store(host):
    host.load(KEYED)
    session = host.session(store=as_new_role(host.store))
    assert [session.call("cancel", A).status for _ in range(2)] == ["ok", "duplicate"]
    host.engine.prune()


@on_postgres
def test_a_role_that_cannot_migrate_is_told_what_to_do(host):
    restore(host.store, "v1")
    restricted = as_new_role(host.store)
    with pytest.raises(PolicyError, match=r"must be owner of table.*start this release once as their owner"):
        host.load(KEYED, store=restricted)
    host.load()
    assert host.session(store=restricted).call("cancel", A).status == "ok"


def test_a_sql_ascii_database_works(postgres, tmp_path):
    with Host(tmp_path, postgres.new_database("TEMPLATE template0 ENCODING 'SQL_ASCII' LOCALE 'C'")) as host:
        engine = host.load(KEYED)
        statuses = [engine.session("chat", user="zoë 李").call("cancel", A).status for _ in range(2)]
        assert statuses == ["ok", "duplicate"]


@on_postgres
def test_connections_are_bounded_by_store_pool_and_close_when_idle(host, monkeypatch):
    monkeypatch.setattr("policyengine.store.postgres.MAX_IDLE_SECONDS", 0.3)
    session = host.session(KEYED, store_pool=2, store_timeout="30s")
    with psycopg.connect(host.store, autocommit=True) as connection:
        session.call_all([("cancel", {"order": str(order)}) for order in range(16)])
        assert len(backends(connection)) <= 2
        eventually(lambda: not backends(connection))
    assert session.call("cancel", A).status == "ok"
