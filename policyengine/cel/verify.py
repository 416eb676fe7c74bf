"""Run-time type checks for values that have a schema but were never validated against it, such as a tool's result.

Without them, `result.balance == 0` would be false for the string `"0"`, and the rule would fail open.
"""

from __future__ import annotations

from typing import Any

from policyengine.cel.errors import CelError
from policyengine.cel.runtime import kind_of
from policyengine.cel.types import DYN, Type


def verify(value: Any, declared: Type, name: str) -> Any:
    """Return `value` if it is of a declared kind. Its contents are not checked."""
    kind = kind_of(value)
    if kind == "double" and value != value:
        kind = "NaN"
    elif kind in declared.possible or (kind == "double" and "int" in declared.kinds and value.is_integer()):
        return value
    raise CelError(f"{name} is {kind}, but its schema says {declared}")  # never the value: the model reads this


def verify_contents(value: Any, declared: Type, name: str) -> Any:
    """Return `value` if every item and field inside it is of a declared kind, at any depth."""
    if declared.loose:
        return value
    if isinstance(value, (list, tuple)) and declared.item is not DYN:
        for item in value:
            _verify_member(item, declared.item, f"an item in {name}", name)
    elif isinstance(value, dict) and (shape := declared.shape):
        for key, member in value.items():
            if key in shape.fields:
                _verify_member(member, shape.fields[key](), f"`{key}` in {name}", name)
            elif shape.rest:
                _verify_member(member, shape.rest(), f"a value in {name}", name)
    return value


def _verify_member(value: Any, declared: Type, label: str, owner: str) -> None:
    if declared.is_definite:
        verify(value, declared, label)
    verify_contents(value, declared, owner)
