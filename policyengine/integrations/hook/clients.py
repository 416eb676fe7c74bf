"""What differs between the coding agents, apart from their tools."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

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
