"""The built-in tools `tool_search` and `tool_call`, and the menu of deferred tools in the former's description."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from policyengine._json import dumps
from policyengine.catalog import CALL, SEARCH, Tool
from policyengine.catalog.arguments import InputSchema

# Caps the `limit` that a model gives. At about 400 tokens a schema, this many results fill the default budget.
MAX_RESULTS = 20

_HOW = "Loads more tools. Search by keywords, or by name with `select:a,b`."


def _built_in(name: str, description: str, required: str, /, **properties: dict[str, Any]) -> Tool:
    schema = {"type": "object", "properties": properties, "required": [required]}
    return Tool(name, "", {"name": name, "description": description, "inputSchema": schema}, InputSchema(schema))


def _search_tool(menu: str) -> Tool:
    return _built_in(SEARCH, _HOW + menu, "query", query={"type": "string"}, limit={"type": "integer"})


BUILT_IN = {
    SEARCH: _search_tool(""),
    CALL: _built_in(
        CALL, f"Calls a tool that {SEARCH} found.", "name", name={"type": "string"}, arguments={"type": "object"}
    ),
}


def search_tool(deferred: Sequence[Tool], room: int) -> Tool:
    """Return `tool_search` with the most detailed menu that adds at most `room` bytes."""
    names = [tool.wire_name for tool in deferred]
    menu = "\nDeferred: " + ", ".join(names)
    if _size(menu) <= room:
        return _search_tool(menu)
    servers = _by_server(names)
    longest = max(map(len, servers.values()))
    menu = _largest_that_fits(lambda each: _some_names(servers, each), longest, room)
    if not menu:
        menu = _largest_that_fits(lambda count: _some_servers(servers, count), len(servers), room)
    return _search_tool(menu)


def _largest_that_fits(menu: Callable[[int], str], most: int, room: int) -> str:
    """Return `menu(count)` for the largest count up to `most` that fits in `room` bytes, or "" if none does."""
    complete = menu(most)
    if _size(complete) <= room:  # it has no "N more" suffix, so it can be shorter than `menu(most - 1)`
        return complete
    count = bisect_right(range(1, most), room, key=lambda count: _size(menu(count)))
    return menu(count) if count else ""


def _size(text: str) -> int:
    """Measure the text as it appears inside a JSON string."""
    return len(dumps(text)) - 2


def _by_server(names: Iterable[str]) -> dict[str, list[str]]:
    """Group names by their `server__` prefix, so a host that merges its servers' tools itself gets the same menu."""
    servers: dict[str, list[str]] = {}
    for name in names:
        server, _, rest = name.partition("__")
        servers.setdefault(server if rest else "", []).append(rest if server and rest else name)
    return dict(sorted(servers.items()))


def _some_names(servers: dict[str, list[str]], each: int) -> str:
    lines = ["\nDeferred, each under its prefix:"]
    for server, names in servers.items():
        shown = [*names[:each], f"{len(names) - each} more"] if len(names) > each else names
        lines.append(f"{server + '__' if server else '(none)'}: {', '.join(shown)}")
    return "\n".join(lines)


def _some_servers(servers: dict[str, list[str]], count: int) -> str:
    largest = sorted(servers, key=lambda server: -len(servers[server]))[:count]
    rest = f" and {len(servers) - count} more" if count < len(servers) else ""
    total = sum(map(len, servers.values()))
    return f"\n{total} tools are deferred, from: {', '.join(server or 'the host' for server in sorted(largest))}{rest}"
