"""Builds `tool_result` blocks from calls' outcomes."""

from __future__ import annotations

import base64
import re
from typing import TYPE_CHECKING, Any

from policyengine._results import is_mcp
from policyengine.anthropic._limits import left_out
from policyengine.anthropic._types import Json

if TYPE_CHECKING:
    from policyengine import Outcome

_TEXT_SUBTYPES = {"json", "x-ndjson", "xml", "yaml", "x-yaml", "toml", "csv", "sql", "javascript"}
# The API refuses unknown fields, so a paused call's result names its approval in the text. Stored runs hold this form.
_AWAITING = re.compile(r"\[awaiting approval (\w+)\] ")


def tool_result(call_id: str, content: str | list[Json], is_error: bool) -> Json:
    """Build a `tool_result` block."""
    block: Json = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    if is_error:
        block["is_error"] = True
    return block


def paused_result(call_id: str, approval: str, text: str) -> Json:
    """Build the placeholder result of a call that waits for approval."""
    return tool_result(call_id, f"[awaiting approval {approval}] {text}", True)


def awaited_approval(result: Json) -> str | None:
    """Return the approval that a placeholder result waits for, or None for any other result."""
    text = result.get("content")
    if not result.get("is_error") or not isinstance(text, str):
        return None
    match = _AWAITING.match(text)
    return match[1] if match else None


def result_content(outcome: Outcome) -> str | list[Json]:
    """Return the outcome's text, followed by the binary blocks of an MCP result."""
    if outcome.references:
        return outcome.references
    result = outcome.data
    if not is_mcp(result):
        return outcome.text
    attachments = [block for source in result["content"] if (block := _attachment(source, outcome.is_error))]
    return [{"type": "text", "text": outcome.text}, *attachments] if attachments else outcome.text


def _attachment(block: Json, is_error: bool) -> Json | None:
    """Convert one MCP block. Returns None for text and links, which are in the outcome's text."""
    resource = block.get("resource")
    if isinstance(resource, dict) and "blob" in resource:
        data, declared = resource["blob"], resource.get("mimeType")
    elif block["type"] in ("image", "audio"):
        data, declared = block.get("data"), block.get("mimeType")
    else:
        return None
    media_type = str(declared or "application/octet-stream").partition(";")[0].strip().lower()[:100]
    family, _, subtype = media_type.partition("/")
    what = f"An attachment ({media_type})"
    if family == "text" or subtype.rpartition("+")[2] in _TEXT_SUBTYPES:
        return _text(data, what)
    if is_error:
        return left_out(what, "an error result can hold only text")
    source = {"type": "base64", "media_type": media_type, "data": data}
    if family == "image" or block["type"] == "image":
        return {"type": "image", "source": source}
    if media_type == "application/pdf":
        return {"type": "document", "source": source}
    return left_out(what, "the model can read only text, images and PDFs")


def _text(data: Any, what: str) -> Json:
    try:
        text = base64.b64decode(data).decode(errors="replace")
    except (TypeError, ValueError):
        return left_out(what, "it is not valid base64")
    return {"type": "text", "text": text} if text.strip() else left_out(what, "it is empty")
