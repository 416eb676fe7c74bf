"""Symbolic CEL values. A value is a set of cases, of which at most one holds. If none does, it is an error."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import z3

from policyengine._process import cached_property
from policyengine.authoring.diff.terms import Formula, Term, all_of, any_of, either, negate
from policyengine.cel import NOT_CONSTANT

CONTAINERS = ("list", "map")
NUMBERS = ("int", "uint", "double", "nonfinite")


class Case(NamedTuple):
    """One kind that a value may have, when it has it, and its content then.

    | kind                           | content                                   |
    |--------------------------------|-------------------------------------------|
    | null                           | None                                      |
    | bool                           | a formula                                 |
    | int, uint, timestamp, duration | an integer; times are in nanoseconds      |
    | double                         | a real, for a finite double               |
    | nonfinite                      | 1 or -1 for an infinity, and 0 for NaN    |
    | string, bytes, type            | a string                                  |
    | list, map                      | a `Container`                             |
    """

    kind: str
    guard: Formula
    content: Any
    constant: Any = NOT_CONSTANT

    @property
    def cel_kind(self) -> str:
        """The kind as CEL names it."""
        return "double" if self.kind == "nonfinite" else self.kind

    @property
    def alone(self) -> Value:
        """The value where this case is known to hold."""
        return Value((self._replace(guard=True),))


@dataclass(frozen=True, eq=False)
class Value:
    """The result of an expression, for every input at once."""

    cases: tuple[Case, ...] = ()

    @cached_property
    def ok(self) -> Formula:
        """When it is not an error."""
        return any_of(*[case.guard for case in self.cases])

    @cached_property
    def is_true(self) -> Formula:
        """When it is `true`."""
        return any_of(*[all_of(case.guard, case.content) for case in self.of("bool")])

    @cached_property
    def is_false(self) -> Formula:
        """When it is `false`."""
        return any_of(*[all_of(case.guard, negate(case.content)) for case in self.of("bool")])

    def of(self, *kinds: str) -> list[Case]:
        """Return its cases of these kinds."""
        return [case for case in self.cases if case.kind in kinds]

    def has_kind(self, *kinds: str) -> Formula:
        """Return when it is of one of these kinds."""
        return any_of(*[case.guard for case in self.of(*kinds)])

    def where(self, condition: Formula) -> Value:
        """Return the value where a condition holds, and an error elsewhere."""
        if isinstance(condition, bool):
            return self if condition else ERROR
        return Value(tuple(case._replace(guard=all_of(condition, case.guard)) for case in self.cases))


ERROR = Value()
NULL = Value((Case("null", True, None, None),))


def scalar(kind: str, content: Term, guard: Formula = True) -> Value:
    """Return a value of one kind, which is an error unless `guard` holds."""
    return ERROR if guard is False else Value((Case(kind, guard, content),))


def boolean(content: Formula, guard: Formula = True) -> Value:
    """Return a bool, which is an error unless `guard` holds."""
    return scalar("bool", content, guard)


def integer(number: int) -> Value:
    """Return an int constant."""
    return Value((Case("int", True, z3.IntVal(number), number),))


def merge(values: Iterable[Value]) -> Value:
    """Join values of which at most one is not an error."""
    scalars: dict[str, Case] = {}
    containers = []
    for case in (case for value in values for case in value.cases):
        if case.kind in CONTAINERS:
            containers.append(case)
        elif other := scalars.get(case.kind):
            content = None if case.kind == "null" else either(case.guard, case.content, other.content)
            scalars[case.kind] = Case(case.kind, any_of(other.guard, case.guard), content)
        else:
            scalars[case.kind] = case
    return Value((*scalars.values(), *containers))


def choose(test: Formula, yes: Value, no: Value) -> Value:
    """Return `yes` where `test` holds, and otherwise `no`."""
    return merge([yes.where(test), no.where(negate(test))])
