"""Reads a fact's JSON Schema into a validator, a default and a CEL type."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from policyengine import cel
from policyengine._json import dumps, integral
from policyengine._text import suggest
from policyengine.catalog.schema import UnusableTool, normalize, validator
from policyengine.errors import Finding
from policyengine.policy.kinds import Kind, expected
from policyengine.policy.model import Fact
from policyengine.policy.source import Node, ReadError

# JSON Schema ignores unknown keywords, so a misspelling of one of these is reported.
_KEYWORDS = ("type", "default", "enum", "items", "properties", "required", "description", "minimum", "maximum")


@dataclass(frozen=True, slots=True)
class DeclaredFact:
    """A fact as the engine validates it, and its type in expressions."""

    fact: Fact
    type: cel.Type


def _read(node: Node, findings: list[Finding]) -> DeclaredFact:
    if not isinstance(node.value, dict):
        raise expected(node, "a JSON Schema", "write one such as {type: string}")
    try:
        schema = normalize(node.plain())
        check = validator(schema)
    except UnusableTool as error:
        raise ReadError(node.finding("bad-value", f"the fact cannot be used: {error}")) from None
    for key in node.keys.keys() - schema.keys():
        if not key.startswith("$") and key != "definitions" and (hint := suggest(key, set(_KEYWORDS) - {key})):
            findings.append(node.keys[key].finding("unknown-key", f"JSON Schema has no keyword `{key}`", hint))

    def problem(value: Any) -> str | None:
        """Say why a value is invalid. The model may read this, so it quotes the schema and never the value."""
        if check.is_valid(value):
            return None
        path = "/".join(map(str, next(check.iter_errors(value)).schema_path))
        return f"it breaks `{path}: {dumps(schema[path])}`" if path in schema else f"it breaks `{path}`"

    fact = Fact(problem, "default" in schema, integral(schema.get("default")))
    if fact.has_default and (why := problem(fact.default)):
        raise ReadError(node.value["default"].finding("bad-value", f"the default does not fit the schema: {why}"))
    return DeclaredFact(fact, cel.from_schema(schema, label="this fact"))


FACT = Kind({"$ref": "http://json-schema.org/draft-07/schema#"}, _read)
