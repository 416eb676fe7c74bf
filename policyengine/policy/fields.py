"""The declaration of one key of a policy file, and the names that its expression can read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from policyengine import cel
from policyengine.policy.kinds import Kind

# The names that an expression can see.
HOST = frozenset({"session", "facts"})
ASSEMBLY = HOST | {"tool"}
DISPATCH = ASSEMBLY | {"args", "state", "now", "call"}
OUTCOME = DISPATCH | {"result"}
ANSWER = DISPATCH - {"facts"} | {"approver"}


@dataclass(frozen=True, slots=True)
class Field:
    kind: Kind
    doc: str
    default: Any = None  # as it would be written
    required: bool = False
    gives: cel.Type | None = None  # for CEL: the type of its value
    sees: frozenset[str] = DISPATCH
    refuses: Callable[[Any], str] = lambda value: ""  # for CEL that comes to a constant: what is wrong with it
