"""The real Claude Code in front of a proxy with 140 tools, driven by a scripted model."""

import json
import sys

import pytest

from tests.coding_agents import drive
from tests.proxy.kit import AUTH, HERE, Deployment, status, text

POLICY = """
version: 1
name: many
budgets: {schema_tokens: 20000}
defer:
  all: {tools: '*', mode: always}
  pinned: {tools: crm__delete_supplier_payment_method, mode: never}
scopes:
  use: {tools: '*'}
deny:
  keep: {tools: crm__delete_warehouse_*, message: Warehouse records are kept.}
"""
SERVERS = {"crm": {"command": sys.executable, "args": [str(HERE / "many_tools.py")]}}
SEARCH, CALL = "mcp__proxy__tool_search", "mcp__proxy__tool_call"
CONFIRMED = "crm__delete_customer_payment_method"
CALLS = {
    "search": (SEARCH, {"query": "export the supplier invoice template"}),
    "found": (CALL, {"name": "crm__export_supplier_invoice_template", "arguments": {"id": "7"}}),
    "denied": (CALL, {"name": "crm__delete_warehouse_billing_address", "arguments": {"id": "7"}}),
    "wrapped": (CALL, {"name": CONFIRMED, "arguments": {"id": "7"}}),
    "load": ("ToolSearch", {"query": f"select:mcp__proxy__{CONFIRMED}"}),
    "direct": (f"mcp__proxy__{CONFIRMED}", {"id": "7"}),
}


class Conversation:
    def __init__(self, deployment, printed):
        self.deployment = deployment
        self.first_tools = {tool["name"]: tool for tool in printed["requests"][0]["tools"]}
        self.prompted = [denial["tool_name"] for denial in json.loads(printed["stdout"])["permission_denials"]]
        contents = [message["content"] for message in printed["requests"][-1]["messages"]]
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        results = [block for block in blocks if block["type"] == "tool_result"]
        self.results = dict(zip(CALLS, results, strict=True))

    def text(self, step):
        return json.dumps(self.results[step]["content"])


@pytest.fixture(scope="module")
def conversation(tmp_path_factory, node_modules):
    deployment = Deployment(tmp_path_factory.mktemp("many"), POLICY, SERVERS)
    config = {"mcpServers": {"proxy": {"command": deployment.command[0], "args": deployment.command[1:]}}}
    options = ["-p", "go", "--output-format", "json", "--permission-mode", "default", "--allowedTools", "mcp__proxy"]
    options += ["--strict-mcp-config", "--mcp-config", json.dumps(config)]
    home = tmp_path_factory.mktemp("home")
    return Conversation(deployment, drive("claude-code", node_modules, options, home=home, calls=list(CALLS.values())))


def test_the_first_request_has_the_built_in_tools_and_an_uncut_menu(conversation):
    tools = conversation.first_tools
    assert "ToolSearch" in tools, "Claude Code's own deferral is on"
    assert not tools[SEARCH].get("defer_loading") and not tools[CALL].get("defer_loading")
    menu = tools[SEARCH]["description"]
    assert len(menu) > 3500 and "export_supplier_invoice_template" in menu
    assert menu.endswith(" more"), "the menu counts the names that it leaves out, and nothing is cut from its end"


def test_a_deferred_tool_is_found_and_called(conversation):
    assert "crm__export_supplier_invoice_template" in conversation.text("search")
    assert "ran export_supplier_invoice_template" in conversation.text("found")
    assert conversation.deployment.calls("export_supplier_invoice_template") == 1


def test_a_denied_tool_is_refused(conversation):
    assert conversation.results["denied"]["is_error"]
    assert "Denied (deny.keep): Warehouse records are kept." in conversation.text("denied")
    assert conversation.deployment.calls("delete_warehouse_billing_address") == 0


def test_a_deferred_tool_that_requires_the_user_never_runs_without_a_prompt(conversation):
    assert f"Call {CONFIRMED} directly" in conversation.text("wrapped")
    assert conversation.prompted == [f"mcp__proxy__{CONFIRMED}"], "with no user to ask, a prompt becomes a denial"
    assert conversation.deployment.calls("delete_customer_payment_method") == 0


@pytest.mark.anyio
async def test_a_tool_that_requires_the_user_is_listed_and_runs_only_by_its_own_name(tmp_path):
    names = [CONFIRMED, "crm__delete_supplier_payment_method"]  # one deferred, one loaded
    with Deployment(tmp_path, POLICY, SERVERS, auth=AUTH).http() as deployment:
        async with deployment.client() as client:
            listed = {tool.name: tool.meta for tool in (await client.list_tools()).tools}
            assert listed.keys() == {"tool_search", "tool_call", *names}
            for name in names:
                assert listed[name] == {"anthropic/requiresUserInteraction": True}
                found = text(await client.call_tool("tool_search", {"query": f"select:{name}"}))
                assert found == f"Already loaded, so call directly: {name}."
                assert status(await client.call_tool("tool_call", {"name": name})) == "denied"
                assert text(await client.call_tool(name)).startswith("ran ")
    events = [json.loads(line) for line in deployment.read("audit.jsonl").splitlines()]
    assert [event["tool"] for event in events if event.get("effect") == "deny"] == names
