"""Fill in the defaults of nested objects, so that rules and keys see the values that the tool will use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from policyengine._json import dumps, integral
from policyengine._process import cached_property
from policyengine.catalog.location import Location, Walker
from policyengine.catalog.schema import Schema, validator


def nested_filler(schema: Schema) -> Callable[[dict[str, Any]], dict[str, Any]] | None:
    """Return a function that fills nested defaults into valid arguments, or None if the schema has none."""
    top_level = sum(isinstance(field, dict) and "default" in field for field in schema.get("properties", {}).values())
    if dumps(schema).count('"default":') == top_level:
        return None
    return _Filler(Location.root(schema), {}).fill_fields


def is_filled_in(field: Any, definitions: Schema) -> bool:
    """Return whether a nested field has a default that is used: one that is valid and not null."""
    if not isinstance(field, dict) or field.get("default") is None:
        return False
    return _test(field, definitions)(field["default"])


def _test(schema: Schema, definitions: Schema) -> Callable[[Any], bool]:
    return validator({"allOf": [schema], "$defs": definitions}).is_valid


class _Filler(Walker):
    def fill_fields(self, value: dict[str, Any]) -> dict[str, Any]:
        return {key: self.field(key).fill(item) for key, item in value.items()}

    def fill(self, value: Any) -> Any:
        if not self.location.parts:
            return value
        if isinstance(value, list):
            return [self.item(index).fill(item) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        filled = self.fill_fields(value)
        for defaults, fits in self._shapes:
            if fits(value):
                filled = defaults | filled
        return filled

    @cached_property
    def _shapes(self) -> list[tuple[dict[str, Any], Callable[[Any], bool]]]:
        """The valid defaults of each subschema here, with a test of whether an object is of that shape."""
        shapes = []
        definitions = self.location.definitions
        for part in self.location.parts:
            fields = part.get("properties", {}).items()
            defaults = {name: integral(field["default"]) for name, field in fields if is_filled_in(field, definitions)}
            if defaults:
                shapes.append((defaults, _test(part, definitions)))
        return shapes
