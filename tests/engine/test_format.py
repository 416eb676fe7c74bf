"""A store written by each released format version must open, whole, in every later release.

`python -m tests.engine.test_format` dumps the current version into `stores/`. Never rewrite a released one.
"""

import re
import subprocess
import tempfile
from pathlib import Path

from policyengine.store.migrations import VERSION
from tests.engine.host import Host, raising
from tests.engine.test_store import connect
from tests.postgres import Postgres, binaries

STORES = Path(__file__).parent / "stores"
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


def test_a_version_1_store_opens_whole(host):
    sqlite = host.store.startswith("sqlite")
    with connect(host.store) as connection:
        script = (STORES / f"v1.{'sqlite' if sqlite else 'postgres'}.sql").read_text()
        (connection.executescript if sqlite else connection.execute)(script)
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


def dump():
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        for store in (sqlite := f"sqlite:///{folder}/store.db", server.url()):
            with Host(Path(folder), store) as host:
                write(host)
        with connect(sqlite) as connection:
            (STORES / f"v{VERSION}.sqlite.sql").write_text("\n".join(connection.iterdump()) + "\n")
        text = subprocess.check_output([binaries() / "pg_dump", "--inserts", "--no-owner", server.url()], text=True)
        (STORES / f"v{VERSION}.postgres.sql").write_text(re.sub(r"(?m)^(--|\\|SET |SELECT |$).*\n", "", text))


if __name__ == "__main__":
    dump()
