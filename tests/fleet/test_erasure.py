import pytest

from policyengine import SessionError
from policyengine.store.base import TABLES
from tests.engine.host import Host, raising
from tests.fleet.support import command

POLICY = """
    idempotency: {once: {tools: [refund, cancel], key: args.order, shared: true}}
    limits: {cap: {tools: refund, per: session.user, max: 200}}
    state: {orders: {tools: [get_order, cancel], key: args.order, value: result}}
    approve: {all: {tools: pay, message: 'Pay for ${args.reason}?', when: has(args.reason)}}
"""


@pytest.fixture(autouse=True)
def no_wait(monkeypatch):
    monkeypatch.setattr("policyengine.engine.STALE_AFTER", 0)


def stored(host, database):
    rows = repr([database(f"SELECT * FROM {table}") for table in TABLES]).encode()
    return rows + b"".join(file.read_bytes() for file in host.folder.glob("store.db*"))


def test_the_user_s_data_is_gone_and_their_keyed_calls_still_do_not_run_again(host, database, capsys):
    engine = host.load(POLICY, clock=None)
    ana, ben = engine.session("private-chat", user="ana"), engine.session("other", user="ben")
    ana.new_request("private-request")
    ana.tools()
    for number in range(40):  # enough to split pages
        ana.call("get_order", {"order": f"private-{number}" * 20})
        ana.call("refund", {"order": f"private-{number}", "amount": 1})
        ben.call("refund", {"order": f"kept-{number}", "amount": 1})
    ana.call("cancel", {"order": "private-unknown"}, handler=raising(TimeoutError()))
    waiting, used, rejected = (ana.call("pay", {"amount": n, "reason": "private"}).approval for n in range(3))
    engine.approvals.approve(used, by="ben")
    ana.resume(used)
    engine.approvals.reject(rejected, by="ben", comment="A private matter.")
    engine.approvals.reject(ben.call("pay", {"amount": 1, "reason": "kept"}).approval, by="ana", comment="private")
    ran = host.ran

    assert command(capsys, host, "erase", "--user", "ana", "--by", "ops")[0] == 0

    assert b"private" not in stored(host, database)
    assert engine.approvals.pending() == []
    assert (host.events("approval")[-1]["approval"], host.events("user_erased")[0]["by"]) == (waiting, "ops")
    assert ana.call("send").status == "denied"
    with pytest.raises(SessionError, match="erased"):
        engine.session("private-chat", user="ana")
    again = engine.session(user="ana")
    repeat = again.call("refund", {"order": "private-1", "amount": 1})
    assert (repeat.status, repeat.result) == ("duplicate", None)
    assert again.call("cancel", {"order": "private-unknown"}).status == "unknown"
    assert ben.call("refund", {"order": "kept-1", "amount": 1}).result["order"] == "kept-1"
    assert host.ran == ran


def test_labels_sources_messages_and_remembered_answers_are_erased(host, database):
    session = host.session(
        """
        facts: {team: {type: string}}
        labels: {untrusted: {tools: get_order}}
        sources: {orders: {tools: get_order, values: '[args.order]'}}
        approve:
          new:
            tools: send
            when: "'untrusted' in session.labels && has(args.to) && !cameFrom(args.to, ['user', 'orders'])"
            by: facts.team != approver.id
            remember: {key: session.id + 'private', for: 1h}
    """,
        facts={"team": "private-team"},
    )
    session.new_request(text="Write to private@example.com.")
    session.call("get_order", {"order": "private-order"})
    host.engine.approvals.approve(session.call("send", {"to": "private-other"}).approval, by="ben", remember=True)
    assert session.call("send", {"to": "private-third"}).status == "ok"
    host.engine.erase("ana", by="ops")
    assert b"private" not in stored(host, database)
    assert [table for table in TABLES if database(f"SELECT 1 FROM {table}") and table != "pe_workers"] == [
        "pe_sessions"
    ]


def test_a_call_that_is_running_stores_nothing_when_it_ends(host, database):
    session = host.session(POLICY)

    def handler(order):
        host.engine.erase("ana", by="ops")
        return "private result"

    session.call("cancel", {"order": "private"}, handler=handler)
    assert b"private" not in stored(host, database)
    assert host.engine.session(user="ana").call("cancel", {"order": "private"}).status == "unknown"


def test_quotas_and_blocks_stay_and_an_erased_session_outlives_retention(local):
    session = local.session("limits: {one: {tools: send, per: session.user, max: 1}}")
    session.call("send")
    local.engine.blocks.add(tool="pay", user="ana", by="ops")
    assert local.engine.erase("ana", by="ops").sessions == 1
    assert session.call("cancel", {"order": "A"}).rule == "blocked"
    again = local.engine.session(user="ana")
    assert (again.call("send").rule, again.call("pay", {"amount": 1}).rule) == ("limits.one", "blocked")
    local.wait(days=400)
    local.engine.prune()
    with pytest.raises(SessionError, match="erased"):
        local.engine.session("chat", user="ben")


def test_every_policy_is_covered_unless_one_is_named(local):
    local.session("")
    with Host(local.folder, local.store, "other") as other:
        other.session("")
        assert other.engine.erase("ana", by="ops", name="other").sessions == 1
        local.engine.session("chat", user="ana")
        assert other.engine.erase("ana", by="ops").sessions == 1
