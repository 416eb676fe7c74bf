import asyncio
import os
import signal
import threading
import time

import pytest

from policyengine import Answer, StoreError, ToolError
from policyengine.store import locks
from tests.engine.host import TOOLS, in_processes, in_threads, raising
from tests.engine.test_store import connect

READ_FIRST = """
    state:
      orders: {tools: get_order, key: args.order, value: result}
      forget: {tools: cancel, key: args.order, value: 'null', into: orders}
    deny:
      unread: {tools: [refund, cancel], when: '!(args.order in state.orders)', message: Look first.}
"""
A, B = {"order": "A"}, {"order": "B"}


def refund(session, order="A"):
    return session.call("refund", {"order": order, "amount": 1})


def test_state_is_per_session_and_reaches_any_worker(host):
    session = host.session(READ_FIRST)
    assert refund(session).message == "Look first."
    session.call("get_order", A)
    assert refund(host.session()).status == "ok"
    assert refund(session.child("helper")).status == "ok"
    assert refund(session, "B").status == refund(host.engine.session(user="ana")).status == "denied"
    session.call("cancel", A)
    assert refund(session).message == "Look first."


def test_a_definite_failure_leaves_an_entry_as_it_was_and_any_other_puts_it_in_doubt(host):
    session = host.session(READ_FIRST)
    session.call_all([("get_order", A), ("get_order", B)])
    session.call("cancel", A, handler=raising(ToolError()))
    assert refund(session).status == "ok"
    session.call("cancel", A, handler=raising(TimeoutError()))
    assert "in doubt" in refund(session).text
    assert refund(session, "B").status == "ok"
    session.call("get_order", A)
    assert refund(session).status == "ok"


def test_a_dead_worker_leaves_its_entry_in_doubt_and_the_session_free(host):
    session = host.session(READ_FIRST)
    session.call("get_order", A)
    in_processes(1, lambda: session.call("cancel", A, handler=lambda **_: os.kill(os.getpid(), signal.SIGKILL)))
    host.wait(minutes=1)
    assert "in doubt" in refund(session).text


def test_a_failed_capture_makes_reading_an_error(host):
    session = host.session("""
        state: {frozen: {tools: get_order, value: result.frozen}}
        deny: {frozen: {tools: refund, when: has(state.frozen) && state.frozen}}
    """)
    assert refund(session).status == "ok"
    assert session.call("get_order", A).status == "ok"
    assert refund(session).rule == "deny.frozen"
    assert host.events("outcome")[-1]["failed_captures"] == ["state.frozen"]
    session.call("get_order", A, handler=lambda **_: '{"frozen": false}')
    assert refund(session).status == "ok"


def test_when_the_key_comes_from_an_unknown_result_every_older_entry_is_in_doubt(host):
    session = host.session("""
        state: {closed: {tools: cancel, key: result.order, value: true}}
        deny: {closed: {tools: refund, when: args.order in state.closed, message: Closed.}}
    """)
    session.call("cancel", A)
    session.call("cancel", B, handler=raising(ToolError()))
    assert (refund(session).message, refund(session, "B").status) == ("Closed.", "ok")
    session.call("cancel", B, handler=raising(TimeoutError()))
    assert "in doubt" in refund(session, "B").text
    session.call("cancel", B)
    assert refund(session, "B").message == "Closed."


def test_at_attempt_is_written_even_if_the_call_fails(host):
    session = host.session("""
        state: {private: {tools: get_order, value: true, at: attempt}}
        deny: {leak: {tools: send, when: has(state.private), message: Private.}}
    """)
    session.call("get_order", A, handler=raising(ToolError()))
    assert session.call("send").message == "Private."


def test_values_keep_their_types_and_maps_can_be_walked(host):
    session = host.session("""
        state:
          seen: {tools: get_order, key: args.order, value: "{'at': now, 'for': duration('1h'), '$': {1: b'x'}}"}
        deny:
          recent:
            tools: send
            when: state.seen.exists(k, now - state.seen[k].at < state.seen[k]['for'] && state.seen[k]['$'][1] == b'x')
            message: ${size(state.seen)} seen
    """)
    session.call_all([("get_order", A), ("get_order", {"order": "\0" + "long" * 5000})])
    assert session.call("send").message == "2 seen"
    host.wait(hours=1)
    assert session.call("send").status == "ok"


COUNTED = """
    state: {sent: {tools: send, value: 'has(state.sent) ? state.sent + 1 : 1'}}
    deny: {enough: {tools: send, when: has(state.sent) && state.sent >= 5, message: Enough.}}
"""


def test_calls_that_use_state_take_turns_across_processes(host):
    session = host.session(COUNTED)

    def slow():
        time.sleep(0.02)
        return "sent"

    batches = in_processes(2, lambda: in_threads(4, lambda: session.call("send", handler=slow).message))
    assert sorted(batches[0] + batches[1]) == [""] * 5 + ["Enough."] * 3


def test_a_fact_function_that_reads_state_waits_its_turn(host):
    rules = """
        facts: {sent: {type: boolean}}
        state: {sent: {tools: send, value: true}}
        deny: {early: {tools: pay, when: '!facts.sent'}}
    """
    session, started = host.session(rules, facts={"sent": lambda about: "sent" in about.state}), threading.Event()
    first = threading.Thread(target=lambda: session.call("send", handler=lambda: started.set() or time.sleep(0.2)))
    first.start()
    started.wait()
    assert session.call("pay", {"amount": 1}).status == "ok"
    first.join()


def test_a_handler_may_make_calls_of_its_own(host):
    session = host.session(READ_FIRST)

    async def delegate(order):
        return (await session.child("helper").acall("get_order", B)).status

    assert asyncio.run(session.acall("get_order", A, handler=delegate)).result == "ok"
    assert [refund(session, order).status for order in "AB"] == ["ok", "ok"]


def test_a_fact_function_may_make_calls_of_its_own(local):
    rules = """
        facts: {open: {type: boolean}}
        state: {last: {tools: [get_order, cancel], value: args.order}}
        deny: {closed: {tools: cancel, when: '!facts.open'}}
    """
    session = local.session(rules, facts={"open": lambda about: session.call("get_order", about.args).status == "ok"})
    assert session.call("cancel", A).status == "ok"


def test_a_count_that_nested_calls_could_not_add_to_is_in_doubt(host):
    session = host.session(COUNTED.replace("tools: send, value", "tools: [pay, cancel], value"))
    session.call("pay", {"amount": 1}, handler=lambda amount: session.call("cancel", A).status)
    assert "in doubt" in session.call("send").text


def test_what_a_handler_does_to_its_arguments_is_not_recorded(host):
    session = host.session("""
        idempotency: {once: {tools: pay, key: args.amount}}
        state: {paid: {tools: pay, key: args.meta.id, value: args.meta.id}}
        deny: {twice: {tools: pay, when: "state.paid.exists(id, state.paid[id] == args.meta.id)", message: Paid.}}
    """)
    session.call("pay", {"amount": 1, "meta": {"id": "a"}}, handler=lambda meta, **_: meta.update(id=object()))
    assert session.call("pay", {"amount": 2, "meta": {"id": "a"}}).message == "Paid."


def test_a_cancelled_call_keeps_its_turn_while_its_thread_runs(host):
    session, order = host.session(READ_FIRST), []
    session.call("get_order", A)

    async def main():
        started = threading.Event()

        def slow(**_):
            started.set()
            time.sleep(0.3)
            order.append("cancel")

        task = asyncio.create_task(session.acall("cancel", A, handler=slow))
        await asyncio.to_thread(started.wait)
        task.cancel()
        await session.acall("get_order", A, handler=lambda **_: order.append("read"))

    asyncio.run(main())
    assert order == ["cancel", "read"]


def test_a_failures_rule_that_reads_state_waits_its_turn(host):
    rules = "failures: {odd: {tools: pay, when: \"'X' in state.orders\"}}"
    session, started = host.session(f"{READ_FIRST}    {rules}"), threading.Event()
    reader = threading.Thread(
        target=lambda: session.call("get_order", A, handler=lambda **_: started.set() or time.sleep(0.2))
    )
    reader.start()
    started.wait()
    assert session.call("pay", {"amount": 1}).status == "ok"
    reader.join()


def test_waiting_for_an_approver_holds_nobody_up_and_the_call_is_judged_again(host):
    def approver(_):
        assert in_threads(1, lambda: session.call("cancel", A).status) == ["ok"]
        return Answer(True, "ben")

    session = host.session(READ_FIRST + "    approve: {all: {tools: refund}}", approver=approver)
    session.call("get_order", A)
    assert refund(session).message == "Look first."


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_batch_runs_state_calls_in_order_and_the_rest_at_once(host, mode):
    meeting = threading.Barrier(3, timeout=20)
    handlers = {
        "send": meeting.wait,
        "get_order": lambda order: time.sleep(0.05) or 1,
        "refund": lambda **_: meeting.wait(),
    }
    session = host.session(READ_FIRST, handlers=handlers)
    batch = [("send", {}), ("get_order", A), ("refund", A | {"amount": 1}), ("send", {})]
    outcomes = session.call_all(batch) if mode == "sync" else asyncio.run(session.acall_all(batch))
    assert [outcome.status for outcome in outcomes] == ["ok"] * 4


SHOWN = """
    state: {shown: {tools: get_order, value: '(has(state.shown) ? state.shown : []) + [result.order]'}}
    deny: {unseen: {tools: refund, when: '!has(state.shown) || !(args.order in state.shown)', message: Look first.}}
"""


def test_a_read_only_tool_that_fails_leaves_nothing_in_doubt(host):
    session = host.session(SHOWN, tools=[each | {"annotations": {"readOnlyHint": True}} for each in TOOLS])
    session.call("get_order", A)
    session.call("get_order", B, handler=raising(TimeoutError()))
    assert (refund(session).status, refund(session, "B").message) == ("ok", "Look first.")


@pytest.mark.parametrize(
    "rules",
    [
        SHOWN,
        """
        state: {odd: {tools: get_order, when: "result.order == 'odd'", value: true}}
        deny: {odd: {tools: refund, when: has(state.odd)}}
        """,
        """
        state: {orders: {tools: get_order, key: result.order, value: true}}
        deny: {many: {tools: refund, when: size(state.orders) > 5 || !(args.order in state.orders)}}
        """,
    ],
)
def test_a_later_success_of_the_same_rule_clears_the_doubt(host, rules):
    session = host.session(rules)
    session.call("get_order", A)
    session.call("get_order", B, handler=raising(TimeoutError()))
    assert "in doubt" in refund(session).text
    session.call("get_order", {"order": "C"})
    assert refund(session).status == "ok"


def test_a_success_for_another_key_leaves_the_one_that_a_failed_call_named_in_doubt(host):
    session = host.session("""
        state: {closed: {tools: cancel, key: result.order, value: true}}
        deny: {closed: {tools: refund, when: args.order in state.closed, message: Closed.}}
    """)
    session.call("cancel", B, handler=raising(TimeoutError()))
    session.call("cancel", A)
    assert (refund(session, "C").status, "in doubt" in refund(session, "B").text) == ("ok", True)


def test_a_count_that_missed_a_call_stays_in_doubt(host):
    session = host.session(COUNTED.replace("tools: send, value", "tools: cancel, value"))
    session.call("cancel", A, handler=raising(TimeoutError()))
    session.call("cancel", A)
    assert "in doubt" in session.call("send").text


def test_the_size_of_a_map_leaves_out_forgotten_entries(host):
    session = host.session(READ_FIRST + "      size: {tools: send, message: '${size(state.orders)}'}")
    for order in "ABC":
        session.call("get_order", {"order": order}, handler=lambda order: [order, None])
    session.call("cancel", A)
    assert session.call("send").message == "2"


def test_walking_a_map_tells_true_from_one(local):
    session = local.session(
        """
        state: {seen: {tools: pay, key: args.meta.key, value: args.amount}}
        deny:
          show:
            tools: send
            message: '${state.seen.map(key, state.seen[key]).sum()} ${state.seen[1]}'
        """
    )
    for key, amount in [(True, 10), (1, 200), ("1", 3000)]:
        assert session.call("pay", {"amount": amount, "meta": {"key": key}}).status == "ok"
    assert session.call("send").message == "3210 200"


def test_waiting_calls_get_the_session_lock_in_order_and_without_polling(host, monkeypatch):
    session, order, attempts = host.session("state: {last: {tools: pay, value: args.amount}}"), [], []
    acquire = locks.acquire
    monkeypatch.setattr(locks, "acquire", lambda *args: attempts.append(args) or acquire(*args))

    async def main():
        release = asyncio.Event()

        async def pay(amount):
            await release.wait()
            order.append(amount)

        tasks = []
        for amount in range(20):
            tasks.append(asyncio.create_task(session.acall("pay", {"amount": amount}, handler=pay)))
            await asyncio.sleep(0.05)
        release.set()
        await asyncio.gather(*tasks)

    asyncio.run(main())
    assert (order, len(attempts)) == (list(range(20)), 20)


def test_a_worker_that_waits_for_the_session_lock_is_not_overtaken_by_a_busy_one(host):
    busy = host.session("state: {last: {tools: pay, value: args.amount}}")
    other = threading.Thread(target=host.session().call, args=["pay", {"amount": 2}])

    def hold_until_the_other_waits(amount):
        other.start()
        with connect(host.store) as connection:
            while connection.execute("SELECT count(*) FROM pe_locks").fetchone()[0] < 2:
                time.sleep(0.01)
        host.wait(seconds=1)

    busy.call("pay", {"amount": 1}, handler=hold_until_the_other_waits)
    busy.call("pay", {"amount": 3})
    other.join()
    assert [args["amount"] for _, args in host.ran] == [2, 3]


PRIVATE = """
    state: {private: {tools: get_order, when: result.private, value: true}}
    deny: {leak: {tools: send, when: has(state.private)}}
"""


@pytest.mark.parametrize("failures", ["", "    failures: {gone: {tools: get_order, when: result.gone}}"])
def test_a_result_that_a_rule_could_not_read_stays_in_doubt_after_other_reads(host, failures):
    session = host.session(PRIVATE + failures, tools=[each | {"annotations": {"readOnlyHint": True}} for each in TOOLS])
    session.call("get_order", A, handler=lambda order: "Something private.")
    session.call("get_order", B, handler=lambda order: {"private": False, "gone": False})
    assert "in doubt" in session.call("send").text


@pytest.mark.parametrize("rule", ["when: result.amount > 0, value: '{} + args.amount'", "value: '{} + result.amount'"])
def test_a_sum_that_missed_a_call_stays_in_doubt(host, rule):
    session = host.session(f"""
        state: {{paid: {{tools: pay, {rule.format("(has(state.paid) ? state.paid : 0)")}}}}}
        deny: {{cap: {{tools: send, when: has(state.paid) && state.paid > 100}}}}
    """)
    session.call("pay", {"amount": 200}, handler=raising(TimeoutError()))
    session.call_all([("pay", {"amount": 0}), ("pay", {"amount": 1})])
    assert "in doubt" in session.call("send").text


def test_a_failing_store_denies_every_queued_call_after_one_try(local, monkeypatch):
    session, attempts = local.session("state: {last: {tools: pay, value: args.amount}}"), []

    def fail_once_all_wait(*_):
        attempts.append(1)
        time.sleep(1)
        raise StoreError("the store is unavailable")

    monkeypatch.setattr(locks, "acquire", fail_once_all_wait)
    assert in_threads(5, lambda: session.call("pay", {"amount": 1}).rule) == ["store"] * 5
    assert len(attempts) < 3


def test_a_failed_call_does_not_take_over_another_rules_doubt(host):
    session = host.session("""
        state:
          dirty: {tools: pay, value: true}
          check: {tools: get_order, into: dirty, when: "result.order == 'odd'", value: false}
        deny: {dirty: {tools: send, when: has(state.dirty) && state.dirty}}
    """)
    session.call("pay", {"amount": 1}, handler=raising(TimeoutError()))
    session.call("get_order", A, handler=raising(TimeoutError()))
    session.call("get_order", A)
    assert "in doubt" in session.call("send").text


def test_a_task_that_outlives_its_handler_must_take_the_session_lock_again(host):
    rules = """
        facts: {open: {type: boolean}}
        state: {seen: {tools: get_order, value: true}, sent: {tools: send, value: true, at: attempt}}
        deny: {once: {tools: send, when: 'has(state.sent) ? true : !facts.open'}}
    """

    async def main():
        judging, proceed, tasks = asyncio.Event(), asyncio.Event(), []

        async def pause_the_first(_):
            if not judging.is_set():
                judging.set()
                await proceed.wait()
            return True

        async def start_a_task(order):
            tasks.append(asyncio.create_task(session.acall("send")))
            await judging.wait()

        session = host.session(rules, facts={"open": pause_the_first})
        await session.acall("get_order", A, handler=start_a_task)
        direct = await session.acall("send")
        proceed.set()
        return direct.status, (await tasks[0]).status

    assert asyncio.run(main()) == ("ok", "denied")
