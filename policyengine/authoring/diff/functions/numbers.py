"""Models of the functions on numbers and times."""

from __future__ import annotations

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from itertools import product

import z3

from policyengine.authoring.diff.containers import constant, equal
from policyengine.authoring.diff.functions.registry import call, finite_entries, model, run
from policyengine.authoring.diff.inputs import unknown
from policyengine.authoring.diff.problem import Problem
from policyengine.authoring.diff.terms import (
    BOOL,
    REAL,
    Formula,
    Term,
    all_of,
    any_of,
    as_real,
    either,
    implies,
    negate,
    real,
)
from policyengine.authoring.diff.values import ERROR, NUMBERS, Case, Value, boolean, choose, merge, scalar
from policyengine.cel import NOT_CONSTANT
from policyengine.cel.times import SECOND, UNITS

_RANGES = {
    "int": (-(2**63), 2**63),
    "uint": (0, 2**64),
    "duration": (-(2**63), 2**63),
    "timestamp": (-62135596800 * SECOND, 253402300800 * SECOND),
}
_FINITE = "int|double"


def _within(kind: str, content: Term) -> Value:
    least, limit = _RANGES[kind]
    return scalar(kind, content, all_of(content >= least, content < limit))


def _absolute(number: Term) -> Term:
    return z3.If(number < 0, -number, number)


def _rounded(problem: Problem, exact: Term) -> Value:
    """Return the double nearest to a real. A proof knows only that it is close, or that a large one may overflow."""
    if not problem.is_proof:
        return scalar("double", exact)
    nearest = problem.symbol("nearest double", REAL, exact)
    overflows = problem.symbol("overflows", BOOL, exact)
    size = _absolute(exact)
    is_close = _absolute(nearest - exact) <= size * real(Fraction(1, 2**52)) + real(Fraction(1, 2**100))
    keeps_sign = all_of(implies(exact >= 0, nearest >= 0), implies(exact <= 0, nearest <= 0))
    problem.assume(either(overflows, size > 2**100, all_of(is_close, keeps_sign)))
    infinity = scalar("nonfinite", z3.If(exact > 0, z3.IntVal(1), z3.IntVal(-1)))
    return choose(overflows, infinity, scalar("double", nearest))


@model("double", "int|uint|double")
def _to_double(problem: Problem, number: Case) -> Value:
    if number.kind == "double":
        return number.alone
    if number.constant is not NOT_CONSTANT:
        return run(problem, "double", [number.constant])
    exact = as_real(number.content)
    nearest = Value(tuple(_rounded(problem, exact).of("double")))  # converting an int that overflows is an error
    return choose(_absolute(number.content) <= 2**53, scalar("double", exact), nearest)


def _on_doubles(compute: Callable[[Term, Term], Term], problem: Problem, left: Case, right: Case) -> Value:
    results = []
    for one, other in product(_to_double(problem, left).cases, _to_double(problem, right).cases):
        results.append(_rounded(problem, compute(one.content, other.content)).where(all_of(one.guard, other.guard)))
    return merge(results)


def _on_integers(kind: str, compute: Callable[[Term, Term], Term], problem: Problem, left: Case, right: Case) -> Value:
    return _within(kind, compute(left.content, right.content))


for _name, _compute in (("+", operator.add), ("-", operator.sub), ("*", operator.mul)):
    model(_name, "int int")(partial(_on_integers, "int", _compute))
    model(_name, "uint uint")(partial(_on_integers, "uint", _compute))
    model(_name, f"double {_FINITE}", "int double")(partial(_on_doubles, _compute))
model("+", "timestamp duration", "duration timestamp")(partial(_on_integers, "timestamp", operator.add))
model("+", "duration duration")(partial(_on_integers, "duration", operator.add))
model("-", "timestamp duration")(partial(_on_integers, "timestamp", operator.sub))
model("-", "timestamp timestamp", "duration duration")(partial(_on_integers, "duration", operator.sub))


def _quotient(left: Term, right: Term) -> Term:
    size = _absolute(left) / _absolute(right)
    return z3.If((left < 0) == (right < 0), size, -size)


@model("/", "int int")
def _divide_integers(problem: Problem, left: Case, right: Case) -> Value:
    return _within("int", _quotient(left.content, right.content)).where(right.content != 0)


@model("%", "int int")
def _remainder(problem: Problem, left: Case, right: Case) -> Value:
    overflows = all_of(right.content == -1, negate(_within("int", -left.content).ok))
    rest = left.content - right.content * _quotient(left.content, right.content)
    return _within("int", rest).where(all_of(right.content != 0, negate(overflows)))


@model("/", f"double {_FINITE}", "int double")
def _divide_doubles(problem: Problem, left: Case, right: Case) -> Value:
    by_zero = unknown(problem, "/", [left, right], ["nonfinite"])
    return choose(right.content == 0, by_zero, _on_doubles(operator.truediv, problem, left, right))


def divide_json_numbers(problem: Problem, left: Value, right: Value) -> Value:
    """Evaluate `/` where it never truncates, and where dividing by zero is an error."""
    results = []
    for one, other in product(left.cases, right.cases):
        kinds = {one.kind, other.kind}
        if kinds == {"int"}:
            exact = as_real(one.content) / as_real(other.content)
            inexact = Value(tuple(_rounded(problem, exact).of("double")))
            result = choose(one.content % other.content == 0, _within("int", one.content / other.content), inexact)
        else:
            result = call(problem, "/", [one.alone, other.alone])
        if kinds <= {"int", "double", "nonfinite"} and other.kind != "nonfinite":
            result = result.where(other.content != 0)
        results.append(result.where(all_of(one.guard, other.guard)))
    return merge(results)


def widen(problem: Problem, value: Value) -> Value:
    """Convert an int to a double, and leave any other value as it is."""
    return merge(
        _to_double(problem, case).where(case.guard) if case.kind == "int" else Value((case,)) for case in value.cases
    )


def _on_number(compute: Callable[[Term], Term], problem: Problem, number: Case) -> Value:
    result = compute(number.content)
    return _within("int", result) if number.kind == "int" else scalar(number.kind, result)


def _floor(number: Term) -> Term:
    return z3.ToReal(z3.ToInt(number))


model("-", "int|double|nonfinite")(partial(_on_number, operator.neg))
model("math.abs", "int|double|nonfinite")(partial(_on_number, _absolute))
model("math.floor", "double")(partial(_on_number, _floor))
model("math.ceil", "double")(partial(_on_number, lambda number: -_floor(-number)))


@model("int", "double")
def _truncate(problem: Problem, number: Case) -> Value:
    size = _absolute(number.content)
    return scalar("int", z3.If(number.content < 0, -z3.ToInt(size), z3.ToInt(size)), size < 2**63)


def _order(compare: Callable[[Term, Term], Formula], problem: Problem, left: Case, right: Case) -> Value:
    if "nonfinite" in (left.kind, right.kind):
        signs = [case.content if case.kind == "nonfinite" else z3.IntVal(0) for case in (left, right)]
        is_ordered = all_of(*[case.content != 0 for case in (left, right) if case.kind == "nonfinite"])
        return boolean(compare(*signs), is_ordered)
    if left.kind != right.kind:
        return boolean(compare(as_real(left.content), as_real(right.content)))
    return boolean(compare(left.content, right.content))


for _name, _compare in (("<", operator.lt), ("<=", operator.le), (">", operator.gt), (">=", operator.ge)):
    _numbers = "|".join(NUMBERS)
    model(_name, f"{_numbers} {_numbers}", "timestamp timestamp", "duration duration")(partial(_order, _compare))


def _extreme(comparison: str, problem: Problem, items: Case) -> Value:
    entries = finite_entries(items)
    best = ERROR
    for entry in entries:
        number = Value(tuple(entry.value.of(*NUMBERS)))
        is_better = any_of(negate(best.ok), call(problem, comparison, [number, best]).is_true)
        best = choose(all_of(entry.guard, is_better), number, best)
    are_numbers = all_of(*[implies(entry.guard, entry.value.has_kind(*NUMBERS)) for entry in entries])
    has_nan = any_of(*[all_of(entry.guard, equal(problem, entry.value, entry.value).is_false) for entry in entries])
    return choose(has_nan, scalar("nonfinite", z3.IntVal(0)), best).where(are_numbers)


model("math.greatest", "list")(partial(_extreme, ">"))
model("math.least", "list")(partial(_extreme, "<"))


@model(".sum", "list")
def _sum(problem: Problem, items: Case) -> Value:
    if problem.is_proof:
        return unknown(problem, ".sum", [items], NUMBERS)
    total = constant(problem, 0)
    for entry in finite_entries(items):
        total = choose(entry.guard, call(problem, "+", [total, entry.value]), total)
    return total


def _clock_part(unit: int, offset: int, period: int, problem: Problem, time: Case) -> Value:
    return scalar("int", (time.content / unit + offset) % period)


model(".getHours", "timestamp")(partial(_clock_part, UNITS["h"], 0, 24))
model(".getMinutes", "timestamp")(partial(_clock_part, UNITS["m"], 0, 60))
model(".getDayOfWeek", "timestamp")(partial(_clock_part, 24 * UNITS["h"], 4, 7))  # 1970 began on a Thursday
