"""Repairs what servers that bend the protocol send, so that clients accept it."""

from __future__ import annotations

from typing import Any

from mcp import types
from mcp.client import MCPMessage, SendNext
from pydantic import TypeAdapter

from policyengine._json import dumps

Json = dict[str, Any]

_TOOL_FIELDS = {field.alias or name for name, field in types.Tool.model_fields.items()} | {"input_schema", "parameters"}
_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)


async def lenient_handshake(message: MCPMessage, call_next: SendNext) -> Json:
    """Client middleware that keeps only the revision from a handshake, so that a flaw in another field is harmless."""
    result = await call_next(message)
    if message.method != "initialize":
        return result
    version = result.get("protocolVersion")
    return {
        "protocolVersion": "2024-11-05" if version == "2024-10-07" else version,  # the same revision, before release
        "capabilities": {},
        "serverInfo": {"name": "", "version": ""},
    }


def definition(tool: Json) -> Json:
    """Return a tool's known fields, valid or not, for the catalog to accept or quarantine."""
    try:
        return types.Tool.model_validate(tool, by_name=False).model_dump(mode="json", by_alias=True, exclude_none=True)
    except ValueError:
        return {key: tool[key] for key in tool if key in _TOOL_FIELDS}


def tool_result(sent: Json) -> Json:
    """Return a call's result in a form that clients accept, without the fields that describe the connection.

    Raises `ValueError` if it does not say clearly whether the call failed.
    """
    if sent.get("resultType") not in (None, "complete"):
        raise ValueError("unknown result type")
    content = sent.get("content")
    if content is None:
        content = sent.get("toolResult", [])  # what the first revision called it
    blocks = content if isinstance(content, list) else [content]
    fields = {
        "content": [_block(block) for block in blocks],
        "structuredContent": sent.get("structuredContent"),
        "isError": sent.get("isError") or False,
    }
    if isinstance(sent.get("_meta"), dict):
        fields["_meta"] = {
            key: value
            for key, value in sent["_meta"].items()
            if key != types.SERVER_INFO_META_KEY and not key.startswith("policyengine/")  # only the proxy writes those
        }
    typed = types.CallToolResult.model_validate(fields)
    return typed.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"result_type"})


def _block(block: Any) -> types.ContentBlock:
    """Return a content block as it is, or as text if clients would refuse the whole result because of it."""
    try:
        return _BLOCK.validate_python(block, by_name=False)
    except ValueError:
        return types.TextContent(text=block if isinstance(block, str) else dumps(block))
