"""What a JSON Schema guarantees of a value. A keyword that is not read here guarantees nothing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import z3

from policyengine.authoring.diff import patterns
from policyengine.authoring.diff.problem import Problem
from policyengine.authoring.diff.terms import (
    MAX_CONSTANT_CHARACTER,
    Formula,
    Term,
    all_of,
    any_of,
    as_real,
    real,
    same,
)
from policyengine.cel import CelError, Type
from policyengine.cel.functions import FUNCTIONS
from policyengine.cel.runtime import kind_of

_TYPES = {
    "null": {"null"},
    "bool": {"boolean"},
    "int": {"integer", "number"},
    "double": {"number"},
    "string": {"string"},
    "list": {"array"},
    "map": {"object"},
}
JSON_KINDS = tuple(_TYPES)

NUMBER_BOUNDS = {
    "minimum": operator.ge,
    "exclusiveMinimum": operator.gt,
    "maximum": operator.le,
    "exclusiveMaximum": operator.lt,
}
_SIZE_BOUNDS = {
    "string": {"minLength": operator.ge, "maxLength": operator.le},
    "list": {"minItems": operator.ge, "maxItems": operator.le},
}
# Beyond this, a validator may round before it compares.
_MAX_EXACT = 2**52
# References and combinators around one value; real schemas use a handful. Deeper ones guarantee nothing.
_MAX_NESTING = 12


@dataclass(frozen=True, eq=False)
class Schema:
    """Normalized subschemas, all of which a value satisfies."""

    parts: tuple[Any, ...] = ()
    definitions: dict[str, Any] = field(default_factory=dict)
    depth: int = 0
    # By field name: the defaults that the engine may fill in. One need not fit every subschema of its object.
    defaults: dict[str, list[Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, normalized: dict[str, Any]) -> Schema:
        """Wrap a whole schema."""
        return cls((normalized,), normalized.get("$defs", {}))

    def for_kind(self, kind: str, guess: bool = False) -> Schema | None:
        """Return all that applies to a value of one kind, with references followed, or None if it has no such value.

        With `guess`, the first of several alternatives is taken, which suits only an example.
        """
        found: list[Any] = []
        for part in self.parts if self.depth < _MAX_NESTING else ():
            if part is False or (isinstance(part, dict) and not _admits(part, kind)):
                return None
            if not isinstance(part, dict):
                continue
            found.append(part)
            for group in self._groups(part):
                options = [option for each in group if (option := self._inner(each).for_kind(kind, guess))]
                if not options:
                    return None
                if len(options) == 1 or (guess and kind in ("list", "map")):
                    found += options[0].parts
        return replace(self, parts=tuple(found))

    def constraint(self, problem: Problem, kind: str, content: Term) -> Formula:
        """After `for_kind`: return what holds of a scalar's content, or of a list's size."""
        conditions: list[Formula] = []
        for part in self.parts:
            conditions += _constraints(problem, part, kind, content)
            for group in self._groups(part):
                options = [option for each in group if (option := self._inner(each).for_kind(kind))]
                if len(options) > 1:
                    conditions.append(any_of(*[option.constraint(problem, kind, content) for option in options]))
        return all_of(*conditions)

    @property
    def required(self) -> list[str]:
        """After `for_kind`: the keys that a map must have."""
        return [name for part in self.parts for name in part.get("required", ())]

    @property
    def declared(self) -> list[str]:
        """After `for_kind`: the keys that a map's schema names."""
        return [name for part in self.parts for name in part.get("properties", ())]

    def item(self) -> Schema:
        """After `for_kind`: return the schema of any item of a list."""
        parts = [part["items"] for part in self.parts if "items" in part and "prefixItems" not in part]
        return replace(self, parts=tuple(parts), depth=0)

    def value(self, name: str | None) -> Schema:
        """After `for_kind`: return the schema of a map's value under this key, or under any key."""
        parts = []
        for part in self.parts:
            properties = part.get("properties", {})
            if name in properties:
                parts.append(properties[name])
            elif "additionalProperties" in part and "patternProperties" not in part:
                others = part["additionalProperties"]
                parts.append({"anyOf": [*properties.values(), others]} if name is None else others)
        filled = [value for key, values in self.defaults.items() if name in (None, key) for value in values]
        if parts and filled:
            parts = [{"anyOf": [{"allOf": parts}, {"enum": filled}]}]
        return replace(self, parts=tuple(parts), depth=0)

    def _inner(self, part: Any) -> Schema:
        return replace(self, parts=(part,), depth=self.depth + 1)

    def _groups(self, part: dict[str, Any]) -> Iterator[list[Any]]:
        """Yield lists of subschemas, such that the value satisfies at least one of each list."""
        if "$ref" in part:
            yield [self.definitions.get(part["$ref"].removeprefix("#/$defs/"), True)]
        yield from ([each] for each in part.get("allOf", ()))
        yield from (part[keyword] for keyword in ("anyOf", "oneOf") if keyword in part)


def defaults_in(schema: Any) -> dict[str, list[Any]]:
    """Return the defaults other than null that a schema gives anywhere, by the name of their field."""
    found: dict[str, list[Any]] = {}
    pending = [schema]
    while pending:
        part = pending.pop()
        if isinstance(part, list):
            pending += part
        elif isinstance(part, dict):
            pending += part.values()
            for name, value in part.items():
                if isinstance(value, dict) and value.get("default") is not None:
                    found.setdefault(name, []).append(value["default"])
    return found


def schema_of(checked: Type) -> dict[str, Any]:
    """Return a schema for the strings, bools, lists and records in a checked type. It says nothing of other parts."""
    match sorted(checked.kinds) if checked.is_definite else None:
        case ["string"]:
            return {"type": "string"}
        case ["bool"]:
            return {"type": "boolean"}
        case ["list"]:
            return {"type": "array", "items": schema_of(checked.item)}
        case ["map"] if checked.shape and checked.shape.closed:
            properties = {name: schema_of(field()) for name, field in checked.shape.fields.items()}
            return {"type": "object", "properties": properties, "required": sorted(checked.shape.required)}
    return {}


def _listed(part: dict[str, Any], kind: str) -> list[Any] | None:
    """Return the values of one kind that `const` or `enum` allows, or None if the schema has neither."""
    values = [part["const"]] if "const" in part else part.get("enum")
    kinds = ("int", "double") if kind in ("int", "double") else (kind,)
    return None if values is None else [value for value in values if kind_of(value) in kinds]


def _admits(part: dict[str, Any], kind: str) -> bool:
    types = part.get("type")
    if types is not None and _TYPES.get(kind, set()).isdisjoint([types] if isinstance(types, str) else types):
        return False
    return _listed(part, kind) != []


def _constraints(problem: Problem, part: dict[str, Any], kind: str, content: Term) -> Iterator[Formula]:
    listed = _listed(part, kind)
    if kind in ("int", "double"):
        yield from _bounds(part, NUMBER_BOUNDS, as_real(content))
        if listed and all(abs(value) < _MAX_EXACT for value in listed):
            yield any_of(*[same(as_real(content), real(value)) for value in listed])
        if not problem.is_proof and type(part.get("multipleOf")) is int:
            yield z3.IsInt(as_real(content) / part["multipleOf"])
    elif kind == "bool" and listed:
        yield any_of(*[same(value, content) for value in listed])
    elif kind == "list":
        yield from _bounds(part, _SIZE_BOUNDS[kind], as_real(content))
    elif kind == "string":
        if not part.keys().isdisjoint(_SIZE_BOUNDS[kind]):
            yield from _bounds(part, _SIZE_BOUNDS[kind], as_real(patterns.length(problem, content)))
        if listed and all(ord(char) <= MAX_CONSTANT_CHARACTER for value in listed for char in value):
            yield any_of(*[same(content, problem.text(value)) for value in listed])
        if not problem.is_proof and "pattern" in part and is_pattern(part["pattern"]):  # its dialect is not quite RE2
            yield patterns.search(problem, content, part["pattern"])


def _bounds(part: dict[str, Any], keywords: dict[str, Callable[..., Any]], number: Term) -> Iterator[Formula]:
    for keyword, compare in keywords.items():
        if keyword in part and abs(part[keyword]) < _MAX_EXACT:
            yield compare(number, real(part[keyword]))


def is_pattern(pattern: str) -> bool:
    """Return whether RE2 accepts a pattern."""
    try:
        FUNCTIONS["matches"].call("", pattern)
    except CelError:
        return False
    return True
