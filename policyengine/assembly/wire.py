"""Render `tools[]` in each API's format."""

from __future__ import annotations

import hashlib
import json
import marshal
from collections.abc import Mapping
from typing import Any

import jsonschema_rs
from msgspec import Struct

from policyengine._json import dumps
from policyengine._process import cached_property
from policyengine.assembly.budget import Plan
from policyengine.assembly.menu import BUILT_IN
from policyengine.catalog import CALL, Tool
from policyengine.catalog.schema import Schema, canonical, refuse_to_fetch
from policyengine.errors import SessionError

# The deferral forms that each format can carry, its default first.
FORMS = {
    "anthropic": ("native", "bridge", "append"),
    "openai": ("bridge", "append"),
    "openai-responses": ("bridge", "append"),
    "mcp": ("bridge", "append"),
}

# The providers' limits on one request. They are checked here, where the error can name the fix.
MAX_DEFERRED = 10_000
MAX_BYTES = 4_000_000
MAX_OPENAI_TOOLS = 128
_DEFER_MORE = 'lower `budgets.schema_tokens` or add a `defer` rule, and use deferral="bridge"'


class Offer(Struct, frozen=True, eq=False, dict=True):
    """A session's `tools[]`, with the fingerprint that each of its tools had when it was made."""

    format: str
    deferral: str
    loaded: dict[str, str]
    deferred: dict[str, str]
    _definitions: list[dict[str, Any]]

    def tools(self) -> list[dict[str, Any]]:
        """Return a fresh copy, which the caller may change."""
        copy: list[dict[str, Any]] = marshal.loads(self._packed)
        return copy

    @classmethod
    def from_stored(cls, stored: str) -> Offer:
        """Read an offer's `stored` form."""
        fields = json.loads(stored)
        return cls(fields["format"], fields["deferral"], fields["loaded"], fields["deferred"], fields["tools"])

    @cached_property
    def digest(self) -> str:
        """A hash of the stored form."""
        return hashlib.sha256(self.stored.encode()).hexdigest()

    @cached_property
    def stored(self) -> str:
        """The form that the store keeps."""
        fields = {"format": self.format, "deferral": self.deferral, "loaded": self.loaded, "deferred": self.deferred}
        return dumps({**fields, "tools": self._definitions})

    @cached_property
    def _packed(self) -> bytes:
        """The source of the fastest deep copy that keeps large integers. It never leaves the process."""
        return marshal.dumps(self._definitions)


def deferral_for(format: str, deferral: str | None) -> str:
    """Return the deferral that was asked for, or the format's default. Raises `ValueError` if either is unknown."""
    if format not in FORMS:
        raise ValueError(f"unknown format {format!r}; choose from {', '.join(FORMS)}")
    if deferral and deferral not in FORMS[format]:
        raise ValueError(f"format {format!r} has no deferral {deferral!r}; choose from {', '.join(FORMS[format])}")
    return deferral or FORMS[format][0]


def make_offer(plan: Plan, tools: Mapping[str, Tool], format: str, deferral: str | None) -> Offer:
    """Render a plan. Raises `SessionError` if the result exceeds the provider's limits."""
    deferral = deferral_for(format, deferral)
    loaded: list[Tool] = []
    deferred: list[Tool] = []
    for entry in plan.tools:
        tool = tools[entry.name]
        # An MCP client prompts by the name that is called, so it cannot prompt for a tool behind `tool_call`.
        if entry.loaded or (format == "mcp" and tool.requires_user_interaction):
            loaded.append(tool)
        else:
            deferred.append(tool)
    own: list[Tool] = []
    if plan.search is not None:
        own = [plan.search, BUILT_IN[CALL]] if deferral == "bridge" else [plan.search]
    cold = deferred if deferral == "native" else []
    _check_limits([*loaded, *own], cold, format)
    sent = [wire_tool(tool, format) for tool in (*loaded, *own)]
    sent += [{**wire_tool(tool, format), "defer_loading": True} for tool in cold]
    return Offer(format, deferral, _fingerprints(loaded), _fingerprints(deferred), sent)


def wire_tool(tool: Tool, format: str) -> dict[str, Any]:
    """Return one definition in an API's format, as a copy that the caller may change."""
    head = _name_and_description(tool)
    sent: dict[str, Any]
    match format:
        case "anthropic":
            sent = tool.anthropic_form or {**head, "input_schema": tool.wire_schema}
        case "openai":
            sent = {"type": "function", "function": {**head, "parameters": tool.wire_schema}}
        case "openai-responses":  # strict is this API's default, and most schemas are outside its subset
            sent = {"type": "function", **head, "parameters": tool.wire_schema, "strict": False}
        case "mcp":
            extras = {key: tool.definition.get(key) for key in ("title", "annotations", "_meta")}
            extras["outputSchema"] = _mcp_output_schema(tool)
            sent = {**head, "inputSchema": tool.wire_schema, **canonical({k: v for k, v in extras.items() if v})}
        case _:
            raise NotImplementedError(format)  # `deferral_for` has refused any that is not in `FORMS`
    return dict(json.loads(dumps(sent)))


def definition_text(tool: Tool) -> str:
    """Return a definition for the model to read in a tool result. It always includes the schema."""
    return dumps({**_name_and_description(tool), "input_schema": tool.wire_schema})


def _name_and_description(tool: Tool) -> dict[str, str]:
    return {"name": tool.wire_name, "description": tool.description} if tool.description else {"name": tool.wire_name}


def _mcp_output_schema(tool: Tool) -> Schema | None:
    """Return the output schema if every MCP client accepts it. One that does not would refuse the whole list."""
    schema = tool.output_schema
    if schema is None or schema.get("type") != "object":
        return None
    try:
        draft7 = {key: value for key, value in schema.items() if key != "$schema"}
        jsonschema_rs.Draft7Validator(draft7, retriever=refuse_to_fetch)
    except jsonschema_rs.ValidationError:
        return None
    return schema if all(isinstance(part, dict) for part in schema.get("properties", {}).values()) else None


def _fingerprints(tools: list[Tool]) -> dict[str, str]:
    return {tool.name: tool.fingerprint for tool in tools}


def check_count(loaded: int, format: str) -> None:
    """Raise `SessionError` if the API does not accept this many loaded tools."""
    if format == "openai" and loaded > MAX_OPENAI_TOOLS:
        raise SessionError(f"{loaded} tools are loaded and the API takes {MAX_OPENAI_TOOLS}; {_DEFER_MORE}")


def _check_limits(resident: list[Tool], cold: list[Tool], format: str) -> None:
    bridge = 'use deferral="bridge", which sends a deferred schema only when it is found'
    size = sum(tool.size for tool in resident)
    check_count(len(resident), format)
    if len(cold) > MAX_DEFERRED:
        raise SessionError(f"{len(cold):,} tools are deferred and the API takes {MAX_DEFERRED:,}; {bridge}")
    if format == "anthropic" and (total := size + sum(tool.size for tool in cold)) > MAX_BYTES:
        advice = _DEFER_MORE if size > MAX_BYTES else bridge
        raise SessionError(f"tools[] would be {total:,} bytes and the API takes {MAX_BYTES:,}; {advice}")
