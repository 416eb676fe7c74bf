"""Reads a server's list of tools."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mcp import MCPError, types

from policyengine._text import printable
from policyengine.integrations.proxy.compat import Json, definition
from policyengine.integrations.proxy.connection import Connection
from policyengine.integrations.proxy.messages import excerpt
from policyengine.integrations.proxy.toolfilter import ToolFilter

# Sized for the largest public catalogs at a few tools a page. A longer list is cut, with a warning.
MAX_PAGES = 1000
MAX_TOOLS = 20_000


async def read_tools(connection: Connection, tool_filter: ToolFilter, warn: Callable[[str], None]) -> list[Json]:
    """Return the definitions that pass the filter, sorted by name."""
    tools = {}
    for tool in await _read_pages(connection, warn):
        name = tool.get("name") if isinstance(tool, dict) else None
        if not name or not isinstance(name, str):
            warn("lists a tool that has no name; it is left out")
        elif problem := connection.adopt(tool):
            warn(f"lists the tool `{excerpt(name)}`, which is left out: {excerpt(problem)}")
        else:
            tools[name] = tool
    selected, warnings = tool_filter.select(tools)
    for warning in warnings:
        warn(printable(warning))
    return [definition(tools[name]) for name in sorted(selected)]


async def _read_pages(connection: Connection, warn: Callable[[str], None]) -> list[Any]:
    listed: list[Any] = []
    cursor = None
    seen: set[str | None] = set()
    while cursor not in seen and len(seen) < MAX_PAGES and len(listed) < MAX_TOOLS:
        seen.add(cursor)
        try:
            page = await connection.list_page(cursor)
        except MCPError as error:
            # Some servers with tools do not declare the capability, so every server is asked.
            if error.code == types.METHOD_NOT_FOUND and cursor is None:
                return []
            raise
        if not isinstance(page.get("tools"), list):
            raise MCPError(types.INTERNAL_ERROR, "its answer to `tools/list` has no list of `tools`")
        listed += page["tools"]
        following = page.get("nextCursor")
        if following is None or following is False:
            return listed
        cursor = str(following)
    warn("repeats a cursor or lists too many pages; only the tools before that are used")
    return listed
