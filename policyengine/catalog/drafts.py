"""The spellings of older drafts and other languages, and slips that have one reading, in 2020-12 form."""

from __future__ import annotations

import re
from typing import Any

# These assert nothing, so one of the wrong type is dropped.
NOTES = {"title": str, "description": str, "examples": list, "deprecated": bool, "readOnly": bool, "writeOnly": bool}

# A piece of a pattern: a character class, an escape, a count or a lone brace.
_PIECE = re.compile(r"\[(?:\\.|[^\]\\])*\]?|\\[pPux]\{[^{}]*\}|\\.|\{[\d,]+\}|\{")
# JavaScript or Python takes these, and the validator refuses or misreads them.
_RESPELLED = {r"\Z": "$", "{": r"\{", r"\<": "<", r"\>": ">"}


def upgraded(schema: dict[str, Any]) -> dict[str, Any]:
    """One level of a schema. Whatever has no clear reading is left for the validator to refuse."""
    schema = {
        key: value
        for key, value in schema.items()
        if (value is not None or key in ("const", "default")) and isinstance(value, NOTES.get(key, object))
    }
    if isinstance(schema.get("required"), bool):  # draft 3 says so on the property, and the parent has taken note
        del schema["required"]
    if schema.get("properties") == []:  # PHP and Lua write an empty object so
        schema["properties"] = {}
    if isinstance(schema.get("properties"), dict) and isinstance(required := schema.get("required", []), list):
        marked = [
            name for name, it in schema["properties"].items() if isinstance(it, dict) and it.get("required") is True
        ]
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


def _joined(schemas: dict[str, Any], dependencies: dict[str, Any]) -> dict[str, Any]:
    """A list of names is short for a schema that requires them, so only the general form is kept."""
    joined = dict(schemas)
    for name, needs in dependencies.items():
        schema = {"required": needs} if isinstance(needs, list) else needs
        joined[name] = {"allOf": [joined[name], schema]} if name in joined else schema
    return joined


def _respelled(piece: re.Match[str]) -> str:
    if not piece[0].startswith("["):
        return _RESPELLED.get(piece[0], piece[0])
    # In `[\w-.]` the hyphen stands for itself.
    return re.sub(r"(\\[wdsWDS])-(?!\])|\\.", lambda it: it[1] + r"\-" if it[1] else it[0], piece[0])
