"""Approvals, requests, limits, keys and result filters through the hook."""

import re

import pytest

from tests.hook.kit import refusal

INTERACTIVE = {"CLAUDE_CODE_ENTRYPOINT": "cli"}
APPROVE = """
approve:
  push: {tools: shell, when: args.command.contains('push'), message: 'Push?'}
  deploy: {tools: shell, when: args.command.contains('deploy'), by: approver.id != session.user}
  release: {tools: shell, when: args.command.contains('release'), quorum: 2}
limits:
  pushes: {tools: shell, when: args.command.contains('once'), max: 1, per: session.id}
"""


def approval_id(reply):
    return re.search(r"approvals approve (\w+)", refusal(reply))[1]


def question(reply):
    assert reply["hookSpecificOutput"]["permissionDecision"] == "ask"
    return reply["hookSpecificOutput"]["permissionDecisionReason"]


@pytest.mark.parametrize("client", ["claude-code", "codex", "gemini"])
def test_without_a_prompt_a_call_runs_once_when_it_is_made_again_after_a_yes(machine, client):
    machine.write_policy(APPROVE)
    id = approval_id(machine.shell("echo push", client))
    assert approval_id(machine.shell("echo push", client)) == id
    assert machine.cli("approvals", "approve", id, "--config", machine.config, "--by", "ana").returncode == 0
    assert machine.shell("echo push", client) == {}
    assert approval_id(machine.shell("echo push", client)) != id


def test_claude_code_asks_its_user_each_time_and_the_call_counts_before_it_runs(machine):
    machine.write_policy(APPROVE)
    for _ in range(2):  # no outcome follows the first, as when the user declines
        assert question(machine.shell("echo push", variables=INTERACTIVE)) == "Push? (approve.push)"
    assert [event["status"] for event in machine.log("approval")] == ["pending", "delegated"] * 2
    assert not any("by" in event for event in machine.log("approval"))
    shown = machine.cli("approvals", "show", machine.log("approval")[-1]["approval"], "--config", machine.config).stdout
    assert "delegated" in shown and "approved" not in shown.lower()
    assert machine.after({"stdout": "push"}) == {}
    assert [(event["status"], event["by"]) for event in machine.log("approval")[4:]] == [("approved", "ana")]
    assert [event["status"] for event in machine.log("outcome")] == ["ok"]
    assert question(machine.shell("echo push once", variables=INTERACTIVE))
    assert "limits.pushes" in refusal(machine.shell("echo push once more", variables=INTERACTIVE))


def test_the_queue_is_used_where_the_users_yes_is_not_enough_or_would_not_be_asked_for(machine):
    machine.write_policy(APPROVE)
    for line in ("echo deploy", "echo release", "echo push deploy"):
        assert approval_id(machine.shell(line, variables=INTERACTIVE))
    assert approval_id(machine.shell("echo push", variables=INTERACTIVE, permission_mode="bypassPermissions"))
    assert {event["status"] for event in machine.log("approval")} == {"pending"}


def test_a_prompt_starts_a_request_and_its_text_is_the_users(machine):
    machine.write_policy("""  unnamed: {tools: fetch, when: "!cameFrom(args.url, ['user'])"}
limits:
  lines: {tools: shell, max: 1, per: session.request}
""")
    machine.prompt("Read https://example.com/a")
    assert machine.before("WebFetch", {"url": "https://example.com/a"}) == {}
    machine.event("claude-code", "UserPromptSubmit", prompt="Read https://example.com/b", agent_id="child")
    assert "deny.unnamed" in refusal(machine.before("WebFetch", {"url": "https://example.com/b"}))
    assert machine.shell("ls") == {}
    assert "limits.lines" in refusal(machine.shell("ls"))
    machine.prompt()
    assert machine.shell("ls") == {}


def test_a_keyed_call_is_not_repeated_whether_or_not_it_reported(machine):
    machine.write_policy("idempotency:\n  once: {tools: shell, key: '[session.id, call.digest]'}\n")
    assert machine.shell("echo a") == {}
    assert refusal(machine.shell("echo a"))
    assert machine.shell("echo b") == {}
    machine.after({"stdout": "the first result"})
    assert "the first result" in refusal(machine.shell("echo b"))


def test_results_are_filtered_for_gemini_and_refused_for_the_others(machine):
    machine.write_policy("results:\n  mail: {tools: shell, mask: email}\n")
    for client in ("claude-code", "codex"):
        assert "`results.mail` cannot be enforced" in refusal(machine.shell("ls", client))
        assert "cannot be enforced" in machine.cli("hook", "install", client, "--config", machine.config).stderr
    machine.shell("ls", "gemini")
    assert machine.after({"llmContent": "nothing to hide"}, "gemini") == {}
    machine.shell("ls", "gemini")
    assert refusal(machine.after({"llmContent": "to ana@example.com"}, "gemini")).split("\n")[1:-1] == ["to ***"]
    assert "did not see this call start" in refusal(machine.after({"llmContent": "ana@example.com"}, "gemini"))
    machine.shell("ls", "gemini")
    failed = {"llmContent": "ana@example.com", "error": {"message": "it failed"}}
    replaced = refusal(machine.after(failed, "gemini"))
    assert "it failed" in replaced and "ana@" not in replaced


@pytest.mark.parametrize(
    ("client", "response"),
    [
        ("claude-code", [{"type": "text", "text": '{"n": 7}'}]),
        ("gemini", {"llmContent": [{"text": '<untrusted_context>\n{"n": 7}\n</untrusted_context>'}]}),
    ],
)
def test_rules_read_the_fields_of_an_mcp_result(machine, client, response):
    machine.write_policy("""  marked: {tools: shell, when: has(state.n) && state.n == 7}
state:
  n: {tools: '*', when: tool.name == 'bank__count', value: result.n}
""")
    machine.before("mcp__bank__count", {}, client)
    machine.after(response, client)
    assert "deny.marked" in refusal(machine.shell("ls", client))
