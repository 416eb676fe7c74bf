"""The policy that `init` writes, in front of the reference filesystem and git servers."""

import json
import subprocess
import sys

import pytest

from policyengine.cli import main
from tests.proxy.kit import Deployment, answering, text

pytestmark = pytest.mark.anyio


async def test_the_starter_runs_every_approved_write_and_allows_a_retry(tmp_path, node_modules):
    repo = tmp_path / "repo"

    def git(*words):
        return subprocess.check_output(["git", "-C", repo, *words], text=True).strip()

    repo.mkdir()
    git("init", "-b", "main")
    git("-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "-m", "Begin")
    servers = {
        "files": {"command": str(node_modules / ".bin" / "mcp-server-filesystem"), "args": [str(repo)]},
        "git": {"command": sys.executable, "args": ["-m", "mcp_server_git", "--repository", str(repo)]},
    }
    deployment = Deployment(tmp_path, servers=servers)
    assert deployment.run("catalog", "tools.json").returncode == 0
    assert main(["init", str(tmp_path / "starter"), "--tools", str(tmp_path / "tools.json")]) == 0
    settings = {"policy": "starter", "session": {"user": "ana", "scopes": ["tools:read", "tools:write"]}}
    deployment.config.write_text(json.dumps(json.loads(deployment.config.read_text()) | settings))

    async with deployment.stdio(elicitation_callback=answering("accept")) as client:
        await client.list_tools()

        async def run(name, **args):
            place = {"repo_path": str(repo)} if name.startswith("git") else {}
            result = await client.call_tool(name, {**place, **args})
            assert not result.is_error, text(result)

        file = repo / "notes" / "a.txt"
        assert (await client.call_tool("files__write_file", {"path": str(file), "content": "A"})).is_error
        await run("files__create_directory", path=str(file.parent))
        for content in "ABA":
            await run("files__write_file", path=str(file), content=content)
            await run("git__git_add", files=["notes/a.txt"])
            await run("git__git_commit", message="Update")
            assert git("show", "HEAD:notes/a.txt") == content

        for old, new in ("AB", "BA", "AB"):
            await run("files__edit_file", path=str(file), edits=[{"oldText": old, "newText": new}])
            assert file.read_text() == new

        assert (await client.call_tool("git__git_checkout", {"repo_path": str(repo), "branch_name": "fix"})).is_error
        await run("git__git_create_branch", branch_name="fix")
        for branch in ("fix", "main", "fix"):
            await run("git__git_checkout", branch_name=branch)
            assert git("branch", "--show-current") == branch

    with deployment.engine() as engine:
        assert engine.keys.unknown() == []
