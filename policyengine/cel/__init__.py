"""The Common Expression Language: `parse` text, `check` it against types, `lower` it to a Python function.

>>> compile("a > 1")({"a": 2})
True
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping

from policyengine.cel.checker import check
from policyengine.cel.env import NOT_CONSTANT, Checked, Env, merge
from policyengine.cel.errors import CODES, CelError, CelSyntaxError, CostError, Diagnostic
from policyengine.cel.lowering import Parts, Program, build
from policyengine.cel.parser import parse
from policyengine.cel.runtime import TYPE_NAMES, Names, TypeValue, UInt, to_text
from policyengine.cel.schema import from_schema
from policyengine.cel.tree import Node, walk
from policyengine.cel.types import BOOL, DOUBLE, DYN, INT, NUMBER, STRING, TIMESTAMP, Type, list_of, map_of, record

__all__ = [
    "BOOL",
    "CODES",
    "DOUBLE",
    "DYN",
    "INT",
    "NOT_CONSTANT",
    "NUMBER",
    "STRING",
    "TIMESTAMP",
    "CelError",
    "CelSyntaxError",
    "Checked",
    "CostError",
    "Diagnostic",
    "Env",
    "Names",
    "Node",
    "Parts",
    "Program",
    "Type",
    "TypeValue",
    "UInt",
    "check",
    "compile",
    "from_schema",
    "list_of",
    "lower",
    "map_of",
    "merge",
    "parse",
    "record",
    "to_text",
    "walk",
]


def lower(
    checked: Checked, *, boolean: bool = False, renamed: Mapping[str, str] = {}, parts: Parts | None = None
) -> Program:
    """Return a thread-safe function from names to the expression's value. With `boolean`, any other value raises.

    A name that is in `renamed` is looked up under its new name. Programs that are given the same `parts`, which
    starts empty, share the compiled code of their variables' comprehensions. They never share a value.
    """
    return build(checked.tree, boolean, type_tested=checked.type_tested, renamed=renamed, parts=parts)


def compile(text: str) -> Program:
    """Compile an expression whose names may hold any CEL value. Only syntax errors are raised before it runs."""
    tree = parse(text)
    names = {node.value.lstrip(".") for node in walk(tree) if node.kind == "name"}
    program = lower(check(tree, Env(dict.fromkeys(names, DYN), validated=(), verified=(), json_values=False)))
    if names.isdisjoint(TYPE_NAMES):
        return program
    return lambda given: program(ChainMap(given, TYPE_NAMES))  # type: ignore[arg-type]  # a given `type` or `list` wins
