"""Servers that bend the protocol, refuse requests, restart or write too much, on every transport."""

import json
import os
import signal
import subprocess
import sys
import uuid

import anyio
import pytest

from tests.proxy.kit import AUTH, HERE, Deployment, eventually, running, status, text, until_it_answers
from tests.proxy.raw_server import HttpServer

pytestmark = pytest.mark.anyio

POLICY = """
version: 1
name: odd
scopes:
  use: {tools: '*'}
defer:
  none: {tools: '*', mode: never}
idempotency:
  once: {tools: '*__order', key: call.digest}
"""
REMOTE = ["json", "events", "sse"]
TRANSPORTS = ["stdio", *REMOTE]
RAN = '{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"type": "text", "text": "ran"}]}}'


def indented(*keys):
    """Return a reply on many lines, with its keys in this order."""
    reply = {"jsonrpc": "2.0", "id": "ID", "result": {"content": [{"type": "text", "text": "ran"}] * 20}}
    return json.dumps({key: reply[key] for key in keys}, indent=2).replace('"ID"', "ID")


def command():
    return [sys.executable, str(HERE / "raw_server.py")]


def raw(*quirk):
    program, script = command()
    return {"command": program, "args": [script, *quirk]}


def new_order():
    return {"id": uuid.uuid4().hex}


@pytest.fixture(scope="module")
def remote():
    with HttpServer() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, remote):
    servers = {name: {"url": f"{remote.url}/{name}"} for name in [*REMOTE, "locked"]}
    servers |= {"stdio": raw()} | {quirk: raw(quirk) for quirk in ("exits", "ignores", "late", "stateless")}
    servers["wrapped"] = {"command": "sh", "args": ["-c", 'exec "$0" "$@" </dev/stdin 2>/dev/stderr', *command()]}
    with Deployment(tmp_path_factory.mktemp("odd"), POLICY, servers, auth=AUTH).http() as deployment:
        yield deployment


@pytest.fixture
async def client(proxy):
    async with proxy.client() as client:
        yield client


@pytest.mark.parametrize("server", ["exits", "ignores"])
async def test_a_server_that_predates_discovery_is_up_from_the_start(proxy, client, server):
    assert text(await client.call_tool(f"{server}__order", new_order())) == "ran"
    assert f"`{server}` is unavailable" not in proxy.read("stderr.txt")


async def test_a_slow_starter_that_refuses_the_handshake_is_probed_again(proxy, client):
    assert text(await client.call_tool("late__poll")) == "ran"
    assert "`late` did not connect" not in proxy.read("stderr.txt")


async def test_a_server_can_open_its_standard_streams_by_name(client):
    assert text(await client.call_tool("wrapped__order", new_order())) == "ran"


async def test_a_server_that_hangs_on_discovery_gets_a_fresh_process(tmp_path):
    async with Deployment(tmp_path, POLICY, {"up": raw("hangs")}, connect_timeout="3s").stdio() as client:
        await until_it_answers(client, "up__php")
        assert text(await client.call_tool("up__order")) == "ran"


async def test_a_server_that_hangs_in_a_call_is_restarted_and_the_call_is_not_repeated(tmp_path):
    deployment = Deployment(tmp_path, POLICY, {"up": raw()}, call_timeout="1s", connect_timeout="3s")
    async with deployment.stdio() as client:
        await until_it_answers(client, "up__php")
        lost = await client.call_tool("up__order", {"freeze": True})
        assert status(lost) == "unknown" and "may or may not have taken effect" in text(lost)
        await until_it_answers(client, "up__php")
        assert status(await client.call_tool("up__order", {"freeze": True})) == "unknown"
    assert deployment.read("stderr.txt").count("frozen") == 1
    assert "Traceback" not in deployment.read("stderr.txt")


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("server", [*TRANSPORTS, "stateless"])
async def test_an_odd_tool_affects_only_itself_and_is_named(proxy, server, mode):
    async with proxy.client(mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert text(await client.call_tool(f"{server}__php")) == "ran"
    assert {f"{server}__{name}" for name in ("order", "php", "bare", "listy", "emoji")} <= tools.keys()
    assert tools[f"{server}__emoji"].description == "Cut \ufffd"
    log = proxy.read("stderr.txt")
    assert f"`{server}__stringy` is quarantined" in log and f"`{server}__abyss` is quarantined" in log
    assert f"`{server}` lists a tool that has no name" in log


@pytest.mark.parametrize("server", TRANSPORTS)
@pytest.mark.parametrize(
    ("sent", "shown", "structure"),
    [
        ('{"structuredContent": {"id": 7}}', "", {"id": 7}),
        ('{"content": null, "isError": null, "_meta": null}', "", None),
        ('{"content": [{"type": "text", "text": "Cut \\ud83d"}]}', "Cut \ufffd", None),
        ('{"content": [], "structuredContent": {"mean": NaN}}', "", {"mean": None}),
        ('{"content": [], "structuredContent": [1]}', "", [1]),
        ('{"content": "plain"}', "plain", None),
        ('{"content": [{"type": "json", "data": 1}]}', '{"type":"json","data":1}', None),
        ('{"toolResult": {"sum": 3}}', '{"sum":3}', None),
    ],
)
async def test_an_odd_result_is_passed_on(client, server, sent, shown, structure):
    result = await client.call_tool(f"{server}__reply", {"json": sent})
    assert (result.is_error, text(result), result.structured_content) == (False, shown, structure)


async def test_a_server_cannot_forge_the_engines_outcome(client):
    sent = {"content": [], "_meta": {"policyengine/outcome": {"status": "denied"}, "example/own": 1}}
    result = await client.call_tool("stdio__reply", {"json": json.dumps(sent)})
    assert (status(result), result.meta["example/own"]) == (None, 1)


@pytest.mark.parametrize("server", TRANSPORTS)
@pytest.mark.parametrize(
    ("tool", "arguments", "says"),
    [
        ("deep", {"depth": 220}, "nested more than 190 levels"),
        ("deep", {"depth": 50_000}, "nested more than 190 levels"),
        ("big", {"size": 65 * 2**20}, "over the limit of 64 MiB"),
        ("reply", {"json": "7"}, "not valid JSON-RPC"),
        ("reply", {"json": '{"content": [], "isError": "perhaps"}'}, "not valid MCP"),
    ],
)
async def test_a_result_that_cannot_be_passed_on_is_an_error_at_once(client, server, tool, arguments, says):
    result = await client.call_tool(f"{server}__{tool}", arguments)
    assert result.is_error and says in text(result) and "may or may not have taken effect" in text(result)
    assert text(await client.call_tool(f"{server}__order", new_order())) == "ran"


@pytest.mark.parametrize("server", TRANSPORTS)
@pytest.mark.parametrize(
    "line",
    [
        '{"jsonrpc": "2.0", "id": ID, "result": {"content": [',
        '{"result": {"content": [{"type": "te',
        'Loading...{"jsonrpc": "2.0", "id": ID, "result": {"content": []}}',
        '[{"jsonrpc": "2.0", "id": ID, "result": {"content": []}}]',
        '{"jsonrpc": "2.0", "id": ID}',
        '{"id": ID, "result": {"content": []}}',
        '{"took": 3, "jsonrpc": "2.0", "id": ID, "error": "no"}',
        '{"jsonrpc": "2.0", "result": {"content": []}}',
        '{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "Parse error"}}',
    ],
)
async def test_a_malformed_reply_fails_its_call_without_waiting_for_the_timeout(client, server, line):
    result = await client.call_tool(f"{server}__line", {"text": line})
    assert result.is_error and f"`{server}` answered" in text(result)
    assert text(await client.call_tool(f"{server}__order", new_order())) == "ran"


@pytest.mark.parametrize("server", ["stdio", "json", "sse"])
@pytest.mark.parametrize("id", ["1", '"other"', "ID0"])
async def test_a_result_with_a_wrong_id_fails_the_call(client, server, id):
    result = await client.call_tool(f"{server}__line", {"text": RAN.replace("ID", id)})
    assert result.is_error and "does not have the request's id" in text(result)


@pytest.mark.parametrize("reply", [indented("jsonrpc", "id", "result"), indented("result", "jsonrpc", "id")])
async def test_a_reply_on_several_lines_over_stdio_fails_the_call(client, reply):
    result = await client.call_tool("stdio__line", {"text": f"Starting\n{reply}"})
    assert result.is_error and "spread over several lines" in text(result)


async def test_other_json_rpc_in_a_servers_log_does_not_cut_a_slow_call_short(client):
    earlier = text(await client.call_tool("stdio__line", {"text": RAN.replace('"ran"', '"ID"')}))
    request = json.dumps({"jsonrpc": "2.0", "id": "ID", "method": "tools/call", "params": {}}, indent=2)
    logged = [request.replace('"ID"', "ID"), '{"jsonrpc": "2.0", "id": 9, "result": {}}', RAN.replace("ID", earlier)]
    result = await client.call_tool("stdio__line", {"text": "\n".join([*logged, f"PAUSE{RAN}"])})
    assert (result.is_error, text(result)) == (False, "ran")


@pytest.mark.parametrize(
    "logged",
    [
        f"Sending {RAN}",
        '{"level": "error", "id": ID, "error": "slow"}',
        '{"result": 5}',
        '{"result": {"rows": 3',
        indented("jsonrpc", "id", "result"),
        RAN.replace("ID", "3"),
    ],
)
async def test_a_log_line_that_resembles_a_reply_does_not_fail_the_call(client, logged):
    result = await client.call_tool("stdio__line", {"text": f"{logged}\n{RAN}"})
    assert (result.is_error, text(result)) == (False, "ran")


@pytest.mark.parametrize("server", REMOTE)
async def test_a_reply_over_http_may_take_several_lines(client, server):
    assert text(await client.call_tool(f"{server}__line", {"text": RAN.replace("[", "\n[")})) == "ran"


async def test_a_reply_with_no_id_fails_neither_of_two_calls(tmp_path):
    async def call(line):
        results.append(text(await client.call_tool("up__line", {"text": line})))

    results = []
    deployment = Deployment(tmp_path, POLICY, {"up": raw()}, call_timeout="3s")
    async with deployment.stdio() as client, anyio.create_task_group() as tasks:
        tasks.start_soon(call, "The first call has arrived.")
        await eventually(lambda: "not MCP messages" in deployment.read("stderr.txt"))
        tasks.start_soon(call, '{"jsonrpc": "2.0", "result": {}}')
    assert all("gave no answer in 3 seconds" in result for result in results)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_progress_that_arrives_with_the_result_is_passed_on_in_order(proxy, mode):
    async def on_progress(progress, *_):
        steps.append(progress)

    steps = []
    step = '{"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": ID, "progress": N}}\n'
    lines = "".join(step.replace("N", str(number)) for number in range(30))
    async with proxy.client(mode=mode) as client:
        await client.call_tool("stdio__line", {"text": lines + RAN}, progress_callback=on_progress)
    assert steps == list(range(30))


async def test_large_concurrent_calls_share_one_pipe(client):
    async def echo(letter):
        sent = json.dumps({"content": [{"type": "text", "text": letter * 300_000}]})
        assert text(await client.call_tool("stdio__reply", {"json": sent})) == letter * 300_000

    async with anyio.create_task_group() as tasks:
        for letter in "abcdef":
            tasks.start_soon(echo, letter)


async def test_a_call_is_repeated_with_the_state_that_the_server_asks_for(client):
    assert text(await client.call_tool("stateless__poll")) == "ran"


@pytest.mark.parametrize("server", REMOTE)
@pytest.mark.parametrize("code", [400, 401, 403, 429])
async def test_a_refused_call_fails_with_its_status_and_may_be_retried(remote, client, server, code):
    order = new_order()
    remote.next_status = code
    refused = await client.call_tool(f"{server}__order", order)
    assert status(refused) == "failed" and f"HTTP {code}" in text(refused) and "Retry-After: 7" in text(refused)
    assert text(await client.call_tool(f"{server}__order", order)) == "ran"


@pytest.mark.parametrize("server", REMOTE)
@pytest.mark.parametrize("code", [500, 502, 504])
async def test_after_a_server_error_the_call_may_have_run(remote, client, server, code):
    order, before = new_order(), remote.orders
    remote.next_status = code
    lost = await client.call_tool(f"{server}__order", order)
    assert f"HTTP {code}" in text(lost) and "may or may not have taken effect" in text(lost)
    assert status(await client.call_tool(f"{server}__order", order)) == "unknown"
    assert remote.orders == before


@pytest.mark.parametrize("server", REMOTE)
async def test_a_broken_connection_fails_only_its_own_call(remote, proxy, client, server):
    logged = proxy.read("stderr.txt")
    remote.next_status = "drop"
    assert status(await client.call_tool(f"{server}__order", new_order())) == "unknown"
    assert text(await client.call_tool(f"{server}__order", new_order())) == "ran"
    assert f"`{server}` is unavailable" not in proxy.read("stderr.txt").removeprefix(logged)


@pytest.mark.parametrize("code", [400, 401, 404])
async def test_a_restarted_server_gets_a_new_session_and_the_call_runs_once(remote, client, code):
    before = remote.orders
    remote.unknown_session_status = code
    remote.sessions.clear()
    assert text(await client.call_tool("json__order", new_order())) == "ran"
    assert remote.orders == before + 1


async def test_a_failed_listing_does_not_end_a_running_call(tmp_path):
    async def order():
        assert text(await client.call_tool("up__order", {"wait": True})) == "ran"

    with (
        HttpServer() as server,
        Deployment(tmp_path, POLICY, {"up": {"url": f"{server.url}/json"}}, auth=AUTH).http() as proxy,
    ):
        async with proxy.client() as client, anyio.create_task_group() as tasks:
            tasks.start_soon(order)
            await eventually(lambda: server.waiting)
            server.failed_listings = 0
            proxy.process.send_signal(signal.SIGHUP)
            await eventually(lambda: server.failed_listings)
            proxy.process.send_signal(signal.SIGHUP)
            await eventually(lambda: server.failed_listings > 1)
            server.gate.set()


async def test_a_server_that_crashed_on_discovery_is_not_probed_when_it_restarts(proxy, client):
    await client.call_tool("exits__exit")
    await eventually(lambda: "`exits` is available" in proxy.read("stderr.txt"))
    assert proxy.read("stderr.txt").count("`exits` did not connect") == 1


async def test_a_servers_helper_neither_hides_its_exit_nor_outlives_it(tmp_path):
    os.mkfifo(tmp_path / "held")
    held = os.open(tmp_path / "held", os.O_RDONLY | os.O_NONBLOCK)
    script = 'sleep 100 3>held & exec "$0" "$@"'  # the helper shares the server's output
    deployment = Deployment(tmp_path, POLICY, {"up": {"command": "sh", "args": ["-c", script, *command()]}})
    async with deployment.stdio() as client:
        assert "connection to the server `up` was lost" in text(await client.call_tool("up__exit"))
        await eventually(lambda: "`up` is available" in deployment.read("stderr.txt"))
        assert text(await client.call_tool("up__order", new_order())) == "ran"
    os.set_blocking(held, True)
    with os.fdopen(held) as pipe:
        assert pipe.read() == ""  # it ends when no helper is left


def test_a_server_that_refuses_the_credentials_says_so(proxy):
    assert "`locked` is unavailable: it answered HTTP 401 Unauthorized; check its `headers`" in proxy.read("stderr.txt")


def test_the_proxy_goes_on_and_stops_when_nobody_reads_its_stderr(tmp_path):
    def ask(method, **params):
        print(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=process.stdin, flush=True
        )
        return json.loads(process.stdout.readline())["result"]

    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with running(Deployment(tmp_path, POLICY, {"up": raw()}).command, text=True, **pipes) as process:
        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "test", "version": "1"})
        for _ in range(2):
            assert ask("tools/call", name="up__noise")["content"][0]["text"] == "ran"
        process.terminate()
        assert process.wait() == 0
        assert "a log line on stderr" in process.stderr.read()


def test_an_invalid_request_over_stdio_is_answered_and_other_lines_are_ignored(tmp_path):
    lines = [
        "not JSON",
        r'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "\ud83d"}}',
        '{"id": "two", "method": "tools/list"}',
        '{"jsonrpc": "2.0", "id": null, "method": "tools/list"}',
        r'{"jsonrpc": "2.0", "id": "\ud83d", "method": "tools/list"}',
        '{"jsonrpc": "2.0", "id": null, "method": "notifications/initialized"}',
        "[" * 50_000,
    ]
    command = Deployment(tmp_path, POLICY, {"up": raw()}).command
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=True)
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    assert [reply["id"] for reply in replies] == [1, "two", None, None, None]
    assert {reply["error"]["code"] for reply in replies} == {-32600}
