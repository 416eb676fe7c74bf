"""The entries of a symbolic list or map, one by one or in spans of any length, and how to search and count them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import z3

from policyengine.authoring.diff.problem import SIZE, Problem
from policyengine.authoring.diff.terms import INT, Formula, Term, all_of, any_of, either, negate, same
from policyengine.authoring.diff.values import Value, scalar


class Entry(NamedTuple):
    """One item of a list, or one key and value of a map. It is there only where `guard` holds."""

    guard: Formula
    key: Value  # an error in a list
    value: Value


class Span(NamedTuple):
    """Any number of entries: one for each position of an input."""

    source: Term
    entry_at: Callable[[Term], Entry]
    is_dense: bool = True  # no entry has been filtered out


Segment = Entry | Span


def with_position(problem: Problem, segment: Segment, name: Term) -> Segment:
    """Return the segment with an unknown integer as each entry's key. `name` tells it from other segments."""

    def numbered(entry: Entry, at: Term) -> Entry:
        return entry._replace(key=scalar("int", problem.symbol("position in segment", INT, name, at)))

    if isinstance(segment, Entry):
        return numbered(segment, z3.IntVal(0))
    return segment._replace(entry_at=lambda at: numbered(segment.entry_at(at), at))


def some_entry(problem: Problem, segment: Segment, condition: Callable[[Entry], Formula]) -> Formula:
    """Return when a condition holds of some entry of a segment."""
    return some_of_each(problem, segment, lambda entry: [condition(entry)])[0]


def some_of_each(problem: Problem, segment: Segment, conditions: Callable[[Entry], Sequence[Formula]]) -> list[Formula]:
    """Return `some_entry` for several conditions, and translate each entry only once."""
    if isinstance(segment, Entry):
        return [all_of(segment.guard, condition) for condition in conditions(segment)]
    return problem.exists(segment.source, lambda at: some_of_each(problem, segment.entry_at(at), conditions))


def count_entries(problem: Problem, segment: Segment) -> Term:
    """Count a segment's entries. Of a filtered span, only bounds and comparisons with its like are known."""
    if isinstance(segment, Entry):
        return either(segment.guard, z3.IntVal(1), z3.IntVal(0))
    if segment.is_dense:
        return SIZE(segment.source)
    source = problem.identify(segment.source)
    with problem.position_in(segment.source) as (position, _):
        guard = problem.identify(segment.entry_at(position).guard)
    count = problem.local_symbol(("count", source, guard), INT)
    has_any = some_entry(problem, segment, lambda entry: True)
    problem.assume(all_of(count >= 0, count <= SIZE(segment.source), same(count > 0, has_any)))
    earlier = problem.notes(("counts", source))
    if not problem.is_quantified and not any(count.eq(other_count) for _, other_count in earlier):
        for other, other_count in earlier:
            problem.assume(any_of(_has_more(problem, segment, other), count <= other_count))
            problem.assume(any_of(_has_more(problem, other, segment), other_count <= count))
        earlier.append((segment, count))
    return count


def _has_more(problem: Problem, span: Span, other: Span) -> Formula:
    """Return when one filter of a list keeps an item that another drops."""
    [found] = problem.exists(
        span.source, lambda at: [all_of(span.entry_at(at).guard, negate(other.entry_at(at).guard))]
    )
    return found
