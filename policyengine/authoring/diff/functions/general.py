"""Models of the functions on lists and maps, and on values of any kind."""

from __future__ import annotations

from policyengine.authoring.diff import patterns
from policyengine.authoring.diff.containers import Built, constant, contains, equal, index, is_readable_whole
from policyengine.authoring.diff.functions.registry import finite_entries, model, unmodelled
from policyengine.authoring.diff.inputs import EVERY_KIND
from policyengine.authoring.diff.problem import Problem
from policyengine.authoring.diff.segments import Entry
from policyengine.authoring.diff.terms import Formula, Unsupported, all_of, any_of, implies, negate
from policyengine.authoring.diff.values import ERROR, Case, Value, boolean, scalar
from policyengine.cel import NOT_CONSTANT, TypeValue

_MAX_LIST_DEPTH = 3  # of the lists in which `cameFrom` looks for strings


@model("int", "int")
@model("string", "string")
@model("timestamp", "timestamp")
@model("duration", "duration")
@model("dyn", "|".join(EVERY_KIND))
def _unchanged(problem: Problem, value: Case) -> Value:
    return value.alone


@model("type", "|".join(EVERY_KIND))
def _type(problem: Problem, value: Case) -> Value:
    return constant(problem, TypeValue[value.cel_kind])


@model("size .size", "string|list|map")
def _size(problem: Problem, value: Case) -> Value:
    size: Value = (
        scalar("int", patterns.length(problem, value.content)) if value.kind == "string" else value.content.size()
    )
    return size


@model("+", "list list")
def _join_lists(problem: Problem, left: Case, right: Case) -> Value:
    return Built(problem, "list", [*left.content.segments(), *right.content.segments()]).value


@model("cameFrom", "null|string|list list map")
def _came_from(problem: Problem, value: Case, names: Case, sources: Case) -> Value:
    if names.constant is NOT_CONSTANT or not all(type(name) is str for name in names.constant):
        raise Unsupported
    sets = [index(sources.alone, constant(problem, name)) for name in names.constant]

    def is_trusted(item: Value, depth: int) -> Formula:
        text = Value(tuple(item.of("string")))
        ways = [item.has_kind("null"), equal(problem, text, constant(problem, "")).is_true]
        ways += [contains(text, supplied).is_true for supplied in sets]
        for items in item.of("list"):
            if depth == _MAX_LIST_DEPTH:
                raise Unsupported
            has_other = items.content.some(lambda entry: negate(is_trusted(entry.value, depth + 1)))
            ways.append(all_of(items.guard, negate(has_other)))
        return any_of(*ways)

    return boolean(is_trusted(value.alone, 0))


@model("links", "string|list")
def _links(problem: Problem, value: Case) -> Value:
    """In an example, a text is either one link or has none."""
    if problem.is_proof:
        found = unmodelled(problem, "links", [value])
        problem.assume(implies(is_readable_whole(value.alone), found.ok))
        return found
    entries = finite_entries(value) if value.kind == "list" else [Entry(True, ERROR, value.alone)]
    links = []
    for entry in entries:
        for text in entry.value.of("string"):
            is_link = patterns.search(problem, text.content, r"^https://example\.com$")
            links.append(Entry(all_of(entry.guard, text.guard, is_link), ERROR, text.alone))
    return Built(problem, "list", links).value
