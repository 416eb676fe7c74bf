"""Reads the JSON Schema of a fact or a parameter into a validator, a default and a CEL type."""

from __future__ import annotations

from functools import partial
from typing import Any

from msgspec import Struct

from policyengine import cel
from policyengine._json import dumps, integral
from policyengine._text import suggest
from policyengine.catalog.schema import UnusableTool, is_keyword, normalize, validator
from policyengine.errors import Finding
from policyengine.policy.kinds import Kind, expected
from policyengine.policy.model import Fact
from policyengine.policy.source import Node, ReadError

# JSON Schema ignores unknown keywords, so a misspelling of one of these is reported.
_KEYWORDS = ("type", "default", "enum", "items", "properties", "required", "description", "minimum", "maximum")


class Declaration(Struct, frozen=True):
    """A fact or a parameter as the engine validates it, and its type in expressions."""

    fact: Fact
    type: cel.Type
    schema: dict[str, Any]  # normalized


def _read(noun: str, node: Node, findings: list[Finding]) -> Declaration:
    if not isinstance(node.value, dict):
        raise expected(node, "a JSON Schema", "write one such as {type: string}")
    try:
        schema = normalize(node.plain())
        check = validator(schema)
    except UnusableTool as error:
        raise ReadError(node.finding("bad-value", f"the {noun} cannot be used: {error}")) from None
    for key in node.keys.keys() - schema.keys():
        if key in ("minimum", "maximum") and node.value[key].value is None:
            findings.append(node.keys[key].finding("bad-value", f"`{key}` is null", "give a number, or remove it"))
        if is_keyword(key):  # the normal form spells it another way
            continue
        hint = suggest(key, _KEYWORDS)
        if noun == "parameter":  # it may have been meant as a bound
            hint = hint or "for a bound, write `minimum`, `maximum`, `enum` or `pattern`"
        if hint and not key.startswith("$"):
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
    return Declaration(fact, cel.from_schema(schema, label=f"this {noun}"), schema)


_SCHEMA = {"$ref": "http://json-schema.org/draft-07/schema#"}
FACT = Kind(_SCHEMA, partial(_read, "fact"))
PARAMETER = Kind(_SCHEMA, partial(_read, "parameter"))
