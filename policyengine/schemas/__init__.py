"""JSON Schemas for policy, test and deployment files and for audit events, made from the code that reads them."""

from __future__ import annotations

import json
from datetime import timedelta
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, NoDefault

from policyengine import policy
from policyengine.schemas.events import Event
from policyengine.settings import Settings
from policyengine.testing.format import File

_UNITS = {"d": timedelta(days=1), "h": timedelta(hours=1), "m": timedelta(minutes=1)}


def schema_files() -> dict[str, str]:
    """The name and text of each schema's file."""
    schemas = {
        "policy": policy.json_schema(),
        "test": _generate(File, "policyengine test file"),
        "deployment": _generate(Settings, "policyengine deployment file"),
        "audit": _generate(Event, "policyengine audit event"),
    }
    return {f"{name}.schema.json": json.dumps(schema, indent=2) + "\n" for name, schema in schemas.items()}


def _generate(shape: Any, title: str) -> dict[str, Any]:
    schema = TypeAdapter(shape).json_schema(schema_generator=_AsWritten)
    schema.pop("title", None)
    return {"$schema": _AsWritten.schema_dialect, "title": title, **schema}


class _AsWritten(GenerateJsonSchema):
    """Editors insert defaults and list keys as the schema has them, so both must be as a person would write them."""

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
