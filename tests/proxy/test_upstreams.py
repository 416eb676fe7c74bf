"""Servers that page, change, die, hang or never start, and a policy that is reloaded."""

import signal

import anyio
import pytest
from mcp import types

from tests.proxy.kit import (
    AUTH,
    POLICY,
    Deployment,
    eventually,
    free_port,
    listening,
    status,
    text,
    token,
    until_it_answers,
    upstream,
)

pytestmark = pytest.mark.anyio
DEFERRED = POLICY + "defer: {all: {tools: '*', mode: always}}\n"


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def search(client, query):
    return text(await client.call_tool("tool_search", {"query": query}))


def remote(folder, port, *flags):
    server = upstream("--port", str(port), *flags)
    return listening([server["command"], *server["args"]], port, cwd=folder)


@pytest.mark.parametrize(("mode", "flags"), [("legacy", []), ("auto", ["--legacy"])])
async def test_pages_a_repeated_cursor_and_a_change_during_a_call(tmp_path, mode, flags):
    changed = anyio.Event()

    async def notice(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    deployment = Deployment(tmp_path, servers={"up": upstream("--loop", *flags)})
    async with deployment.stdio(mode=mode, message_handler=notice) as client:
        before = await names(client)
        assert {"up__echo", "up__count", "up__order"} <= set(before) and len(before) == len(set(before))
        if mode == "legacy":
            assert text(await client.call_tool("up__grow", {"text": "fresh"})) == "fresh"
            await changed.wait()
        else:
            async with client.listen(tools_list_changed=True) as changes:
                assert text(await client.call_tool("up__grow", {"text": "fresh"})) == "fresh"
                await anext(changes)
        assert set(await names(client)) == {*before, "up__fresh"}
        assert text(await client.call_tool("up__fresh")) == "done"
    log = deployment.read("stderr.txt")
    assert log.count("repeats a cursor") == log.count("`up__malformed` is quarantined") == 1


async def test_a_server_that_dies_is_restarted_and_the_call_is_not_repeated(tmp_path):
    deployment = Deployment(tmp_path)
    async with deployment.stdio() as client:
        lost = await client.call_tool("up__die")
        assert status(lost) == "unknown" and "may or may not have taken effect" in text(lost)
        await until_it_answers(client)
        assert status(await client.call_tool("up__die")) == "unknown"
        assert deployment.calls("die") == 1
    assert "Traceback" not in deployment.read("stderr.txt")


async def test_servers_that_are_down_at_startup_are_unavailable_until_they_come(tmp_path):
    port = free_port()
    servers = {
        "up": {"url": f"http://127.0.0.1:{port}/sse"},
        "late": {"url": f"http://127.0.0.1:{port}/sse"},
        "missing": {"command": "no-such-program"},
        "off": {"command": "no-such-program", "disabled": True},
        "mute": {"command": "sh", "args": ["-c", "cat > /dev/null"]},
    }
    deployment = Deployment(tmp_path, DEFERRED.replace("up__pay", "late__pya"), servers, startup_wait="0.3s")
    async with deployment.stdio() as client:
        assert "unavailable just now, so their tools cannot be used: late, missing, mute, up." in await search(
            client, "echo"
        )
        assert "unavailable" in text(await client.call_tool("up__echo"))
        async with remote(tmp_path, port, "--sse", "--legacy"):
            await until_it_answers(client)
            assert '"name":"up__echo"' in await search(client, "echo")
            assert "deny.rude" in text(await client.call_tool("up__echo", {"text": "rude"}))
            # The rule that guards `late__pay` is misspelled, which could not be seen at startup.
            await eventually(lambda: "did you mean `late__pay`" in deployment.read("stderr.txt"))
            assert status(await client.call_tool("late__pay")) == "denied"
    assert "`missing` is unavailable: No such file or directory: no-such-program" in deployment.read("stderr.txt")


@pytest.mark.parametrize("flags", [[], ["--legacy"]], ids=["new-server", "old-server"])
async def test_a_call_that_never_reached_a_remote_server_may_run_later(tmp_path, flags):
    port, order = free_port(), {"text": "one"}
    servers = {"up": {"type": "http", "url": f"http://127.0.0.1:{port}/mcp", "headers": {"X-Key": "${UP_KEY:-own}"}}}
    deployment, bearer = Deployment(tmp_path, DEFERRED, servers, auth=AUTH), token()
    async with remote(tmp_path, port, *flags) as process:
        with deployment.http():
            async with deployment.client(bearer) as client:
                seen = text(await client.call_tool("up__environment", meta={"example/private": "hush"}))
                assert "'x-key': 'own'" in seen
                assert bearer not in seen and "authorization" not in seen and "hush" not in seen
                assert len((await client.call_tool("up__picture", {"text": "3000000"})).content[0].data) == 3_000_000
                process.kill()
                process.wait()
                assert status(await client.call_tool("up__order", order)) == "failed"
                await eventually(lambda: "is unavailable" in deployment.read("stderr.txt"))
                async with remote(tmp_path, port, *flags):
                    await until_it_answers(client)
                    assert text(await client.call_tool("up__order", order)) == "one"
    assert deployment.calls("order") == 1


async def test_sighup_reloads_a_good_policy_and_sigterm_lets_calls_finish(tmp_path):
    untimed = POLICY + "  turn: {tools: up__count, key: session.request}\n"
    with Deployment(tmp_path, auth=AUTH).http() as deployment:

        async def reload(policy, says):
            deployment.policy.write_text(policy)
            deployment.process.send_signal(signal.SIGHUP)
            await eventually(lambda: says in deployment.read("stderr.txt"))

        async def stop():
            await eventually(lambda: deployment.calls("sleep"))
            deployment.process.terminate()

        async with deployment.client() as client, anyio.create_task_group() as tasks:
            await reload(POLICY.replace("args.text == 'rude'", "args.txet == 'x'"), "has no argument `txet`")
            await reload(untimed.replace("'rude'", "'curt'"), "idempotency.turn")
            assert status(await client.call_tool("up__echo", {"text": "rude"})) == "denied"
            await reload(POLICY.replace("'rude'", "'curt'"), "the policy was reloaded")
            assert text(await client.call_tool("up__echo", {"text": "rude"})) == "rude"
            assert status(await client.call_tool("up__echo", {"text": "curt"})) == "denied"
            tasks.start_soon(stop)
            assert text(await client.call_tool("up__sleep", {"text": "1"})) == "1"
        assert deployment.process.wait() == 0


async def test_a_stateless_server_gets_the_arguments_that_it_wants_in_headers(tmp_path):
    port = free_port()
    deployment = Deployment(tmp_path, servers={"up": {"url": f"http://127.0.0.1:{port}/mcp"}})
    async with remote(tmp_path, port), deployment.stdio() as client:
        assert text(await client.call_tool("up__regional", {"text": "Zürich"})) == "Zürich"  # it checks the header
        assert "'mcp-protocol-version': '2026-07-28'" in text(await client.call_tool("up__environment"))
        assert "up__unroutable" not in await names(client)
    assert "lists the tool `unroutable`, which is left out" in deployment.read("stderr.txt")
