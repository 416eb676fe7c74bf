"""The top-level keys of policy format 1, and the JSON Schema for editors that is generated from them."""

from __future__ import annotations

from typing import Any

from policyengine import cel
from policyengine.policy import kinds
from policyengine.policy.declarations import FACT, PARAMETER
from policyengine.policy.fields import HOST, Field
from policyengine.policy.kinds import CEL, TEXT, choice
from policyengine.policy.sections import SECTIONS


def _budget(doc: str, default: int | None) -> Field:
    def below_one(value: Any) -> str:
        return "a budget must be at least 1" if isinstance(value, int) and value < 1 else ""

    return Field(kinds.COUNT, doc, default, gives=cel.INT, sees=HOST, refuses=below_one)


SETTINGS = {
    "version": Field(kinds.VERSION, "The format's version. Every file states it.", required=True),
    "name": Field(TEXT, "Separates this policy's records in the store. One file gives it."),
    "base": Field(kinds.FLAG, "Makes this a base: restrictions that other policies extend.", False),
    "catalog": Field(kinds.CATALOG, "A JSON file of tool definitions, or a map of server to file."),
    "visibility": Field(choice("all", "scoped"), "`scoped` hides the tools that no held scope covers.", "all"),
}

BUDGETS = {
    "schema_tokens": _budget("The most tokens that tools[] may keep resident.", 8000),
    "steps": _budget("The most model requests in one run.", None),
    "search_results": _budget("How many tools a search returns.", 5),
    "bytes_per_token": Field(kinds.RATIO, "How cost is estimated from the size of a schema.", 2.5),
}

DECLARATIONS = {
    "extends": Field(
        kinds.MAPPING,
        "The bases that every call must also pass, each under its own `name`.",
        fields={
            "policy": Field(TEXT, "The base's file or folder, relative to this file.", required=True),
            "parameters": Field(kinds.MAPPING, "Values for the base's parameters."),
            "categories": Field(kinds.NAMES_BY_KEY, "Tools to add to the base's open categories."),
        },
    ),
    "parameters": Field(PARAMETER, "Typed constants that a deployment or an extender sets, each with a JSON Schema."),
    "facts": Field(FACT, "What the host supplies, each with a JSON Schema."),
    "constants": Field(kinds.DATA, "Plain data, by name."),
    "variables": Field(CEL, "Named CEL. Variables may use each other, without cycles."),
}


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of a policy file, for editors."""
    schema = _object(SETTINGS)
    schema["properties"] |= {
        **{name: _by_id(field.doc, _value(field)) for name, field in DECLARATIONS.items()},
        "budgets": {"description": "What a session may spend.", **_object(BUDGETS)},
        **{name: _by_id(section.doc, _object(section.fields)) for name, section in SECTIONS.items()},
    }
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "policyengine policy", **schema}


def _by_id(doc: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": doc, "type": "object", "additionalProperties": schema}


def _value(field: Field) -> dict[str, Any]:
    return _object(field.fields) if field.fields else field.kind.schema


def _object(fields: dict[str, Field]) -> dict[str, Any]:
    properties = {
        name: {"description": field.doc, **_value(field)}
        | ({} if field.default is None else {"default": field.default})
        for name, field in fields.items()
    }
    required = [name for name, field in fields.items() if field.required]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
