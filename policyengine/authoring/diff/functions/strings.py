"""Models of the functions on strings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import z3

from policyengine.authoring.diff import patterns, regex
from policyengine.authoring.diff.functions.registry import Model, model, require_proof, run, unmodelled
from policyengine.authoring.diff.inputs import unknown
from policyengine.authoring.diff.problem import SIZE, Problem
from policyengine.authoring.diff.schemas import is_pattern
from policyengine.authoring.diff.terms import (
    BOOL,
    STRING,
    Formula,
    Term,
    Unsupported,
    all_of,
    any_of,
    either,
    implies,
    negate,
    same,
)
from policyengine.authoring.diff.values import Case, Value, boolean, scalar
from policyengine.cel import NOT_CONSTANT


def _order_strings(or_equal: bool, problem: Problem, left: Case, right: Case) -> Value:
    """The solver is slow to order strings, so it first learns only that the order is total."""
    precedes = problem.symbol("precedes", BOOL, left.content, right.content)
    follows = problem.symbol("precedes", BOOL, right.content, left.content)
    is_equal = same(left.content, right.content)
    problem.assume(either(is_equal, negate(any_of(precedes, follows)), negate(same(precedes, follows))))
    if problem.is_proof:
        problem.define_pattern(same(precedes, left.content < right.content))
    return problem.noted(
        "<=" if or_equal else "<", [left, right], boolean(any_of(precedes, all_of(or_equal, is_equal)))
    )


def _swapped(compare: Model, problem: Problem, left: Case, right: Case) -> Value:
    return compare(problem, right, left)


for _name in ("<", "<=", ">", ">="):
    _ascending = partial(_order_strings, "=" in _name)
    model(_name, "string string")(_ascending if "<" in _name else partial(_swapped, _ascending))


@model("+", "string string")
def _join_strings(problem: Problem, left: Case, right: Case) -> Value:
    if not problem.is_proof:
        joined = problem.symbol("join", problem.string_sort, left.content, right.content)
        return problem.noted("+", [left, right], scalar("string", joined))
    return scalar("string", z3.Concat(left.content, right.content))


def _find(template: str, test: Callable[[Term, Term], Formula], problem: Problem, whole: Case, part: Case) -> Value:
    if part.constant is NOT_CONSTANT:
        require_proof(problem)
        return boolean(test(whole.content, part.content))
    return boolean(patterns.search(problem, whole.content, template.format(regex.escape(part.constant))))


model(".contains", "string string")(partial(_find, "{}", z3.Contains))
model(".startsWith", "string string")(partial(_find, "^{}", lambda whole, part: z3.PrefixOf(part, whole)))
model(".endsWith", "string string")(partial(_find, "{}$", lambda whole, part: z3.SuffixOf(part, whole)))


@model("matches .matches", "string string")
def _matches(problem: Problem, subject: Case, pattern: Case) -> Value:
    if pattern.constant is NOT_CONSTANT or not is_pattern(pattern.constant):
        raise Unsupported
    return boolean(patterns.search(problem, subject.content, pattern.constant))


def _change_case(name: str, change: Callable[[str], str], problem: Problem, subject: Case) -> Value:
    return problem.noted(name, [subject], scalar("string", patterns.change_case(problem, subject.content, change)))


model(".lowerAscii", "string")(partial(_change_case, ".lowerAscii", str.lower))
model(".upperAscii", "string")(partial(_change_case, ".upperAscii", str.upper))


@model(".substring", "string int", "string int int")
def _substring(problem: Problem, whole: Case, start: Case, end: Case | None = None) -> Value:
    require_proof(problem)
    length = z3.Length(whole.content)
    stop = end.content if end else length
    is_within = all_of(start.content >= 0, start.content <= stop, stop <= length)
    return scalar("string", z3.SubString(whole.content, start.content, stop - start.content), is_within)


def _rewritten(problem: Problem, name: str, args: Sequence[Case], affected: str) -> Value:
    """Model a function that cannot fail, and that changes only the strings in which `affected` is found."""
    require_proof(problem)
    subject = args[0].content
    result = problem.symbol(name, STRING, *[arg.content for arg in args])
    is_unchanged = negate(patterns.search(problem, subject, affected))
    problem.assume(implies(is_unchanged, same(result, subject)))
    return scalar("string", result)


@model(".replace", "string string string")
def _replace(problem: Problem, whole: Case, old: Case, new: Case) -> Value:
    affected = "" if old.constant is NOT_CONSTANT else regex.escape(old.constant)
    return _rewritten(problem, ".replace", [whole, old, new], affected)


@model(".trim", "string")
def _trim(problem: Problem, whole: Case) -> Value:
    return _rewritten(problem, ".trim", [whole], "^[^!-~]|[^!-~]$")


@model(".join", "list", "list string")
def _join_items(problem: Problem, items: Case, *separator: Case) -> Value:
    require_proof(problem)
    [joined] = unknown(problem, (".join", len(separator)), [items, *separator], ["string"]).cases
    has_other = items.content.some(lambda entry: negate(entry.value.has_kind("string")))
    return scalar("string", joined.content, negate(has_other))


@model(".split", "string string")
def _split(problem: Problem, whole: Case, separator: Case) -> Value:
    require_proof(problem)
    parts = unmodelled(problem, ".split", [whole, separator])
    problem.assume(parts.ok)
    if separator.constant not in (NOT_CONSTANT, ""):
        problem.assume(SIZE(parts.cases[0].content.ref) > 0)
    return parts


def _nested_test(name: str, problem: Problem, subject: Case, prefix: Case) -> Value:
    """Model `pathWithin` or `isCommand`: what is within one constant prefix is within any that this one is within."""
    result = unmodelled(problem, name, [subject, prefix])
    if prefix.constant is NOT_CONSTANT or ".." in prefix.constant:
        return result
    if run(problem, name, [prefix.constant, prefix.constant]).is_true is not True:
        return result
    if name == "isCommand":
        problem.assume(result.ok)
    tests = problem.notes((name, problem.identify(subject.content)))
    tests.append((prefix.constant, result))
    for inner, outer in [*product(tests[-1:], tests[:-1]), *product(tests[:-1], tests[-1:])]:
        if run(problem, name, [inner[0], outer[0]]).is_true is True:
            problem.assume(implies(inner[1].is_true, outer[1].is_true))
            problem.assume(implies(outer[1].is_false, inner[1].is_false))
    return result


@model("pathMatches", "string string")
def _path_matches(problem: Problem, path: Case, glob: Case) -> Value:
    """A valid glob that may start anywhere fails only on a malformed path, as every other such glob does."""
    result = unmodelled(problem, "pathMatches", [path, glob])
    starts_anywhere = glob.constant is not NOT_CONSTANT and glob.constant.startswith("**/")
    if starts_anywhere and run(problem, "pathMatches", ["x", glob.constant]).ok is True:
        problem.assume(same(result.ok, problem.symbol("is a path", BOOL, path.content)))
    return result


model("pathWithin", "string string")(partial(_nested_test, "pathWithin"))
model("isCommand", "string string")(partial(_nested_test, "isCommand"))
