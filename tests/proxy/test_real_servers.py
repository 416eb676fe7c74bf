"""The official Python and TypeScript clients drive the reference filesystem and git servers through the proxy."""

import json
import subprocess
import sys

import pytest
from mcp import types

from tests.proxy.kit import AUTH, ERAS, HERE, Deployment, answering, status, text, token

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
