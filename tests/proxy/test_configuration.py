"""The deployment file as people write it, and `policyengine catalog`."""

import json

import pytest

from policyengine import PolicyError, Settings
from policyengine.cli import main
from policyengine.integrations.proxy.transports import transport
from tests.proxy.kit import POLICY, Deployment, text, until_it_answers, upstream

PASTED = """{
\t"mcpServers": {
\t\t"desktop": {"command": "npx", "args": ["-y", "@scope\\/server", "C:\\\\Users\\\\ana"], "env": {}},
\t\t"code": {"type": "stdio", "command": "uvx", "args": [], "env": {"PORT": 5432, "DEBUG": true}},
\t\t"cline": {"command": "node", "disabled": false, "autoApprove": [], "timeout": 60, "transportType": "stdio"},
\t\t"roo": {"type": "streamable-http", "url": "https://a.example/mcp", "alwaysAllow": [], "disabledTools": ["x"]},
\t\t"cursor": {"url": "https://a.example/sse", "headers": {"Authorization": "Bearer ${env:HOME}"}},
\t\t"windsurf": {"serverUrl": "https://a.example/mcp"},
\t\t"gemini": {"httpUrl": "https://a.example/mcp", "trust": true, "includeTools": ["x"], "timeout": 30000},
\t\t"copilot": {"type": "local", "command": "docker", "tools": ["*"], "env": null, "enabled": false},
\t\t"new client": {"type": "streamableHttp", "url": "https://a.example/mcp", "icon": "x"}
\t}
}"""


def load(tmp_path, content, name="policyengine.yaml"):
    (tmp_path / name).write_text(content)
    return Settings.load(tmp_path / name)


def test_blocks_pasted_from_clients_load(tmp_path, caplog):
    settings = load(tmp_path, "\ufeff" + PASTED.replace("\n", "\r\n"), "mcp.json")
    servers = settings.mcpServers
    connections = {name: transport(settings, name) for name in servers}
    assert servers["desktop"].args == ["-y", "@scope/server", "C:\\Users\\ana"]
    assert servers["code"].env == {"PORT": "5432", "DEBUG": "true"}
    assert (servers["roo"].type, servers["roo"].excludeTools) == ("http", ["x"])
    assert servers["windsurf"].url == servers["gemini"].url == "https://a.example/mcp"
    assert servers["copilot"].disabled
    assert "${" not in connections["cursor"].args[1]["Authorization"]
    assert caplog.messages == ["policyengine: mcpServers.new client: these keys mean nothing to the proxy: icon"]


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ("{comand: npx}", "give either `command`"),
        ("{type: http, command: npx}", "needs `url`"),
        ("{type: websocket, url: 'ws://a.example'}", "'stdio', 'http' or 'sse'"),
        ("{url: a.example/mcp}", "must begin with http"),
        ("{command: npx, args: -y server}", "valid list"),
        (
            "{command: npx, env: {KEY: '${NO_SUCH_KEY}'}}",
            "mcpServers.up.env.KEY`: the environment variable NO_SUCH_KEY",
        ),
        ("{command: npx, args: ['${input:token}']}", "only an editor"),
    ],
)
def test_a_bad_entry_is_named_with_its_place(tmp_path, entry, says):
    with pytest.raises(PolicyError, match=says) as caught:
        transport(load(tmp_path, f"mcpServers:\n  up: {entry}\n"), "up")
    assert caught.value.findings[0].line == 2


@pytest.mark.anyio
async def test_a_policy_servers_and_a_session_are_enough(tmp_path):
    deployment = Deployment(tmp_path)
    server = {**upstream(), "env": {"GIVEN": "${FROM_HOST}"}, "excludeTools": ["picture"]}
    deployment.config.write_text(f"policy: .\nmcpServers: {json.dumps({'up': server})}\nsession: {{scopes: use us}}\n")
    async with deployment.stdio({"XDG_STATE_HOME": str(tmp_path), "FROM_HOST": "yes", "PRIVATE": "no"}) as client:
        await until_it_answers(client)
        seen = text(await client.call_tool("up__environment"))
        assert "unknown_tool" in text(await client.call_tool("up__picture"))
    assert "'GIVEN': 'yes'" in seen and "PRIVATE" not in seen
    assert "the policy has no scope us. It has use." in deployment.read("stderr.txt")


@pytest.mark.parametrize(
    ("policy", "says"),
    [
        (POLICY.replace("up__send", "up__sned"), "did you mean `up__send`?"),
        (POLICY + "  turn: {tools: up__count, key: session.request}\n", "as in `ttl: 2m`"),
    ],
    ids=["misspelled-tool", "untimed-key"],
)
def test_a_bad_policy_stops_the_proxy_before_it_serves(tmp_path, policy, says):
    done = Deployment(tmp_path, policy).run("proxy")
    assert (done.returncode, done.stdout) == (1, "")
    assert says in done.stderr and "Traceback" not in done.stderr


def test_catalog_saves_the_lists_for_lint_and_reports_drift(tmp_path, capsys):
    def catalog(*words):
        capsys.readouterr()
        return main(["catalog", "--config", str(deployment.config), *words]), capsys.readouterr().out

    deployment, file = Deployment(tmp_path, POLICY + "catalog: saved/tools.json\n"), tmp_path / "saved/tools.json"
    code, output = catalog()
    assert code == 0 and f"Saved 15 tools to {file}." in output
    assert main(["lint", str(deployment.policy)]) == 0
    assert catalog("--check") == (0, f"Up to date: {file}.\n")

    tools = {tool["name"]: tool for tool in json.loads(file.read_text())["up"]["tools"]}
    tools["echo"]["description"], tools["pay"]["name"] = "Older words.", "buy"
    file.write_text(stale := json.dumps({"up": list(tools.values())}))
    code, output = catalog("--check", "--format", "json")
    assert (code, file.read_text()) == (1, stale)
    assert json.loads(output) == [
        {"tool": "up__buy", "change": "removed", "fields": []},
        {"tool": "up__echo", "change": "changed", "fields": ["description"]},
        {"tool": "up__pay", "change": "added", "fields": []},
    ]


def test_catalog_says_how_to_begin(tmp_path, capsys):
    deployment = Deployment(tmp_path)
    deployment.policy.unlink()
    assert main(["catalog"]) == main(["catalog", "--config", str(deployment.config)]) == 2
    first, second = capsys.readouterr().err.splitlines()
    assert "--config FILE" in first and "policyengine init DIR --tools FILE" in second


def test_catalog_writes_nothing_while_a_server_is_down(tmp_path, capsys):
    deployment = Deployment(tmp_path, servers={"up": {"command": "false"}})
    assert main(["catalog", str(tmp_path / "tools.json"), "--config", str(deployment.config)]) == 1
    assert "`mcpServers.up`: cannot list it" in capsys.readouterr().err
    assert not (tmp_path / "tools.json").exists()
