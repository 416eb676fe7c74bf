"""What pruning removes and keeps, and when it runs."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from policyengine import SessionError
from policyengine.store import limits, locks, open_store, retention, sessions
from policyengine.store.base import TABLES
from policyengine.store.retention import SWEEP_INTERVAL, Retention
from tests.engine.host import raising
from tests.engine.test_store import KEYED, A, connect
from tests.engine.test_windows import reserve

DAY = 24 * 3600 * 10**6
FLAGGED = """
    state:
      private: {tools: get_order, value: 'true'}
      note: {tools: cancel, value: args.order}
      seen: {tools: cancel, key: args.order, value: 'true'}
    deny:
      leak: {tools: send, when: has(state.private) && state.private}
      remembered: {tools: pay, when: "has(state.note) || 'A' in state.seen"}
"""


def count(database, table):
    return database(f"SELECT count(*) FROM {table}")[0][0]


def add_idle_sessions(database):
    """Add one session to each of the 256 ranges."""
    with database.transaction() as sql:
        for number in range(256):
            sessions.touch(sql, f"{number:02x}00", "shop", "ana", "request", 0)


def run_briefly(database, now):
    schedule = Retention(database, "shop", 30 * DAY, lambda: now)
    schedule.poll()
    schedule.close()


@pytest.fixture
def unhurried(monkeypatch):
    monkeypatch.setattr(retention, "CLOSE_TIMEOUT_SECONDS", 50)


@pytest.mark.parametrize("handler", [None, raising(TimeoutError())], ids=["set", "in doubt"])
def test_a_flag_and_its_owner_outlive_retention(host, handler):
    session = host.session(FLAGGED)
    session.call("get_order", A, handler=handler)
    session.call("cancel", A)
    assert session.call("pay", {"amount": 1}).rule == "deny.remembered"
    for _ in range(2):
        host.wait(days=31)
        host.engine.prune()
    with pytest.raises(SessionError, match="another user"):
        host.load().session("chat", user="eve")
    resumed = host.session()
    assert resumed.call("send").rule == "deny.leak"
    assert resumed.call("pay", {"amount": 1}).status == "ok"


def test_a_session_with_no_flag_goes_whole(host, database):
    session = host.session(FLAGGED)
    session.tools()
    session.call("cancel", A)
    host.wait(days=31)
    host.engine.prune()
    assert [count(database, table) for table in ("pe_sessions", "pe_state", "pe_views", "pe_offers")] == [0] * 4


def test_a_per_session_limit_goes_with_its_session(database, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REWRITTEN", 0)
    with database.transaction() as sql:
        for session in ("0a", "0b", "0c"):
            sessions.touch(sql, session, "shop", "ana", "request", 0)
        reserve(sql, 1, 0, "1a")  # as release 0.1.0 wrote it
        refunded = reserve(sql, 1, 0, "1a", session="0a")
        reserve(sql, 1, 0, "1a", session="0a")
        limits.refund(sql, refunded)
        reserve(sql, 1, 0, "1b", window=90 * DAY, session="0b")  # still inside its window
        reserve(sql, 1, 20 * DAY, "1c", session="0c")  # used recently
        reserve(sql, 1, 0, "1d")  # not per session
    Retention(database, "shop", 30 * DAY, lambda: 31 * DAY).prune()
    assert database("SELECT bucket FROM pe_limits ORDER BY bucket") == [("1b",), ("1c",), ("1d",)]
    assert database("SELECT id FROM pe_sessions ORDER BY id") == [("0b",), ("0c",)]


def test_pruning_leaves_another_policy_s_records(host, database):
    rules = "approve: {ask: {tools: pay}}\nlimits: {cap: {tools: cancel, max: 9, window: 1m}}\n"
    session = host.session(KEYED + rules + "state: {note: {tools: cancel, value: args.order}}")
    session.tools()
    session.call("cancel", A)
    session.call("pay", {"amount": 1})
    with database.transaction() as sql:
        locks.acquire(sql, sql("SELECT id FROM pe_sessions")[0][0], "stalled call", "", 0, 1)
    tables = [table for table in TABLES if count(database, table)]
    far_future = 100_000 * DAY
    Retention(database, "other", DAY, lambda: far_future).prune()
    assert [count(database, table) for table in tables] == [1] * 8
    Retention(database, "shop", DAY, lambda: far_future).prune()
    assert [count(database, table) for table in tables] == [0] * 8


def test_one_sweep_runs_in_each_interval(database, unhurried):
    run_briefly(database, 40 * DAY)
    add_idle_sessions(database)
    run_briefly(database, 40 * DAY + SWEEP_INTERVAL - 1)
    assert count(database, "pe_sessions") == 256
    run_briefly(database, 40 * DAY + SWEEP_INTERVAL)
    assert count(database, "pe_sessions") == 0


def test_a_fast_clock_does_not_postpone_sweeps(database, unhurried):
    run_briefly(database, 4000 * DAY)
    add_idle_sessions(database)
    run_briefly(database, 40 * DAY)
    assert count(database, "pe_sessions") == 0


def test_the_next_process_resumes_an_interrupted_sweep(local, unhurried):
    with closing(open_store(local.store, 30, 1)) as database, connect(local.store) as connection:
        run_briefly(database, 0)
        add_idle_sessions(database)
        fail = "WHEN old.id = '8000' BEGIN SELECT raise(FAIL, 'interrupted'); END"
        connection.execute(f"CREATE TRIGGER halfway BEFORE DELETE ON pe_sessions {fail}")
        run_briefly(database, 40 * DAY)
        assert count(database, "pe_sessions") == 128
        connection.execute("DROP TRIGGER halfway")
        run_briefly(database, 40 * DAY + 1)
        assert count(database, "pe_sessions") == 0


def test_a_program_that_exits_without_closing_finishes_its_sweep(store, database):
    run_briefly(database, 0)
    add_idle_sessions(database)
    program = (
        "import sys; from policyengine.store import open_store, retention; retention.CLOSE_TIMEOUT_SECONDS = 50; "
        f"retention.Retention(open_store(sys.argv[1], 30, 1), 'shop', {DAY}, lambda: {40 * DAY}).poll()"
    )
    subprocess.run([sys.executable, "-c", program, store], check=True)
    assert count(database, "pe_sessions") == 0


def test_pruned_text_is_not_left_in_sqlite_s_files(local):
    session = local.session(KEYED)
    for order in range(200):
        session.call("cancel", {"order": str(order)}, handler=lambda order: "confidential " * (1 + 3 * int(order)))

    def copies():  # in another process, because closing a file here would drop this one's locks on it
        files = [str(file) for file in local.folder.glob("store.db*")]
        return subprocess.check_output(["cat", *files]).count(b"confidential")

    assert copies()
    local.wait(days=31)
    local.engine.prune()
    assert copies() == 0


def test_pruning_visits_each_approval_once(local, monkeypatch):
    steps = []
    real_connect = sqlite3.connect

    def counting(*args, **options):
        connection = real_connect(*args, **options)
        connection.set_progress_handler(lambda: steps.append(1), 100)
        return connection

    monkeypatch.setattr(sqlite3, "connect", counting)
    with closing(open_store(local.store, 30, 1)) as database:
        with database.transaction() as sql:
            for number in range(2560):
                columns = "id, policy, topic, status, expires, updated, body"
                row = f"INSERT INTO pe_approvals ({columns}) VALUES (?, 'shop', 'topic', 'used', 0, ?, '{{}}')"
                sql(row, f"{number % 256:02x}{number}", 40 * DAY)
        steps.clear()
        Retention(database, "shop", 30 * DAY, lambda: 40 * DAY).prune()
        assert count(database, "pe_approvals") == 2560
    assert 0 < len(steps) * 100 < 2560 * 50  # a scan for each range would take at least 256 steps a record
