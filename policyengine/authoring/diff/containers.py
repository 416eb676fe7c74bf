"""Symbolic lists and maps, and the operations that look inside them: `==`, `in` and indexing."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import z3

from policyengine.authoring.diff import patterns
from policyengine.authoring.diff.problem import MEMBER, SIZE, Problem
from policyengine.authoring.diff.segments import (
    Entry,
    Segment,
    Span,
    count_entries,
    some_entry,
    some_of_each,
    with_position,
)
from policyengine.authoring.diff.terms import (
    BOOL,
    MAX_CONSTANT_CHARACTER,
    REF,
    Formula,
    Term,
    Unsupported,
    all_of,
    any_of,
    as_real,
    implies,
    negate,
    real,
    same,
    text,
)
from policyengine.authoring.diff.values import CONTAINERS, ERROR, NULL, Case, Value, boolean, integer, merge, scalar
from policyengine.cel import NOT_CONSTANT, times
from policyengine.cel.runtime import kind_of

_FINITE = ("int", "uint", "double")
# How deep two inputs are compared item by item. A value with no schema could nest for ever.
_MAX_COMPARED_DEPTH = 2


class Container(ABC):
    """The content of a list or a map. A method raises `Unsupported` where it has no exact answer."""

    ref: Term = None  # for an input: the term that stands for it
    can_fail = False  # whether reading it may be an error, as with `state` and `facts`

    def __init__(self, problem: Problem, kind: str) -> None:
        self.problem = problem
        self.kind = kind

    @abstractmethod
    def identity(self) -> Hashable:
        """Return a key that is equal for two containers only if their values always are."""

    @abstractmethod
    def segments(self) -> Sequence[Segment]:
        """Return its entries, in order."""

    @property
    def readable(self) -> Formula:
        """When its entries can be listed."""
        return True

    @property
    def value(self) -> Value:
        """The container as a value."""
        return scalar(self.kind, self)

    def some(self, condition: Callable[[Entry], Formula]) -> Formula:
        """Return when a condition holds of some entry."""
        return any_of(*[some_entry(self.problem, segment, condition) for segment in self.segments()])

    def some_of_two(self, conditions: Callable[[Entry], tuple[Formula, Formula]]) -> tuple[Formula, Formula]:
        """Return `some` of two conditions, and translate each entry only once."""
        found = [some_of_each(self.problem, segment, conditions) for segment in self.segments()]
        return any_of(*[first for first, _ in found]), any_of(*[second for _, second in found])

    def size(self) -> Value:
        """Evaluate `size(self)`."""
        counts = [count_entries(self.problem, segment) for segment in self.segments()]
        return scalar("int", z3.Sum(counts), self.readable) if counts else integer(0).where(self.readable)

    def contains(self, sought: Case) -> Value:
        """Evaluate `sought in self`."""
        if self.kind == "list":
            return boolean(self.some(lambda entry: equal(self.problem, sought.alone, entry.value).is_true))
        return boolean(self.some(lambda entry: equal(self.problem, sought.alone, entry.key).is_true))

    def get(self, key: Case) -> Value:
        """Evaluate `self[key]`. A list is given an int."""
        found = []
        for segment in self.keyed():
            if isinstance(segment, Span):
                member = MEMBER(segment.source, key.content)
                self.problem.assume(same(member, all_of(key.content >= 0, key.content < SIZE(segment.source))))
                return segment.entry_at(key.content).value.where(member)
            is_sought = all_of(segment.guard, equal(self.problem, key.alone, segment.key).is_true)
            found.append(segment.value.where(is_sought))
        return merge(found)

    def keyed(self) -> Sequence[Segment]:
        """Return its entries, with positions as the keys of a list. A list's span is then its only segment."""
        segments = self.segments()
        if self.kind == "map":
            return segments
        match segments:
            case [Span(source, entry_at, True)]:
                return [Span(source, lambda position: entry_at(position)._replace(key=scalar("int", position)))]
        entries: list[Entry] = []
        position = integer(0)
        for segment in segments:
            if isinstance(segment, Span):
                raise Unsupported
            entries.append(segment._replace(key=position))
            [count] = position.cases
            if segment.guard is True and count.constant is not NOT_CONSTANT:
                position = integer(count.constant + 1)
            else:
                position = scalar("int", count.content + count_entries(self.problem, segment))
        return entries

    def numbered(self) -> Sequence[Segment]:
        """Like `keyed`, for a comprehension. Where positions have no exact model, each is an unknown integer."""
        if not self.problem.is_proof:
            return self.keyed()
        with suppress(Unsupported):
            return self.keyed()
        problem = self.problem
        identity = self.identity()
        return [
            with_position(problem, segment, problem.local_symbol(("segment", identity, number), REF))
            for number, segment in enumerate(self.segments())
        ]


class Built(Container):
    """A list or map that an expression has built."""

    def __init__(self, problem: Problem, kind: str, segments: Sequence[Segment]) -> None:
        super().__init__(problem, kind)
        self._segments = segments

    def segments(self) -> Sequence[Segment]:
        return self._segments

    def identity(self) -> Hashable:
        return self.kind, *map(self._segment_identity, self._segments)

    def _segment_identity(self, segment: Segment) -> Hashable:
        problem = self.problem
        if isinstance(segment, Entry):
            return problem.identify(segment.guard), identity(problem, segment.key), identity(problem, segment.value)
        with problem.position_in(segment.source) as (position, _):
            return problem.identify(segment.source), self._segment_identity(segment.entry_at(position))


def identity(problem: Problem, value: Value) -> Hashable:
    """Return a key that is equal for two values only if they always are, down to the sign of a zero."""
    return tuple((case.kind, problem.identify(case.guard), content_identity(problem, case)) for case in value.cases)


def content_identity(problem: Problem, case: Case) -> Hashable:
    """Return `identity` for one case's content."""
    found: Hashable = case.content.identity() if case.kind in CONTAINERS else problem.identify(case.content)
    return found


def constant(problem: Problem, value: Any) -> Value:
    """Convert a CEL value to a symbolic one."""
    problem.count_operation()
    kind = kind_of(value)
    content: Any
    match kind:
        case "null":
            return NULL
        case "list":
            content = Built(problem, kind, [Entry(True, ERROR, constant(problem, item)) for item in value])
        case "map":
            entries = [Entry(True, constant(problem, key), constant(problem, item)) for key, item in value.items()]
            content = Built(problem, kind, entries)
        case "bool":
            content = value
        case "int" | "uint":
            content = z3.IntVal(int(value))
        case "double" if not math.isfinite(value):
            kind = "nonfinite"
            content = z3.IntVal((value > 0) - (value < 0))
        case "double":
            content = -real(0) if repr(value) == "-0.0" else real(value)  # equal to 0.0, but not the same term
        case "timestamp" | "duration":
            content = z3.IntVal(times.nanos(value))
        case "string" if max(map(ord, value), default=0) <= MAX_CONSTANT_CHARACTER:
            content = problem.text(value)
        case "bytes":
            content = text(value.decode("latin-1"))
        case "type":
            content = text(value.name)
        case _:
            raise Unsupported
    return Value((Case(kind, True, content, value),))


def equal(problem: Problem, left: Value, right: Value, depth: int = 0) -> Value:
    """Evaluate `left == right`."""
    problem.count_operation()
    ways = []
    for one in left.cases:
        for other in right.of(*_FINITE) if one.kind in _FINITE else right.of(one.kind):
            ways.append(all_of(one.guard, other.guard, _equal_cases(problem, one, other, depth)))
    return boolean(any_of(*ways), all_of(left.ok, right.ok))


def _equal_cases(problem: Problem, left: Case, right: Case, depth: int) -> Formula:
    if left.kind == "null":
        return True
    if left.kind in CONTAINERS:
        return _equal_containers(problem, left.content, right.content, depth)
    if left.kind == "nonfinite":
        return all_of(same(left.content, right.content), left.content != 0)
    if left.kind in ("string", "int") and NOT_CONSTANT not in (left.constant, right.constant):
        return bool(left.constant == right.constant)
    if left.kind != right.kind:
        return same(as_real(left.content), as_real(right.content))
    result = same(left.content, right.content)
    if left.kind == "string" and problem.is_proof:
        patterns.note_equality(problem, result, left, right)
    return result


def _equal_containers(problem: Problem, left: Container, right: Container, depth: int) -> Formula:
    if left.can_fail or right.can_fail:
        raise Unsupported
    if left.ref is not None:  # go through the entries of the one that is built, if either is
        left, right = right, left
    if left.ref is None or depth < _MAX_COMPARED_DEPTH:
        try:
            return _equal_entries(problem, left, right, depth)
        except Unsupported:
            if _may_hold_failing(left) or _may_hold_failing(right):
                raise
    sides = left.identity(), right.identity()
    result = problem.local_symbol(("equal", sides), BOOL)
    problem.assume(same(result, problem.local_symbol(("equal", sides[::-1]), BOOL)))
    if problem.is_proof:
        problem.assume(implies(result, equal(problem, left.size(), right.size()).is_true))
    problem.restrict(negate(result))
    return result


def _equal_entries(problem: Problem, left: Container, right: Container, depth: int) -> Formula:
    conditions = [equal(problem, left.size(), right.size()).is_true]
    for entry in left.keyed():
        if isinstance(entry, Span):
            raise Unsupported
        counterpart = index(right.value, entry.key)
        conditions.append(implies(entry.guard, equal(problem, entry.value, counterpart, depth + 1).is_true))
    return all_of(*conditions)


def _may_hold_failing(container: Container) -> bool:
    """Return whether reading all of a container may be an error."""
    if container.can_fail or not isinstance(container, Built):
        return container.can_fail
    found = False

    def inspect(entry: Entry) -> Formula:
        nonlocal found
        found = found or any(_may_hold_failing(case.content) for case in entry.value.of(*CONTAINERS))
        return False

    container.some(inspect)
    return found


def is_readable_whole(value: Value) -> bool:
    """Return whether every part of a value can be read without an error."""
    return not any(_may_hold_failing(case.content) for case in value.of(*CONTAINERS))


def contains(sought: Value, container: Value) -> Value:
    """Evaluate `sought in container`."""
    results = []
    for owner in container.of(*CONTAINERS):
        for case in sought.cases:
            if owner.kind == "list" or case.kind not in CONTAINERS:
                results.append(owner.content.contains(case).where(all_of(owner.guard, case.guard)))
    return merge(results)


def index(container: Value, key: Value) -> Value:
    """Evaluate `container[key]`."""
    results = []
    for owner in container.of(*CONTAINERS):
        for case in key.cases:
            if owner.kind == "list" and case.kind == "double":
                case = Case("int", all_of(case.guard, z3.IsInt(case.content)), z3.ToInt(case.content))
            fits = case.kind in _FINITE if owner.kind == "list" else case.kind not in CONTAINERS
            if fits:
                results.append(owner.content.get(case).where(all_of(owner.guard, case.guard)))
    return merge(results)
