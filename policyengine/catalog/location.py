"""Find the parts of a normalized schema that describe one location in the arguments."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from policyengine._process import cached_property
from policyengine.catalog.schema import Schema, branches, declared

Path = tuple[str, ...]

_ANY: Schema = {}
_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")


class Location:
    """Every subschema that may apply to one value, through `$ref`, combinators and conditions."""

    def __init__(self, schemas: Iterable[Any], definitions: Schema) -> None:
        self.definitions = definitions
        found = (part for schema in schemas for part in branches(_ANY if schema is True else schema, definitions))
        self.parts: list[Schema] = list({id(part): part for part in found}.values())

    @classmethod
    def root(cls, schema: Schema) -> Location:
        """Return the location of the arguments as a whole."""
        return cls([schema], schema.get("$defs", {}))

    def field(self, name: str | None) -> Location:
        """Return the location of an object's value under this key. None stands for any undeclared key."""
        schemas = []
        for part in self.parts:
            if name in part.get("properties", ()):
                schemas.append(part["properties"][name])
            else:
                schemas += part.get("patternProperties", {}).values()
                schemas += [part[keyword] for keyword in _OTHER_KEYS if keyword in part]
        return Location(schemas, self.definitions)

    def item(self, index: int) -> Location:
        """Return the location of a list's item."""
        schemas = []
        for part in self.parts:
            if index < len(part.get("prefixItems", ())):
                schemas.append(part["prefixItems"][index])
            else:
                schemas += [part[keyword] for keyword in ("items", "unevaluatedItems") if keyword in part]
        return Location(schemas, self.definitions)

    def key(self) -> Location:
        """Return the location of a map's keys."""
        return Location([part["propertyNames"] for part in self.parts if "propertyNames" in part], self.definitions)

    @cached_property
    def names(self) -> list[str]:
        """The keys that an object here declares."""
        return list(declared(self.parts))

    @cached_property
    def tuple_length(self) -> int:
        """How many leading items of a list here have a schema of their own."""
        return max((len(part.get("prefixItems", ())) for part in self.parts), default=0)

    @cached_property
    def patterns(self) -> list[str]:
        """The patterns of the further keys that an object here accepts."""
        return [pattern for part in self.parts for pattern in part.get("patternProperties", ())]

    @cached_property
    def accepts_any_key(self) -> bool:
        """Whether the schema says that an object here accepts undeclared keys."""
        return any(part.get(keyword, False) is not False for part in self.parts for keyword in _OTHER_KEYS)

    def allowed_keys(self) -> Schema:
        """Return a `propertyNames` schema for the keys that an object here declares or provides for."""
        if self.accepts_any_key:
            return {}
        if not self.patterns:
            return {"enum": self.names}
        return {"anyOf": [{"enum": self.names}, *({"pattern": pattern} for pattern in self.patterns)]}


class Walker:
    """Visits the values at one location. Those for inner locations are built on first use: schemas may recurse."""

    def __init__(self, location: Location, known: dict[frozenset[int], Any]) -> None:
        self.location = location
        self._known = known

    def field(self, name: str) -> Self:
        """Return the walker for an object's value under this key."""
        return self._fields.get(name, self._fields[None])

    def item(self, index: int) -> Self:
        """Return the walker for a list's item."""
        return self._items[min(index, len(self._items) - 1)]

    def at(self, location: Location) -> Self:
        """Return the walker for a location below this one."""
        walker: Self = self._known.setdefault(frozenset(map(id, location.parts)), type(self)(location, self._known))
        return walker

    @cached_property
    def _fields(self) -> dict[str | None, Self]:
        return {name: self.at(self.location.field(name)) for name in (*self.location.names, None)}

    @cached_property
    def _items(self) -> list[Self]:
        return [self.at(self.location.item(index)) for index in range(self.location.tuple_length + 1)]


def closing_schema(location: Location, paths: Iterable[Path]) -> Schema:
    """Return a schema that refuses undeclared keys in the objects along these paths below `location`."""
    below: dict[str, set[Path]] = {}
    for path in paths:
        if path:
            below.setdefault(path[0], set()).add(path[1:])
    schema: Schema = {}
    wildcard = below.pop("*", set())
    if wildcard:
        for name in {*location.names, *below}:
            below.setdefault(name, set()).update(wildcard)
        *leading, rest = (_closed(location.item(index), wildcard) for index in range(location.tuple_length + 1))
        schema = {"additionalProperties": _closed(location.field(None), wildcard), "items": rest}
        if leading:
            schema["prefixItems"] = leading
    if below:
        schema["properties"] = {name: _closed(location.field(name), below[name]) for name in sorted(below)}
    return schema


def _closed(location: Location, paths: Iterable[Path]) -> Schema:
    if not location.parts:
        return {}
    schema = closing_schema(location, paths)
    if any(part.get("properties") for part in location.parts):
        schema["propertyNames"] = location.allowed_keys()
    return schema
