"""One tool: its names, the schema that is sent for it, and which arguments are valid."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import jsonschema_rs

from policyengine._json import WRAPPER, dumps
from policyengine._process import cached_property
from policyengine.catalog.arguments import InputSchema
from policyengine.catalog.definitions import HINTS, in_mcp_shape
from policyengine.catalog.location import Path
from policyengine.catalog.schema import Schema, UnusableTool, check_normal, normalize, root_parts, validator
from policyengine.catalog.spelling import Canonicalizer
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
    input: InputSchema = field(repr=False)
    closed_paths: frozenset[Path] = field(default=frozenset(), repr=False)

    @classmethod
    def parse(cls, definition: Any, server: str = "", schemas: dict[str, InputSchema] | None = None) -> Tool:
        """Read a definition. Raises `UnusableTool` unless the tool can be both sent and validated.

        `schemas` collects the input schemas of one catalog by their text, so that each is checked and kept once.
        """
        shaped = in_mcp_shape(definition)
        name = full_name(server, shaped["name"])
        if name in (SEARCH, CALL):
            raise UnusableTool("this name is reserved by the engine; rename the tool")
        if len(name) > MAX_NAME or not name.isprintable():
            raise UnusableTool(f"its name must be at most {MAX_NAME} printable characters")
        if len(dumps(shaped).encode()) > MAX_BYTES:
            raise UnusableTool(f"its definition exceeds {MAX_BYTES:,} bytes")
        schema = InputSchema(shaped["inputSchema"])
        schemas = {} if schemas is None else schemas
        if schema.text not in schemas:
            schema.check()
        schema = schemas.setdefault(schema.text, schema)
        return cls(name, server, shaped | {"inputSchema": schema.given}, schema)

    def without(self, names: Iterable[str]) -> Tool:
        """Return the tool as a model sees it when the engine injects these arguments."""
        hidden = self.hidden.union(names)
        return self if hidden == self.hidden else replace(self, input=InputSchema(self.input.given, hidden))

    def closing(self, paths: Iterable[Path]) -> Tool:
        """Return a tool that also refuses undeclared keys in the objects at, and on the way to, these paths.

        A path is a tuple of keys, where `*` is any list item or map value. An object stays open if its schema accepts
        other keys or declares no properties. The fingerprint and the wire form do not change.
        """
        closed_paths = self.closed_paths.union(filter(None, paths))
        return self if closed_paths == self.closed_paths else replace(self, closed_paths=closed_paths)

    @property
    def hidden(self) -> frozenset[str]:
        """The arguments that the engine injects."""
        return self.input.hidden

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
        """A copy of the input schema as it was given."""
        return dict(json.loads(self.input.text))

    @property
    def normal(self) -> Schema:
        """The schema in 2020-12 form and without hidden arguments. Calls and rules are checked against it."""
        return self.input.normal

    @cached_property
    def output_schema(self) -> Schema | None:
        """The output schema. An invalid one is dropped, since the tool can be called without it."""
        schema: Schema | None = self.definition.get("outputSchema")
        if not schema:
            return None
        try:
            check_normal(normalize(schema))
        except UnusableTool:
            return None
        return schema

    @cached_property
    def wraps_result(self) -> bool:
        """Whether the output schema is only a wrapper, `{"result": ...}`. Rules read what is inside it."""
        schema = self.output_schema or {}
        return list(schema.get("properties", ())) == [WRAPPER] and not schema.get("additionalProperties")

    @cached_property
    def result_schema(self) -> Schema | None:
        """The normalized schema of CEL's `result`. Wrapped text has none, since rules parse it if it is JSON."""
        schema = normalize(self.output_schema) if self.output_schema else None
        if schema is None or not self.wraps_result:
            return schema
        inner = schema["properties"][WRAPPER]
        if not isinstance(inner, dict):
            return None
        inner = inner | {"$defs": schema.get("$defs", {})}
        is_text = any("string" in part.get("type", ()) and "enum" not in part for part in root_parts(inner))
        return None if is_text else inner

    @cached_property
    def annotations(self) -> dict[str, Any]:
        """MCP's annotations, with its defaults filled in."""
        return {**HINTS, **self.definition.get("annotations", {})}

    @property
    def fingerprint(self) -> str:
        """A hash of the input schema."""
        return self.input.fingerprint

    @cached_property
    def wire_name(self) -> str:
        """The name that is sent: an alias if providers would refuse the real one. No other tool affects it."""
        if _LEGAL_NAME.fullmatch(self.name):
            return self.name
        stem = re.sub(r"[^a-zA-Z0-9_-]+", "_", self.name)[:55].strip("_") or "tool"
        return f"{stem}_{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"

    @property
    def wire_schema(self) -> Schema:
        """The schema that is sent."""
        return self.input.wire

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
        return frozenset(self.input.root.names)

    @property
    def closed(self) -> bool:
        """Whether the declared arguments are the only ones accepted."""
        return self.input.closed

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The arguments' defaults, less the null ones."""
        return {name: value for name, value in self.input.defaults.items() if value is not None}

    @cached_property
    def null_defaults(self) -> frozenset[str]:
        """The arguments whose default is null. `call.digest` counts them, and stores hold those digests."""
        return frozenset(name for name, value in self.input.defaults.items() if value is None)

    @cached_property
    def is_valid(self) -> Callable[[Any], bool]:
        """A function that says whether arguments are valid."""
        return self.input.validator(self.closed_paths).is_valid

    def problem(self, args: Any) -> str:
        """Tell the model where and why arguments are invalid. Returns "" for valid ones."""
        return explain(self.input.validator(self.closed_paths), self.normal, self.input.root.names, args)

    @property
    def canonical(self) -> Canonicalizer | None:
        """A function from valid arguments to a copy with each UUID and the like in one spelling. Usually None."""
        return self.input.canonical

    @cached_property
    def is_taken_as_sent(self) -> bool:
        """Whether rules see valid arguments just as they are, with no default to fill in and nothing to respell."""
        return not (self.defaults or self.input.fill_nested or self.canonical)

    def with_defaults(self, args: dict[str, Any]) -> dict[str, Any]:
        """Return valid arguments with the schema's defaults filled in, at every depth."""
        args = self.defaults | args
        return self.input.fill_nested(args) if self.input.fill_nested else args

    def fits_result_schema(self, result: Any) -> bool:
        """Return whether a JSON value fits `result_schema`, if there is one."""
        return self._output_validator is None or self._output_validator.is_valid(result)

    @cached_property
    def _output_validator(self) -> jsonschema_rs.Draft202012Validator | None:
        return validator(self.result_schema) if self.result_schema else None
