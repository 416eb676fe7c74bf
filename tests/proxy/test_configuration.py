"""The deployment file as people write it, and `policyengine catalog`."""

import json

import pytest

from policyengine import PolicyError, Settings
from policyengine.cli import main
from policyengine.integrations.proxy.toolfilter import ToolFilter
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
    assert "${" not in connections["cursor"].headers["Authorization"]
    assert caplog.messages == ["policyengine: mcpServers.new client: ignoring unknown keys: icon"]


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ("{comand: npx}", "give either `command`"),
        ("{type: http, command: npx}", "needs `url`"),
        ("{type: websocket, url: 'ws://a.example'}", "'stdio', 'http' or 'sse'"),
        ("{url: a.example/mcp}", "must begin with http"),
        ("{url: 'http://[::1/mcp'}", "not a valid URL"),
        ("{url: 'http://localhost:PORT/mcp'}", "not a valid URL"),
        ("{url: 'http://localhost:87500/mcp'}", "not a valid URL"),
        ("{url: 'https:///mcp'}", "not a valid URL"),
        ("{command: npx, args: -y server}", "valid list"),
        (
            "{command: npx, env: {KEY: '${NO_SUCH_KEY}'}}",
            "mcpServers.up.env.KEY`: the environment variable NO_SUCH_KEY",
        ),
        ("{command: npx, args: ['${input:token}']}", "only an editor"),
        ("{command: npx, args: ['${KEY:?unset}']}", "is not supported"),
        ("{command: npx, env: {KEY: $NO_SUCH_KEY}}", "not set in the environment"),
        ('{url: "https://a.example", headers: {Authorization: "Bearer\\_abc"}}', "Authorization`: it has a character"),
        ('{url: "https://a.example", headers: {"X Key": abc}}', "X Key`: it has a character"),
        ("{command: npx, envFile: missing.env}", "cannot read .*missing.env"),
        ("{command: npx, enabled: maybe}", "`enabled` must be true or false"),
        ("{command: npx, exludeTools: [drop]}", "did you mean `excludeTools`"),
        ("{command: npx, sandboxEnabled: true}", "seems to restrict"),
        ("{command: npx, read_only: true}", "seems to restrict"),
        ("{command: npx, other: {command: uvx}}", "another server"),
        ("{command: npx, excludeTools: [a], disabled_tools: [b]}", "are the same setting"),
        ('{command: npx, args: [// keep it safe\n    "--read-only"]}', "comment as data"),
    ],
)
def test_a_bad_entry_is_named_with_its_place(tmp_path, entry, says):
    with pytest.raises(PolicyError, match=says) as caught:
        transport(load(tmp_path, f"mcpServers:\n  up: {entry}\n"), "up")
    assert caught.value.findings[0].line == 2


def test_comments_and_trailing_commas_in_json_are_not_data(tmp_path):
    content = """// mine
    {"mcpServers": {
      // "old": {"command": "old"},
      /* "older": {"command": "older"}, */ "up": {
        "command": "npx", "excludeTools": [ // not for agents
          "drop"],
        "args": ["https://a.example/*", "\\ud83d\\ude00", 3.10, // keep it safe
          "--read-only",],
    }}}"""
    servers = load(tmp_path, content, "mcp.json").mcpServers
    assert list(servers) == ["up"] and servers["up"].excludeTools == ["drop"]
    assert servers["up"].args == ["https://a.example/*", "\U0001f600", "3.10", "--read-only"]


@pytest.mark.parametrize(
    ("line", "column", "says"),
    [
        ('/* "x": [ */ "store": "hunter2"', 23, "`store`"),
        ('"store": "hunter2" "audit": "off"', 20, "invalid JSON"),
        ('"policy": "C:\\Users\\hunter2"', 14, "backslash"),
        ('"audit": "off", "audit": "hunter2"', 17, "given twice"),
        ('"session": {"facts": {"level": NaN}}', 32, "not finite"),
    ],
)
def test_a_mistake_in_json_has_its_place_and_quotes_no_value(tmp_path, line, column, says):
    with pytest.raises(PolicyError, match=says) as caught:
        load(tmp_path, f"{{ // first\n{line}}}", "mcp.json")
    (finding,) = caught.value.findings
    assert (finding.line, finding.column) == (2, column) and "hunter2" not in str(caught.value)


def test_a_mistake_in_yaml_has_its_place_and_does_not_show_the_line(tmp_path):
    with pytest.raises(PolicyError, match=r"yaml:2:\d+ error") as caught:
        load(tmp_path, "proxy:\n\tauth: {secret: hunter2}\n")
    assert "hunter2" not in str(caught.value)


def test_numbers_and_words_reach_a_server_as_written(tmp_path):
    entry = (
        "{command: uvx, args: [&v 3.10, *v, 1e3, 0x1F, +1, ~, //host/share], env: {ID: 001234, DEBUG: True}, cwd: ~}"
    )
    server = load(tmp_path, f"mcpServers:\n  up: {entry}").mcpServers["up"]
    assert server.args == ["3.10", "3.10", "1e3", "0x1F", "+1", "~", "//host/share"]
    assert (server.env, server.cwd) == ({"ID": "001234", "DEBUG": "True"}, "~")


def test_a_vs_code_file_means_what_it_does_there(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ana")
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".env").write_text('# keys\nTOKEN="a b"\nexport MODE=file\n')
    entry = {
        "command": "npx",
        "args": ["${workspaceFolder}${/}src", "${userHome}"],
        "envFile": "${workspaceFolder}/.env",
        "env": {"MODE": "entry"},
    }
    server = transport(load(tmp_path, json.dumps({"inputs": [], "servers": {"up": entry}}), ".vscode/mcp.json"), "up")
    assert server.command == ["npx", f"{tmp_path}/src", "/home/ana"]
    assert (server.env, server.cwd) == ({"TOKEN": "a b", "MODE": "entry"}, tmp_path)


def test_bare_variables_expand_but_passwords_and_shell_scripts_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "real")
    kept = ["pa$$word", "a$KEY", "$2b$12$ABC", "^x$"]
    script = 'exec server "$OWN" ${OWN#x} $$'
    args = ["-c", script + " ${KEY}", "$KEY", "Bearer $KEY", "$$KEY", "$${KEY}", *kept]
    server = transport(load(tmp_path, json.dumps({"mcpServers": {"up": {"command": "sh", "args": args}}})), "up")
    assert server.command == ["sh", "-c", script + " real", "real", "Bearer real", "$KEY", "${KEY}", *kept]


@pytest.mark.parametrize(
    ("given", "key", "value"),
    [
        ("disabled_tools: [drop]", "excludeTools", ["drop"]),
        ("exclude-tools: [drop]", "excludeTools", ["drop"]),
        ("enabled_tools: [read]", "includeTools", ["read"]),
        ("enabled: 'false'", "disabled", True),
        ("enabled: no", "disabled", True),
        ("isActive: false", "disabled", True),
        ("enabled: true, disabled: true", "disabled", True),
    ],
)
def test_other_clients_restrictions_hold(tmp_path, given, key, value):
    assert getattr(load(tmp_path, f"mcp_servers:\n  up: {{command: npx, {given}}}").mcpServers["up"], key) == value


@pytest.mark.parametrize(
    ("pattern", "left_out", "warned"),
    [
        ("drop_table", {"drop_table"}, False),
        ("drop*", {"drop_table", "drop_view"}, False),
        ("db__drop_table", {"drop_table"}, False),
        ("mcp__db__drop_*", {"drop_table", "drop_view"}, False),
        ("dropTable", {"drop_table"}, True),
        ("Drop*", {"drop_table", "drop_view"}, True),
        ("db.drop_table", {"drop_table"}, True),
        ("drop_tables", {"drop_table"}, True),
        ("ecoh", {"echo"}, True),
        ("echo, drop_view", {"echo", "drop_view"}, True),
        ("truncate", set(), True),
    ],
)
def test_an_exclusion_matches_globs_both_names_and_near_misses(pattern, left_out, warned):
    names = {"drop_table", "drop_view", "echo", "query"}
    selected, warnings = ToolFilter("db", ["*"], [pattern]).select(names)
    assert names - selected == left_out
    assert [pattern in warning for warning in warnings] == ([True] if warned else [])


def test_a_misspelled_inclusion_is_reported_and_admits_nothing():
    selected, warnings = ToolFilter("db", ["db__q*", "Echo", "d?__*"], []).select({"echo", "query"})
    assert selected == {"query"} and "did you mean `echo`?" in warnings[0]


@pytest.mark.anyio
async def test_a_policy_servers_and_a_session_are_enough(tmp_path):
    deployment = Deployment(tmp_path)
    server = {**upstream(), "env": {"GIVEN": "${FROM_HOST}"}, "excludeTools": ["Picture"]}
    deployment.config.write_text(f"policy: .\nmcpServers: {json.dumps({'up': server})}\nsession: {{scopes: use us}}\n")
    async with deployment.stdio({"XDG_STATE_HOME": str(tmp_path), "FROM_HOST": "yes", "PRIVATE": "no"}) as client:
        await until_it_answers(client)
        seen = text(await client.call_tool("up__environment"))
        assert "unknown_tool" in text(await client.call_tool("up__picture"))
    assert "'GIVEN': 'yes'" in seen and "PRIVATE" not in seen
    assert "no tool that matches `Picture` in `excludeTools`" in deployment.read("stderr.txt")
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


@pytest.mark.parametrize(
    ("facts", "code", "says"),
    [
        ({"tier": "2"}, 1, "`session.facts.tier`: it does not fit the policy's schema"),
        ({"Tier": 2}, 1, "did you mean `tier`?"),
        ({"tier": 2.0, "region": "eu"}, 0, "the policy declares no fact region"),
    ],
)
def test_the_sessions_facts_are_checked_against_the_policy_at_startup(tmp_path, facts, code, says):
    deployment = Deployment(tmp_path, POLICY + "facts: {tier: {type: integer, default: 1}}\n")
    settings = json.loads(deployment.config.read_text())
    deployment.config.write_text(json.dumps(settings | {"session": {"facts": facts}}))
    done = deployment.run("proxy")
    assert done.returncode == code and says in done.stderr


def test_catalog_saves_the_lists_for_lint_and_reports_drift(tmp_path, capsys):
    def catalog(*words):
        capsys.readouterr()
        return main(["catalog", "--config", str(deployment.config), *words]), capsys.readouterr().out

    deployment, file = Deployment(tmp_path, POLICY + "catalog: saved/tools.json\n"), tmp_path / "saved/tools.json"
    code, output = catalog()
    assert code == 0 and f"Saved 14 tools to {file}." in output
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


@pytest.mark.parametrize("include", [["*", "!drop_*"], ["!drop_table", "*"], ["!drop_table"]])
def test_a_negated_inclusion_leaves_the_tool_out(include):
    assert ToolFilter("db", include, []).select(["drop_table", "query"]) == ({"query"}, [])
