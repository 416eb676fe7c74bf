"""What each step does, how a failure reads, and what counts as exercising a rule."""

import json

import pytest

from policyengine.testing import Sandbox, load_cases, run_cases

PAY = "{call: pay, args: {amount: 1}, expect: ok}"
LARGE = "{call: pay, args: {amount: 100}, expect: pending}"


@pytest.fixture
def play(bank):
    def run(*steps):
        folder = bank("session: {user: ana, scopes: pay}\ntests:\n  it:\n" + "".join(f"  - {it}\n" for it in steps))
        [case] = load_cases(folder)
        return case.run()

    return run


STORIES = {
    "a new request makes a new key": [PAY, "{repeat: last, expect: duplicate}", "new_request: true", PAY],
    "a request that is run again is recognised": [
        *["new_request: r1", PAY, "new_request: r2", PAY],
        *["new_request: r1", "{repeat: last, expect: duplicate}"],
    ],
    "each id and each user has a conversation": [
        *[PAY, "session: {id: other}", PAY, "session: {user: ben}", PAY],
        *["session: {user: ana}", "{repeat: last, expect: duplicate}"],
    ],
    "the clock is set in any zone and moves on": [
        "now: 2026-03-01T14:59:00+09:00",
        "{call: pay, args: {amount: 1}, expect: denied, rule: deny.night}",
        *["wait: 1m", PAY],
    ],
    "null takes a fact away": [
        *["facts: {risk: 1}", "{call: pay, args: {amount: 13}, expect: ok}", "facts: {risk: null}"],
        *["new_request: true", "{repeat: last, expect: denied, rule: deny.risky, error: true}"],
    ],
    "a restriction holds until it is lifted": [
        *[LARGE, "approve: ben", "restrict: bal*", "{call: balance, expect: ok}"],
        *["{resume: last, expect: denied, rule: restrict}", "restrict: '*'", "{resume: last, expect: ok}"],
    ],
    "a failure can be retried and a crash cannot": [
        "{call: pay, args: {amount: 1}, fails: No funds., expect: failed, message: No funds., ran: true}",
        "{repeat: last, crashes: timeout, expect: unknown, ran: true}",
        "{repeat: last, expect: unknown, ran: false}",
    ],
    "an MCP error result is in doubt": [
        "{call: pay, args: {amount: 1}, returns: {content: [], isError: true}, expect: unknown}"
    ],
    "named calls are answered apart": [
        "{call: pay, args: {amount: 100}, expect: pending, name: first}",
        "{call: pay, args: {amount: 200}, expect: pending}",
        *["{approve: ben, of: first}", "{reject: ben, comment: Too much.}", "{resume: first, expect: ok}"],
        "{resume: last, expect: denied, rule: approve.large, message: [declined, Too much.]}",
    ],
    "the engine's own refusals can be expected": [
        "{call: nothing, expect: denied, rule: unknown_tool}",
        "{call: pay, args: {amount: lots}, expect: denied, rule: schema}",
        "{call: tool_call, args: {name: pay, arguments: {amount: 100}}, expect: pending}",
    ],
    "facts move tools between loaded and deferred": [
        *["{loaded: [pay, bal*], deferred: statement}", "facts: {frozen: true}", "loaded: '*'"]
    ],
}


@pytest.mark.parametrize("steps", STORIES.values(), ids=STORIES)
def test_a_true_story_passes(play, steps):
    assert play(*steps).failure is None


@pytest.mark.parametrize(
    ("steps", "expected", "actual"),
    [
        (["facts: {frozen: true}", PAY], "ok", "denied by deny.frozen: The account is frozen."),
        (
            ["session: {scopes: []}", "{call: pay, args: {amount: 1}, expect: denied, rule: deny.frozen}"],
            "denied by deny.frozen",
            "denied by scopes",
        ),
        (["{call: pay, args: {amount: 13}, expect: denied, rule: deny.risky}"], "`error: true`", "could not be eval"),
        (
            ["facts: {risk: 9}", "{call: pay, args: {amount: 13}, expect: denied, rule: deny.risky, error: true}"],
            "cannot be evaluated",
            "denied by deny.risky",
        ),
        (["{call: balance, returns: 5, expect: ok, message: six}"], "a message with 'six'", "'5'"),
        (["{call: balance, expect: ok, ran: false}"], "the tool does not run", "it ran"),
        (["{call: balance, expect: ok, observed: deny.trial}"], "observed `deny.trial`", "observed nothing"),
        (["{call: pay, args: {amount: 9}, expect: ok, logged: []}"], "logged nothing", "logged `amount`"),
        (["{call: pay, args: {amount: 1}, times: 3, expect: ok}"], "ok", "(call 2 of 3)"),
        ([LARGE, "approve: ana"], "approved", "refused: ana may not answer"),
        ([LARGE, "wait: 16m", "reject: ben"], "rejected", "already expired"),
        ([LARGE, "{approve: ben, expect: refused}"], "refused", "approved"),
        (["loaded: statement"], "`statement` is loaded", "it is deferred: always deferred, by defer.rare"),
        (["hidden: pay"], "`pay` is hidden", "it is loaded"),
        (["{search: yearly, finds: pay}"], "finds `pay`", "it finds `statement`"),
        (["session: {id: a}", PAY, "session: {id: a, user: ben}", PAY], "a valid step", "belongs to another user"),
        ([PAY, "now: 9999-12-31T00:00:00Z", "wait: 2d"], "a valid step", "out of range"),
    ],
)
def test_a_false_expectation_fails_on_its_line(play, steps, expected, actual):
    result = play(*steps)
    assert (result.failure.line, result.failure.step) == (3 + len(steps), f"step {len(steps)}")
    assert expected in result.failure.expected
    assert actual in result.failure.actual
    assert result.exercised == set()


@pytest.mark.parametrize(
    ("steps", "rules"),
    [
        ([PAY], "scopes.pay"),
        (["session: {scopes: []}", "{call: pay, args: {amount: 1}, expect: denied, rule: scopes}"], ""),
        ([PAY, "{repeat: last, expect: duplicate}"], "scopes.pay idempotency.once"),
        (["{call: pay, args: {amount: 1}, crashes: x, expect: unknown}"], "scopes.pay"),
        (["{call: pay, args: {amount: 13}, expect: denied, rule: deny.risky, error: true}"], "scopes.pay"),
        (
            [  # the second rule holds too, and hides behind the first
                *["facts: {frozen: true}", "now: 2026-01-01T01:00:00Z"],
                "{call: pay, args: {amount: 1}, expect: denied, rule: deny.frozen}",
            ],
            "scopes.pay deny.frozen",
        ),
        (["facts: {risk: 9}", "{call: pay, args: {amount: 14}, expect: ok}"], "scopes.pay deny.trial"),
        (["{call: pay, args: {amount: 14}, expect: ok}"], "scopes.pay"),
        ([LARGE], "scopes.pay approve.large"),
        (["{call: pay, args: {amount: 501}, expect: denied, rule: limits.daily}"], "scopes.pay limits.daily"),
        (["{call: balance, returns: 9, expect: ok}", PAY], "scopes.read scopes.pay"),
        (
            ["{call: balance, returns: 9, expect: ok}", "{call: pay, args: {amount: 7}, expect: ok}"],
            "scopes.read scopes.pay state.balance",
        ),
        (["{call: pay, args: {amount: 7}, expect: ok}", "{call: balance, expect: ok}"], "scopes.read scopes.pay"),
        (["{call: statement, expect: ok}"], "scopes.read state.printed"),
        (["{call: pay, args: {amount: 1}, returns: declined, expect: failed}"], "scopes.pay failures.declined"),
        (["{call: pay, args: {amount: 9}, expect: ok}"], "scopes.pay audit.payments"),
        (["{search: yearly, finds: statement}"], "audit.searches"),
        (["{call: tool_search, args: {query: yearly}, expect: ok}"], "audit.searches"),
        (["loaded: pay"], ""),
        (["deferred: statement"], "defer.rare"),
        (["facts: {frozen: true}", "loaded: statement"], "defer.in-trouble"),
    ],
)
def test_a_rule_counts_only_when_it_has_its_effect(play, steps, rules):
    result = play(*steps)
    assert (result.failure, result.exercised) == (None, set(rules.split()))


def test_tests_share_setup_and_results_but_no_records(bank):
    folder = bank("""
        session: {scopes: pay}
        results: {balance: 3}
        setup:
          - {call: balance, expect: ok}
          - {call: pay, args: {amount: 1}, expect: ok}
        tests:
          one: [{call: pay, args: {amount: 7}, expect: denied, rule: deny.overdraft}]
          two: [{call: balance, returns: null, expect: ok}, {call: pay, args: {amount: 7}, expect: ok}]
    """)
    assert [result.failure for result in run_cases(load_cases(folder)).results] == [None, None]


def test_pytest_gets_failures_and_low_coverage_as_assertion_errors(bank):
    good, bad = load_cases(
        bank("tests: {good: [{call: balance, expect: ok}], bad: [{call: balance, expect: pending}]}")
    )
    good.check()
    run_cases([good]).check()
    with pytest.raises(AssertionError, match=r"policy_test.yaml:1:\d+ \(step 1\)\n  expected: pending\n  actual:   ok"):
        bad.check()
    with pytest.raises(AssertionError, match=r"(?s)deny\.frozen.*under 50%"):
        run_cases([good]).check(min_coverage=50)
    with pytest.raises(AssertionError, match="0 passed"):
        run_cases([]).check()


def test_a_sandbox_runs_real_handlers_on_a_clock_that_the_test_moves(bank):
    with Sandbox(bank(""), handlers={"pay": lambda amount: amount}) as engine:
        session = engine.session(user="ana", scopes=["pay"])
        assert session.call("pay", {"amount": 9}).result == 9
        engine.clock.advance("13h")
        assert session.call("pay", {"amount": 2}).rule == "deny.night"
    assert [event.get("args") for event in engine.events] == [{"amount": 9}, None, None]


def test_a_sandbox_keeps_its_own_tools_when_it_reloads(bank):
    folder = bank("")
    tools = [*json.loads((folder / "tools.json").read_text()), {"name": "extra", "input_schema": {"type": "object"}}]
    with Sandbox(folder, tools=tools) as engine:
        engine.reload()
        assert sorted(engine.policy.tools) == ["balance", "extra", "pay", "statement"]
