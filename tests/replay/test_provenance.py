"""`results`, `labels` and `sources` in replay, explain and policy tests."""

import json
import random
from contextlib import closing

import pytest

from policyengine import Engine
from policyengine.authoring.replay import NOT_JUDGED, Assumed, Reader, Replayer
from policyengine.policy import load
from tests.replay.shop import LOG_ALL, get_order, refund, write_policy, write_trace

GUARD = """labels: {untrusted: {tools: get_order, when: args.order != 'SAFE'}}
sources: {related: {tools: get_order, values: result.related}}
deny:
  injected: {tools: refund, when: "'untrusted' in session.labels && !cameFrom(args.order, ['related', 'user'])"}
"""
PRIVATE = "results: {private: {tools: get_order, drop: [ssn], mask: [email]}}\n"
READ = get_order(result={"related": ["B"]})
SAYS = {"user_says": "Please refund order C."}


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([refund(order="X")], []),
        ([SAYS, READ, refund(order="B"), refund(order="C"), refund(order="X")], ["deny.injected"]),
        ([READ | SAYS, refund(order="C")], []),
        ([READ, refund(order="C"), SAYS, refund(order="C")], ["deny.injected"]),
        ([READ, refund(order="B"), refund(order="C")], ["lacks user_says"]),
        ([SAYS, {"name": "get_order", "arguments": {"order": "A"}}, refund(order="B")], ["lacks sources.related"]),
        ([SAYS, {"name": "get_order"}, READ, refund(order="B")], ["lacks args"]),
    ],
)
def test_a_trace_is_judged_as_far_as_it_has_results_and_messages(tmp_path, verdicts, calls, expected):
    assert verdicts(write_policy(tmp_path, GUARD), write_trace(tmp_path, calls))[1] == expected


def test_one_line_of_a_trace_does_not_label_the_next(tmp_path, verdicts):
    trace = write_trace(tmp_path, [SAYS, READ], [SAYS, refund(order="X")])
    assert verdicts(write_policy(tmp_path, GUARD), trace) == (2, [])


def test_a_label_whose_condition_reads_a_missing_fact_is_not_taken_to_be_set(tmp_path, verdicts):
    policy = write_policy(
        tmp_path,
        """facts: {external: {type: boolean}}
labels: {untrusted: {tools: get_order, when: facts.external}}
deny: {tainted: {tools: refund, when: "'untrusted' in session.labels"}}
""",
    )
    trace = write_trace(tmp_path, [READ, refund()])
    assert verdicts(policy, trace)[1] == ["lacks session.labels"]
    assert verdicts(policy, trace, "--fact", "external=true")[1] == ["deny.tainted"]
    assert verdicts(policy, trace, "--fact", "external=false")[1] == []


@pytest.mark.parametrize("cut", [0, 100])
@pytest.mark.parametrize("audit", [LOG_ALL, "audit: {refunds: {tools: refund, args: '*'}}\n"], ids=["all", "refunds"])
def test_a_log_never_gives_a_verdict_that_the_live_engine_did_not(tmp_path, audit, cut):
    policy = write_policy(tmp_path, GUARD + audit)
    log = tmp_path / "audit.jsonl"
    choose = random.Random(3).choice
    handlers = {"get_order": lambda order: {"related": [choose("AB")]}, "refund": lambda **_: "done"}
    with Engine.load(policy, store="memory", audit=log, handlers=handlers) as engine:
        sessions = []
        for number in range(200):
            if number % 5 == 0:
                sessions.append(engine.session(user=f"user-{number}"))
            session = choose(sessions)
            session.tools(choose(["anthropic", "openai", "mcp"]))
            if choose([True, False, False]):
                session.new_request(text=f"Refund {choose('BC')}.")
                session.call("get_order", {"order": choose(["A", "SAFE"])})
            else:
                session.call("refund", {"order": choose("ABCX"), "amount": 1})
    lines = log.read_text().splitlines(keepends=True)[cut:]
    log.write_text("".join(lines))
    with closing(Replayer(load(policy))) as replayer:
        records = Reader(Assumed(), pytest.fail).calls([str(log)], "shop")
        pairs = [(replayer.judge(record).effect, json.loads(lines[record.line - 1])["effect"]) for record in records]
    assert set(pairs) == {("allow", "allow"), (NOT_JUDGED, "allow"), (NOT_JUDGED, "deny")}


def test_replay_shows_filtered_results_and_compares_them(tmp_path, command, report):
    new = write_policy(tmp_path, PRIVATE)
    old = write_policy(tmp_path, PRIVATE.replace(", mask: [email]", ""), "old.yaml")
    unrecorded = {"name": "get_order", "arguments": {"order": "A"}}
    calls = [get_order(result={"ssn": "1"}), get_order(result={"to": "a@example.com"}), get_order(), unrecorded]
    trace = write_trace(tmp_path, calls)
    found = report(new, trace)
    assert [(row["effect"], row["rule"], row["calls"]) for row in found["rules"]] == [
        ("allow", None, 4),
        ("filtered", "results.private", 2),
    ]
    assert found["unjudged_results"] == 1
    out = command("replay", new, trace, "--against", old)[1]
    assert out.startswith(f"{trace}:1 call 2: get_order: allow -> allow, filtered (results.private)\n\n")
    assert "1 (1 filtered differently)" in out


@pytest.mark.parametrize(
    ("options", "effect"),
    [
        ([], "allow"),
        (["--label", "untrusted"], "deny"),
        (["--label", "untrusted", "--source", "related=B"], "allow"),
        (["--label", "untrusted", "--source", "related=C", "--user-says", "Refund B."], "allow"),
        (["--label", "untrusted", "--source", "related=C", "--user-says", "Refund C."], "deny"),
    ],
)
def test_explain_assumes_labels_sources_and_a_message(tmp_path, command, options, effect):
    out = command("explain", write_policy(tmp_path, GUARD), "refund", '{"order": "B", "amount": 1}', *options)[1]
    assert out.split()[0] == effect


@pytest.mark.parametrize("options", [["--label", "untrustd"], ["--source", "relatd=B"], ["--source", "related"]])
def test_explain_refuses_an_unknown_label_or_source(tmp_path, command, options):
    assert command("explain", write_policy(tmp_path, GUARD), "ping", *options)[0] == 2


def test_explain_lists_what_happens_after_the_call(tmp_path, command):
    out = command("explain", write_policy(tmp_path, GUARD + PRIVATE), "get_order", '{"order": "A"}')[1]
    rows = [" ".join(line.split()) for line in out.splitlines()]
    assert "labels.untrusted matches" in rows
    assert rows[-2:] == [
        "results.private after the call drops ssn; masks email",
        "sources.related after the call adds to the source related",
    ]


TESTS = """tests:
  only known orders are refunded after a read:
    - user_says: Refund order C, please.
    - call: get_order
      args: {order: A}
      returns: {related: [B], ssn: 078-05-1120, note: from eve@example.com}
      expect: ok
      filtered: results.private
      message: from ***
      hides: [ssn, '1120', eve@]
    - {call: refund, args: {order: B, amount: 1}, expect: ok, filtered: []}
    - {call: refund, args: {order: C, amount: 1}, expect: ok}
    - {call: refund, args: {order: X, amount: 1}, expect: denied, rule: deny.injected}
"""


@pytest.mark.parametrize(
    ("old", "new", "output"),
    [
        ("", "", "1 passed. Rules exercised: 5 of 5"),
        ("eve@]", "related]", "expected: a result without 'related'"),
        ("filtered: results.private", "filtered: []", "actual:   filtered `results.private`"),
        ("filtered: results.private", "filtered: private", "did you mean `results.private`?"),
        ("order C,", "order D,", "actual:   denied by deny.injected"),
    ],
)
def test_a_policy_test_checks_what_the_model_reads_and_where_values_came_from(tmp_path, command, old, new, output):
    (tmp_path / "policy_test.yaml").write_text(TESTS.replace(old, new))
    status, out, _ = command("test", write_policy(tmp_path, GUARD + PRIVATE))
    assert (status, output in out) == (1 if old else 0, True), out


def test_a_comparison_says_when_a_removed_filter_could_not_be_judged(tmp_path, report):
    trace = write_trace(tmp_path, [{"name": "get_order", "arguments": {"order": "A"}}])
    found = report(write_policy(tmp_path, ""), trace, "--against", write_policy(tmp_path, PRIVATE, "old.yaml"))
    assert (found["changed"], found["unjudged_results"]) == (0, 1)
