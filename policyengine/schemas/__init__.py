"""Schemas for policy, test and deployment files, audit events and the HTTP API, generated from the code."""

from __future__ import annotations

import json
from datetime import timedelta
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, NoDefault

from policyengine import policy
from policyengine.integrations.api.openapi import openapi_document
from policyengine.schemas.events import Event
from policyengine.settings import Settings
from policyengine.testing.format import File

_UNITS = {"d": timedelta(days=1), "h": timedelta(hours=1), "m": timedelta(minutes=1)}


def schema_files() -> dict[str, str]:
    """Return the text of each schema, by file name."""
    schemas = {
        "policy": policy.json_schema(),
        "test": _generate(File, "policyengine test file"),
        "deployment": _generate(Settings, "policyengine deployment file"),
        "audit": _generate(Event, "policyengine audit event"),
    }
    files = {f"{name}.schema.json": schema for name, schema in schemas.items()} | {"openapi.json": openapi_document()}
    return {name: json.dumps(schema, indent=2) + "\n" for name, schema in files.items()}


def _generate(shape: Any, title: str) -> dict[str, Any]:
    schema = TypeAdapter(shape).json_schema(schema_generator=_EditorSchema)
    schema.pop("title", None)
    return {"$schema": _EditorSchema.schema_dialect, "title": title, **schema}


class _EditorSchema(GenerateJsonSchema):
    """Keeps keys in their declared order and writes defaults as in YAML, because editors show both as they are."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def get_default_value(self, schema: Any) -> Any:
        default = schema.get("default")
        if isinstance(default, timedelta):
            whole = (f"{default // span}{unit}" for unit, span in _UNITS.items() if not default % span)
            return next(whole, f"{default.total_seconds():g}s")
        return NoDefault if default is None or isinstance(default, BaseModel) else default
