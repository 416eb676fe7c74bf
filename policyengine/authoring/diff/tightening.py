"""Compares two normalized JSON Schemas by their text."""

from __future__ import annotations

import json
from typing import Any

from policyengine.catalog.defaults import is_filled_in
from policyengine.catalog.location import Location

_ANNOTATIONS = frozenset({"title", "description", "examples", "deprecated", "$comment"})
_IGNORED = _ANNOTATIONS | {"default"}  # defaults are compared apart
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs"}
_DATA = {"const", "enum", "default", "dependentRequired"}
_LOWER_BOUNDS = {"minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"}
_UPPER_BOUNDS = {"maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"}
_STRICT_BOUNDS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}  # each value implies its key
# Adding one of these refuses more values, and changes the meaning of no other keyword.
_CONSTRAINTS = {*_LOWER_BOUNDS, *_UPPER_BOUNDS, "type", "enum", "const", "pattern", "uniqueItems", "multipleOf"}
_ONLY_REFUSE = {*_CONSTRAINTS, "required"}


def essence(schema: Any) -> str:
    """Return a text that is equal for two schemas that differ only in their annotations."""
    return _text(_without_annotations(schema))


def structure(schema: dict[str, Any]) -> str:
    """Return a text for all of a schema but its annotations, and the default and constraints of the value itself."""
    kept = {keyword: value for keyword, value in schema.items() if keyword not in {*_CONSTRAINTS, "default"}}
    return _text(_without_annotations(kept, _ANNOTATIONS))


def is_tightening(old: Any, new: Any) -> bool:
    """Return True only if `old` accepts every value that `new` does."""
    return _accepts_all(_without_annotations(old), _without_annotations(new))


def prepares_alike(old: Any, new: Any) -> bool:
    """Return True only if arguments that fit a schema and its tightening get the same nested defaults and spellings."""
    before, after = (_without_annotations(each, _ANNOTATIONS) for each in (old, new))
    return _prepares_alike(before, after, Location.root(new), 0)


def _prepares_alike(old: Any, new: Any, location: Location, depth: int) -> bool:
    if repr(old) == repr(new):
        return True
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return False
    changed = {keyword for keyword in old.keys() | new.keys() if repr(old.get(keyword)) != repr(new.get(keyword))}
    if depth <= 1:  # an argument's own default is compared with the rules that read it
        changed.discard("default")
    elif is_filled_in(old, location.definitions) != is_filled_in(new, location.definitions):
        return False
    if not changed <= {*_ONLY_REFUSE, "properties", "items"} or any("format" in part for part in location.parts):
        return not changed  # a limit on text decides which spelling is used
    if "items" in changed and (
        location.tuple_length or not _prepares_alike(old.get("items"), new.get("items"), location.item(0), depth + 1)
    ):
        return False
    before, after = old.get("properties", {}), new.get("properties", {})
    return list(before) == list(after) and all(
        _prepares_alike(before[name], after[name], location.field(name), depth + 1) for name in before
    )


def has_nested_default(schema: Any, depth: int = 0) -> bool:
    """Return whether anything deeper than a schema's own properties may have a default other than null."""
    if isinstance(schema, list):
        return any(has_nested_default(part, depth + 1) for part in schema)
    if not isinstance(schema, dict):
        return False
    if depth > 2 and schema.get("default") is not None:
        return True
    return any(has_nested_default(part, depth + (3 if key == "$defs" else 1)) for key, part in schema.items())


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)  # unlike `==`, this tells `true` from 1


def _without_annotations(schema: Any, ignored: frozenset[str] = _IGNORED) -> Any:
    if isinstance(schema, list):
        return [_without_annotations(part, ignored) for part in schema]
    if not isinstance(schema, dict):
        return schema
    result = {}
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            result[keyword] = {name: _without_annotations(part, ignored) for name, part in value.items()}
        elif keyword not in ignored:
            result[keyword] = value if keyword in _DATA else _without_annotations(value, ignored)
    return result


def _accepts_all(old: Any, new: Any) -> bool:
    if _text(old) == _text(new):
        return True
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return False
    new = {bound: new[strict] for bound, strict in _STRICT_BOUNDS.items() if strict in new} | new
    if not old.keys() <= new.keys() <= old.keys() | _ONLY_REFUSE:
        return False
    if set(new.get("required", ())) - set(old.get("required", ())) - new.get("properties", {}).keys():
        return False  # requiring a name also declares it, and an undeclared one was refused
    return all(_keyword_accepts_all(keyword, old[keyword], new[keyword]) for keyword in old)


def _types(written: str | list[str]) -> set[str]:
    names = {written} if isinstance(written, str) else set(written)
    return names | {"integer"} if "number" in names else names


def _keyword_accepts_all(keyword: str, old: Any, new: Any) -> bool:
    if keyword in _LOWER_BOUNDS:
        return bool(new >= old)
    if keyword in _UPPER_BOUNDS:
        return bool(new <= old)
    match keyword:
        case "enum":
            return set(map(_text, new)) <= set(map(_text, old))
        case "type":
            return _types(new) <= _types(old)
        case "required":
            return set(new) >= set(old)
        case "items":
            return _accepts_all(old, new)
        case "properties":
            return old.keys() == new.keys() and all(_accepts_all(old[name], new[name]) for name in old)
    return _text(old) == _text(new)
