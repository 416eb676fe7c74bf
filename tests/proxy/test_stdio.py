"""The proxy's standard streams as files, closed, or ended early, as a shell script leaves them."""

import json
import subprocess
import sys

import pytest

from tests.proxy.kit import HELLO, HERE, Deployment, eventually, running

pytestmark = pytest.mark.anyio

POLICY = """
version: 1
name: scripted
scopes:
  use: {tools: '*'}
idempotency:
  once: {tools: up__keyed, key: call.digest}
"""
SERVERS = {"up": {"command": sys.executable, "args": [str(HERE / "gated_server.py")]}}


@pytest.fixture
def deployment(tmp_path):
    return Deployment(tmp_path, POLICY, SERVERS)


def script(gate, *tools):
    """Return the lines that call each tool, with its name as the request's id."""
    messages = [{"id": "hello", "method": "initialize", "params": HELLO}, {"method": "notifications/initialized"}]
    for tool in tools:
        params = {"name": f"up__{tool}", "arguments": {"gate": gate}}
        messages.append({"id": tool, "method": "tools/call", "params": params})
    return "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)


def answers(output):
    replies = [json.loads(line) for line in output.splitlines()]
    return {reply["id"]: reply["result"]["content"][0]["text"] for reply in replies[1:]}


def test_every_request_in_a_file_is_answered_unless_it_is_cancelled(deployment, tmp_path):
    slow = {"id": 7, "method": "tools/call", "params": {"name": "up__plain", "arguments": {"gate": "never"}}}
    cancel = {"method": "notifications/cancelled", "params": {"requestId": 7}}
    rest = "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in (slow, cancel))
    (tmp_path / "requests").write_text(script("requests", "plain", "keyed") + rest)
    with (tmp_path / "requests").open() as requests:
        done = subprocess.run(deployment.command, stdin=requests, capture_output=True, text=True, check=True)
    assert answers(done.stdout) == {"plain": "finished requests", "keyed": "finished requests"}


async def test_running_calls_are_answered_after_a_pipe_ends(deployment, tmp_path):
    with running(deployment.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(script("gate", "plain", "keyed"), file=process.stdin, flush=True)
        await eventually(lambda: deployment.calls("started:gate") == 2)
        process.stdin.close()
        await eventually(lambda: deployment.calls("cancelled:gate"))
        (tmp_path / "gate").touch()
        answered = answers(process.stdout.read())
    assert answered["keyed"] == "finished gate"
    assert "may or may not have taken effect" in answered["plain"]


async def test_sigterm_answers_running_calls_even_when_the_output_is_a_file(deployment, tmp_path):
    with (
        (tmp_path / "output").open("w") as output,
        running(deployment.command, stdin=subprocess.PIPE, stdout=output, text=True) as process,
    ):
        print(script("never", "plain", "keyed"), file=process.stdin, flush=True)
        await eventually(lambda: deployment.calls("started:never") == 2)
        process.terminate()
        assert process.wait(60) == 0
    answered = answers(deployment.read("output"))
    assert "may or may not have taken effect" in answered["plain"]
    assert "may or may not have taken effect" in answered["keyed"]


def test_closed_standard_streams_do_not_crash_the_proxy(deployment):
    assert subprocess.run(["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *deployment.command]).returncode == 0


@pytest.mark.parametrize("source", ["pipe", "file"])
def test_a_request_over_the_size_limit_is_refused_and_the_next_is_served(deployment, tmp_path, source):
    params = {"name": "up__plain", "arguments": {"id": 0, "gate": "x" * 2**26}}
    messages = [
        {"jsonrpc": "2.0", "id": "first", "method": "tools/call", "params": params},
        {"method": "tools/call", "params": params, "jsonrpc": "2.0", "id": 2},  # as the TypeScript SDK orders them
        {"jsonrpc": "2.0", "method": "notifications/progress", "params": params},
        params["arguments"]["gate"],
        {"jsonrpc": "2.0", "id": 3, "method": "initialize", "params": HELLO},
    ]
    (tmp_path / "requests").write_text("".join(json.dumps(message) + "\n" for message in messages))
    script = 'cat requests | "$@"' if source == "pipe" else '"$@" < requests'
    done = subprocess.run(["sh", "-c", script, "sh", *deployment.command], cwd=tmp_path, capture_output=True)
    (tmp_path / "requests").unlink()
    *refusals, greeting = map(json.loads, done.stdout.splitlines())
    assert [refusal["id"] for refusal in refusals] == ["first", 2, None]
    assert all("over the limit of 64 MiB" in refusal["error"]["message"] for refusal in refusals)
    assert greeting["id"] == 3 and "result" in greeting
