"""Adds prompt cache breakpoints to a request."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from policyengine.anthropic._history import blocks
from policyengine.anthropic._types import Json

MAX_BREAKPOINTS = 4  # the API's limit


def with_breakpoints(request: Json) -> Json:
    """Return a copy of the request with as many breakpoints as the host's own leave room for."""
    tools = _copies(request.get("tools"))
    system = _copies(request.get("system"))
    messages = [{**message, "content": _copies(message["content"])} for message in request["messages"]]
    marked = request | {"messages": messages}
    if tools:
        marked["tools"] = tools
    if system:
        marked["system"] = system

    # The request's own `cache_control` is the automatic breakpoint, which falls on the last block.
    prefix = [*tools, *system, *_in_order(messages), marked]
    ends = [message["content"][-1] for message in messages if message["role"] == "user" and message["content"]]
    loaded = [tool for tool in tools if not tool.get("defer_loading")]
    this_turn = [] if request.get("cache_control") else ends[-1:]
    # Most useful first. The previous turn needs one because the API looks back only 20 blocks for a cache hit.
    wanted = [*this_turn, *system[-1:], *ends[-2:-1], *loaded[-1:]]
    room = max(0, MAX_BREAKPOINTS - sum(bool(block.get("cache_control")) for block in prefix))
    chosen = [id(block) for block in wanted if not block.get("cache_control")][:room]
    mark = {"type": "ephemeral"}
    for block in reversed(prefix):  # longer TTLs must come first, so each breakpoint takes the TTL of the next
        if id(block) in chosen:
            block["cache_control"] = mark
        mark = block.get("cache_control") or mark
    return marked


def _copies(content: Any) -> list[Json]:
    return [dict(block) for block in blocks(content)]


def _in_order(messages: list[Json]) -> Iterator[Json]:
    for message in messages:
        for block in message["content"]:
            if block["type"] == "tool_result":
                yield from blocks(block.get("content"))
            yield block
