"""Keys that are equal for two parts of a policy only if they mean the same. In doubt, they differ."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from hashlib import sha256
from types import FunctionType
from typing import Any

from policyengine.cel import times
from policyengine.cel.tree import Typed
from policyengine.policy import Node
from policyengine.policy.checked import Trees
from policyengine.policy.expression import Expression, Message

# A variable's tree is shared by its uses, and is hashed once. This is several times the nodes of two large policies.
_MAX_KNOWN_NODES = 16_384


def value_signature(value: Any) -> Hashable:
    """Return the key of a constant. It tells `1` from `1.0` and `true`, and keeps the order of a map."""
    if isinstance(value, list | tuple):
        return "list", *map(value_signature, value)
    if isinstance(value, Mapping):
        return "map", *map(value_signature, value.items())
    if isinstance(value, datetime | timedelta):
        return isinstance(value, datetime), times.nanos(value)
    return type(value).__name__, repr(value)


def function_signature(function: Any) -> Hashable:
    """Return the full name of a plain function. One that holds data is equal only to itself."""
    if isinstance(function, FunctionType) and "<" not in function.__qualname__:
        return f"{function.__module__}.{function.__qualname__}"
    return id(function)


@lru_cache(maxsize=_MAX_KNOWN_NODES)
def tree_signature(node: Typed) -> str:
    """Return the key of a checked tree, in which constants, parameters and variables have been filled in."""
    value = function_signature(node.value) if node.kind == "apply" else value_signature(node.value)
    null_defaults = sorted(node.args[0].type.null_defaults) if node.kind in ("select", "index") else None
    parts = node.kind, value, null_defaults, *map(tree_signature, node.args)
    return sha256(ascii(parts).encode()).hexdigest()


def field_signature(value: Any, trees: Trees) -> Hashable:
    """Return the key of one field of a rule, given the rule's trees for one tool."""
    if isinstance(value, Expression):
        return (tree_signature(trees[value].tree), trees[value].type_tested) if value in trees else id(value)
    if isinstance(value, Message):
        return field_signature(value.parts, trees)
    if isinstance(value, Node):
        return value_signature(value.plain())
    if isinstance(value, list | tuple):
        return tuple(field_signature(item, trees) for item in value)
    if isinstance(value, Mapping):
        return tuple((name, field_signature(item, trees)) for name, item in value.items())
    return value_signature(value)
