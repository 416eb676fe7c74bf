"""Reads the JSON that a client sends to its hook."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from policyengine._results import is_mcp
from policyengine.integrations.hook.clients import CLAUDE_CODE, GEMINI, Client, Stage
from policyengine_hook import HookError

# Where Claude Code has a person to ask. `claude -p` and the Agent SDK have other entry points.
_INTERACTIVE_ENTRY_POINTS = ("cli", "claude-vscode")
_ASKING_MODES = ("default", "acceptEdits", "plan")
_UNTRUSTED = re.compile(r"<untrusted_context[^>]*>\n(.*)\n</untrusted_context>", re.DOTALL)


@dataclass(frozen=True)
class Event:
    """One event from a client."""

    client: Client
    variables: Mapping[str, str]  # from the hook's environment
    fields: Mapping[str, Any]
    stage: Stage
    session: str
    cwd: str

    @classmethod
    def parse(cls, client: Client, variables: Mapping[str, str], payload: bytes) -> Event:
        """Read an event. Raises `HookError` if it is not one that this client sends."""
        try:
            fields = json.loads(payload)
        except (ValueError, RecursionError) as error:
            raise HookError(f"The event is not JSON: {error}.") from None
        kind = text_field(fields, "hook_event_name")
        if kind not in client.events:
            raise HookError(f"The hook for {client.title} takes only the events {', '.join(client.events)}.")
        cwd = text_field(fields, "cwd")
        if not os.path.isabs(cwd):
            raise HookError("`cwd` must be an absolute path.")
        session = f"{client.name}/{text_field(fields, 'session_id')}"
        return cls(client, variables, fields, client.events[kind], session, cwd)

    @property
    def can_ask(self) -> bool:
        """Whether the client will put a hook's question to a person, and run the call only after a yes."""
        is_interactive = self.variables["CLAUDE_CODE_ENTRYPOINT"] in _INTERACTIVE_ENTRY_POINTS
        return self.client is CLAUDE_CODE and is_interactive and self.fields.get("permission_mode") in _ASKING_MODES

    @property
    def result(self) -> Any:
        """What the tool returned. A failure is an MCP error result, so that `failures` and `results` rules read it."""
        response = self.fields.get("tool_response")
        if self.fields["hook_event_name"] == "PostToolUseFailure":
            return _error_result(self.fields.get("error"))
        if self.client is GEMINI and isinstance(response, dict):
            return _error_result(response["error"]) if response.get("error") else _unwrapped(response.get("llmContent"))
        if isinstance(response, list) and is_mcp({"content": response}):  # Claude Code sends only the blocks
            return {"content": response}
        return response


def wrapped(text: str) -> str:
    """Mark a tool's text as untrusted, as Gemini CLI does."""
    escaped = text.replace("</untrusted_context>", "&lt;/untrusted_context&gt;")
    return f"<untrusted_context>\n{escaped}\n</untrusted_context>"


def _unwrapped(content: Any) -> Any:
    """Return Gemini CLI's text without its markers, and its parts as an MCP result, so that rules see the fields."""
    if isinstance(content, str):
        marked = _UNTRUSTED.fullmatch(content)
        return marked[1] if marked else content
    if not isinstance(content, list):
        return content
    texts = [part.get("text") if isinstance(part, dict) else part for part in content]
    return {"content": [{"type": "text", "text": _unwrapped(text)} for text in texts if isinstance(text, str)]}


def _error_result(error: Any) -> dict[str, Any]:
    text = error.get("message") if isinstance(error, dict) else error
    return {"content": [{"type": "text", "text": str(text or "The tool failed.")}], "isError": True}


def text_field(fields: Any, name: str, default: str | None = None) -> str:
    """Return a field of a JSON object. Raises `HookError` unless it is a string, or is absent and has a default."""
    value = fields.get(name) if isinstance(fields, dict) else None
    if value is None:
        value = default
    if not isinstance(value, str):
        raise HookError(f"`{name}` must be a string.")
    return value
