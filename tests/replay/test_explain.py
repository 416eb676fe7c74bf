import json

import pytest

from tests.replay.shop import write_policy

RULES = """
facts: {vip: {type: boolean}}
scopes: {pay: {tools: refund}}
deny:
  big: {tools: refund, when: '!facts.vip && args.amount > 50', message: 'Not ${args.amount}.'}
  night: {tools: refund, when: now.getHours() < 6}
approve:
  own: {tools: refund, when: session.user == 'ana'}
"""
ARGS = '{"order": "A", "amount": 60}'
NOON = ("--now", "2026-01-05T12:00:00Z")


@pytest.fixture
def explain(tmp_path, command):
    return lambda *words: command("explain", write_policy(tmp_path, RULES), *words)


def test_every_rule_that_covers_the_call_gets_a_verdict(explain):
    status, out, err = explain("refund", ARGS, "--scope", "pay", "--fact", "vip=false", "--user", "ana", *NOON)
    assert (status, err) == (0, "")
    assert out.splitlines() == [
        "deny (deny.big): Not 60.",
        "",
        "RULE         VERDICT",
        "scopes.pay   matches         held",
        "deny.big     matches         Not 60.",
        "deny.night   does not match",
        "approve.own  matches",
    ]


@pytest.mark.parametrize(("now", "rule"), [("2026-01-05T12:00:00Z", None), ("2026-01-05T12:00:00+09:00", "deny.night")])
def test_now_sets_the_clock(explain, now, rule):
    out = explain("refund", ARGS, "--scope", "pay", "--fact", "vip=true", "--now", now, "--format", "json")[1]
    assert json.loads(out)["rule"] == rule


def test_a_fact_that_was_left_out_is_named(explain):
    _, out, err = explain("refund", ARGS, "--scope", "pay", *NOON, "--format", "json")
    assert {it["rule"]: it["result"] for it in json.loads(out)["rules"]}["deny.big"] == "error"
    assert "vip" in err and "--fact" in err


def test_a_misspelled_tool_or_scope_gets_a_suggestion(explain):
    _, out, err = explain("refnud", "--scope", "pya")
    assert out.startswith("deny (unknown_tool)")
    assert "did you mean `refund`?" in err and "did you mean `pay`?" in err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["{order: A}"], "invalid JSON"),
        (["{'order': 'A'}"], "double quotes inside the JSON"),
        (["[]"], "a JSON object"),
        ([ARGS, "--now", "2026-01-05 12:00"], "with its zone"),
        ([ARGS, "--fact", "vip=maybe"], "does not fit"),
        ([ARGS, "--user", " "], "`user`"),
    ],
)
def test_a_bad_command_line_is_misuse(explain, words, cause):
    status, out, err = explain("refund", *words)
    assert (status, out) == (2, "") and cause in err


READ_FIRST = """state: {total: {tools: get_order, key: args.order, value: result.total}}
deny:
  over-total:
    tools: refund
    when: '!(args.order in state.total) || args.amount > state.total[args.order]'
    description: A refund is at most the order's total.
"""


def test_state_can_be_assumed_and_a_rule_shows_its_description(tmp_path, command):
    words = "explain", write_policy(tmp_path, READ_FIRST), "refund", '{"order": "A", "amount": 30}'
    _, out, err = command(*words)
    assert out.startswith("deny (deny.over-total)") and "--state" in err
    assert "(A refund is at most the order's total.)" in out
    _, out, err = command(*words, "--state", 'total={"A": 30}')
    assert (out.splitlines()[0], err) == ("allow", "")


@pytest.mark.parametrize(("item", "cause"), [("totl={}", "`total`"), ("total=A", "as JSON"), ("total=5", "`key`")])
def test_state_that_the_policy_cannot_have_is_a_usage_error(tmp_path, command, item, cause):
    status, _, err = command("explain", write_policy(tmp_path, READ_FIRST), "ping", "--state", item)
    assert status == 2 and cause in err
