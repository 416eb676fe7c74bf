"""Translate older JSON Schema drafts, OpenAPI, Gemini's dialect and unambiguous mistakes to draft 2020-12."""

from __future__ import annotations

import re
from typing import Any

# These assert nothing, so one of the wrong type is dropped.
ANNOTATIONS = {
    "title": str,
    "description": str,
    "examples": list,
    "deprecated": bool,
    "readOnly": bool,
    "writeOnly": bool,
}

# A piece of a pattern: a character class, an escape, a count or a lone brace.
_PIECE = re.compile(r"\[(?:\\.|[^\]\\])*\]?|\\[pPux]\{[^{}]*\}|\\.|\{[\d,]+\}|\{")
# JavaScript or Python accepts these, and the validator refuses or misreads them.
_RESPELLED = {r"\Z": "$", "{": r"\{", r"\<": "<", r"\>": ">"}

_GEMINI_TYPES = ("OBJECT", "ARRAY", "STRING", "INTEGER", "NUMBER", "BOOLEAN", "NULL")
_GEMINI_COUNTS = {f"{end}_{of}": end + of.title() for end in ("min", "max") for of in ("items", "length", "properties")}
_GEMINI_NAMES = {"any_of": "anyOf", **_GEMINI_COUNTS}
# Null can fail these, whatever `type` says.
_CONSTRAIN_NULL = {"$ref", "allOf", "anyOf", "oneOf", "not", "if", "const"}


def upgraded(schema: dict[str, Any]) -> dict[str, Any]:
    """Translate one level of a schema. Anything ambiguous is left for the validator to refuse."""
    schema = {
        key: value
        for key, value in schema.items()
        if (value is not None or key in ("const", "default")) and isinstance(value, ANNOTATIONS.get(key, object))
    }
    _translate_gemini(schema)
    if isinstance(schema.get("required"), bool):  # draft 3 marks the property; its parent has already listed it
        del schema["required"]
    for keyword, empty in (("properties", {}), ("items", {}), ("required", [])):
        if schema.get(keyword) in ([], {}):  # PHP and Lua do not tell an empty object from an empty list
            schema[keyword] = empty
    if isinstance(schema.get("properties"), dict) and isinstance(required := schema.get("required", []), list):
        properties = schema["properties"].items()
        marked = [name for name, part in properties if isinstance(part, dict) and part.get("required") is True]
        if marked:
            schema["required"] = [*required, *sorted(marked)]
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.get("additionalItems", True)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if isinstance(schema.get("pattern"), str):
        schema["pattern"] = _PIECE.sub(_respelled, schema["pattern"])
    for keyword in ("dependencies", "dependentRequired"):
        if isinstance(schema.get(keyword), dict) and isinstance(schema.get("dependentSchemas", {}), dict):
            schema["dependentSchemas"] = _joined(schema.get("dependentSchemas", {}), schema.pop(keyword))
    return schema


def with_null(schema: dict[str, Any]) -> dict[str, Any]:
    """Make one level accept null if it has OpenAPI's `nullable: true` or Swagger's `x-nullable: true`."""
    if schema.get("nullable") is not True and schema.get("x-nullable") is not True:
        return schema
    rest = {key: value for key, value in schema.items() if key not in ("nullable", "x-nullable", "$id")}
    if not _CONSTRAIN_NULL.isdisjoint(rest):
        outer = {key: rest.pop(key) for key in (*ANNOTATIONS, "default") if key in rest}
        return {**outer, "anyOf": [rest, {"type": "null"}]}
    if isinstance(rest.get("type"), str):
        rest["type"] = [rest["type"]]
    for keyword, null in (("type", "null"), ("enum", None)):
        if isinstance(rest.get(keyword), list) and null not in rest[keyword]:
            rest[keyword] = [*rest[keyword], null]
    return rest


def _translate_gemini(schema: dict[str, Any]) -> None:
    """Gemini writes types in capitals and counts as text, and its Python SDK writes keywords in snake case."""
    if schema.get("type") not in _GEMINI_TYPES and "any_of" not in schema:
        return
    if schema.get("type") in _GEMINI_TYPES:
        schema["type"] = schema["type"].lower()
    for name in schema.keys() & _GEMINI_NAMES.keys():
        schema[_GEMINI_NAMES[name]] = schema.pop(name)
    for keyword in _GEMINI_COUNTS.values():
        if isinstance(schema.get(keyword), str) and re.fullmatch("[0-9]{1,19}", schema[keyword]):
            schema[keyword] = int(schema[keyword])


def _joined(schemas: dict[str, Any], dependencies: dict[str, Any]) -> dict[str, Any]:
    """Merge dependencies into `dependentSchemas`. A list of names is short for a schema that requires them."""
    joined = dict(schemas)
    for name, needs in dependencies.items():
        schema = {"required": needs} if isinstance(needs, list) else needs
        joined[name] = {"allOf": [joined[name], schema]} if name in joined else schema
    return joined


def _respelled(piece: re.Match[str]) -> str:
    if not piece[0].startswith("["):
        return _RESPELLED.get(piece[0], piece[0])
    # In `[\w-.]` the hyphen stands for itself.
    return re.sub(r"(\\[wdsWDS])-(?!\])|\\.", lambda match: match[1] + r"\-" if match[1] else match[0], piece[0])
