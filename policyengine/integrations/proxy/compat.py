"""Client middleware for servers that bend the protocol.

The SDK validates a whole response strictly, so one odd tool would cost every tool of its server, and one odd field a
whole result. This runs before that validation.
"""

from __future__ import annotations

from typing import Any

import anyio
from mcp import MCPError, types
from mcp.client import MCPMessage, SendNext
from pydantic import TypeAdapter

from policyengine._json import dumps

Json = dict[str, Any]

# Seconds to wait for `server/discover` before trying the handshake too. The SDK's 10 would outlast `startup_wait`.
PROBE_TIMEOUT = 2.0

# The SDK does not validate what is in `_meta`, so the server's own data passes through it under these keys.
_DEFINITIONS_KEY = "policyengine/definitions"
_RESULT_KEY = "policyengine/result"
_TOOL_FIELDS = {field.alias or name for name, field in types.Tool.model_fields.items()} | {"input_schema", "parameters"}
_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)


class Compatibility:
    """The middleware for one connection."""

    def __init__(self) -> None:
        self._probed = False

    async def __call__(self, message: MCPMessage, call_next: SendNext) -> Json:
        if message.method == "server/discover" and not self._probed:
            self._probed = True  # the SDK probes again only when the server has said that it will answer
            with anyio.move_on_after(PROBE_TIMEOUT):
                return await call_next(message)
            raise MCPError(types.REQUEST_TIMEOUT, "it did not answer `server/discover`")
        result = await call_next(message)
        match message.method:
            case "tools/call":
                return _call_result(result)
            case "tools/list":
                return _tool_page(result)
            case "initialize":
                return _handshake(result)
        return result


def definitions(page: types.ListToolsResult) -> tuple[list[Json], int]:
    """Return a page's tools, valid or not, for the catalog to accept or quarantine; and how many had no name.

    A tool that the SDK has dropped and logged, for an invalid `x-mcp-header`, is left out.
    """
    assert page.meta
    sent = page.meta[_DEFINITIONS_KEY]
    named = [tool for tool in sent if _has_name(tool)]
    kept = {tool.name for tool in page.tools}
    return [_definition(tool) for tool in named if tool["name"] in kept], len(sent) - len(named)


def tool_result(result: types.CallToolResult) -> Json:
    """Return a call's result in a form that clients accept, without the fields that describe the connection.

    Raises `ValueError` if it does not say clearly whether the call failed.
    """
    assert result.meta
    sent = result.meta[_RESULT_KEY]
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


def _definition(tool: Json) -> Json:
    try:
        return types.Tool.model_validate(tool, by_name=False).model_dump(mode="json", by_alias=True, exclude_none=True)
    except ValueError:
        return {key: tool[key] for key in tool if key in _TOOL_FIELDS}


def _tool_page(result: Json) -> Json:
    """Move the definitions to `_meta`. The SDK keeps only the input schemas, from which it derives HTTP headers."""
    tools = result.get("tools")
    if not isinstance(tools, list):
        raise MCPError(types.INTERNAL_ERROR, "its answer to `tools/list` has no list of `tools`")
    cursor = result.get("nextCursor")
    return {
        "resultType": "complete",
        "ttlMs": 0,
        "cacheScope": "private",
        "tools": [_stub(tool) for tool in tools if _has_name(tool)],
        "nextCursor": None if cursor is None or cursor is False else str(cursor),
        "_meta": {_DEFINITIONS_KEY: tools},
    }


def _has_name(tool: Any) -> bool:
    return isinstance(tool, dict) and isinstance(tool.get("name"), str) and bool(tool["name"])


def _stub(tool: Json) -> Json:
    schema = tool.get("inputSchema")
    properties = schema.get("properties") if isinstance(schema, dict) else None
    if not isinstance(properties, dict):
        properties = {}
    objects = {name: value for name, value in properties.items() if isinstance(value, dict)}
    return {"name": tool["name"], "inputSchema": {"type": "object", "properties": objects}}


def _handshake(result: Json) -> Json:
    """Keep only what the proxy reads, so that a flaw in any other field is harmless."""
    version = result.get("protocolVersion")
    return {
        "protocolVersion": "2024-11-05" if version == "2024-10-07" else version,  # the same revision, before release
        "capabilities": {},
        "serverInfo": {"name": "", "version": ""},
    }


def _call_result(result: Json) -> Json:
    if result.get("resultType") == "input_required":
        return result
    return {"resultType": "complete", "content": [], "_meta": {_RESULT_KEY: result}}


def _block(block: Any) -> types.ContentBlock:
    """Return a content block as it is, or as text if clients would refuse the whole result because of it."""
    try:
        return _BLOCK.validate_python(block, by_name=False)
    except ValueError:
        return types.TextContent(text=block if isinstance(block, str) else dumps(block))
