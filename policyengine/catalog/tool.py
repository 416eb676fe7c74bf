"""One tool: its names, the schema that is sent for it, and which arguments are valid."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jsonschema_rs

from policyengine._json import digest, dumps, integral
from policyengine.catalog.defaults import nested_filler
from policyengine.catalog.definitions import HINTS, in_mcp_shape
from policyengine.catalog.flat import flatten
from policyengine.catalog.location import Location, Path, closing_schema
from policyengine.catalog.schema import Schema, UnusableTool, check_fan_out, normalize, root_parts, validator
from policyengine.catalog.spelling import Canonicalizer, canonicalizer
from policyengine.catalog.validation import explain

SEARCH = "tool_search"
CALL = "tool_call"
# The key in a tool's `_meta` that makes Claude Code ask the user before every call of it.
_REQUIRES_USER_INTERACTION = "anthropic/requiresUserInteraction"

# The largest real definitions are about 10 KB. A larger tool than this is quarantined: it would fill a context window.
MAX_BYTES = 256_000
# MCP allows 128, and a server's name goes before it. A tool with a longer name is quarantined.
MAX_NAME = 256
# The most bytes that any format adds to Anthropic's form of a definition, counting a comma.
_ENVELOPE = len('"type":"function","strict":false,') - len("input_schema") + len("parameters") + 1

_LEGAL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")  # accepted by Anthropic, OpenAI and MCP alike


def full_name(server: str, name: str) -> str:
    """Return the name by which a policy knows a server's tool."""
    return f"{server}__{name}" if server else name


@dataclass(frozen=True, eq=False)
class Tool:
    """A tool's definition. Build one with `Tool.parse`, and never mutate it: threads and sessions share it."""

    name: str
    server: str
    definition: dict[str, Any] = field(repr=False)
    hidden: frozenset[str] = frozenset()
    closed_paths: frozenset[Path] = field(default=frozenset(), repr=False)

    @classmethod
    def parse(cls, definition: Any, server: str = "") -> Tool:
        """Read a definition. Raises `UnusableTool` unless the tool can be both sent and validated."""
        shaped = in_mcp_shape(definition)
        tool = cls(full_name(server, shaped["name"]), server, shaped)
        if tool.name in (SEARCH, CALL):
            raise UnusableTool("this name is reserved by the engine; rename the tool")
        if len(tool.name) > MAX_NAME or not tool.name.isprintable():
            raise UnusableTool(f"its name must be at most {MAX_NAME} printable characters")
        if len(dumps(shaped).encode()) > MAX_BYTES:
            raise UnusableTool(f"its definition exceeds {MAX_BYTES:,} bytes")
        validator(tool.normal)
        check_fan_out(tool.normal)
        for part in root_parts(tool.normal, ["allOf"]):
            if "object" not in part.get("type", "object"):
                raise UnusableTool("its schema must describe an object of named arguments")
        return tool

    def without(self, names: Iterable[str]) -> Tool:
        """Return the tool as a model sees it when the engine injects these arguments."""
        hidden = self.hidden.union(names)
        return self if hidden == self.hidden else replace(self, hidden=hidden)

    def closing(self, paths: Iterable[Path]) -> Tool:
        """Return a tool that also refuses undeclared keys in the objects at, and on the way to, these paths.

        A path is a tuple of keys, where `*` is any list item or map value. An object stays open if its schema accepts
        other keys or declares no properties. The fingerprint and the wire form do not change.
        """
        closed_paths = self.closed_paths.union(filter(None, paths))
        return self if closed_paths == self.closed_paths else replace(self, closed_paths=closed_paths)

    @property
    def local_name(self) -> str:
        """The name without its server's prefix."""
        return str(self.definition["name"])

    @property
    def description(self) -> str:
        """The description, which may be empty."""
        return str(self.definition["description"])

    @property
    def anthropic_form(self) -> dict[str, Any] | None:
        """The typed definition of a tool that Anthropic defines. That API fixes its name, so a server's has none."""
        return None if self.server else self.definition.get("anthropic")

    @property
    def requires_user_interaction(self) -> bool:
        """Whether the tool's server wants an MCP client to prompt the user for every call."""
        return bool(self.definition.get("_meta", {}).get(_REQUIRES_USER_INTERACTION))

    @cached_property
    def schema(self) -> Schema:
        """The input schema as it was given."""
        return dict(self.definition["inputSchema"])

    @cached_property
    def normal(self) -> Schema:
        """The schema in 2020-12 form and without hidden arguments. Calls and rules are checked against it."""
        return normalize(self.schema, self.hidden)

    @cached_property
    def output_schema(self) -> Schema | None:
        """The output schema. An invalid one is dropped, since the tool can be called without it."""
        schema: Schema | None = self.definition.get("outputSchema")
        if not schema:
            return None
        try:
            normal = normalize(schema)
            validator(normal)
            check_fan_out(normal)
        except UnusableTool:
            return None
        return schema

    @cached_property
    def annotations(self) -> dict[str, Any]:
        """MCP's annotations, with its defaults filled in."""
        return {**HINTS, **self.definition.get("annotations", {})}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the input schema."""
        return digest(self.schema)

    @cached_property
    def wire_name(self) -> str:
        """The name that is sent: an alias if providers would refuse the real one. No other tool affects it."""
        if _LEGAL_NAME.fullmatch(self.name):
            return self.name
        stem = re.sub(r"[^a-zA-Z0-9_-]+", "_", self.name)[:55].strip("_") or "tool"
        return f"{stem}_{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"

    @cached_property
    def wire_schema(self) -> Schema:
        """The schema that is sent."""
        return flatten(self.normal, self._root.names, self._valid_defaults)

    @cached_property
    def size(self) -> int:
        """The UTF-8 bytes sent for this tool, in the most verbose format."""
        sent = {"name": self.wire_name, "description": self.description, "input_schema": self.wire_schema}
        return len(dumps(sent).encode()) + _ENVELOPE

    def tokens(self, bytes_per_token: float) -> int:
        """Estimate the tokens that the definition costs."""
        return math.ceil(self.size / bytes_per_token)

    @cached_property
    def arguments(self) -> frozenset[str]:
        """The names of the declared arguments."""
        return frozenset(self._root.names)

    @cached_property
    def closed(self) -> bool:
        """Whether the declared arguments are the only ones accepted."""
        return not self._root.accepts_any_key and not self._root.patterns

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The arguments' defaults that are valid and hold in every branch of the schema, less the null ones."""
        return {name: value for name, value in self._valid_defaults.items() if value is not None}

    @cached_property
    def null_defaults(self) -> frozenset[str]:
        """The arguments whose default is null. `call.digest` counts them, and stores hold those digests."""
        return frozenset(name for name, value in self._valid_defaults.items() if value is None)

    @cached_property
    def is_valid(self) -> Callable[[Any], bool]:
        """A function that says whether arguments are valid."""
        return self._validator.is_valid

    def problem(self, args: Any) -> str:
        """Tell the model where and why arguments are invalid. Returns "" for valid ones."""
        return explain(self._validator, self.normal, self._root.names, args)

    @cached_property
    def canonical(self) -> Canonicalizer | None:
        """A function from valid arguments to a copy with each UUID and the like in one spelling. Usually None."""
        return canonicalizer(self.normal)

    @cached_property
    def is_taken_as_sent(self) -> bool:
        """Whether rules see valid arguments just as they are, with no default to fill in and nothing to respell."""
        return not (self.defaults or self._fill_nested or self.canonical)

    def with_defaults(self, args: dict[str, Any]) -> dict[str, Any]:
        """Return valid arguments with the schema's defaults filled in, at every depth."""
        args = self.defaults | args
        return self._fill_nested(args) if self._fill_nested else args

    def fits_output_schema(self, result: Any) -> bool:
        """Return whether a JSON value fits the output schema, if there is one."""
        return self._output_validator is None or self._output_validator.is_valid(result)

    @cached_property
    def _fill_nested(self) -> Callable[[dict[str, Any]], dict[str, Any]] | None:
        return nested_filler(self.normal)

    @cached_property
    def _output_validator(self) -> jsonschema_rs.Draft202012Validator | None:
        return validator(normalize(self.output_schema)) if self.output_schema else None

    @cached_property
    def _root(self) -> Location:
        return Location.root(self.normal)

    @cached_property
    def _valid_defaults(self) -> dict[str, Any]:
        """Defaults are inputs of stored hashes, so which of them count is fixed: `nullable` plays no part in it."""
        given = {}
        for properties in reversed(_unconditional_properties(self.normal)):
            for name, schema in properties.items():
                if isinstance(schema, dict) and "default" in schema:
                    given[name] = schema["default"]
        if not given:
            return {}
        strict = self.normal
        if 'nullable":' in dumps(self.schema):
            strict = normalize(self.schema, self.hidden, nullable=False)
        parts = [{"properties": properties} for properties in _unconditional_properties(strict)]
        check = validator({"allOf": parts, "$defs": strict.get("$defs", {})})
        return {name: integral(value) for name, value in given.items() if check.is_valid({name: value})}

    @cached_property
    def _validator(self) -> jsonschema_rs.Draft202012Validator:
        names = self._root.allowed_keys()
        if self.hidden and not self.closed:
            names["not"] = {"enum": sorted(self.hidden)}
        if "propertyNames" in self.normal:
            names["allOf"] = [self.normal["propertyNames"]]
        schema = {**self.normal, "type": "object", "propertyNames": names}
        if self.closed_paths:
            schema["allOf"] = [*schema.get("allOf", ()), closing_schema(self._root, self.closed_paths)]
        return validator(schema)


def _unconditional_properties(schema: Schema) -> list[Schema]:
    return [part.get("properties", {}) for part in root_parts(schema, ["allOf"])]
