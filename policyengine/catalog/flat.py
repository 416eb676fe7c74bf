"""Flatten a tool's schema to what providers accept: one object, with no combinator at its root."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from policyengine._json import dumps
from policyengine.catalog.schema import COMBINATORS, Schema, declared, normalize, root_parts

# Providers refuse these at the root, except `title`, which only repeats the tool's name.
_LEFT_OUT = {*COMBINATORS, "$ref", "not", "enum", "const", "title"}


def flatten(schema: Schema, defaults: Collection[str]) -> Schema:
    """Merge the root's branches. What cannot be merged is left out, and validation still enforces it."""
    always = list(root_parts(schema, ["allOf"]))
    roots = reversed(list(root_parts(schema, ())))  # the root, over whatever it is a `$ref` to
    flat = {key: value for part in roots for key, value in part.items() if key not in _LEFT_OUT}
    for part in always:
        flat = {key: part[key] for key in ("patternProperties", "additionalProperties") if key in part} | flat
    certain, possible = declared(always), declared(root_parts(schema, (*COMBINATORS, "then", "else")))
    arguments = declared(root_parts(schema))
    properties = {
        name: _merged("allOf", certain.get(name, [])) or _merged("anyOf", possible.get(name, [])) for name in arguments
    }
    for name, part in properties.items():
        if isinstance(part, dict) and "default" in part and name not in defaults:  # an invalid one would mislead
            properties[name] = {key: value for key, value in part.items() if key != "default"}
    required = [name for part in always for name in part.get("required", ())]
    description = " ".join(filter(None, [flat.get("description"), *map(_choices, always)]))
    flat |= {"type": "object", "properties": properties, "required": required or None}
    return normalize(flat | {"description": description or None}, sendable=True)


def _merged(keyword: str, schemas: list[Any]) -> Any:
    """Return one schema for an argument, however many branches declare it."""
    schemas = [{"not": {}} if schema is False else schema for schema in schemas]  # MCP clients demand objects
    if len(schemas) == 1 and schemas[0] is not True:  # nearly always, and quicker
        return schemas[0]
    distinct = list({dumps(schema): schema for schema in schemas if schema not in ({}, True)}.values())
    return {keyword: distinct} if len(distinct) > 1 else next(iter(distinct), {})


def _choices(part: Schema) -> str:
    """Say in words what the alternatives of a root combinator require."""
    options = [option for keyword in ("anyOf", "oneOf") for option in part.get(keyword, ())]
    needs = [" and ".join(option.get("required", ())) if isinstance(option, dict) else "" for option in options]
    return f"Give {'; or '.join(dict.fromkeys(needs))}." if needs and all(needs) else ""
