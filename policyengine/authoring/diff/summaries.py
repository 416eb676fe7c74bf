"""Translates a list of records once, however often rules go through it.

A comprehension's items are otherwise translated anew at each use, so a chain of variables, each mapping the one before,
takes exponential time. Here each field gets a symbol, which is defined once for every position. Of a field that is a
built list, only the size and the kind of the items are kept. That loses facts, and invents none.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace

from policyengine.authoring.diff.containers import Built, Container, equal
from policyengine.authoring.diff.inputs import Input, Place
from policyengine.authoring.diff.problem import SIZE, Problem
from policyengine.authoring.diff.schemas import Schema
from policyengine.authoring.diff.segments import Entry, Segment, Span
from policyengine.authoring.diff.terms import BOOL, REF, Formula, Term, Unsupported, all_of, implies, same, term
from policyengine.authoring.diff.values import CONTAINERS, ERROR, Case, Value, scalar
from policyengine.cel import NOT_CONSTANT

_STRINGS = Schema.of({"type": "array", "items": {"type": "string"}})


def summarize(problem: Problem, value: Value) -> Value:
    """Return a value equal to the lists that a comprehension has built. No quantifier may be open."""
    assert problem.is_proof and not problem.is_quantified
    cases = []
    for case in value.cases:
        is_built = problem.symbol(object(), BOOL)
        problem.assume(same(is_built, case.guard))
        segments = [_segment(problem, segment, is_built) for segment in case.content.segments()]
        cases.append(Case("list", is_built, Built(problem, "list", segments)))
    return Value(tuple(cases))


def _segment(problem: Problem, segment: Segment, is_built: Formula) -> Segment:
    if isinstance(segment, Entry):
        return segment
    with suppress(Unsupported), problem.position_in(segment.source) as (position, member):
        entry = segment.entry_at(position)
        namer = _Namer(problem, position)
        guard_at = namer.formula(entry.guard)
        value_at = namer.value(entry.value, all_of(is_built, member, entry.guard))
        entries: dict[Hashable, Entry] = {}

        def entry_at(at: Term) -> Entry:
            key = problem.identify(at)
            if key not in entries:
                entries[key] = Entry(guard_at(at), ERROR, value_at(at))
            return entries[key]

        return segment._replace(entry_at=entry_at)
    return segment


class _Namer:
    """Defines symbols for the parts of the item at `position`. Each method returns that part for any position."""

    def __init__(self, problem: Problem, position: Term) -> None:
        self._problem = problem
        self._position = position

    def formula(self, formula: Formula) -> Callable[[Term], Formula]:
        return (lambda at: formula) if isinstance(formula, bool) else self._term(formula)

    def value(self, value: Value, exists: Formula) -> Callable[[Term], Value]:
        """`exists` is when the value is really there, and so no error. Nothing is assumed of it otherwise."""
        if len(value.cases) == 1:
            value = value.cases[0].alone
        cases = [self._case(case, all_of(exists, case.guard)) for case in value.cases]
        return lambda at: Value(tuple(case(at) for case in cases))

    def _term(self, value: Term) -> Callable[[Term], Term]:
        problem, name, sort = self._problem, object(), value.sort()
        problem.assume(same(problem.symbol(name, sort, self._position), value))
        return lambda at: problem.symbol(name, sort, at)

    def _case(self, case: Case, exists: Formula) -> Callable[[Term], Case]:
        guard = self.formula(case.guard)
        if case.constant is not NOT_CONSTANT or case.kind == "null":
            return lambda at: case._replace(guard=guard(at))
        content = self._container(case.content, exists) if case.kind in CONTAINERS else self._term(term(case.content))
        return lambda at: Case(case.kind, guard(at), content(at))

    def _container(self, container: Container, exists: Formula) -> Callable[[Term], Container]:
        problem = self._problem
        if isinstance(container, Built) and container.kind == "map":
            return self._record(container, exists)
        reached = self.formula(exists)
        if type(container) is Input:
            place, ref = container.place, self._term(container.ref)
        elif isinstance(container, Built) and _holds_only_strings(container):
            place = Place(problem.symbol(object(), REF, self._position), _STRINGS, is_json=False)
            ref = self._term(place.ref)
            has_size = equal(problem, scalar("int", SIZE(place.ref)), container.size()).is_true
            problem.assume(implies(exists, all_of(has_size, SIZE(place.ref) >= 0)))
        else:
            raise Unsupported
        return lambda at: Input(problem, container.kind, replace(place, ref=ref(at), reached=reached(at)))

    def _record(self, record: Built, exists: Formula) -> Callable[[Term], Container]:
        fields = []
        for entry in record.segments():
            if isinstance(entry, Span) or entry.guard is not True or entry.key.cases[0].constant is NOT_CONSTANT:
                raise Unsupported
            fields.append((entry.key, self.value(entry.value, exists)))
        return lambda at: Built(self._problem, "map", [Entry(True, key, value(at)) for key, value in fields])


def _holds_only_strings(items: Container) -> bool:
    return items.some(lambda entry: any(case.kind != "string" for case in entry.value.cases)) is False
