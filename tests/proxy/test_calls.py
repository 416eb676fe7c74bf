"""What passes through the proxy, for clients and servers of both protocol eras."""

import json
import subprocess

import anyio
import pytest

from tests.proxy.kit import AUTH, ERAS, Deployment, eventually, running, status, text, token, upstream

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def legacy(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("old"), servers={"up": upstream("--legacy")}, auth=AUTH).http() as proxy:
        yield proxy


@pytest.fixture(params=["shared", "legacy"], ids=["new-server", "old-server"])
def proxy(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("mode", ERAS)
async def test_images_structure_errors_and_progress_pass_through(proxy, mode):
    steps = []

    async def on_progress(*step):
        steps.append(step)

    async with proxy.client(mode=mode) as client:
        assert (client.protocol_version < "2026") == (mode == "legacy")
        picture = await client.call_tool("up__picture", {"text": "3000000"})
        order = await client.call_tool("up__order", {"text": f"在庫 {mode}"})
        failure = await client.call_tool("up__fail")
        await client.call_tool("up__count", progress_callback=on_progress)
    assert (len(picture.content[0].data), picture.meta["example/size"]) == (3_000_000, 3_000_000)
    assert order.structured_content == {"text": f"在庫 {mode}", "nothing": None, "id": 2**70}
    assert (failure.is_error, text(failure)) == (True, "the disk is full")
    assert steps == [(1, 2, "step 1"), (2, 2, "step 2")]


@pytest.mark.parametrize("mode", ERAS)
async def test_a_client_that_checks_output_schemas_accepts_denials_and_duplicates(shared, mode):
    arguments = {"text": f"twice {mode}"}
    async with shared.client(mode=mode) as ana, shared.client(token(sub="ben"), mode=mode) as ben:
        denied = await ana.call_tool("up__order", {})
        first, again = await ana.call_tool("up__order", arguments), await ana.call_tool("up__order", arguments)
        others = await ben.call_tool("up__order", arguments)
    assert denied.is_error and "deny.empty-order" in text(denied)
    assert again.structured_content.pop("policyengine_notice").startswith("Duplicate"), "some hosts show only this"
    assert (again.is_error, again.structured_content) == (False, first.structured_content)
    assert text(again).startswith("Duplicate") and text(again).endswith(text(first))
    assert status(others) == "duplicate" and "twice" not in others.model_dump_json()


async def test_an_old_client_gets_text_where_the_structure_is_not_an_object(shared):
    async with shared.client(mode="legacy") as old, shared.client() as new:
        assert (await new.call_tool("up__numbers")).structured_content == [1, 2]
        result = await old.call_tool("up__numbers", {"text": "old"})
    assert (text(result), result.structured_content) == ("[1, 2]", None)


async def test_a_duplicate_whose_structure_has_no_room_for_a_notice_comes_as_text(shared):
    async with shared.client() as client:
        for _ in range(2):
            again = await client.call_tool("up__numbers", {"text": "twice"})
    assert (status(again), again.structured_content) == ("duplicate", None)
    assert text(again).startswith("Duplicate") and text(again).endswith("[1, 2]")


async def test_a_result_that_an_operator_gave_reaches_the_model(shared):
    arguments = {"text": "not a number of seconds"}
    async with shared.client() as client:
        assert status(await client.call_tool("up__sleep", arguments)) == "unknown"
        with shared.engine() as engine:
            (call,) = [call for call in engine.keys.unknown() if call.args == arguments]
            engine.keys.resolve(call.key, happened=True, by="ben", result={"content": "slept"})
        again = await client.call_tool("up__sleep", arguments)
    assert status(again) == "duplicate" and text(again).endswith('{"content":"slept"}')


async def test_a_name_that_clients_refuse_is_called_by_its_alias(shared):
    async with shared.client() as client:
        (alias,) = [tool.name for tool in (await client.list_tools()).tools if "dotted" in tool.name]
        assert "." not in alias
        assert text(await client.call_tool(alias, {"text": "here"})) == "here"


async def test_refusals_are_results_that_the_model_can_read(shared):
    async with shared.client() as client:
        assert text(await client.call_tool("up__echo", {"text": "rude"})) == "Denied (deny.rude): Be polite."
        assert "Denied (schema)" in text(await client.call_tool("up__echo", {"text": 1}))
        assert "Denied (unknown_tool)" in text(await client.call_tool("echo"))
        assert "not today" in text(await client.call_tool("up__refuse"))


async def test_calls_run_concurrently(shared):
    async with shared.client() as client, anyio.create_task_group() as tasks:
        before = shared.calls("sleep")
        for index in range(20):
            tasks.start_soon(client.call_tool, "up__sleep", {"text": str(200 + index)})
        await eventually(lambda: shared.calls("sleep") == before + 20)
        assert text(await client.call_tool("up__echo", {"text": "still here"})) == "still here"
        tasks.cancel_scope.cancel()


def test_stdout_holds_only_protocol_and_closing_stdin_ends_the_proxy(tmp_path):
    chatty = {"command": "sh", "args": ["-c", 'echo "Starting up"; exec "$@"', "sh", *_command(upstream())]}
    deployment = Deployment(tmp_path, servers={"up": chatty})
    hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    large = {"name": "up__echo", "arguments": {"text": "在" * 500_000}}
    with running(deployment.command, stdin=-1, stdout=-1, stderr=subprocess.PIPE, text=True) as process:
        replies = []
        for id, (method, params) in enumerate([("initialize", hello), ("tools/call", large)]):
            print("not JSON", file=process.stdin)
            print(json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}), file=process.stdin)
            process.stdin.flush()
            while (reply := json.loads(process.stdout.readline())).get("id") != id:
                assert reply["jsonrpc"] == "2.0"
            replies.append(reply["result"])
        rest, log = process.communicate()
    assert replies[0]["capabilities"]["tools"] == {"listChanged": True}
    assert replies[1]["content"][0]["text"] == large["arguments"]["text"]
    assert (process.returncode, rest) == (0, "")
    assert "Traceback" not in log


def _command(server):
    return [server["command"], *server["args"]]
