import gzip
import json
import subprocess
import sys

import pytest

from tests.replay.shop import get_order, refund, write_policy, write_trace

CAP = "deny: {cap: {tools: refund, when: args.amount > 100, message: 'Not ${args.amount}.'}}\n"
READ_FIRST = """
state: {orders: {tools: get_order, key: args.order, value: result.total}}
failures: {text: {tools: '*', when: "type(result) == string && result.startsWith('Error')"}}
deny:
  unread: {tools: refund, when: '!(args.order in state.orders)'}
  too-much: {tools: refund, when: 'args.order in state.orders && args.amount > state.orders[args.order]'}
"""
ONCE = "idempotency: {once: {tools: refund, key: '[session.request, call.digest]'}}\n"
VIP = "facts: {vip: {type: boolean}}\ndeny: {vip: {tools: refund, when: '!facts.vip && args.amount > 50'}}\n"


def test_verdicts_are_counted_by_rule_with_the_first_place(tmp_path, command):
    trace = write_trace(tmp_path, [refund(5)], [refund(5), refund(500), refund(600), refund("x")])
    status, out, _ = command("replay", write_policy(tmp_path, CAP), trace)
    assert status == 0
    assert [line.split() for line in out.splitlines()[1:4]] == [
        ["2", "allow", f"{trace}:1", "call", "1"],
        ["2", "deny", "deny.cap", f"{trace}:2", "call", "2"],
        ["1", "deny", "schema", f"{trace}:2", "call", "4"],
    ]
    assert "Calls: 5 (2 allow, 3 deny)" in out


def test_recorded_results_feed_state_and_failures(tmp_path, verdicts):
    calls = [get_order(result="Error: down"), refund(), get_order(result='{"total": 20}'), refund(30), refund(20)]
    found = verdicts(write_policy(tmp_path, READ_FIRST), write_trace(tmp_path, calls))
    assert found == (5, ["deny.unread", "deny.too-much"])


def test_a_capture_that_does_not_fit_the_result_denies_as_it_would_live(tmp_path, report):
    trace = write_trace(tmp_path, [get_order(result='{"sum": 20}'), refund()])
    (call,) = report(write_policy(tmp_path, READ_FIRST), trace, "--list")["listed"]
    assert (call["effect"], call["error"]) == ("deny", True)


def test_state_from_a_call_with_no_result_is_unknown_until_it_is_read_again(tmp_path, verdicts):
    unanswered = {"name": "get_order", "arguments": {"order": "A"}}
    calls = [unanswered, refund(), refund(order="B"), get_order(result={"total": 20}), refund()]
    found = verdicts(write_policy(tmp_path, READ_FIRST), write_trace(tmp_path, calls))
    assert found == (5, ["lacks state.orders", "deny.unread"])


def test_each_line_has_a_history_of_its_own(tmp_path, verdicts):
    policy = write_policy(tmp_path, ONCE + "limits: {two: {tools: refund, per: session.user, max: 2}}")
    run = [refund(1), refund(1), refund(2), refund(3)]
    assert verdicts(policy, write_trace(tmp_path, run, run)) == (8, ["idempotency.once", "limits.two"] * 2)


def test_a_new_user_turn_is_a_new_request(tmp_path, verdicts):
    policy = write_policy(tmp_path, ONCE + "deny: {third: {tools: refund, when: call.seq > 2}}")
    calls = [refund(user_turn=0), refund(user_turn=1), refund(user_turn=1), refund(7, user_turn=1)]
    assert verdicts(policy, write_trace(tmp_path, calls)) == (4, ["idempotency.once", "deny.third"])


def test_a_call_that_needs_approval_goes_on_to_count(tmp_path, verdicts):
    policy = write_policy(
        tmp_path, "approve: {ask: {tools: refund, by: 'false'}}\nlimits: {one: {tools: refund, max: 1}}"
    )
    assert verdicts(policy, write_trace(tmp_path, [refund(), refund()])) == (2, ["approve.ask", "limits.one"])


def test_a_missing_fact_matters_only_where_the_verdict_hangs_on_it(tmp_path, verdicts):
    policy = write_policy(tmp_path, VIP)
    trace = write_trace(tmp_path, [refund(10), refund(60), refund(60, facts={"vip": False})])
    assert verdicts(policy, trace) == (3, ["lacks facts.vip", "deny.vip"])
    assert verdicts(policy, trace, "--fact", "vip=true") == (3, ["deny.vip"])


def test_a_trace_without_a_fact_means_that_the_host_gave_none(tmp_path, verdicts):
    rules = """facts: {tier: {default: low}, note: {}}
deny: {low: {tools: refund, when: "facts.tier == 'low' && !has(facts.note)"}}"""
    assert verdicts(write_policy(tmp_path, rules), write_trace(tmp_path, [refund()])) == (1, ["deny.low"])


def test_the_clock_and_the_user_are_never_made_up(tmp_path, verdicts):
    rules = """deny:
      late: {tools: refund, when: now.getHours() > 17}
      eve: {tools: get_order, when: session.user == 'eve'}"""
    policy = write_policy(tmp_path, rules)
    trace = write_trace(tmp_path, {"user_id": None, "calls": [get_order(), refund(), refund(time="2026-01-05T09:00Z")]})
    assert verdicts(policy, trace) == (3, ["lacks session.user", "lacks now"])
    assert verdicts(policy, trace, "--user", "eve", "--now", "2026-01-05T20:00Z") == (3, ["deny.eve", "deny.late"])


def test_scopes_come_from_the_line_or_else_the_command(tmp_path, verdicts):
    policy = write_policy(tmp_path, "scopes: {pay: {tools: refund}}")
    trace = write_trace(tmp_path, [refund()], {"scopes": [], "calls": [refund()]})
    assert verdicts(policy, trace) == (2, ["scopes", "scopes"])
    assert verdicts(policy, trace, "--scope", "pay") == (2, ["scopes"])


def test_wrapped_calls_and_json_text_are_judged_as_the_inner_tool(tmp_path, verdicts):
    calls = [
        {"name": "tool_search", "arguments": {"query": "refund"}},
        {"name": "tool_call", "arguments": {"name": "refund", "arguments": {"order": "A", "amount": 500}}},
        {"name": "refund", "arguments": '{"order": "A", "amount": 500}'},
        {"name": "refund"},
        {"name": "launch", "arguments": {}},
    ]
    found = verdicts(write_policy(tmp_path, CAP), write_trace(tmp_path, calls))
    assert found == (5, ["deny.cap", "deny.cap", "lacks args", "unknown_tool"])


def test_observed_rules_are_reported_apart(tmp_path, report):
    policy = write_policy(tmp_path, VIP.replace("tools: refund", "tools: refund, observe: true"))
    found = report(policy, write_trace(tmp_path, [refund(60, facts={"vip": False}), refund(60)]))
    assert found["verdicts"]["allow"] == 2
    assert [(row["effect"], row["calls"]) for row in found["rules"] if row["observed"]] == [
        ("deny", 1),
        ("not judged", 1),
    ]


def test_against_takes_a_fact_that_only_the_old_policy_has(tmp_path, report):
    old, new = write_policy(tmp_path, VIP, "old.yaml"), write_policy(tmp_path, "")
    found = report(new, write_trace(tmp_path, [refund(60)]), "--against", old, "--fact", "vip=false")
    assert (found["changed"], found["not_compared"]) == (1, 0)


def test_against_lists_the_calls_whose_verdict_changes(tmp_path, command, report):
    old = write_policy(tmp_path, CAP, "old.yaml")
    new = write_policy(tmp_path, VIP)
    trace = write_trace(
        tmp_path, [refund(n, facts={"vip": vip}) for n, vip in [(60, False), (500, True), (500, False)]]
    )
    trace.write_text(trace.read_text() + json.dumps({"calls": [refund(60)]}))
    found = report(new, trace, "--against", old)
    changes = [(it["line"], it["call"], it["was"]["effect"], it["now"]["effect"]) for it in found["changes"]]
    assert changes == [(1, 1, "allow", "deny"), (1, 2, "deny", "allow")]
    assert (found["changed"], found["not_compared"]) == (2, 1)
    assert f"{trace}:1 call 2: refund: deny (deny.cap) -> allow\n" in command("replay", new, trace, "--against", old)[1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"calls": [', "invalid JSON"),
        (b'{"calls": [], "user_id": "\xff"}', "UTF-8"),
        (b"[" * 100_000, "invalid JSON"),
        (b"[1]", "an object with `calls`"),
        (b'{"calls": [{"arguments": {}}]}', "`calls[0]`: a call needs `name`"),
        (b'{"calls": ["refund"]}', "`calls[0]`: Input should be an object"),
        (b'{"calls": [], "time": "2026-01-05T12:00:00"}', "`time`: Input should have timezone"),
        (b'{"event": "decision"}', "`time`: Field required"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_bad_line_is_named_and_the_rest_is_replayed(tmp_path, command, line, cause):
    trace = write_trace(tmp_path, [refund()])
    trace.write_bytes(trace.read_bytes() + line + b"\n" + trace.read_bytes())
    status, out, err = command("replay", write_policy(tmp_path, CAP), trace, "--format", "json")
    assert (status, json.loads(out)["calls"], json.loads(out)["bad_lines"]) == (1, 2, 1)
    assert err.startswith(f"{trace}:2: ") and cause in err


def test_a_line_past_the_size_limit_is_skipped_whole(tmp_path, command):
    trace = write_trace(tmp_path, [refund(result="x" * 65 * 2**20)], [refund()])
    status, out, err = command("replay", write_policy(tmp_path, CAP), trace)
    assert (status, err) == (1, f"{trace}:1: the line is longer than 64 MiB; split the run\n")
    assert f"{trace}:2 call 1" in out


def test_a_file_saved_on_windows_or_gzipped_or_piped_reads_the_same(tmp_path, verdicts):
    policy, trace = write_policy(tmp_path, CAP), write_trace(tmp_path, [refund(500)], [refund()])
    saved = b"\xef\xbb\xbf" + trace.read_bytes().replace(b"\n", b"\r\n\r\n")
    trace.write_bytes(saved)
    (tmp_path / "old.gz").write_bytes(gzip.compress(saved))
    assert verdicts(policy, trace) == verdicts(policy, tmp_path / "old.gz") == (2, ["deny.cap"])
    piped = subprocess.run(
        [sys.executable, "-m", "policyengine", "replay", policy, "-"], input=saved, capture_output=True
    )
    assert b"Calls: 2 (1 allow, 1 deny)" in piped.stdout


def test_an_archive_that_was_cut_short_is_replayed_as_far_as_it_goes(tmp_path, command):
    archive = tmp_path / "cut.gz"
    archive.write_bytes(gzip.compress(write_trace(tmp_path, [refund()]).read_bytes())[:-4])
    status, out, err = command("replay", write_policy(tmp_path, CAP), archive, "--format", "json")
    assert (status, json.loads(out)["calls"]) == (1, 1)
    assert err.startswith(f"{archive}:2: the file cannot be read")


def test_recorded_text_cannot_drive_the_terminal(tmp_path, command):
    trace = write_trace(tmp_path, [{"name": "\x1b[2Jx\n", "arguments": {}}])
    out = command("replay", write_policy(tmp_path, CAP), trace, "--list")[1]
    assert r"\u001b[2Jx\n" in out and "\x1b" not in out


def test_nothing_to_replay_is_an_error(tmp_path, command):
    policy = write_policy(tmp_path, CAP)
    assert command("replay", policy, write_trace(tmp_path))[0] == 1
    assert command("replay", policy, tmp_path / "absent.jsonl")[0] == 2
    policy.write_text("version: 1\nname: bare\n")
    status, _, err = command("replay", policy, write_trace(tmp_path, [refund()]))
    assert status == 2 and "--tools" in err


def test_neither_command_touches_the_store_or_the_log(tmp_path, command, monkeypatch):
    monkeypatch.setenv("POLICYENGINE_STORE", f"sqlite:///{tmp_path}/live/store.db")
    monkeypatch.setenv("POLICYENGINE_AUDIT", f"{tmp_path}/live/audit.jsonl")
    policy = write_policy(tmp_path, ONCE)
    assert command("replay", policy, write_trace(tmp_path, [refund()]))[0] == 0
    assert command("explain", policy, "refund", '{"order": "A", "amount": 1}')[0] == 0
    assert not (tmp_path / "live").exists()
