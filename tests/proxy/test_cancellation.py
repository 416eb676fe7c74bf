"""What becomes of a running call when its client cancels or disconnects, or the proxy shuts down."""

import json
import subprocess
import sys
import uuid
from contextlib import asynccontextmanager
from functools import partial

import anyio
import httpx2
import pytest

from tests.proxy.kit import AUTH, ERAS, HELLO, HERE, Deployment, eventually, running, status, text, token

pytestmark = pytest.mark.anyio

POLICY = """
version: 1
name: gated
scopes:
  use: {tools: '*'}
approve:
  peer: {tools: up__gated, by: approver.id != session.user}
idempotency:
  once: {tools: [up__keyed, up__gated], key: call.digest}
state:
  last: {tools: up__stateful, value: args.gate}
"""
SERVERS = {"up": {"command": sys.executable, "args": [str(HERE / "gated_server.py")]}}


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("gated"), POLICY, SERVERS, auth=AUTH, approval_wait="60s").http() as proxy:
        yield proxy


@pytest.fixture
def gate():
    return uuid.uuid4().hex


async def ignore_progress(*_):
    pass


async def start_and_cancel(proxy, client, name, arguments, gate):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(partial(client.call_tool, name, arguments, progress_callback=ignore_progress))
        await eventually(lambda: proxy.calls(f"started:{gate}"))
        tasks.cancel_scope.cancel()


async def cancel_a_plain_call(proxy, client):
    """Once this cancellation has reached the server, any earlier one would have too."""
    gate = uuid.uuid4().hex
    await start_and_cancel(proxy, client, "up__plain", {"gate": gate}, gate)
    await eventually(lambda: proxy.calls(f"cancelled:{gate}"))


def outcomes(proxy, tool):
    events = [json.loads(line) for line in proxy.read("audit.jsonl").splitlines()]
    return [event["status"] for event in events if event["event"] == "outcome" and event["tool"] == tool]


@pytest.mark.parametrize("mode", ERAS)
async def test_cancellation_reaches_the_server_if_no_rule_records_the_outcome(proxy, mode):
    before = proxy.read("calls.txt").count("cancelled:")
    async with proxy.client(mode=mode) as client:
        await cancel_a_plain_call(proxy, client)
    assert proxy.read("calls.txt").count("cancelled:") == before + 1


@pytest.mark.parametrize("mode", ERAS)
@pytest.mark.parametrize("wrapped", [False, True], ids=["direct", "tool_call"])
async def test_a_keyed_call_is_recorded_after_its_client_cancels_and_leaves(proxy, mode, wrapped, gate):
    call = (
        ("tool_call", {"name": "up__keyed", "arguments": {"gate": gate}}) if wrapped else ("up__keyed", {"gate": gate})
    )
    async with proxy.client(mode=mode) as client:
        await start_and_cancel(proxy, client, *call, gate)
    async with proxy.client(mode=mode) as client:
        await cancel_a_plain_call(proxy, client)
        (proxy.folder / gate).touch()
        retry = await client.call_tool(*call)
    assert status(retry) == "duplicate" and text(retry).endswith(f"finished {gate}")
    assert proxy.calls(f"started:{gate}") == 1


async def test_a_call_that_writes_state_is_recorded_after_its_client_cancels(proxy, gate):
    async with proxy.client(token(sub=gate)) as client, proxy.client() as other:
        await start_and_cancel(proxy, client, "up__stateful", {"gate": gate}, gate)
        await cancel_a_plain_call(proxy, other)
        (proxy.folder / gate).touch()
    assert await eventually(lambda: outcomes(proxy, "up__stateful")) == ["ok"]


@pytest.mark.parametrize("mode", ERAS)
async def test_a_keyed_call_that_has_not_started_is_withdrawn(proxy, mode, gate):
    with proxy.engine() as engine:
        async with proxy.client(mode=mode) as client:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(client.call_tool, "up__gated", {"gate": gate})
                (record,) = await eventually(engine.approvals.pending)
                tasks.cancel_scope.cancel()
            await eventually(lambda: not engine.approvals.pending())
        assert engine.approvals.get(record.id).status == "withdrawn"


@asynccontextmanager
async def stdio_call_left_running(deployment, gate):
    """Start a keyed call and a plain one, and close the proxy's input."""
    calls = [{"name": "up__keyed", "arguments": {"gate": gate}}, {"name": "up__plain", "arguments": {"gate": "never"}}]
    requests = [("initialize", HELLO), *(("tools/call", call) for call in calls)]
    with running(deployment.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for id, (method, params) in enumerate(requests):
            message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
            print(json.dumps(message), file=process.stdin, flush=True)
            if method == "initialize":
                process.stdout.readline()
        await eventually(lambda: deployment.calls(f"started:{gate}") and deployment.calls("started:never"))
        process.stdin.close()
        process.stdout.close()
        await eventually(lambda: deployment.calls("cancelled:never"))
        yield process


async def test_a_stdio_proxy_records_a_keyed_call_before_it_exits(tmp_path, gate):
    deployment = Deployment(tmp_path, POLICY, SERVERS)
    async with stdio_call_left_running(deployment, gate) as process:
        (tmp_path / gate).touch()
        assert process.wait(60) == 0
    assert outcomes(deployment, "up__keyed") == ["ok"]


async def test_sigterm_ends_a_stdio_proxys_wait(tmp_path, gate):
    deployment = Deployment(tmp_path, POLICY, SERVERS)
    async with stdio_call_left_running(deployment, gate) as process:
        process.terminate()
        assert process.wait(60) == 0
    assert outcomes(deployment, "up__keyed") == ["unknown"]


async def test_at_shutdown_each_client_is_told_whether_its_call_may_have_run(tmp_path):
    replies = {}

    async def call(name):
        headers = {"Authorization": f"Bearer {token()}", "Accept": "application/json, text/event-stream"}
        headers |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": name}
        meta = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        params = {"name": name, "arguments": {"gate": name}, "_meta": meta}
        async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
            request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            replies[name] = (await http.post(proxy.url, json=request)).text

    with Deployment(tmp_path, POLICY, SERVERS, auth=AUTH, approval_wait="60s").http() as proxy:
        async with anyio.create_task_group() as tasks:
            for name in ("up__keyed", "up__plain", "up__gated"):
                tasks.start_soon(call, name)
            await eventually(lambda: proxy.read("calls.txt").count("started:") == 2)
            await eventually(lambda: '"pending"' in proxy.read("audit.jsonl"))
            proxy.process.terminate()
        assert proxy.process.wait(60) == 0
    assert "may or may not have taken effect" in replies["up__keyed"]
    assert "may or may not have taken effect" in replies["up__plain"]
    assert "nothing was run" in replies["up__gated"]
    assert "Traceback" not in proxy.read("stderr.txt")
