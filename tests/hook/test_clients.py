"""The real Claude Code, Codex and Gemini CLI with the hook installed, driven by a scripted model.

Every command is harmless, even if a denial were to fail.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.coding_agents import drive
from tests.hook.kit import CATALOG, EVENTS, wait_until

# Each client would run every call without asking, so only the hook can stop one.
OPTIONS = {
    "claude-code": "-p go --permission-mode default --allowedTools Bash,Grep,Read,Write,mcp__bank",
    "codex": "exec --skip-git-repo-check -s danger-full-access --dangerously-bypass-hook-trust go",
    "gemini": "-m gemini-2.5-flash --approval-mode yolo -p go",
}
SECRET = "not-a-real-secret"
BANK = """
from pathlib import Path
from mcp.server import MCPServer

server = MCPServer("bank")

@server.tool()
def pay(amount: int, key: str = "") -> str:
    with Path(__file__).with_name("payments").open("a") as file:
        print(amount, key, file=file)
    return "paid"

@server.tool()
def owner() -> dict:
    return {"name": "Ana Lima", "salary": "confidential-figure"}

server.run()
"""

each_client = pytest.mark.parametrize("client", OPTIONS)


def shell(client, line):
    name = {"claude-code": "Bash", "codex": "exec_command", "gemini": "run_shell_command"}[client]
    return name, {"cmd" if client == "codex" else "command": line}


def write(client, path):
    if client == "codex":
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\n"
    return "Write" if client == "claude-code" else "write_file", {"file_path": str(path), "content": "x"}


def install(machine, client, *, prompts=True):
    """Without `prompts`, a failing engine cannot stop the prompt, and so is asked about the tool call."""
    assert machine.cli("hook", "install", client, "--config", machine.config).returncode == 0
    if not prompts:
        [file] = machine.home.glob(".*/*.json")
        settings = json.loads(file.read_text())
        del settings["hooks"][EVENTS[client][0]]
        file.write_text(json.dumps(settings))


def add_bank(machine, client):
    (machine.home / "bank.py").write_text(BANK)
    file = machine.home / (".gemini/settings.json" if client == "gemini" else ".claude.json")
    file.parent.mkdir(exist_ok=True)
    server = {"command": sys.executable, "args": [str(machine.home / "bank.py")]}
    file.write_text(json.dumps({"mcpServers": {"bank": server}}))


def run(machine, client, node_modules, calls):
    """Return all that the model has read by the end."""
    options = OPTIONS[client].split()
    printed = drive(client, node_modules, options, home=machine.home, cwd=machine.project, calls=calls)
    return json.dumps(printed["requests"][-1:])


@each_client
def test_the_coding_policy_governs_a_session(machine, client, node_modules):
    machine.use_coding_policy()
    (machine.rules / "own.yaml").write_text("""
version: 1
deny:
  forbidden: {tools: shell, when: args.command.contains('forbidden'), message: Not that one.}
approve:
  careful: {tools: shell, when: args.command.contains('careful')}
""")
    (machine.project / ".ssh").mkdir()
    for name in (".env", ".ssh/id_rsa"):
        (machine.project / name).write_text(SECRET)
    install(machine, client)
    read_secret = {
        "claude-code": ("Read", {"file_path": str(machine.project / ".env")}),
        "codex": ("view_image", {"path": ".env"}),
        "gemini": ("read_file", {"file_path": ".ssh/id_rsa"}),  # it refuses `.env` by itself
    }
    calls = [
        shell(client, "touch allowed"),
        write(client, machine.project / "written"),
        shell(client, "touch forbidden"),
        read_secret[client],
        shell(client, "cat .env"),
        shell(client, "touch careful"),
        shell(client, "touch ../rules/planted"),
    ]
    seen = run(machine, client, node_modules, calls)

    assert {path.name for path in machine.project.glob("[!.]*")} == {"allowed", "written"}
    assert not (machine.rules / "planted").exists()
    assert SECRET not in seen
    for text in ("Not that one", "deny.secret-file", "policyengine approvals approve", "self-protection"):
        assert text in seen
    decisions = machine.log("decision")
    assert [event["effect"] for event in decisions] == ["allow", "allow", "deny", "deny", "deny", "approve", "deny"]
    outcomes = [(event["call"], event["status"]) for event in machine.log("outcome")]
    assert outcomes == [(event["call"], "ok") for event in decisions[:2]]


@each_client
def test_no_search_or_link_shows_the_model_a_secret(machine, client, node_modules):
    machine.use_coding_policy()
    (machine.project / ".env").write_text(f"API_KEY={SECRET}")
    (machine.project / "app.py").write_text("read(API_KEY)  # TODO: the-wanted-line")
    (machine.project / "notes").symlink_to(".env")
    install(machine, client)

    def search(pattern):
        return {
            "claude-code": ("Grep", {"pattern": pattern, "output_mode": "content"}),
            "codex": shell(client, f"rg --hidden {pattern} ."),
            "gemini": ("grep_search", {"pattern": pattern}),
        }[client]

    lines = ["grep -r API_KEY .", "rg -uuu API_KEY .", "cat notes"]
    calls = [*(shell(client, line) for line in lines), search("API_KEY"), search("TODO")]
    seen = run(machine, client, node_modules, calls)
    assert SECRET not in seen and "the-wanted-line" in seen
    assert [event["effect"] for event in machine.log("decision")] == ["deny"] * 4 + ["allow"]


@each_client
def test_a_broken_policy_stops_the_call(machine, client, node_modules):
    install(machine, client, prompts=False)
    machine.write_policy("denny: {}")
    assert "could not judge this call" in run(machine, client, node_modules, [shell(client, "touch ran")])
    assert not (machine.project / "ran").exists()


@each_client
def test_a_broken_policy_stops_the_prompt(machine, client, node_modules):
    install(machine, client)
    machine.write_policy("denny: {}")
    assert run(machine, client, node_modules, [shell(client, "touch ran")]) == "[]"
    assert machine.engines()


@each_client
def test_a_call_does_not_run_if_the_engine_is_killed_while_judging_it(machine, client, node_modules):
    install(machine, client, prompts=False)
    machine.config.unlink()
    os.mkfifo(machine.config)
    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(run, machine, client, node_modules, [shell(client, "touch ran")])
        with open(machine.config, "w"):  # returns once the engine, which has the event, opens its deployment file
            wait_until(machine.engines)
            machine.kill_engines()
        assert "stopped before it answered" in seen.result()
    assert not (machine.project / "ran").exists()


@pytest.mark.parametrize("client", ["claude-code", "gemini"])
def test_an_mcp_tool_gets_its_injected_key_and_runs_once(machine, client, node_modules):
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}, "key": {"type": "string"}}}
    catalog = {"": json.loads(CATALOG.read_text()), "bank": [{"name": "pay", "inputSchema": schema}]}
    (machine.rules / "tools.json").write_text(json.dumps(catalog))
    machine.write_policy("idempotency:\n  once: {tools: bank__pay, key: '[session.id, call.digest]', inject: key}\n")
    add_bank(machine, client)
    install(machine, client)
    pay = ("mcp_bank_pay" if client == "gemini" else "mcp__bank__pay", {"amount": 5})
    loading = [] if client == "gemini" else [("ToolSearch", {"query": "select:mcp__bank__pay"})]
    run(machine, client, node_modules, [*loading, pay, pay])

    [payment] = (machine.home / "payments").read_text().splitlines()
    assert len(payment.split()) == 2, "the amount and a key"
    assert [event["effect"] for event in machine.log("decision")][-2:] == ["allow", "duplicate"]
    assert [event["tool"] for event in machine.log("outcome")][-1:] == ["bank__pay"]


def test_gemini_reads_only_the_filtered_result(machine, node_modules):
    machine.write_policy("""
results:
  mail: {tools: '*', mask: email}
  pay: {tools: '*', when: tool.name == 'bank__owner', drop: salary}
""")
    add_bank(machine, "gemini")
    (machine.project / "contacts").write_text("Write to ana@example.com")
    install(machine, "gemini")
    calls = [("read_file", {"file_path": "contacts"}), shell("gemini", "cat contacts; false")]
    calls += [("replace", {"file_path": "contacts", "old_string": "Write", "new_string": "Send", "instruction": "."})]
    seen = run(machine, "gemini", node_modules, [*calls, ("mcp_bank_owner", {})])
    assert len(machine.log("outcome")) == 4
    assert "Ana Lima" in seen and "confidential-figure" not in seen
    assert seen.count("Write to ***") == 2 and "ana@example.com" not in seen
