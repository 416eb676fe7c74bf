import asyncio
import os
import signal
import threading
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from mcp.types import CallToolResult

from policyengine import ApprovalError, ToolError
from policyengine.dispatch.steps import idempotency
from tests.engine.host import Host, in_processes, in_threads, raising, tool

BY_ORDER = "idempotency: {once: {tools: [refund, cancel], key: args.order}}\n"
RETRIED = "idempotency: {once: {tools: refund, key: args.order, inject: key, retry: true}}\n"
REFUND = {"order": "A", "amount": 10}


def die(**_):
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_repeat_gets_the_stored_result_until_the_ttl(host):
    first = host.session(BY_ORDER).call("refund", REFUND)
    elsewhere = host.load().session("other-chat", user="ana")
    repeat = elsewhere.call("refund", REFUND)
    assert (repeat.status, repeat.result, repeat.rule) == ("duplicate", first.result, "idempotency.once")
    assert repeat.text.startswith("Duplicate") and first.text in repeat.text
    host.wait(hours=24)
    assert elsewhere.call("refund", REFUND).status == "ok"
    assert len(host.ran) == 2


def test_the_same_key_with_other_arguments_is_a_conflict(host):
    session = host.session(BY_ORDER)
    session.call("refund", REFUND)
    outcome = session.call("refund", REFUND | {"amount": 20})
    assert (outcome.status, outcome.rule, len(host.ran)) == ("denied", "idempotency.once", 1)


def test_equal_keys_from_two_tools_or_two_users_do_not_collide(host):
    ana = host.session(BY_ORDER)
    ben = host.engine.session(user="ben")
    outcomes = [ana.call("refund", REFUND), ana.call("cancel", {"order": "A"}), ben.call("refund", REFUND)]
    assert [outcome.status for outcome in outcomes] == ["ok"] * 3


def test_with_a_shared_key_other_users_learn_only_that_it_is_done(host):
    host.session("idempotency: {once: {tools: refund, key: args.order, shared: true}}").call("refund", REFUND)
    outcome = host.engine.session(user="ben").call("refund", REFUND)
    assert (outcome.status, outcome.result, len(host.ran)) == ("duplicate", None, 1)


@pytest.mark.parametrize("order", [None, ""])
def test_a_null_or_empty_key_part_is_an_error(host, order):
    session = host.session("idempotency: {once: {tools: pay, key: '[session.id, args.order]'}}")
    outcome = session.call("pay", {"amount": 1, "order": order})
    assert (outcome.status, outcome.rule, host.ran) == ("denied", "idempotency.once", [])


def test_key_order_number_spelling_and_ignored_arguments_make_one_key(host):
    session = host.session("idempotency: {once: {tools: pay, key: call.digest, ignore: [reason]}}")
    assert session.call("pay", {"amount": 1, "meta": {"a": 1, "b": 2}, "reason": "x"}).status == "ok"
    assert session.call("pay", '{"meta": {"b": 2, "a": 1.0}, "amount": 1e0}').status == "duplicate"
    assert [session.call("pay", {"amount": 2**70 + n}).status for n in (0, 1, 1)] == ["ok", "ok", "duplicate"]


def test_a_later_request_may_do_the_same_thing_again(host):
    session = host.session("idempotency: {once: {tools: '*', key: '[session.id, session.request, call.digest]'}}")
    session.call("pay", {"amount": 1})
    session.call("cancel", {"order": "A"})
    assert host.session().call("pay", {"amount": 1}).status == "duplicate"
    host.session().new_request()
    assert session.call("pay", {"amount": 1}).status == "ok"


def test_call_seq_spots_a_request_that_is_run_again(host):
    session = host.session("idempotency: {once: {tools: pay, key: '[session.request, call.seq]'}}")
    batch = [("send", {}), ("pay", {"amount": 1}), ("pay", {"amount": 1})]
    for expected in (["ok", "ok", "ok"], ["ok", "duplicate", "duplicate"]):
        session.new_request("req-1")
        assert [outcome.status for outcome in session.call_all(batch)] == expected


def test_two_rules_that_match_one_call_deny_it(host):
    session = host.session("""
        idempotency:
          a: {tools: pay, key: call.digest, when: args.amount > 1}
          b: {tools: pay, key: call.digest, when: args.amount > 2}
    """)
    assert [session.call("pay", {"amount": n}).status for n in (2, 3)] == ["ok", "denied"]


def test_racing_processes_and_threads_run_it_once(host):
    host.load(BY_ORDER + "limits: {one: {tools: refund, max: 1}}")

    def slow(**args):
        time.sleep(0.05)
        return host.handle("refund", **args)

    def work():
        session = host.engines[0].session("chat", user="ana")
        return in_threads(4, lambda: session.call("refund", REFUND, handler=slow).status)

    statuses = sorted(status for batch in in_processes(3, work) for status in batch)
    assert (statuses, len(host.ran)) == (["duplicate"] * 11 + ["ok"], 1)


def test_a_slow_call_renews_its_lease_and_a_repeat_is_pending(host, monkeypatch):
    monkeypatch.setattr(idempotency, "WAIT_TIMEOUT", 2.5)
    session = host.session(BY_ORDER, lease="2s", clock=lambda: datetime.now(UTC))
    started, release = threading.Event(), threading.Event()

    def slow(**_):
        started.set()
        return release.wait()

    first = threading.Thread(target=session.call, args=["refund", REFUND], kwargs={"handler": slow})
    first.start()
    started.wait()
    status = session.call("refund", REFUND).status
    release.set()
    first.join()
    assert (status, session.call("refund", REFUND).status, host.ran) == ("pending", "duplicate", [])


def test_a_worker_that_dies_after_the_effect_leaves_it_unknown_for_good(host):
    session = host.session(BY_ORDER)
    in_processes(1, lambda: session.call("refund", REFUND, handler=lambda **args: die(**host.handle("refund", **args))))
    host.wait(days=400)
    host.engine.prune()
    assert (host.session().call("refund", REFUND).status, len(host.ran)) == ("unknown", 1)
    [record] = host.engine.keys.unknown()
    assert (record.tool, record.args, record.user) == ("refund", REFUND, "ana")


@pytest.mark.parametrize(("happened", "then"), [(True, "duplicate"), (False, "ok")])
def test_an_operator_resolves_an_unknown_outcome_once(host, happened, then):
    session = host.session(BY_ORDER + "limits: {one: {tools: refund, max: 1, count: effects}}")
    assert session.call("refund", REFUND, handler=raising(TimeoutError())).status == "unknown"
    [record] = host.engine.keys.unknown()
    host.engine.keys.resolve(record.key, happened=happened, by="ops")
    with pytest.raises(ApprovalError, match="no unknown outcome"):
        host.engine.keys.resolve(record.key, happened=not happened, by="ops")
    assert host.events()[-1]["resolved_by"] == "ops"
    assert (session.call("refund", REFUND).status, host.engine.keys.unknown()) == (then, [])


def test_the_injected_key_is_hidden_and_fresh_after_a_definite_failure(host):
    session, keys = host.session(RETRIED), []

    def refusing(key, **_):
        keys.append(key)
        raise ToolError("Card declined.")

    [sent] = [tool for tool in session.tools() if tool["name"] == "refund"]
    assert "key" not in sent["input_schema"]["properties"]
    assert session.call("refund", REFUND | {"key": "mine"}).rule == "schema"
    outcome = session.call("refund", REFUND, handler=refusing)
    assert (outcome.status, outcome.text) == ("failed", "Card declined.")
    assert session.call("refund", REFUND).result["key"] != keys[0]


def test_a_retry_keeps_its_key_and_its_reservation(host):
    session, keys = host.session(RETRIED + "limits: {one: {tools: refund, max: 1, count: effects}}"), []

    def failing(error):
        return lambda key, **_: keys.append(key) or raising(error)()

    assert session.call("refund", REFUND, handler=failing(TimeoutError())).status == "unknown"
    assert session.call("refund", REFUND, handler=failing(ToolError("Not reachable."))).status == "unknown"
    assert [session.call("refund", REFUND).result["key"]] * 2 == keys
    assert session.call("refund", REFUND).status == "duplicate"
    assert session.call("refund", REFUND | {"order": "B"}).rule == "limits.one"


def test_a_retry_pays_again_once_its_reservation_has_left_the_window(host):
    session = host.session(RETRIED + "limits: {one: {tools: refund, max: 1, count: effects, window: 1h}}")
    session.call("refund", REFUND, handler=raising(TimeoutError()))
    host.wait(hours=1)
    assert [session.call("refund", REFUND | {"order": it}).status for it in "BA"] == ["ok", "denied"]


def test_only_the_first_user_may_retry_a_shared_key(host):
    host.session(RETRIED.replace("retry", "shared: true, retry")).call(
        "refund", REFUND, handler=raising(TimeoutError())
    )
    assert (host.engine.session(user="ben").call("refund", REFUND).status, host.ran) == ("unknown", [])


def test_an_error_from_either_version_of_the_mcp_sdk_is_no_success(host):
    session, old = host.session(BY_ORDER), SimpleNamespace(content=[], isError=True)
    for order, result in [("A", old), ("B", CallToolResult(content=[], is_error=True))]:
        assert session.call("cancel", {"order": order}, handler=lambda order, it=result: it).status == "unknown"


def test_a_generator_is_run_to_its_end_once(host):
    session = host.session(BY_ORDER)
    outcomes = [session.call("cancel", {"order": "A"}, handler=lambda order: (n for n in range(2))) for _ in range(2)]
    assert [outcome.result for outcome in outcomes] == [[0, 1], [0, 1]]


class Dotted(dict):
    __getattr__ = dict.__getitem__


async def streamed(order):
    yield order


@pytest.mark.parametrize(
    ("handler", "text"),
    [(lambda order: Dotted(id=1), '{"id":1}'), (lambda order: {"ids": iter([1])}, '{"ids":[1]}'), (streamed, '["A"]')],
)
def test_an_unusual_result_reaches_the_model_and_the_record_whole(local, handler, text):
    session = local.session(BY_ORDER)
    assert session.call("cancel", {"order": "A"}, handler=handler).text == text
    assert session.call("cancel", {"order": "A"}).text.endswith(text)


def test_an_exception_that_is_falsy_is_no_success(local):
    empty = type("Empty", (Exception,), {"__len__": lambda _: 0})()
    assert local.session(BY_ORDER).call("refund", REFUND, handler=raising(empty)).status == "unknown"


def test_a_handler_that_cannot_take_the_injected_key_has_definitely_not_run(local):
    session = local.session(RETRIED)
    outcome = session.call("refund", REFUND, handler=lambda order, amount: None)
    assert (outcome.status, "'key'" in outcome.text) == ("failed", True)
    assert session.call("refund", REFUND, handler=raising(TypeError())).status == "unknown"


def test_a_number_that_no_record_can_hold_is_refused(local):
    session = local.session("idempotency: {once: {tools: pay, key: call.digest, ignore: [meta]}}")
    assert session.call("pay", {"amount": 1, "meta": {"n": 10**5000}}).rule == "schema"


def test_a_late_failure_does_not_give_back_what_its_retry_used(host):
    session = host.session(RETRIED + "limits: {one: {tools: refund, max: 1, count: effects}}")

    def stalled(**_):
        host.wait(minutes=1)
        assert session.call("refund", REFUND).status == "ok"
        raise ToolError

    assert session.call("refund", REFUND, handler=stalled).status == "failed"
    assert [session.call("refund", REFUND | {"order": it}).status for it in "AB"] == ["duplicate", "denied"]


@pytest.mark.parametrize(
    ("result", "first", "second"),
    [
        ("Error: no funds", "failed", "ok"),
        ({"content": [{"type": "text", "text": "Error: no funds"}], "isError": True}, "failed", "ok"),
        ({"content": [{"type": "text", "text": "timed out"}], "isError": True}, "unknown", "unknown"),
        ('{"code": "x"}', "unknown", "unknown"),
    ],
)
def test_a_failed_result_is_neither_replayed_nor_captured(host, result, first, second):
    session = host.session(
        BY_ORDER
        + """failures:
  text: {tools: refund, when: "type(result) == string && result.startsWith('Error')"}
  code: {tools: refund, when: "type(result) == map && has(result.code) && result.code > 1"}
state: {refunded: {tools: refund, value: true}}
deny: {first: {tools: send, when: '!has(state.refunded)'}}"""
    )
    assert session.call("refund", REFUND, handler=lambda **_: result).status == first
    assert session.call("send").rule == "deny.first"
    assert session.call("refund", REFUND).status == second


@pytest.mark.parametrize("result", [None, {1: {2}}, b"\xff", "\0\ud800", float("nan"), datetime.now(UTC), object])
def test_any_result_can_be_stored_and_read_by_the_model(host, result):
    session = host.session(BY_ORDER)
    first, second = (session.call("refund", REFUND, handler=lambda **_: result) for _ in range(2))
    assert (first.status, second.status) == ("ok", "duplicate")
    assert first.text.encode() and second.text.encode()


def test_a_cancelled_call_is_unknown(host):
    session = host.session(BY_ORDER)

    async def main():
        started = asyncio.Event()

        async def hanging(**_):
            started.set()
            await asyncio.sleep(60)

        task = asyncio.create_task(session.acall("refund", REFUND, handler=hanging))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await session.acall("refund", REFUND)

    assert (asyncio.run(main()).status, host.ran) == ("unknown", [])


def test_a_call_cancelled_before_its_handler_starts_holds_nothing(host):
    reached, go_on = threading.Event(), threading.Event()
    rules = "facts: {slow: {type: boolean}}\nlimits: {one: {tools: refund, max: 1, when: facts.slow}}"
    session = host.session(BY_ORDER + rules, facts={"slow": lambda _: reached.set() or go_on.wait()})

    async def main():
        task = asyncio.create_task(session.acall("refund", REFUND))
        await asyncio.to_thread(reached.wait)
        task.cancel()
        await asyncio.sleep(0.01)
        go_on.set()  # the worker thread now commits, for a caller that has gone
        await asyncio.wait([task])

    asyncio.run(main())
    assert (host.ran, session.call("refund", REFUND).status) == ([], "ok")


def test_a_call_overtaken_by_an_equal_one_is_a_duplicate_and_not_over_the_limit(host):
    """The fact runs after the key was looked up, and lets an equal call in, which uses the whole limit."""
    rules = """
        facts: {closed: {type: boolean}}
        idempotency: {once: {tools: pay, key: args.order}}
        deny: {closed: {tools: pay, when: facts.closed}}
        limits: {one: {tools: pay, max: 1}}
        approve: {large: {tools: pay, when: args.amount > 100}}
    """
    args = {"order": "A", "amount": 5}
    rival = host.session(rules, facts={"closed": False})
    slow = host.engine.session("chat", user="ana", facts={"closed": lambda _: rival.call("pay", args).is_error})
    assert (slow.call("pay", args).status, len(host.ran)) == ("duplicate", 1)


BRIEF = "idempotency: {once: {tools: cancel, key: args.order, ttl: 1h}}\n"


@pytest.mark.parametrize("repeat", ["resume", "call"])
def test_an_approval_is_used_up_when_its_call_is_answered_as_a_duplicate(host, repeat):
    engine, args = host.load(BRIEF + "approve: {all: {tools: cancel, timeout: 8h}}"), {"order": "A"}
    first, second = engine.session(user="ana"), engine.session(user="ana")
    ids = [engine.approvals.approve(session.call("cancel", args).approval, by="ben").id for session in (first, second)]
    first.resume(ids[0])
    assert (second.resume(ids[1]) if repeat == "resume" else second.call("cancel", args)).status == "duplicate"
    host.wait(hours=3)
    assert (second.resume(ids[1]).status, second.call("cancel", args).status) == ("duplicate", "pending")
    assert len(host.ran) == 1


def test_an_operator_cannot_reach_another_policys_key(host, tmp_path):
    host.session(BRIEF).call("cancel", {"order": "A"}, handler=raising(TimeoutError()))
    [unknown] = host.engine.keys.unknown()
    (tmp_path / "other").mkdir()
    with Host(tmp_path / "other", host.store, name="other") as other:
        keys = other.load(BRIEF).keys
        assert keys.unknown() == []
        for reach in (keys.get, lambda key: keys.resolve(key, happened=False, by="ops")):
            with pytest.raises(ApprovalError, match="no unknown outcome"):
                reach(unknown.key)


def test_a_resolution_of_an_earlier_attempt_is_refused(host):
    session, keys = host.session(BRIEF), host.engine.keys
    session.call("cancel", {"order": "A"}, handler=raising(TimeoutError()))
    [seen] = keys.unknown()
    keys.resolve(seen.key, happened=False, by="ops")
    session.call("cancel", {"order": "A"}, handler=raising(TimeoutError()))
    with pytest.raises(ApprovalError, match="tried again"):
        keys.resolve(seen.key, happened=False, by="a second operator")
    assert session.call("cancel", {"order": "A"}).status == "unknown"


def test_leases_are_renewed_after_a_background_task_has_failed(local):
    """The host's clock raises in the background thread while the first call runs."""
    broken, failed = threading.Event(), threading.Event()

    def clock():
        if broken.is_set() and threading.current_thread().name == "policyengine-background":
            failed.set()
            raise OverflowError
        return datetime.now(UTC)

    def outlast_the_lease(order):
        time.sleep(2)
        return local.engine.keys.count()

    session = local.session(BRIEF, clock=clock, lease="1.5s")
    broken.set()
    session.call("cancel", {"order": "A"}, handler=lambda order: failed.wait(20))
    broken.clear()
    assert (failed.is_set(), session.call("cancel", {"order": "B"}, handler=outlast_the_lease).result) == (True, 0)


UUID = "6f1c0a52-9d3b-4e7a-8c21-abcdef012345"


def test_every_spelling_of_a_uuid_is_one_key(host):
    session = host.session(BRIEF, tools=[tool("cancel", ["order"], order={"type": "string", "format": "uuid"})])
    outcomes = [session.call("cancel", {"order": order}) for order in (UUID.upper(), UUID, UUID.replace("-", ""))]
    assert [outcome.status for outcome in outcomes] == ["ok", "duplicate", "duplicate"]
    assert host.ran == [("cancel", {"order": UUID})]


def test_a_key_stored_under_another_spelling_still_answers_its_repeat(host):
    host.session(BRIEF).call("cancel", {"order": UUID.upper()})
    session = host.session(tools=[tool("cancel", ["order"], order={"type": "string", "format": "uuid"})])
    assert session.call("cancel", {"order": UUID.upper()}).status == "duplicate"


def test_a_sync_handler_that_outlives_a_cancellation_has_its_outcome_recorded(host):
    session, started, proceed = host.session(BRIEF), threading.Event(), threading.Event()

    async def main():
        task = asyncio.create_task(
            session.acall("cancel", {"order": "A"}, handler=lambda order: started.set() or proceed.wait())
        )
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.wait([task])
        proceed.set()

    asyncio.run(main())
    assert session.call("cancel", {"order": "A"}).status == "duplicate"


def test_a_child_that_a_handler_forks_does_not_end_the_call_when_it_exits(local):
    session, parent = local.session(BRIEF), os.getpid()

    def fork(order):
        if child := os.fork():
            os.waitpid(child, 0)
            return local.engine.keys.count()
        raise SystemExit

    try:
        assert session.call("cancel", {"order": "A"}, handler=fork).result == 0
    finally:
        if os.getpid() != parent:
            os._exit(0)
