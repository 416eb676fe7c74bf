import asyncio
import copy
import signal
import threading
import time

import pytest

from policyengine import Answer, ApprovalError, ToolError
from tests.engine.host import TOOLS, in_processes, in_threads, raising

GATED = "approve: {large: {tools: pay, by: approver.id != session.user, message: 'Pay ${args.amount}?'}}\n"
KEYED = "idempotency: {once: {tools: pay, key: '[session.request, call.digest]', ignore: [reason]}}\n"
TEN = {"amount": 10}


def approved(host, session, args=TEN):
    id = session.call("pay", args).approval
    host.engine.approvals.approve(id, by="ben")
    return id


def test_only_the_approved_call_runs_and_only_once(host):
    session = host.session(GATED)
    small, large = (session.call("pay", {"amount": amount}) for amount in (10, 9000))
    assert session.call("pay", {"amount": 10.0}).approval == small.approval
    assert sorted(record.message for record in host.engine.approvals.pending()) == ["Pay 10?", "Pay 9000?"]
    host.engine.approvals.approve(small.approval, by="ben")
    assert session.call("pay", {"amount": 9000}).status == session.resume(large.approval).status == "pending"
    assert [session.call("pay", TEN).status for _ in range(2)] == ["ok", "pending"]
    assert host.ran == [("pay", TEN)]


@pytest.mark.parametrize("keyed", ["", KEYED])
def test_a_paused_batch_that_is_resumed_many_times_runs_each_call_once(host, keyed):
    session = host.session(GATED + keyed)
    _, paused = session.call_all([("send", {}), ("pay", TEN)])
    host.engine.approvals.approve(paused.approval, by="ben")
    batches = in_processes(2, lambda: in_threads(3, lambda: session.resume(paused.approval).status))
    assert sorted(batches[0] + batches[1]) == ["duplicate"] * 5 + ["ok"]
    assert session.resume(paused.approval).result == {"done": "pay", **TEN}
    assert (host.ran, host.engine.approvals.pending()) == ([("send", {}), ("pay", TEN)], [])


def test_calling_again_with_a_ticket_is_resuming(host):
    session = host.session(GATED)
    id = session.ask("pay", TEN, ticket="run-1/call-0")
    assert (session.ask("send"), session.call("pay", TEN, ticket="run-1/call-0").approval) == (None, id)
    host.engine.approvals.approve(id, by="ben")
    assert [session.call("pay", TEN, ticket="run-1/call-0").status for _ in range(2)] == ["ok", "duplicate"]
    assert session.call("pay", TEN, ticket="run-2/call-0").status == "pending"


def test_resume_runs_under_the_original_request(host):
    session = host.session(GATED + KEYED)
    session.new_request("first")
    id = approved(host, session)
    session.new_request("second")
    assert asyncio.run(host.session().aresume(id)).status == "ok"
    assert (host.events("outcome")[-1]["request"], host.session().request) == ("first", "second")
    assert session.call("pay", TEN).status == "pending"


def test_a_redelivered_request_leaves_a_later_requests_approval_alone(host):
    session = host.session(GATED + KEYED)
    session.new_request("first")
    session.resume(approved(host, session))
    session.new_request("second")
    id = approved(host, session)
    assert host.session().for_request("first").call("pay", TEN).status == "duplicate"
    assert (session.resume(id).status, len(host.ran)) == ("ok", 2)


def test_a_failed_call_has_used_its_approval(host):
    session = host.session(GATED)
    id = approved(host, session)
    assert session.resume(id, handler=raising(ToolError())).status == "failed"
    assert (session.resume(id).status, host.ran) == ("denied", [])


def test_resuming_a_failed_call_does_not_report_a_later_one_with_its_key(host):
    session = host.session(GATED + "idempotency: {once: {tools: pay, key: session.id}}")
    failed = approved(host, session)
    session.resume(failed, handler=raising(ToolError()))
    assert session.resume(approved(host, session, {"amount": 9000})).status == "ok"
    assert session.resume(failed).status == "denied"


def test_a_rewording_that_no_rule_asks_about_is_still_rejected(host):
    session = host.session(KEYED + "approve: {odd: {tools: pay, when: has(args.reason)}}")
    host.engine.approvals.reject(session.call("pay", TEN | {"reason": "A gift."}).approval, by="ben")
    assert session.call("pay", TEN).status == "denied"


@pytest.mark.parametrize(("elsewhere", "status"), [("approved", "ok"), ("expired", "denied")])
def test_a_silent_async_approver_is_not_waited_for_once_the_record_is_settled(host, elsewhere, status):
    async def approver(record):
        host.engine.approvals.approve(record.id, by="ben") if elsewhere == "approved" else host.wait(hours=1)
        await asyncio.Event().wait()

    assert asyncio.run(host.session(GATED, approver=approver).acall("pay", TEN)).status == status


UNSEEN = "state: {seen: {tools: send, value: true}}\napprove: {unseen: {tools: pay, when: '!has(state.seen)'}}"


def test_a_rejection_stands_when_its_rule_stops_asking(host):
    session = host.session(UNSEEN)
    host.engine.approvals.reject(session.call("pay", TEN).approval, by="ben")
    session.call("send")
    assert session.call("pay", TEN).status == "denied"


def test_a_call_uses_up_its_approval_when_its_rule_stops_asking(host):
    session = host.session(UNSEEN)
    id = approved(host, session)
    session.call("send")
    assert (session.call("pay", TEN).status, session.resume(id).status) == ("ok", "duplicate")


def test_what_was_shown_is_what_runs(host):
    args, shown = {"amount": 10, "meta": {"to": ["ana"]}}, []

    def approver(record):
        shown.append(copy.deepcopy(record.args))
        args["meta"]["to"].append("eve")
        args["amount"] = record.args["amount"] = 9000
        return Answer(True, "ben")

    assert host.session(GATED, approver=approver).call("pay", args).status == "ok"
    assert [host.ran[0][1]] == shown == [{"amount": 10, "meta": {"to": ["ana"]}}]


def test_a_rejection_holds_until_the_next_request_however_it_is_reworded(host):
    asked = []
    session = host.session(
        GATED + KEYED, approver=lambda it: asked.append(it) or Answer(False, "ben", comment="Not today.")
    )
    for reason in ("late", "very late"):
        outcome = session.call("pay", TEN | {"reason": reason})
        assert (outcome.status, outcome.rule, len(asked)) == ("denied", "approve.large", 1)
        assert "A person declined" in outcome.text and "Not today." in outcome.text
    session.new_request()
    session.call("pay", TEN)
    assert (len(asked), host.ran) == (2, [])


def test_without_marked_requests_a_rejection_lasts_the_timeout(host):
    engine = host.load(GATED)
    session = engine.session(user="ana", marks_requests=False)
    engine.approvals.reject(session.call("pay", TEN).approval, by="ben")
    host.wait(minutes=14)
    assert session.call("pay", TEN).status == "denied"
    host.wait(minutes=1)
    assert session.call("pay", TEN).status == "pending"


def test_the_first_answer_wins_across_processes_and_a_restart(host):
    host.write(GATED)
    [id] = in_processes(1, lambda: host.session().call("pay", TEN).approval)

    def answer():
        try:
            return host.load(tools=None).approvals.approve(id, by="ben").status
        except ApprovalError as error:
            return str(error)

    assert sorted(in_processes(2, answer)) == [f"approval {id} is already approved", "approved"]
    with pytest.raises(ApprovalError, match="already approved"):
        host.load().approvals.reject(id, by="cy")
    assert host.session().resume(id).status == "ok"


def test_an_answer_after_expiry_runs_nothing(host):
    def late(_):
        host.wait(minutes=15, seconds=1)
        return Answer(True, "ben")

    outcome = host.session(GATED, approver=late).call("pay", TEN)
    assert (outcome.status, host.engine.approvals.get(outcome.approval).status) == ("denied", "expired")
    session = host.session()
    id = approved(host, session)
    host.wait(minutes=15)
    assert (session.resume(id).status, session.call("pay", TEN).status, host.ran) == ("denied", "pending", [])


def test_an_answer_after_the_caller_cancelled_runs_nothing(host):
    async def main():
        asked = asyncio.Queue()

        async def approver(record):
            await asked.put(record.id)
            await asyncio.sleep(60)

        task = asyncio.create_task(host.session(GATED, approver=approver).acall("pay", TEN))
        id = await asked.get()
        task.cancel()
        await asyncio.wait([task])
        return id

    id = asyncio.run(main())
    with pytest.raises(ApprovalError, match="withdrawn"):
        host.engine.approvals.approve(id, by="ben")
    assert (host.session().resume(id).status, host.ran) == ("denied", [])


def test_ctrl_c_during_a_batch_withdraws_its_questions(host):
    asked, withdrawn = [], threading.Event()

    def approver(record):
        asked.append(record.id)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while host.engine.approvals.get(record.id).status == "pending":
            time.sleep(0.01)
        withdrawn.set()
        return Answer(True, "ben")

    session = host.session(GATED, approver=approver)
    with pytest.raises(KeyboardInterrupt):
        session.call_all([("nope", {}), ("pay", TEN)])
    assert withdrawn.wait(20)
    assert (session.resume(asked[0]).status, host.ran) == ("denied", [])


def test_nobody_is_asked_about_a_call_that_cannot_run(host):
    asked = []
    rules = """scopes: {pay: {tools: pay}}
deny: {odd: {tools: pay, when: args.amount == 13}}
limits: {cap: {tools: pay, amount: args.amount, max: 100}}"""
    engine = host.load(GATED + rules, approver=asked.append)
    payer = engine.session(user="ana", scopes=["pay"])
    outcomes = [
        engine.session(user="ana").call("pay", TEN),
        *(payer.call("pay", {"amount": it}) for it in ("x", 13, 101)),
    ]
    assert [outcome.rule for outcome in outcomes] == ["scopes", "schema", "deny.odd", "limits.cap"]
    assert asked == engine.approvals.pending() == []


def test_a_mixed_batch_gets_one_result_each_in_order(host):
    handlers = {"send": lambda: "sent", "pay": lambda amount: "paid", "cancel": raising(KeyError())}
    session = host.session(GATED, handlers=handlers, approver=lambda _: Answer(False, "ben"))
    batch = [("send", {}), ("pay", TEN), ("nope", {}), ("cancel", {"order": "A"})]
    for outcomes in (session.call_all(batch), asyncio.run(session.acall_all(batch))):
        assert [outcome.status for outcome in outcomes] == ["ok", "denied", "denied", "failed"]


def test_each_rule_needs_a_yes_from_someone_it_accepts(host):
    session = host.session("""
        approve:
          finance: {tools: pay, by: "'finance' in approver.groups"}
          peer: {tools: pay, by: approver.id != session.user}
    """)
    queue, id = host.load(tools=None).approvals, session.call("pay", TEN).approval
    for refused in (queue.approve, queue.reject):
        with pytest.raises(ApprovalError, match="may not answer"):
            refused(id, by="ana")
    with pytest.raises(ApprovalError, match="name"):
        queue.approve(id, by="")
    assert queue.approve(id, by="ben").waiting_on == ["approve.finance"]
    assert (queue.may_answer(id, "ben"), session.resume(id).status) == (False, "pending")
    queue.approve(id, by="ana", groups=["finance"])
    assert session.resume(id).status == "ok"
    assert queue.approve(session.call("pay", TEN).approval, by="ben", groups=["finance"]).status == "approved"
    assert sorted(record.status for record in queue.recent()) == ["approved", "used"]


@pytest.mark.parametrize("approver", [lambda _: None, lambda _: 1 / 0, lambda _: True, lambda _: Answer(True, "ana")])
def test_an_approver_with_no_valid_answer_leaves_the_call_pending(host, approver):
    assert (host.session(GATED, approver=approver).call("pay", TEN).status, host.ran) == ("pending", [])


def test_an_approval_is_bound_to_its_session_and_restriction(host):
    session = host.session(GATED)
    with session.restrict("pay"):
        id = approved(host, session)
    other = host.engine.session(user="ana")
    assert (other.resume(id).status, other.call("pay", TEN).status) == ("denied", "pending")
    assert session.call("pay", TEN).approval != id
    assert session.child("reader", tools="get_*").resume(id).rule == "restrict"
    assert session.resume(id).status == "ok"


def test_a_changed_schema_needs_a_new_approval(host):
    session = host.session(GATED)
    id, tools = approved(host, session), copy.deepcopy(TOOLS)
    tools[0]["input_schema"]["properties"]["amount"] = {"type": "number", "description": "In thousands."}
    host.engine.set_tools(tools)
    outcome = session.resume(id)
    assert (outcome.status, host.engine.approvals.get(id).status, host.ran) == ("pending", "withdrawn", [])


@pytest.mark.parametrize(
    ("rules", "statuses"),
    [
        (GATED + "deny: {all: {tools: pay}}", ["denied", "denied"]),
        ("approve: {large: {tools: pay, by: approver.id == 'cy'}}", ["pending", "denied"]),
        ("", ["ok", "duplicate"]),
    ],
)
def test_resume_checks_the_policy_anew(host, rules, statuses):
    session = host.session(GATED)
    id = approved(host, session)
    host.write(rules)
    host.engine.reload()
    assert [session.resume(id).status for _ in range(2)] == statuses
