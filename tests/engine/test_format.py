"""A store written by each release must open, whole, in every later release.

`python -m tests.engine.test_format` dumps the current schema into `stores/`, as `vN` for N migrations. Never rewrite a
released one.
"""

import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from policyengine import PolicyError
from policyengine.store import migrations
from policyengine.store.base import TABLES
from tests.engine.host import Host, in_processes, raising
from tests.engine.test_store import connect
from tests.postgres import Postgres, binaries

STORES = Path(__file__).parent / "stores"
CURRENT = f"v{len(migrations.MIGRATIONS)}"
POLICY = """
    defer: {rare: {tools: [refund, cancel], mode: always}}
    idempotency: {once: {tools: refund, key: args.order, inject: key}}
    limits: {daily: {tools: refund, per: session.user, amount: args.amount, max: 100, window: 24h, count: effects}}
    state: {orders: {tools: get_order, key: args.order, value: "{'at': now, 'order': result.order}"}}
    deny: {unread: {tools: cancel, when: 'state.orders[args.order].at > now'}}
    approve: {all: {tools: pay}}
"""


def write(host):
    session = host.session(POLICY)
    session.new_request("request-1")
    session.tools(deferral="append")
    session.call("tool_search", {"query": "select:refund"})
    session.call("get_order", {"order": "A"})
    session.call("refund", {"order": "A", "amount": 60.5}, handler=lambda **_: "refunded")
    session.call("refund", {"order": "B", "amount": 30}, handler=raising(TimeoutError()))
    approved, rejected, _ = (session.call("pay", {"amount": amount}).approval for amount in (1, 2, 3))
    host.engine.approvals.approve(approved, by="ben")
    host.engine.approvals.reject(rejected, by="ben", comment="No.")


def restore(store, name):
    with connect(store) as connection:
        if store.startswith("sqlite"):
            connection.executescript((STORES / f"{name}.sqlite.sql").read_text())
        else:
            connection.execute((STORES / f"{name}.postgres.sql").read_text())


@pytest.mark.parametrize("name", sorted({CURRENT} | {file.name.partition(".")[0] for file in STORES.iterdir()}))
def test_a_stored_schema_opens_whole(host, name):
    restore(host.store, name)
    session = host.session(POLICY.replace("defer: {rare: {tools: [refund, cancel], mode: always}}", ""))
    assert session.request == "request-1"
    names = [tool["name"] for tool in session.tools(deferral="append")]
    assert names == ["get_order", "pay", "send", "tool_search", "refund"]
    assert [session.decide("cancel", {"order": order}).effect for order in "AB"] == ["allow", "deny"]
    assert session.call("refund", {"order": "A", "amount": 60.5}).result == "refunded"
    assert session.call("refund", {"order": "B", "amount": 30}).status == "unknown"
    assert [session.decide("refund", {"order": "C", "amount": it}).effect for it in (9.5, 9.6)] == ["allow", "deny"]
    [unknown], [waiting] = host.engine.keys.unknown(), host.engine.approvals.pending()
    host.engine.keys.resolve(unknown.key, happened=False, by="ops")
    assert session.call("refund", {"order": "C", "amount": 39.5}).status == "ok"
    assert [session.call("pay", {"amount": amount}).status for amount in (1, 2, 3)] == ["ok", "denied", "pending"]
    host.engine.approvals.approve(waiting.id, by="ben")
    assert session.resume(waiting.id).status == "ok"


def test_concurrent_workers_migrate_once(host):
    restore(host.store, "v1")
    host.write(POLICY)
    assert in_processes(6, lambda: host.session(store_timeout="30s").request) == ["request-1"] * 6


def test_a_migration_that_fails_changes_nothing(host, monkeypatch):
    host.load(POLICY)
    released = migrations.MIGRATIONS
    create = "CREATE TABLE pe_later (id TEXT)"
    monkeypatch.setattr(migrations, "MIGRATIONS", (*released, (create, "SELECT * FROM pe_missing")))
    with pytest.raises(PolicyError, match="could not be created or migrated"):
        host.load()
    monkeypatch.setattr(migrations, "MIGRATIONS", (*released, (create,)))
    host.load()


def test_a_store_with_a_later_release_s_additions_opens_and_keeps_them(host, monkeypatch):
    later = (*migrations.MIGRATIONS, ("CREATE TABLE pe_later (id TEXT)",))
    statuses = []
    for steps in (later, migrations.MIGRATIONS, later):
        monkeypatch.setattr(migrations, "MIGRATIONS", steps)
        statuses.append(host.session(POLICY).call("refund", {"order": "A", "amount": 1}).status)
    assert statuses == ["ok", "duplicate", "duplicate"]


def test_the_schema_still_suits_release_0_1_0(database):
    """That release refuses a later `version`, and inserts into these tables without naming their columns."""
    assert database("SELECT value FROM pe_meta WHERE name = 'version'") == [(1,)]
    widths = {"meta": 2, "sessions": 6, "locks": 3, "offers": 2, "views": 5, "warm": 5, "state": 6}
    with database.transaction() as sql:
        for table, width in widths.items():
            [row] = sql(f"INSERT INTO pe_{table} VALUES ({', '.join(['0'] * width)}) RETURNING *")
            assert len(row) == width


def test_every_table_is_listed(local):
    local.load("")
    with connect(local.store) as connection:
        names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    assert names == {*TABLES, "pe_meta"}


def dump():
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        for store in (sqlite := f"sqlite:///{folder}/store.db", server.url()):
            with Host(Path(folder), store) as host:
                write(host)
        with connect(sqlite) as connection:
            (STORES / f"{CURRENT}.sqlite.sql").write_text("\n".join(connection.iterdump()) + "\n")
        text = subprocess.check_output([binaries() / "pg_dump", "--inserts", "--no-owner", server.url()], text=True)
        (STORES / f"{CURRENT}.postgres.sql").write_text(re.sub(r"(?m)^(--|\\|SET |SELECT |$).*\n", "", text))


if __name__ == "__main__":
    dump()
