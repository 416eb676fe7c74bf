"""One tool: what it is called, what is sent for it, and which arguments fit."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jsonschema_rs

from policyengine._json import NotJson, copies, digest, dumps, integral
from policyengine.catalog.flat import flatten
from policyengine.catalog.schema import Schema, UnusableTool, branches, check_fan_out, declared, normalize, validator
from policyengine.catalog.validation import explain

SEARCH, CALL = "tool_search", "tool_call"

# The largest real definitions are about 10 KB. Past this a tool is quarantined: it alone would fill a context window.
MAX_BYTES = 256_000
# MCP allows 128, and a server's name goes before it. A longer name is quarantined.
MAX_NAME = 256
# The most that any format puts around a name, description and schema, beyond Anthropic's form, with a comma.
_ENVELOPE = len('"type":"function","strict":false,') - len("input_schema") + len("parameters") + 1

_LEGAL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")  # what Anthropic, OpenAI and MCP all take
_HINTS = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True}


def full_name(server: str, name: str) -> str:
    return f"{server}__{name}" if server else name


def as_mapping(value: Any) -> Any:
    """An SDK's object as the JSON that it stands for."""
    return value.model_dump(mode="json", by_alias=True, exclude_none=True) if hasattr(value, "model_dump") else value


def unwrap(definition: Any) -> Mapping[str, Any]:
    """The object that holds the name, whichever API the definition was written for."""
    definition = as_mapping(definition)
    if isinstance(definition, Mapping):
        definition = definition.get("function", definition)
    if not isinstance(definition, Mapping) or not isinstance(definition.get("name"), str) or not definition["name"]:
        raise UnusableTool("a definition must be an object with a `name`")
    return definition


@dataclass(frozen=True, eq=False)
class Tool:
    """Build one with `Tool.parse`. Nothing in it may be changed: threads and sessions share it."""

    name: str
    server: str
    definition: dict[str, Any] = field(repr=False)
    hidden: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, definition: Any, server: str = "") -> Tool:
        """Raises `UnusableTool` unless the tool can be both sent and validated."""
        shaped = _mcp_shaped(unwrap(definition))
        tool = cls(full_name(server, shaped["name"]), server, shaped)
        if tool.name in (SEARCH, CALL):
            raise UnusableTool("the engine answers to this name itself; rename the tool")
        if len(tool.name) > MAX_NAME or not tool.name.isprintable():
            raise UnusableTool(f"its name must be at most {MAX_NAME} printable characters")
        if len(dumps(shaped).encode()) > MAX_BYTES:
            raise UnusableTool(f"its definition passes {MAX_BYTES:,} bytes")
        validator(tool.normal)
        check_fan_out(tool.normal)
        for part in branches(tool.normal, ["allOf"]):
            if "object" not in part.get("type", "object"):
                raise UnusableTool("its schema must describe an object of named arguments")
        return tool

    def without(self, names: Iterable[str]) -> Tool:
        """The tool as a model sees it when the engine fills these arguments."""
        hidden = self.hidden.union(names)
        return self if hidden == self.hidden else replace(self, hidden=hidden)

    @property
    def local_name(self) -> str:
        return str(self.definition["name"])

    @property
    def description(self) -> str:
        return str(self.definition["description"])

    @cached_property
    def schema(self) -> Schema:
        return dict(self.definition["inputSchema"])

    @cached_property
    def output_schema(self) -> Schema | None:
        """A broken one is dropped: the tool can be called without it."""
        schema: Schema | None = self.definition.get("outputSchema")
        try:
            return schema if schema and validator(normalize(schema)) else None
        except UnusableTool:
            return None

    @cached_property
    def annotations(self) -> dict[str, Any]:
        return {**_HINTS, **self.definition.get("annotations", {})}

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.schema)

    @cached_property
    def wire_name(self) -> str:
        """An alias depends on the name alone, so no other tool's coming or going can change it."""
        if _LEGAL_NAME.fullmatch(self.name):
            return self.name
        stem = re.sub(r"[^a-zA-Z0-9_-]+", "_", self.name)[:55].strip("_") or "tool"
        return f"{stem}_{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"

    @cached_property
    def wire_schema(self) -> Schema:
        return flatten(self.normal, self._declared, self.defaults)

    @cached_property
    def size(self) -> int:
        """UTF-8 bytes sent for this tool, in the wordiest format."""
        sent = {"name": self.wire_name, "description": self.description, "input_schema": self.wire_schema}
        return len(dumps(sent).encode()) + _ENVELOPE

    def tokens(self, bytes_per_token: float) -> int:
        return math.ceil(self.size / bytes_per_token)

    @cached_property
    def arguments(self) -> frozenset[str]:
        return frozenset(self._declared)

    @cached_property
    def closed(self) -> bool:
        return not self._takes_any and not self._patterns

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Those that hold whichever branch of the schema applies, and that the schema itself would accept."""
        always = [part.get("properties", {}) for part in branches(self.normal, ["allOf"])]
        schemas = [(name, schema) for part in reversed(always) for name, schema in part.items()]
        given = {name: it["default"] for name, it in schemas if isinstance(it, dict) and "default" in it}
        if not given:
            return {}
        check = validator({"allOf": [{"properties": part} for part in always], "$defs": self.normal.get("$defs", {})})
        return {name: integral(value) for name, value in given.items() if check.is_valid({name: value})}

    @cached_property
    def is_valid(self) -> Callable[[Any], bool]:
        return self._validator.is_valid

    def problem(self, args: Any) -> str:
        """Where and why the arguments do not fit, for the model. Empty if they do."""
        return explain(self._validator, self.normal, self._declared, args)

    @cached_property
    def normal(self) -> Schema:
        """The schema in 2020-12 form and without hidden arguments: what calls and rules are checked against."""
        return normalize(self.schema, self.hidden)

    @cached_property
    def _declared(self) -> list[str]:
        return list(declared(branches(self.normal)))

    @property
    def _takes_any(self) -> bool:
        keywords = ("additionalProperties", "unevaluatedProperties")
        return any(part.get(key, False) is not False for part in branches(self.normal) for key in keywords)

    @property
    def _patterns(self) -> list[str]:
        return [pattern for part in branches(self.normal) for pattern in part.get("patternProperties", ())]

    @cached_property
    def _validator(self) -> jsonschema_rs.Draft202012Validator:
        names: Schema = {"not": {"enum": sorted(self.hidden)}} if self.hidden else {}
        if self.closed:
            names = {"enum": self._declared}
        elif not self._takes_any:
            names["anyOf"] = [{"enum": self._declared}, *({"pattern": pattern} for pattern in self._patterns)]
        if "propertyNames" in self.normal:
            names["allOf"] = [self.normal["propertyNames"]]
        return validator({**self.normal, "type": "object", "propertyNames": names})


def _mcp_shaped(given: Mapping[str, Any]) -> dict[str, Any]:
    """A private copy, without the fields that have the wrong type and can be done without."""
    schemas = [given[key] for key in ("inputSchema", "input_schema", "parameters") if given.get(key) is not None]
    if not schemas and given.get("type") not in (None, "custom", "function"):
        raise UnusableTool("it is one of a provider's built-in tools, which have no schema to check")
    shaped = {"name": given["name"], "description": "", "inputSchema": as_mapping(schemas[0]) if schemas else {}}
    kinds = {"description": str, "title": str, "outputSchema": dict, "annotations": dict, "_meta": dict}
    shaped |= {key: given[key] for key, kind in kinds.items() if isinstance(given.get(key), kind)}
    if not isinstance(shaped["inputSchema"], Mapping):
        raise UnusableTool("its schema must be an object")
    if "annotations" in shaped:
        hints = {**dict.fromkeys(_HINTS, bool), "title": str}
        shaped["annotations"] = {k: v for k, v in shaped["annotations"].items() if isinstance(v, hints.get(k, object))}
    try:
        return dict(copies(shaped)[0])
    except NotJson as error:
        raise UnusableTool(f"its definition cannot be sent as JSON: {error}") from None
