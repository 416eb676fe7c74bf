"""Tests of a string against constant text. In a proof, all become regular expressions."""

from __future__ import annotations

from collections.abc import Callable

import z3

from policyengine.authoring.diff import regex
from policyengine.authoring.diff.problem import Problem
from policyengine.authoring.diff.terms import BOOL, INT, Formula, Term, all_of, implies, negate, same
from policyengine.authoring.diff.values import Case, boolean, scalar
from policyengine.cel import NOT_CONSTANT
from policyengine.cel.functions import FUNCTIONS


def search(problem: Problem, subject: Term, pattern: str) -> Formula:
    """Return when a valid RE2 pattern is found in a string."""
    result = problem.symbol(("matches", pattern), BOOL, subject)
    if not problem.is_proof:
        args = Case("string", True, subject), Case("string", True, None, pattern)
        return problem.noted("matches", args, boolean(result)).is_true
    _relate(problem, subject, pattern, result)
    _define(problem, result, subject, pattern)
    _define_before_case_change(problem, result, subject, pattern)
    return result


def length(problem: Problem, subject: Term) -> Term:
    """Return the number of characters in a string."""
    if problem.is_proof:
        return z3.Length(subject)
    size = problem.symbol("length", INT, subject)
    problem.noted("size", [Case("string", True, subject)], scalar("int", size))
    return size


def change_case(problem: Problem, subject: Term, change: Callable[[str], str]) -> Term:
    """Return a string with `str.lower` or `str.upper` applied to its ASCII letters."""
    result = problem.symbol(("case", change), problem.string_sort, subject)
    if not problem.is_proof:
        return result
    problem.notes(("case", problem.identify(result))).append((subject, change))
    problem.notes(("changes", problem.identify(subject))).append(change)
    for word in problem.notes(("equals", problem.identify(subject))):
        _state_change(problem, change, word)
    is_unchanged = negate(search(problem, subject, "[A-Z]" if change is str.lower else "[a-z]"))
    problem.assume(implies(is_unchanged, same(result, subject)))
    return result


def note_equality(problem: Problem, result: Formula, left: Case, right: Case) -> None:
    """Note a comparison with a constant, and say what it takes if the string's case was changed."""
    for subject, other in ((left, right), (right, left)):
        if other.constant is not NOT_CONSTANT:
            problem.notes(("equals", problem.identify(subject.content))).append(other.constant)
            for pattern in problem.notes(("patterns", problem.identify(subject.content))):
                _state_result(problem, pattern, other.constant)
            for change in problem.notes(("changes", problem.identify(subject.content))):
                _state_change(problem, change, other.constant)
            _define_before_case_change(problem, result, subject.content, f"^{regex.escape(other.constant)}$")


def _relate(problem: Problem, subject: Term, pattern: str, result: Formula) -> None:
    """State what is plain without solving any pattern: which include which, and which constants they match."""
    others = problem.notes(("patterns", problem.identify(subject)))
    for other in others:
        if other != pattern and regex.is_within(pattern, other):
            problem.assume(implies(result, problem.symbol(("matches", other), BOOL, subject)))
        if other != pattern and regex.is_within(other, pattern):
            problem.assume(implies(problem.symbol(("matches", other), BOOL, subject), result))
    if pattern not in others:
        others.append(pattern)
    for word in problem.notes(("equals", problem.identify(subject))):
        _state_result(problem, pattern, word)


def _state_result(problem: Problem, pattern: str, word: str) -> None:
    is_found = FUNCTIONS["matches"].call(word, pattern)
    problem.assume(same(problem.symbol(("matches", pattern), BOOL, problem.text(word)), is_found))


def _state_change(problem: Problem, change: Callable[[str], str], word: str) -> None:
    changed = "".join(change(char) if char.isascii() else char for char in word)
    problem.assume(
        same(problem.symbol(("case", change), problem.string_sort, problem.text(word)), problem.text(changed))
    )


def _define_before_case_change(problem: Problem, result: Formula, subject: Term, pattern: str) -> None:
    for original, change in problem.notes(("case", problem.identify(subject)))[:1]:
        _define(problem, result, original, pattern, change)


def _define(problem: Problem, result: Formula, subject: Term, pattern: str, change: Callable[[str], str] = str) -> None:
    language = None if problem.is_outline else regex.language(pattern, change)
    if language is None:
        return
    surely = z3.InRe(subject, language.least)
    if language.is_exact:
        problem.define_pattern(same(result, surely))
        return
    possibly = z3.InRe(subject, language.most)
    problem.define_pattern(all_of(implies(surely, result), implies(result, possibly)))
