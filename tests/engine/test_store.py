import asyncio
import resource
import signal
import sqlite3
import time
from contextlib import closing, contextmanager

import psycopg
import pytest

from policyengine import PolicyError
from tests.engine.host import Host, in_processes

KEYED = "idempotency: {once: {tools: cancel, key: args.order}}\n"
A = {"order": "A"}


def connect(store):
    if store.startswith("sqlite"):
        return closing(sqlite3.connect(store.removeprefix("sqlite:///"), isolation_level=None, check_same_thread=False))
    return psycopg.connect(store, autocommit=True)


@contextmanager
def locked(store):
    with connect(store) as connection:
        connection.execute("BEGIN EXCLUSIVE" if store.startswith("sqlite") else "BEGIN; LOCK pe_keys, pe_sessions")
        yield
        connection.execute("ROLLBACK")


def eventually(check):
    deadline = time.monotonic() + 30
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_racing_workers_create_the_tables_once(host):
    host.write(KEYED)
    assert sorted(in_processes(6, lambda: host.session().call("cancel", A).status)) == ["duplicate"] * 5 + ["ok"]


def test_a_newer_store_is_refused(host):
    host.load("")
    with connect(host.store) as connection:
        connection.execute("UPDATE pe_meta SET value = 2 WHERE name = 'version'")
    with pytest.raises(PolicyError, match="format version 2, newer"):
        host.load()


def test_a_locked_store_denies_only_the_calls_that_need_it(host):
    session = host.session(KEYED + "limits: {watch: {tools: send, max: 9, observe: true}}", store_timeout="0.3s")
    with locked(host.store):
        outcome = session.call("cancel", A)
        assert (outcome.status, outcome.rule) == ("denied", "store")
        assert "the store is unavailable" in outcome.text
        assert session.call("send").status == "ok"
        stranger = host.engine.session("late", user="eve")
        assert stranger.call("pay", {"amount": 1}).status == "ok"
    host.engine.session("late", user="ana")
    assert "another user" in stranger.call("cancel", A).text
    assert session.call("cancel", A).status == "ok"


def test_an_outcome_that_cannot_be_recorded_is_recorded_later(host):
    session, lock = host.session(KEYED, store_timeout="0.3s"), locked(host.store)
    outcome = session.call("cancel", A, handler=lambda order: lock.__enter__() or "cancelled")
    lock.__exit__(None, None, None)
    assert (outcome.status, outcome.recorded) == ("ok", False)
    assert session.call("cancel", A).result == "cancelled"


def test_waiting_for_the_store_never_blocks_the_event_loop(host):
    session = host.session(KEYED, store_timeout="20s")

    async def main():
        with locked(host.store):  # only the loop can release this, so a wait on the loop would time out
            waiting = asyncio.gather(
                session.acall("cancel", A), session.anew_request(), host.engine.asession(user="ben"), session.atools()
            )
            await asyncio.sleep(0.2)
        return (await waiting)[0].status

    assert asyncio.run(main()) == "ok"


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o600), (0o664, 0o600), (0o640, 0o600), (0o660, 0o660)])
def test_an_existing_sqlite_store_is_made_private_unless_shared_with_its_group(local, before, after):
    local.session(KEYED).call("cancel", A)
    files = [local.folder / f"store.db{suffix}" for suffix in ("", "-wal", "-shm")]
    for file in files:
        file.chmod(before)
    assert local.session().call("cancel", A).status == "duplicate"
    assert [file.stat().st_mode & 0o777 for file in files] == [after] * 3


def test_a_full_disk_denies_and_then_recovers(local):
    def work():
        session = local.session(KEYED, audit="off")
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, ((local.folder / "store.db-wal").stat().st_size, before[1]))
        full = session.call("cancel", A)
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        return full.status, full.rule, session.call("cancel", A).status

    assert in_processes(1, work) == [("denied", "store", "ok")]
    assert len(local.ran) == 1


def test_a_disk_that_fills_in_the_middle_of_a_line_leaves_the_log_readable(local):
    session = local.session("", store="memory")

    def work():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (local.log.stat().st_size + 50, resource.RLIM_INFINITY))
        return session.call("send").rule

    assert in_processes(1, work) == ["audit"]
    session.call("send")
    assert [event["event"] for event in local.events()] == ["policy_loaded", "decision", "outcome"]


def test_the_engine_outlives_a_postgres_crash(own_postgres, tmp_path):
    with Host(tmp_path, own_postgres.new_database()) as host:
        session = host.session(KEYED, store_timeout="1s")
        session.call_all([("cancel", {"order": order}) for order in "ABCDEFGH"])
        own_postgres.stop()
        try:
            assert (session.call("cancel", A).rule, session.call("send").status) == ("store", "ok")
        finally:
            own_postgres.start()
        eventually(lambda: session.call("cancel", A).status == "duplicate")
        own_postgres.stop()
        own_postgres.start()
        assert session.call("cancel", A).status == "duplicate"


def test_a_postgres_url_that_does_not_work_says_why_at_load(postgres, tmp_path):
    with pytest.raises(PolicyError, match='database "missing" does not exist'):
        Host(tmp_path, postgres.url("missing")).load("", store_timeout="1s")
