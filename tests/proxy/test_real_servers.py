"""Real clients and servers on both sides of the proxy: the reference servers, and the Python and TypeScript SDKs."""

import json
import subprocess
import sys

import pytest
from mcp import types

from tests.proxy.kit import AUTH, ERAS, HERE, Deployment, answering, free_port, listening, status, text, token

pytestmark = pytest.mark.anyio

POLICY = """
version: 1
name: code
constants:
  repo: REPO
defer:
  files: {tools: [files__read_text_file, files__write_file], mode: never}
  git: {tools: git__*, mode: always}
scopes:
  use: {tools: [files__read_text_file, files__write_file, git__git_add, git__git_commit]}
deny:
  hooks:
    tools: files__write_file
    when: pathWithin(args.path, repo + '/.git')
    message: Leave git's own files alone.
approve:
  commit: {tools: git__git_commit}
idempotency:
  once: {tools: [files__write_file, git__git_commit], key: call.digest}
"""


def git(repo, *words):
    return subprocess.run(["git", "-C", repo, *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, node_modules):
    folder = tmp_path_factory.mktemp("real")
    repo = folder / "repo"
    git(folder, "init", "repo")
    git(repo, "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "-m", "Begin")
    servers = {
        "files": {"command": str(node_modules / ".bin" / "mcp-server-filesystem"), "args": ["repo"]},
        "git": {"command": sys.executable, "args": ["-m", "mcp_server_git", "--repository", str(repo)]},
    }
    with Deployment(folder, POLICY.replace("REPO", str(repo)), servers, auth=AUTH).http() as deployment:
        yield deployment


async def python(deployment, transport, era, calls):
    prompts = []
    connect = deployment.client if transport == "http" else deployment.stdio
    async with connect(mode=era, elicitation_callback=answering("accept", prompts)) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        return tools, [await client.call_tool(name, args) for name, args in calls], prompts


async def typescript(deployment, transport, era, calls):
    place = {"url": deployment.url, "token": token()} if transport == "http" else {"command": deployment.command}
    job = json.dumps({"era": era, "calls": calls, **place})
    seen = json.loads(subprocess.run(["node", HERE / "drive.mjs", job], check=True, stdout=subprocess.PIPE).stdout)
    return seen["tools"], [types.CallToolResult.model_validate(it) for it in seen["results"]], seen["prompts"]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("drive", [python, typescript])
async def test_search_allow_deny_approve_and_duplicate(deployment, drive, transport, era):
    repo, name = deployment.folder / "repo", f"{drive.__name__}-{transport}-{era}"
    write = "files__write_file", {"path": f"{repo}/{name}", "content": "first"}
    commit = "tool_call", {"name": "git__git_commit", "arguments": {"repo_path": str(repo), "message": name}}
    calls = [
        ("tool_search", {"query": "commit changes to the repository"}),
        write,
        ("files__write_file", {"path": f"{repo}/.git/hooks/pre-commit", "content": "exit 1"}),
        ("tool_call", {"name": "git__git_add", "arguments": {"repo_path": str(repo), "files": [name]}}),
        commit,
        commit,
        (write[0], {**write[1], "content": "second"}),
        write,
        ("files__read_text_file", {"path": f"{repo}/{name}"}),
    ]
    tools, results, prompts = await drive(deployment, transport, era, calls)
    found, _, denied, _, committed, recommitted, _, rewritten, read = results

    assert {"files__write_file", "tool_search", "tool_call"} <= set(tools) and "git__git_commit" not in tools
    assert '"name":"git__git_commit"' in text(found)
    assert [result for result in results if result.is_error] == [denied]
    assert text(denied) == "Denied (deny.hooks): Leave git's own files alone."
    assert not (repo / ".git/hooks/pre-commit").exists()
    assert len(prompts) == 1 and name in prompts[0]
    assert status(recommitted) == status(rewritten) == "duplicate" and text(committed) in text(recommitted)
    assert rewritten.structured_content["policyengine_notice"].startswith("Duplicate")
    assert git(repo, "log", "--format=%s").split().count(name) == 1
    assert read.structured_content == {"content": "second"}


OPEN = "version: 1\nname: open\nscopes:\n  use: {tools: '*'}\n"


@pytest.mark.timeout(600)  # the first run installs the old SDK
async def test_a_server_on_the_python_sdk_1_6_is_in_the_first_list(tmp_path, old_sdk_python):
    port, script = free_port(), str(HERE / "old_sdk_server.py")
    servers = {
        "local": {"command": str(old_sdk_python), "args": [script]},
        "remote": {"url": f"http://127.0.0.1:{port}/sse"},
    }
    deployment = Deployment(tmp_path, OPEN, servers, connect_timeout="5m")
    async with listening([old_sdk_python, script, str(port)], port), deployment.stdio() as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["local__add", "remote__add"]
        for server in servers:
            assert text(await client.call_tool(f"{server}__add", {"a": 2, "b": 3})) == "5"
    assert "unavailable" not in deployment.read("stderr.txt")


async def test_a_server_on_the_typescript_sdk_works_and_survives_a_restart(tmp_path, node_modules):
    port, script = free_port(), str(HERE / "sdk_server.mjs")
    servers = {"local": {"command": "node", "args": [script]}, "remote": {"url": f"http://127.0.0.1:{port}/mcp"}}
    command = ["node", script, str(port)]
    async with listening(command, port) as first, Deployment(tmp_path, OPEN, servers).stdio() as client:
        assert len((await client.list_tools()).tools) == 6
        for server in servers:
            assert text(await client.call_tool(f"{server}__cut")) == "Done \ufffd"
            assert (await client.call_tool(f"{server}__structure")).structured_content == {"id": 7}
        first.kill()
        first.wait()
        async with listening(command, port):
            assert text(await client.call_tool("remote__echo", {"text": "again"})) == "again"
