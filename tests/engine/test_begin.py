"""`begin` and `finish`, for a host that runs its tools itself."""

import asyncio

import pytest

from policyengine import SessionError
from tests.engine.host import TOOLS, in_processes, in_threads
from tests.engine.test_store import connect

KEYED = "idempotency: {once: {tools: refund, key: args.order, inject: key}}\n"
CAPPED = "limits: {cap: {tools: refund, amount: args.amount, max: 10, count: effects}}\n"
READ_FIRST = """
state: {orders: {tools: get_order, key: args.order, value: result.status}}
deny:
  unpaid:
    tools: refund
    when: "!(args.order in state.orders) || state.orders[args.order] != 'paid'"
    message: No.
"""
A, REFUND = {"order": "A"}, {"order": "A", "amount": 10}


def test_a_call_begins_on_one_worker_and_finishes_on_another(host):
    started = host.session(KEYED).begin("refund", REFUND)
    assert (started.status, started.is_error, started.args.keys()) == ("started", False, {"order", "amount", "key"})
    [text] = in_processes(1, lambda: host.session().finish(started.call, result={"id": 7}).text)
    assert (text, host.session().begin("refund", REFUND).result, host.ran) == ('{"id":7}', {"id": 7}, [])
    assert [event["call"] for event in host.events("outcome")] == [started.call]


def test_begin_refuses_and_searches_as_call_does(local):
    session = local.session("deny: {no: {tools: pay}}")
    assert [session.begin(name, {"amount": 1}).rule for name in ("pay", "refund")] == ["deny.no", "schema"]
    assert session.begin("tool_search", {"query": "pay"}).status == "ok"


def test_a_ticket_starts_a_call_once_and_then_reports_on_it(host):
    session = host.session("")
    outcomes = in_threads(6, lambda: session.begin("send", ticket="t"))
    assert sorted(outcome.status for outcome in outcomes) == ["pending"] * 5 + ["started"]
    host.wait(minutes=5)
    assert session.begin("send", ticket="t").status == "unknown"
    session.finish(outcomes[0].call, result="Sent.")
    assert session.begin("send", ticket="t").text == "Sent."


def test_a_ticket_that_cannot_be_looked_up_says_that_its_call_may_have_run(host):
    session = host.session("")
    session.begin("send", ticket="t")
    with connect(host.store) as connection:
        connection.execute("DROP TABLE pe_calls")
    retry = session.begin("send", ticket="t")
    assert retry.errored and "may have run" in retry.text


def test_a_ticket_resumes_after_approval(host):
    session = host.session("approve: {all: {tools: send}}")
    id = session.begin("send", ticket="t").approval
    host.engine.approvals.approve(id, by="ben")
    started = asyncio.run(session.abegin("send", ticket="t"))
    assert asyncio.run(session.afinish(started.call, result="Sent.")).approval == id
    assert (session.begin("send", ticket="t").text, session.resume(id).status) == ("Sent.", "duplicate")


def test_a_second_finish_gets_the_first_ones_outcome(host):
    session = host.session(KEYED)
    call, results = session.begin("refund", REFUND).call, iter(range(4))
    assert len({outcome.result for outcome in in_threads(4, lambda: session.finish(call, result=next(results)))}) == 1
    assert len(host.events("outcome")) == 1


@pytest.mark.parametrize("call", [None, "nope", "\0"])
def test_only_its_own_session_can_finish_a_call(host, call):
    started = host.session("").begin("send")
    with pytest.raises(SessionError, match="no call"):
        host.engine.session(user="ana").finish(call or started.call)


@pytest.mark.parametrize(
    ("nothing_happened", "status", "again"), [(True, "failed", "started"), (False, "unknown", "unknown")]
)
def test_only_a_definite_failure_frees_the_key_and_the_limit(host, nothing_happened, status, again):
    session = host.session(KEYED + CAPPED)
    outcome = session.finish(session.begin("refund", REFUND).call, error="Declined.", nothing_happened=nothing_happened)
    assert (outcome.status, "Declined." in outcome.text) == (status, nothing_happened)
    assert session.begin("refund", REFUND).status == again


def test_a_call_holds_its_key_for_its_timeout_and_a_late_finish_stands(host):
    session = host.session(KEYED)
    call = session.begin("refund", REFUND, timeout="1h").call
    host.wait(minutes=59)
    assert host.engine.keys.count() == 0
    host.wait(minutes=1)
    assert session.begin("refund", REFUND).status == "unknown"
    session.finish(call, result="Late.")
    assert session.begin("refund", REFUND).result == "Late."


def test_a_late_finish_does_not_undo_what_an_operator_and_a_later_call_did(host):
    session = host.session(KEYED)
    first = session.begin("refund", REFUND).call
    host.wait(hours=1)
    host.engine.keys.resolve(host.engine.keys.unknown()[0].key, happened=False, by="ops")
    session.finish(session.begin("refund", REFUND).call, result="Second.")
    session.finish(first, error="Declined.", nothing_happened=True)
    assert session.begin("refund", REFUND).result == "Second."


def test_only_a_call_that_needs_the_state_being_written_is_pending(host):
    session = host.session(READ_FIRST)
    reading = session.begin("get_order", A)
    assert [session.call("refund", REFUND).status, session.begin("get_order", A).status] == ["pending"] * 2
    assert session.begin("get_order", {"order": "B"}).status == "started"
    host.session().finish(reading.call, result={"status": "paid"})
    assert session.call("refund", REFUND).status == "ok"


def test_state_is_in_doubt_after_the_timeout_and_a_late_finish_replaces_nothing_newer(host):
    session = host.session(READ_FIRST)
    late = session.begin("get_order", A).call
    host.wait(minutes=5)
    assert "in doubt" in session.call("refund", REFUND).text
    session.call("get_order", A, handler=lambda order: {"status": "open"})
    session.finish(late, result={"status": "paid"})
    assert session.call("refund", REFUND).message == "No."


def test_a_count_builds_on_the_value_before_the_calls_own_mark(host):
    session = host.session("""
        state: {sent: {tools: send, value: 'has(state.sent) ? state.sent + 1 : 1'}}
        deny: {count: {tools: pay, message: '${state.sent}'}}
    """)
    for tentative in (False, True, False):
        session.finish(session.begin("send", tentative=tentative).call)
    assert session.call("pay", {"amount": 1}).message == "3"


def test_a_tentative_call_leaves_no_doubt_and_keeps_its_key_and_its_amount(host):
    session = host.session(READ_FIRST + KEYED + CAPPED)
    session.finish(session.begin("get_order", A, tentative=True).call, result={"status": "paid"})
    session.begin("get_order", A, tentative=True)
    assert session.begin("refund", REFUND, tentative=True).status == "started"
    host.wait(hours=1)
    assert session.begin("refund", REFUND).status == "unknown"
    session.call("get_order", {"order": "B"}, handler=lambda order: {"status": "paid"})
    assert session.begin("refund", {"order": "B", "amount": 1}).rule == "limits.cap"


def test_finish_filters_the_result_and_withholds_that_of_a_tool_that_has_gone(local):
    session = local.session("results: {private: {tools: '*', drop: [ssn]}}")
    first, second = (session.begin("get_order", A, ticket=ticket).call for ticket in "12")
    assert session.finish(first, result={"ssn": "123", "id": 1}).text == '{"id":1}'
    assert session.begin("get_order", A, ticket="1").text == '{"id":1}'
    local.engine.set_tools([tool for tool in TOOLS if tool["name"] != "get_order"])
    assert "123" not in session.finish(second, result={"ssn": "123"}).text
