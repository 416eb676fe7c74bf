"""Combines a session's `tools[]` with the Anthropic-defined tools that the host passes to the loop."""

from __future__ import annotations

from collections.abc import Container, Mapping

from policyengine.anthropic._types import Json

# Anthropic defines these tools, but the host runs them, so their calls must go through the policy.
_CLIENT_TYPES = ("bash_", "text_editor_", "memory_", "computer_", "browser_")


def check_tools(tools: list[Json], catalog: Container[str]) -> None:
    """Raise `ValueError` for a tool whose calls the session could not govern."""
    for tool in tools:
        if not isinstance(tool, Mapping) or "input_schema" in tool:
            raise ValueError(
                "`tools` is for the API's own tools, such as web search: give yours to `Engine.load(tools=)`"
            )
        if _is_client_tool(tool) and tool.get("name", "") not in catalog:
            raise ValueError(
                f"the host runs `{tool['type']}`, so the policy must know it: "
                "give its definition and its handler to `Engine.load`"
            )


def combine_tools(governed: list[Json], given: list[Json]) -> list[Json]:
    """Append the server tools. A client tool replaces the session's definition of that name, unless it is hidden."""
    client_tools = {tool["name"]: tool for tool in given if _is_client_tool(tool)}
    server_tools = [tool for tool in given if not _is_client_tool(tool)]
    return [client_tools.get(tool["name"], tool) for tool in governed] + server_tools


def _is_client_tool(tool: Json) -> bool:
    return str(tool.get("type")).startswith(_CLIENT_TYPES)
