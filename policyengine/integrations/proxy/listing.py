"""Builds the `tools/list` result, with what particular clients need in order to use it."""

from __future__ import annotations

from typing import Any

from anyio.to_thread import run_sync

from policyengine.assembly import BUILT_IN
from policyengine.assembly.menu import search_tool
from policyengine.catalog import SEARCH, Tool
from policyengine.integrations.proxy.results import with_room_for_notice
from policyengine.policy import Policy
from policyengine.policy.sections import Approve, Idempotency
from policyengine.session import Session

# The key in a tool's `_meta` that stops Claude Code from deferring it.
ALWAYS_LOAD = "anthropic/alwaysLoad"
# Claude Code truncates a description at about 4,100 characters, which would cut whole servers from the menu.
MAX_DESCRIPTION = 4000


async def list_tools(session: Session, *, modern: bool) -> list[dict[str, Any]]:
    """Return the session's tools. `modern` says that the client speaks the stateless protocol revision."""
    listed = {tool["name"]: tool for tool in await session.atools("mcp", "bridge", fixed=False)}
    policy = session.policy
    if SEARCH in listed and len(listed[SEARCH]["description"]) > MAX_DESCRIPTION:
        listed[SEARCH]["description"] = await _short_search_description(session, policy)
    for name, definition in listed.items():
        if name in BUILT_IN:
            definition["_meta"] = {ALWAYS_LOAD: True}
        schema = output_schema(policy, name)
        # Older revisions allow only object schemas, and any other would invalidate the whole list.
        definition["outputSchema"] = schema if schema and (modern or schema.get("type") == "object") else None
    return list(listed.values())


def find_tool(policy: Policy, name: str) -> Tool | None:
    """Look a tool up by its name or its wire alias."""
    return policy.tools.get(policy.aliases.get(name, name))


def output_schema(policy: Policy, name: str) -> dict[str, Any] | None:
    """Return the server's output schema, with room for a notice if a call may be answered as a duplicate."""
    tool = find_tool(policy, name)
    if tool is None or not tool.output_schema:
        return None
    if policy.rules[tool.name].has(Idempotency, Approve):
        return with_room_for_notice(tool.output_schema)
    return tool.output_schema


async def _short_search_description(session: Session, policy: Policy) -> str:
    """Describe `tool_search` with a menu that clients will not truncate."""
    plan = await run_sync(session.plan)
    deferred = [policy.tools[entry.name] for entry in plan.tools if not entry.loaded and entry.name in policy.tools]
    return search_tool(deferred, MAX_DESCRIPTION - len(BUILT_IN[SEARCH].description)).description
