"""What differs between the coding agents, apart from their tools: events, settings and what a hook can enforce."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from policyengine.policy import Policy
from policyengine_hook import HookError

Stage = Literal["prompt", "before", "after"]


@dataclass(frozen=True)
class Client:
    """One coding agent."""

    name: str
    title: str
    events: Mapping[str, Stage]
    folder: str  # of its settings, in the home folder and in a project
    files: tuple[str, ...]  # those that can switch a hook off; the first takes the hook
    managed: tuple[str, ...]  # the administrator's settings
    workspace_variable: str = ""
    replaces_input: bool = False
    replaces_output: bool = False  # of every call, including one that fails or is still running

    def user_folder(self, variables: Mapping[str, str]) -> str:
        """Return the folder of the user's settings, given the client's environment."""
        home = os.path.expanduser("~")
        if self.name == "gemini":
            return os.path.join(variables.get("GEMINI_CLI_HOME") or home, self.folder)
        moved = variables.get("CODEX_HOME" if self.name == "codex" else "CLAUDE_CONFIG_DIR")
        return moved or os.path.join(home, self.folder)


CLAUDE_CODE = Client(
    name="claude-code",
    title="Claude Code",
    events={
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
    },
    folder=".claude",
    files=("settings.json", "settings.local.json"),
    managed=("/etc/claude-code", "/Library/Application Support/ClaudeCode"),
    workspace_variable="CLAUDE_PROJECT_DIR",
    replaces_input=True,
)
CODEX = Client(
    name="codex",
    title="Codex",
    events={"UserPromptSubmit": "prompt", "PreToolUse": "before", "PostToolUse": "after"},
    folder=".codex",
    files=("hooks.json", "config.toml"),
    managed=("/etc/codex",),
)
GEMINI = Client(
    name="gemini",
    title="Gemini CLI",
    events={"BeforeAgent": "prompt", "BeforeTool": "before", "AfterTool": "after"},
    folder=".gemini",
    files=("settings.json",),
    managed=("/etc/gemini-cli", "/Library/Application Support/GeminiCli"),
    workspace_variable="GEMINI_PROJECT_DIR",
    replaces_input=True,
    replaces_output=True,
)
CLIENTS = {client.name: client for client in (CLAUDE_CODE, CODEX, GEMINI)}


def check_enforceable(policy: Policy, client: Client) -> None:
    """Raise `HookError` if the policy has a rule that this client's hooks cannot enforce."""
    filters = result_rules(policy)
    if filters and not client.replaces_output:
        cause = f"{client.title} does not let a hook replace every tool's output, so `{filters[0]}` cannot be enforced."
        raise HookError(f"{cause} Remove the rule, or apply it to an MCP server with `policyengine proxy`.")
    injected = [tool.name for tool in policy.tools.values() if tool.hidden]
    if injected and not client.replaces_input:
        cause = f"{client.title} does not let a hook replace a tool's input, so `inject` cannot reach {injected[0]}."
        raise HookError(f"{cause} Remove it, or apply it to an MCP server with `policyengine proxy`.")


def result_rules(policy: Policy) -> list[str]:
    """Return the names of the `results` rules, in every layer."""
    return [name for name in policy.rule_names if name.rpartition("/")[2].startswith("results.")]
