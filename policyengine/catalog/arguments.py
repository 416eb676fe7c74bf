"""What follows from an input schema alone: its normal form, the form that is sent, its defaults and its validator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jsonschema_rs

from policyengine._json import digest, dumps, integral
from policyengine._process import cached_property
from policyengine.catalog.defaults import nested_filler
from policyengine.catalog.flat import flatten
from policyengine.catalog.location import Location, Path, closing_schema
from policyengine.catalog.schema import Schema, UnusableTool, check_normal, normalize, root_parts, validator
from policyengine.catalog.spelling import Canonicalizer, canonicalizer


class InputSchema:
    """An input schema without its `hidden` arguments. Tools with equal schemas share one, so never mutate it."""

    def __init__(self, given: Schema, hidden: frozenset[str] = frozenset()) -> None:
        self.given = given
        self.hidden = hidden
        self.text = dumps(given)
        self._validators: dict[frozenset[Path], jsonschema_rs.Draft202012Validator] = {}

    def check(self) -> None:
        """Raise `UnusableTool` unless arguments can be validated against the schema."""
        check_normal(self.normal)
        for part in root_parts(self.normal, ["allOf"]):
            if "object" not in part.get("type", "object"):
                raise UnusableTool("its schema must describe an object of named arguments")

    @cached_property
    def normal(self) -> Schema:
        """The 2020-12 form."""
        return self._without_copy(normalize(self.given, self.hidden))

    @cached_property
    def wire(self) -> Schema:
        """The form that is sent."""
        return self._without_copy(flatten(self.normal, self.defaults))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the schema as it was given."""
        return digest(self.given)

    @cached_property
    def root(self) -> Location:
        """The subschemas that apply to the arguments as a whole."""
        return Location.root(self.normal)

    @cached_property
    def closed(self) -> bool:
        """Whether the declared arguments are the only ones accepted."""
        return not self.root.accepts_any_key and not self.root.patterns

    @cached_property
    def canonical(self) -> Canonicalizer | None:
        """A function from valid arguments to a copy with each UUID and the like in one spelling. Usually None."""
        return canonicalizer(self.normal)

    @cached_property
    def fill_nested(self) -> Callable[[dict[str, Any]], dict[str, Any]] | None:
        """A function that fills in the defaults of nested objects, if there are any."""
        return nested_filler(self.normal)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The arguments' defaults that are valid and hold in every branch of the schema.

        Defaults are inputs of stored hashes, so which of them count is fixed: `nullable` plays no part in it.
        """
        given = {}
        for properties in reversed(_unconditional_properties(self.normal)):
            for name, schema in properties.items():
                if isinstance(schema, dict) and "default" in schema:
                    given[name] = schema["default"]
        if not given:
            return {}
        strict = self.normal
        if 'nullable":' in self.text:
            strict = normalize(self.given, self.hidden, nullable=False)
        parts = [{"properties": properties} for properties in _unconditional_properties(strict)]
        check = validator({"allOf": parts, "$defs": strict.get("$defs", {})})
        return {name: integral(value) for name, value in given.items() if check.is_valid({name: value})}

    def validator(self, closed_paths: frozenset[Path]) -> jsonschema_rs.Draft202012Validator:
        """Return a validator that also refuses undeclared keys, at the root and in the objects along these paths."""
        if closed_paths not in self._validators:
            self._validators[closed_paths] = validator(self._closing(closed_paths))
        return self._validators[closed_paths]

    def _closing(self, paths: frozenset[Path]) -> Schema:
        names = self.root.allowed_keys()
        if self.hidden and not self.closed:
            names["not"] = {"enum": sorted(self.hidden)}
        if "propertyNames" in self.normal:
            names["allOf"] = [self.normal["propertyNames"]]
        schema = {**self.normal, "type": "object", "propertyNames": names}
        if paths:
            schema["allOf"] = [*schema.get("allOf", ()), closing_schema(self.root, paths)]
        return schema

    def _without_copy(self, rewritten: Schema) -> Schema:
        """Most schemas need no rewriting, and each copy that is kept slows every later garbage collection."""
        return self.given if dumps(rewritten) == self.text else rewritten


def _unconditional_properties(schema: Schema) -> list[Schema]:
    return [part.get("properties", {}) for part in root_parts(schema, ["allOf"])]
