"""The declaration of one key of a policy file, and the names that its expression can read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from policyengine import cel
from policyengine.policy.kinds import Kind

# The built-in names that are visible to an expression, by when it is evaluated.
HOST = frozenset({"session", "facts"})
ASSEMBLY = HOST | {"tool"}
DISPATCH = ASSEMBLY | {"args", "state", "now", "call"}
OUTCOME = DISPATCH | {"result"}
ANSWER = DISPATCH | {"approver"}


class Field(Struct, frozen=True):
    """One key of the policy format."""

    kind: Kind
    doc: str
    default: Any = None  # as it would be written
    required: bool = False
    gives: cel.Type | None = None  # for CEL: the type of its value
    sees: frozenset[str] = DISPATCH  # for CEL: the visible built-in names
    refuses: Callable[[Any], str] = lambda value: ""  # for constant CEL: why the value is invalid, or ""
    fields: dict[str, Field] | None = None  # for a mapping: its keys
