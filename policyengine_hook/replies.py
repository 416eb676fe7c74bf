"""The JSON with which a hook stops a call, a prompt or a result, in each client's form."""

import json
from typing import Any


def denial(client: str, reason: str) -> dict[str, Any]:
    """Return the reply that stops a tool call."""
    if client == "gemini":
        return {"decision": "deny", "reason": reason}
    return permission("deny", reason)


def permission(decision: str, reason: str) -> dict[str, Any]:
    """Return a decision on a tool call in Claude Code's form, which Codex shares."""
    output = {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": output}


def failure(client: str, event: bytes, cause: str) -> bytes:
    """Return the reply to an event that could not be judged. One that cannot be read is taken for a tool call."""
    try:
        kind = json.loads(event)["hook_event_name"]
    except (ValueError, LookupError, TypeError, RecursionError):
        kind = None
    reply: dict[str, Any]
    if kind in ("UserPromptSubmit", "BeforeAgent"):
        reply = {"decision": "block", "reason": f"policyengine cannot govern this session. {cause}"}
    elif kind == "AfterTool":  # the result may need a filter that has not been applied
        reply = denial(client, f"The call ran, but policyengine could not check its result. {cause}")
    elif kind in ("PostToolUse", "PostToolUseFailure"):
        reply = {"systemMessage": f"policyengine could not record this call's outcome. {cause}"}
    else:
        reply = denial(client, f"Denied, because policyengine could not judge this call. {cause}")
    return json.dumps(reply).encode()
