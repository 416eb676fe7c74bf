import json
import logging
import stat
import subprocess
import sys
from contextlib import suppress
from uuid import uuid4

import structlog

from policyengine import Answer, Engine, ToolError
from tests.engine.host import TOOLS, in_processes, in_threads, raising


def test_an_approved_call_leaves_its_whole_story(local):
    rules = "approve: {all: {tools: pay}}\naudit: {pay: {tools: pay, args: [amount]}}"
    session = local.session(rules, approver=lambda _: Answer(True, "ben"))
    session.call("pay", {"amount": 2**70, "reason": "private"})
    loaded, *events = local.events()
    assert [(it["event"], it.get("effect"), it.get("status")) for it in events] == [
        ("approval", None, "pending"),
        ("decision", "approve", "pending"),
        ("approval", None, "approved"),
        ("decision", "allow", None),
        ("outcome", None, "ok"),
    ]
    about = {(it["policy"], it["time"], it["session"], it["user"], it["request"], it["tool"]) for it in events}
    assert about == {(loaded["policy"], "2030-01-01T00:00:00+00:00", "chat", "ana", session.request, "pay")}
    assert (events[2]["by"], events[3]["args"], events[3]["all_args"]) == ("ben", {"amount": 2**70}, False)


def test_secrets_reach_no_log(host, caplog):
    session = host.session(
        """
        audit: {pay: {tools: pay, args: [meta]}, send: {tools: send, args: '*'}}
        deny: {big: {tools: pay, when: args.amount > 9, message: 'No: ${args.reason}'}}
        approve: {some: {tools: pay, when: args.amount == 5, message: 'OK? ${args.reason}'}}
        idempotency: {once: {tools: pay, key: '[args.amount, args.reason]'}}
        """,
        approver=lambda _: Answer(False, "ben", comment="hunter2"),
    )
    meta = {"list": [{"apiKey": "hunter2", "Access-Token": {"x": "hunter2"}}], "max_tokens": 5, "author": "ana"}
    args = {"reason": "my word is hunter2", "meta": meta}
    session.call("pay", args | {"amount": 1}, handler=lambda **_: "hunter2")
    session.call("pay", args | {"amount": 2}, handler=raising(ValueError("hunter2")))
    session.call("pay", args | {"amount": 3}, handler=raising(ToolError("hunter2")))
    for amount in (1, 5, 10, "hunter2"):
        session.call("pay", args | {"amount": amount})
    session.call("send", {"to": "https://ana:hunter2@example.com", "region": "use Bearer hunter2hunter2"})
    session.call("pay", {"amount": 4, "meta": {"userPin": "hunter2", "line": "Authorization: Basic hunter2hunter2"}})
    session.call("send", {"hunter2": "hunter2"})
    session.call("tool_search", {"query": "hunter2"})
    assert "hunter2" not in host.log.read_text() + caplog.text
    logged = host.events("decision")[0]["args"]["meta"]
    assert logged == {"list": [{"apiKey": "***", "Access-Token": "***"}], "max_tokens": 5, "author": "ana"}


def test_a_search_query_is_logged_where_a_rule_names_it(local):
    local.session("audit: {q: {tools: tool_search, args: [query]}}").call("tool_search", {"query": "refund"})
    [event] = local.events("tool_search")
    assert (event["query"], event["hits"][0]) == ("refund", "refund")


def test_lines_stay_whole_with_many_writers_and_across_rotation(local):
    session = local.session("audit: {all: {tools: send, args: '*'}}")

    def work():
        for turn in range(60):
            session.call("send", {"to": "line\n" * 2000}, handler=lambda to: None)
            if turn == 30:
                with suppress(FileNotFoundError):  # another writer has just rotated it
                    local.log.rename(local.folder / f"audit.{uuid4()}")

    in_processes(3, lambda: in_threads(2, work))
    files = list(local.folder.glob("audit.*"))
    events = [json.loads(line)["event"] for file in files for line in file.read_text().rstrip().splitlines()]
    assert len(files) > 1
    assert events.count("decision") == events.count("outcome") == 360


def test_a_line_cut_short_does_not_swallow_the_next(local):
    local.log.write_text('{"event": "deci')
    local.load("")
    assert json.loads(local.log.read_text().splitlines()[1])["event"] == "policy_loaded"


def test_a_call_that_cannot_be_logged_does_not_run_and_uses_up_nothing(host):
    session = host.session("""
        approve: {all: {tools: pay}}
        idempotency: {once: {tools: pay, key: call.digest}}
        limits: {one: {tools: pay, max: 1}}
        state: {paid: {tools: pay, value: true, at: attempt}, sum: {tools: pay, value: args.amount}}
        deny: {paid: {tools: pay, when: has(state.paid) || has(state.sum)}}
    """)
    host.engine.approvals.approve(session.call("pay", {"amount": 1}).approval, by="ben")
    host.log.unlink()
    host.log.symlink_to("/dev/full")
    for outcome in (session.call("pay", {"amount": 1}), session.call("send")):
        assert (outcome.status, host.ran) == ("denied", [])
        assert "the audit log cannot be written: No space left" in outcome.text
    host.log.unlink()
    assert session.call("pay", {"amount": 1}).status == "ok"


def test_the_default_store_and_log_are_private_and_outside_the_working_folder(local, monkeypatch):
    local.write("limits: {one: {tools: send, max: 1}}")
    monkeypatch.setenv("XDG_STATE_HOME", str(local.folder / "state"))
    with Engine.load(local.policy, tools=TOOLS) as engine:
        engine.session(user="ana").call("send", handler=lambda: None)
        modes = {
            file.name: stat.S_IMODE(file.stat().st_mode) for file in (local.folder / "state/policyengine").iterdir()
        }
    assert modes == dict.fromkeys(["audit.jsonl", "store.db", "store.db-wal", "store.db-shm"], 0o600)


def test_the_log_can_go_to_stderr_and_leaves_the_hosts_logging_alone(local, capfd):
    handlers = list(logging.root.handlers)
    local.session("", audit="stderr").call("send")
    assert [json.loads(line)["event"] for line in capfd.readouterr().err.splitlines()][1:] == ["decision", "outcome"]
    assert (structlog.is_configured(), logging.root.handlers) == (False, handlers)


def test_loading_an_engine_imports_no_sdk_and_keeps_the_recursion_limit(local):
    local.write("deny: {a: {tools: '*', when: session.user == 'eve'}}")
    script = f"""
import sys, policyengine
limit = sys.getrecursionlimit()
policyengine.Engine.load({str(local.policy)!r}, store="memory", audit="off").session(user="ana").tools()
assert sys.getrecursionlimit() == limit
print(sorted({{"anthropic", "mcp", "openai", "psycopg", "opentelemetry"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
