import asyncio
import enum
import itertools
import json
from concurrent.futures import CancelledError

import pytest

from policyengine import Engine, SessionError
from policyengine.dispatch import executor
from tests.engine.host import TOOLS, in_threads, raising, tool


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"a": value}
    return value


@pytest.mark.parametrize(
    "args",
    [
        '{"amount": 90',
        "null",
        "[]",
        None,
        [],
        '{"amount": NaN}',
        '{"amount": 1e999}',
        '{"amount": 1, "amount": 900}',
        {"amount": float("nan")},
        {"amount": 1, "meta": {"x": [float("inf")]}},
        {"amount": "90"},
        {"amount": True},
        {},
        {"amount": 1, "undeclared": 1},
        {"amount": 1, "meta": {1: 2}},
        {"amount": 1, "meta": {"x": object()}},
        {"amount": 1, "reason": "\ud800"},
        {"amount": 1, "meta": nested(5000)},
        {"amount": 1, "reason": "x" * 2**24},
    ],
    ids=lambda _: "",
)
def test_bad_arguments_are_refused_before_any_rule_runs(local, args):
    asked = []
    rules = "facts: {seen: {type: boolean}}\ndeny: {probe: {tools: pay, when: facts.seen}}"
    outcome = local.session(rules, facts={"seen": asked.append}).call("pay", args)
    assert (outcome.status, outcome.rule, asked, local.ran) == ("denied", "schema", [], [])


def test_arguments_that_share_one_list_many_times_are_refused_quickly(local):
    bomb = [1] * 10
    for _ in range(30):
        bomb = [bomb] * 10
    assert "limit on size" in local.session("").decide("pay", {"amount": 1, "meta": {"x": bomb}}).message


def test_tuples_and_enums_are_taken_as_their_json(local):
    Reason = enum.StrEnum("Reason", ["late"])
    local.session("").call("pay", {"amount": 1, "reason": Reason.late, "meta": {"x": (1, 2)}})
    assert local.ran == [("pay", {"amount": 1, "reason": "late", "meta": {"x": [1, 2]}})]


@pytest.mark.parametrize("name", ["nope", "", None, ["pay"], "x" * 10**6, "\ud800"], ids=lambda _: "")
def test_an_unknown_tool_is_denied_and_logged(local, name):
    assert local.session("").call(name, {}).rule == "unknown_tool"
    assert len(json.dumps(local.events("decision"))) < 1000


@pytest.mark.parametrize("args", [{}, {"region": None}, {"region": "us"}])
def test_a_missing_or_null_argument_never_slips_past_a_rule(local, args):
    session = local.session("deny: {eu: {tools: send, when: args.region != 'eu'}}")
    assert session.decide("send", args)[:2] == ("deny", "deny.eu")
    assert session.decide("send", {"region": "eu"}).effect == "allow"


@pytest.mark.parametrize(
    ("when", "amount"),
    [
        ("args.amount > 100.0", 101),
        ("args.amount == 100", 100.0),
        ("args.amount / 2 > 2", 5),
        ("args.amount / 2 > 2", 5.0),
        ("string(args.amount) == '5'", 5.0),
        ("string(args.amount) == '12345678901234567890123'", 12345678901234567890123),
    ],
)
def test_numbers_compare_by_value(local, when, amount):
    session = local.session(f"deny: {{n: {{tools: pay, when: {json.dumps(when)}, message: matched}}}}")
    assert session.decide("pay", json.dumps({"amount": amount})).message == "matched"


def test_rules_see_defaults_and_the_handler_gets_what_was_sent(local):
    session = local.session("deny: {many: {tools: send, when: args.copies != 1}}")
    assert session.call("send", {}).status == "ok"
    assert session.call("send", {"copies": 1.0}).status == "ok"
    assert json.dumps(local.ran) == '[["send", {}], ["send", {"copies": 1.0}]]'


def test_a_true_rule_outranks_an_erroring_one_in_any_order(host):
    rules = [
        "  a-errs: {tools: pay, when: args.meta.nope == 1}",
        "  b-true: {tools: pay, message: 'Too much: ${args.amount}'}",
        "  c-true: {tools: pay}",
    ]
    for order in itertools.permutations(rules):
        decision = host.session("deny:\n" + "\n".join(order)).decide("pay", {"amount": 5})
        assert decision == ("deny", "deny.b-true", "Too much: 5")


def test_the_order_of_files_changes_nothing(host):
    parts = [
        "name: shop\nscopes: {all: {tools: '*', granted: true}}",
        "deny: {b: {tools: pay}}",
        "deny: {a: {tools: pay}}",
    ]
    seen = set()
    for index, order in enumerate(itertools.permutations(parts)):
        (folder := host.folder / str(index)).mkdir()
        for name, part in enumerate(order):
            (folder / f"{name}.yaml").write_text(f"version: 1\n{part}\n")
        with Engine.load(folder, tools=TOOLS, store=host.store) as engine:
            seen.add((engine.policy.digest, engine.session(user="ana").decide("pay", {"amount": 1}).rule))
    assert [rule for _, rule in seen] == ["deny.a"]


SCOPED = """
    facts: {staff: {type: boolean}}
    scopes:
      small: {tools: pay, when: args.amount < 10}
      large: {tools: pay}
      staff: {tools: send, granted: facts.staff}
"""


@pytest.mark.parametrize(
    ("scopes", "facts", "tool", "args", "rule"),
    [
        ([], {}, "pay", {"amount": 1}, "scopes"),
        (["small"], {}, "pay", {"amount": 1}, None),
        (["small"], {}, "pay", {"amount": 10}, "scopes"),
        ("large", {}, "pay", {"amount": 10}, None),
        (["small", "large", "staff"], {}, "cancel", {"order": "1"}, "scopes"),
        ([], {"staff": True}, "send", {}, None),
        ([], {"staff": False}, "send", {}, "scopes"),
        ([], {"staff": "yes"}, "send", {}, "scopes.staff"),
        ([], {}, "send", {}, "scopes.staff"),
    ],
)
def test_a_call_needs_a_held_scope_that_covers_it(local, scopes, facts, tool, args, rule):
    session = local.load(SCOPED).session(user="ana", scopes=scopes, facts=facts)
    assert session.call(tool, args).rule == rule
    assert bool(local.ran) == (rule is None)


BALANCE = """
    facts: {balance: {type: number}}
    deny:
      a: {tools: pay, when: args.amount > 5 && args.amount > facts.balance}
      b: {tools: pay, when: args.amount > 5 && facts.balance < 0}
"""


@pytest.mark.parametrize("caller", ["sync", "async"])
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_fact_function_is_called_lazily_and_once(local, kind, caller):
    seen = []

    def balance(about):
        seen.append((about.tool.name, dict(about.args), about.session.user))
        about.args["amount"] = 0
        return 50

    async def later(about):
        await asyncio.sleep(0)
        return balance(about)

    session = local.session(BALANCE, facts={"balance": balance if kind == "sync" else later})
    call = session.call if caller == "sync" else lambda *args: asyncio.run(session.acall(*args))
    assert [call("pay", {"amount": amount}).status for amount in (1, 20, 90)] == ["ok", "ok", "denied"]
    assert seen == [("pay", {"amount": 20}, "ana"), ("pay", {"amount": 90}, "ana")]
    assert local.ran == [("pay", {"amount": 1}), ("pay", {"amount": 20})]


def test_a_failing_fact_denies_without_showing_its_text(local):
    def balance(_):
        raise ConnectionError("password=hunter2")

    outcome = local.session(BALANCE, facts={"balance": balance}).call("pay", {"amount": 9})
    assert (outcome.status, outcome.rule) == ("denied", "deny.a")
    assert "ConnectionError" in outcome.text and "hunter2" not in outcome.text


def test_observed_rules_are_logged_and_enforce_nothing(host):
    session = host.session("""
        deny:
          a: {tools: pay, observe: true}
          b: {tools: pay, observe: true, when: args.meta.nope == 1}
        approve: {c: {tools: pay, observe: true}}
        limits: {d: {tools: pay, observe: true, max: 1}}
    """)
    assert [session.call("pay", {"amount": 1}).status for _ in range(2)] == ["ok", "ok"]
    first, second = ({it["rule"]: it["effect"] for it in event["observed"]} for event in host.events("decision"))
    assert first == {"deny.a": "deny", "deny.b": "deny", "approve.c": "approve"}
    assert second == first | {"limits.d": "deny"}


def test_decide_changes_and_logs_nothing(host):
    session = host.session("""
        idempotency: {once: {tools: pay, key: call.digest}}
        limits: {one: {tools: pay, max: 1}}
        approve: {all: {tools: refund}}
        state: {paid: {tools: pay, value: true, at: attempt}}
        deny: {paid: {tools: send, when: has(state.paid)}}
    """)
    assert {session.decide("pay", {"amount": 1}).effect for _ in range(3)} == {"allow"}
    assert session.decide("refund", {"order": "1", "amount": 1})[:2] == ("approve", "approve.all")
    assert session.decide("send").effect == "allow"
    assert (host.engine.approvals.pending(), len(host.events())) == ([], 1)
    assert session.call("pay", {"amount": 1}).status == "ok"
    assert asyncio.run(session.adecide("pay", {"amount": 1})).effect == "duplicate"


def test_restrict_nests_by_intersection_and_ends_with_its_block(local):
    session = local.session("categories: {money: {tools: [pay, refund]}}")

    def allowed():
        calls = {"pay": {"amount": 1}, "send": {}, "get_order": {"order": "1"}}
        return [name for name, args in calls.items() if session.decide(name, args).rule != "restrict"]

    with session.restrict(["money", "get_*"]):
        assert allowed() == ["pay", "get_order"]
        with session.restrict(["pay", "send"]):
            assert allowed() == ["pay"]
        with session.restrict([]):
            assert allowed() == []
        assert local.engine.session(user="ben").decide("send").effect == "allow"
        assert [outcome.rule for outcome in session.call_all([("send", {})] * 2)] == ["restrict"] * 2
    assert allowed() == ["pay", "send", "get_order"]


def test_restrict_is_local_to_its_task(local):
    session = local.session("")

    async def task(tools):
        with session.restrict(tools):
            await asyncio.sleep(0.01)
            return (await session.acall("send")).status

    async def both():
        return await asyncio.gather(task("send"), task("pay"))

    assert asyncio.run(both()) == ["ok", "denied"]


def test_a_sub_agent_or_tool_call_meets_the_same_gates_and_limits(host):
    session = host.session("approve: {all: {tools: refund}}\nlimits: {two: {tools: pay, max: 2}}")
    child = session.child("helper", tools=["pay", "refund"])
    refund = {"order": "1", "amount": 1}
    assert child.call("refund", refund).status == "pending"
    assert session.call("tool_call", {"name": "refund", "arguments": refund}).status == "pending"
    assert child.call("pay", {"amount": 1}).status == "ok"
    assert session.call("tool_call", json.dumps({"name": "pay", "arguments": '{"amount": 1}'})).status == "ok"
    assert child.call("tool_call", {"name": "pay", "arguments": {"amount": 1}}).rule == "limits.two"
    assert child.child("inner", tools="*").call("send").rule == "restrict"
    assert [it["name"] for it in child.tools()] == ["pay", "refund"]
    with session.restrict("pay"):
        narrow = session.child("narrow")
    assert narrow.call("send").rule == "restrict"


@pytest.mark.parametrize("args", [{}, {"name": 1}, {"name": "pay", "amount": 1}, "[", {"name": "tool_call"}])
def test_a_malformed_tool_call_is_denied(local, args):
    assert (local.session("").call("tool_call", args).status, local.ran) == ("denied", [])


@pytest.mark.parametrize("error", [ValueError("secret"), StopIteration(), asyncio.CancelledError(), CancelledError()])
def test_nothing_that_a_handler_raises_escapes(local, error):
    session = local.session("")

    async def handler():
        raise error

    outcomes = [session.call("send", handler=it) for it in (handler, raising(error))]
    outcomes += [asyncio.run(session.acall("send", handler=it)) for it in (handler, raising(error))]
    assert {outcome.status for outcome in outcomes} == {"failed"}
    assert not any("secret" in outcome.text for outcome in outcomes)


def test_a_tool_without_a_handler_uses_up_nothing(host):
    session = host.session("limits: {one: {tools: send, max: 1}}", handlers={})
    assert session.call("send").status == "failed"
    assert session.call("send", handler=lambda: "sent").text == "sent"


def test_a_sync_batch_of_async_handlers_may_outnumber_the_threads(local):
    async def send():
        await asyncio.sleep(0.05)

    outcomes = local.session("", handlers={"send": send}).call_all([("send", {})] * 600)
    assert {outcome.status for outcome in outcomes} == {"ok"}


def test_threads_get_their_own_answers(local):
    session = local.session("deny: {odd: {tools: pay, when: args.amount > 0, message: '${args.amount}'}}")
    numbers = itertools.count(1)

    def work():
        return all(session.decide("pay", {"amount": n}).message == str(n) for n in itertools.islice(numbers, 3000))

    assert all(in_threads(4, work))


@pytest.mark.parametrize("user", ["", " ", None, 7, "a\0b", "x" * 2000])
def test_a_session_needs_a_real_user(local, user):
    with pytest.raises(SessionError, match="`user` must be"):
        local.load("").session(user=user)


@pytest.mark.parametrize("name", ["send", "nope"])
def test_a_decision_cannot_be_mistaken_for_a_bool(local, name):
    with pytest.raises(TypeError, match="effect"):
        bool(local.session("").decide(name))


@pytest.mark.parametrize("text", ["", " \n", b""])
def test_empty_text_is_no_arguments(local, text):
    session = local.session("")
    assert (session.call("send", text).status, session.call("pay", text).rule) == ("ok", "schema")


def test_a_null_default_can_be_read_and_is_not_present(local):
    tools = [tool("send", to={"type": ["string", "null"], "default": None})]
    rules = "deny: {a: {tools: send, when: has(args.to)}, b: {tools: send, when: args.to == null}}"
    session = local.session(rules, tools=tools)
    assert [session.decide("send", args).rule for args in ({}, {"to": "ana"})] == ["deny.b", "deny.a"]


def test_async_facts_that_make_calls_cannot_exhaust_the_worker_threads(local):
    rules = "facts: {open: {type: boolean}}\ndeny: {closed: {tools: pay, when: '!facts.open'}}"

    async def main():
        count = executor.MAX_THREADS
        everyone = asyncio.Barrier(count)

        async def is_open(_):
            await everyone.wait()
            return not (await session.acall("send", handler=lambda: None)).is_error

        session = local.session(rules, facts={"open": is_open}, audit="off")
        calls = [session.acall("pay", {"amount": 1}, handler=lambda amount: None) for _ in range(count)]
        return {outcome.status for outcome in await asyncio.gather(*calls)}

    assert asyncio.run(main()) == {"ok"}


@pytest.mark.parametrize("count", [2, 40])
def test_few_or_many_deny_rules_on_a_tool_read_a_fact_once_and_only_when_needed(local, count):
    asked = []
    rules = "".join(f"  r{i}: {{tools: pay, when: args.amount > {i} && facts.blocked == {i}}}\n" for i in range(count))
    facts = {"blocked": lambda call: asked.append(call) or count - 1}
    session = local.session(f"facts: {{blocked: {{type: integer}}}}\ndeny:\n{rules}", facts=facts)
    assert (session.decide("pay", {"amount": 0}).effect, asked) == ("allow", [])
    assert (session.decide("pay", {"amount": 99}).rule, len(asked)) == (f"deny.r{count - 1}", 1)
