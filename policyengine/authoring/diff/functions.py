"""Models of CEL's functions. One that has no model here is an unknown function of its arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import product
from typing import Any

import z3

from policyengine.authoring.diff import patterns, regex
from policyengine.authoring.diff.containers import Built, Entry, constant, contains, equal, index, is_readable_whole
from policyengine.authoring.diff.inputs import EVERY_KIND, unknown
from policyengine.authoring.diff.problem import Problem
from policyengine.authoring.diff.schemas import Schema, is_pattern
from policyengine.authoring.diff.terms import (
    BOOL,
    REAL,
    STRING,
    Formula,
    Term,
    Unsupported,
    all_of,
    any_of,
    as_real,
    either,
    implies,
    negate,
    real,
    same,
)
from policyengine.authoring.diff.values import ERROR, NUMBERS, Case, Value, boolean, choose, merge, scalar
from policyengine.cel import NOT_CONSTANT, CelError, TypeValue
from policyengine.cel.functions import FUNCTIONS
from policyengine.cel.times import SECOND, UNITS

Model = Callable[..., Value]  # takes the problem and a case of each argument; may raise `Unsupported`

_MODELS: dict[tuple[str, ...], Model] = {}
_RANGES = {
    "int": (-(2**63), 2**63),
    "uint": (0, 2**64),
    "duration": (-(2**63), 2**63),
    "timestamp": (-62135596800 * SECOND, 253402300800 * SECOND),
}
_FINITE = "int|double"
_MAX_LIST_DEPTH = 3  # of the lists in which `cameFrom` looks for strings
# Functions whose result is known to depend on their arguments alone. Any other may differ between layers.
_PURE = {"pathWithin", "urlHost", "isCommand", "timestamp", "duration", "string", "int", "double", ".split", ".sum"}


def call(problem: Problem, name: str, args: Sequence[Value], layer: str = "") -> Value:
    """Evaluate a function. Arguments that fit none of its overloads are an error."""
    results = []
    for cases in product(*[arg.cases for arg in args]):
        if tuple(case.cel_kind for case in cases) in FUNCTIONS[name].overloads:
            problem.count_operation()
            results.append(_apply(problem, name, cases, layer).where(all_of(*[case.guard for case in cases])))
    return merge(results)


def _apply(problem: Problem, name: str, args: Sequence[Case], layer: str) -> Value:
    model = _MODELS.get((name, *[arg.kind for arg in args]))
    if (model or name in _PURE) and all(arg.constant is not NOT_CONSTANT for arg in args):
        return run(problem, name, [arg.constant for arg in args])
    if model:
        with suppress(Unsupported):
            return model(problem, *args)
    return _unmodelled(problem, name, args, "" if model or name in _PURE else layer)


def run(problem: Problem, name: str, args: Sequence[Any]) -> Value:
    """Call the real function."""
    try:
        return constant(problem, FUNCTIONS[name].call(*args))
    except CelError:
        return ERROR


def _unmodelled(problem: Problem, name: str, args: Sequence[Case], layer: Hashable = "") -> Value:
    declared = FUNCTIONS[name].overloads[tuple(arg.cel_kind for arg in args)].result
    kinds = {"double": ["double", "nonfinite"], "strings": ["list"]}.get(declared, [declared])
    schema = Schema.of({"items": {"type": "string"}}) if declared == "strings" else None
    result = unknown(problem, (name, layer), args, kinds if kinds[0] in EVERY_KIND else EVERY_KIND, schema)
    return problem.noted(name, args, result)


def _model(names: str, *signatures: str) -> Callable[[Model], Model]:
    """Register a model for these functions. In a signature such as `string int|double`, a bar separates kinds."""

    def register(model: Model) -> Model:
        for name, signature in product(names.split(), signatures):
            for kinds in product(*[parameter.split("|") for parameter in signature.split()]):
                _MODELS[name, *kinds] = model
        return model

    return register


def _within(kind: str, content: Term) -> Value:
    least, limit = _RANGES[kind]
    return scalar(kind, content, all_of(content >= least, content < limit))


def _absolute(number: Term) -> Term:
    return z3.If(number < 0, -number, number)


# Numbers and times.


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


@_model("double", "int|uint|double")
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
    _model(_name, "int int")(partial(_on_integers, "int", _compute))
    _model(_name, "uint uint")(partial(_on_integers, "uint", _compute))
    _model(_name, f"double {_FINITE}", "int double")(partial(_on_doubles, _compute))
_model("+", "timestamp duration", "duration timestamp")(partial(_on_integers, "timestamp", operator.add))
_model("+", "duration duration")(partial(_on_integers, "duration", operator.add))
_model("-", "timestamp duration")(partial(_on_integers, "timestamp", operator.sub))
_model("-", "timestamp timestamp", "duration duration")(partial(_on_integers, "duration", operator.sub))


def _quotient(left: Term, right: Term) -> Term:
    size = _absolute(left) / _absolute(right)
    return z3.If((left < 0) == (right < 0), size, -size)


@_model("/", "int int")
def _divide_integers(problem: Problem, left: Case, right: Case) -> Value:
    return _within("int", _quotient(left.content, right.content)).where(right.content != 0)


@_model("%", "int int")
def _remainder(problem: Problem, left: Case, right: Case) -> Value:
    overflows = all_of(right.content == -1, negate(_within("int", -left.content).ok))
    rest = left.content - right.content * _quotient(left.content, right.content)
    return _within("int", rest).where(all_of(right.content != 0, negate(overflows)))


@_model("/", f"double {_FINITE}", "int double")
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


_model("-", "int|double|nonfinite")(partial(_on_number, operator.neg))
_model("math.abs", "int|double|nonfinite")(partial(_on_number, _absolute))
_model("math.floor", "double")(partial(_on_number, _floor))
_model("math.ceil", "double")(partial(_on_number, lambda number: -_floor(-number)))


@_model("int", "double")
def _truncate(problem: Problem, number: Case) -> Value:
    size = _absolute(number.content)
    return scalar("int", z3.If(number.content < 0, -z3.ToInt(size), z3.ToInt(size)), size < 2**63)


@_model("int", "int")
@_model("string", "string")
@_model("timestamp", "timestamp")
@_model("duration", "duration")
@_model("dyn", "|".join(EVERY_KIND))
def _unchanged(problem: Problem, value: Case) -> Value:
    return value.alone


@_model("type", "|".join(EVERY_KIND))
def _type(problem: Problem, value: Case) -> Value:
    return constant(problem, TypeValue[value.cel_kind])


def _order(compare: Callable[[Term, Term], Formula], problem: Problem, left: Case, right: Case) -> Value:
    if "nonfinite" in (left.kind, right.kind):
        signs = [case.content if case.kind == "nonfinite" else z3.IntVal(0) for case in (left, right)]
        is_ordered = all_of(*[case.content != 0 for case in (left, right) if case.kind == "nonfinite"])
        return boolean(compare(*signs), is_ordered)
    if left.kind != right.kind:
        return boolean(compare(as_real(left.content), as_real(right.content)))
    return boolean(compare(left.content, right.content))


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


def _swapped(model: Model, problem: Problem, left: Case, right: Case) -> Value:
    return model(problem, right, left)


for _name, _compare in (("<", operator.lt), ("<=", operator.le), (">", operator.gt), (">=", operator.ge)):
    _numbers = "|".join(NUMBERS)
    _model(_name, f"{_numbers} {_numbers}", "timestamp timestamp", "duration duration")(partial(_order, _compare))
    _ascending = partial(_order_strings, "=" in _name)
    _model(_name, "string string")(_ascending if "<" in _name else partial(_swapped, _ascending))


def _finite_entries(items: Case) -> list[Entry]:
    segments = items.content.segments()
    if not all(isinstance(segment, Entry) for segment in segments):
        raise Unsupported
    return list(segments)


def _extreme(comparison: str, problem: Problem, items: Case) -> Value:
    entries = _finite_entries(items)
    best = ERROR
    for entry in entries:
        number = Value(tuple(entry.value.of(*NUMBERS)))
        is_better = any_of(negate(best.ok), call(problem, comparison, [number, best]).is_true)
        best = choose(all_of(entry.guard, is_better), number, best)
    are_numbers = all_of(*[implies(entry.guard, entry.value.has_kind(*NUMBERS)) for entry in entries])
    has_nan = any_of(*[all_of(entry.guard, equal(problem, entry.value, entry.value).is_false) for entry in entries])
    return choose(has_nan, scalar("nonfinite", z3.IntVal(0)), best).where(are_numbers)


_model("math.greatest", "list")(partial(_extreme, ">"))
_model("math.least", "list")(partial(_extreme, "<"))


@_model(".sum", "list")
def _sum(problem: Problem, items: Case) -> Value:
    if problem.is_proof:
        return unknown(problem, ".sum", [items], NUMBERS)
    total = constant(problem, 0)
    for entry in _finite_entries(items):
        total = choose(entry.guard, call(problem, "+", [total, entry.value]), total)
    return total


def _clock_part(unit: int, offset: int, period: int, problem: Problem, time: Case) -> Value:
    return scalar("int", (time.content / unit + offset) % period)


_model(".getHours", "timestamp")(partial(_clock_part, UNITS["h"], 0, 24))
_model(".getMinutes", "timestamp")(partial(_clock_part, UNITS["m"], 0, 60))
_model(".getDayOfWeek", "timestamp")(partial(_clock_part, 24 * UNITS["h"], 4, 7))  # 1970 began on a Thursday


# Strings and containers.


def _require_proof(problem: Problem) -> None:
    """Leave an operation to `vocabulary`, unless the problem has real strings."""
    if not problem.is_proof:
        raise Unsupported


@_model("size .size", "string|list|map")
def _size(problem: Problem, value: Case) -> Value:
    size: Value = (
        scalar("int", patterns.length(problem, value.content)) if value.kind == "string" else value.content.size()
    )
    return size


@_model("+", "list list")
def _join_lists(problem: Problem, left: Case, right: Case) -> Value:
    return Built(problem, "list", [*left.content.segments(), *right.content.segments()]).value


@_model("+", "string string")
def _join_strings(problem: Problem, left: Case, right: Case) -> Value:
    if not problem.is_proof:
        joined = problem.symbol("join", problem.string_sort, left.content, right.content)
        return problem.noted("+", [left, right], scalar("string", joined))
    return scalar("string", z3.Concat(left.content, right.content))


def _find(template: str, test: Callable[[Term, Term], Formula], problem: Problem, whole: Case, part: Case) -> Value:
    if part.constant is NOT_CONSTANT:
        _require_proof(problem)
        return boolean(test(whole.content, part.content))
    return boolean(patterns.search(problem, whole.content, template.format(regex.escape(part.constant))))


_model(".contains", "string string")(partial(_find, "{}", z3.Contains))
_model(".startsWith", "string string")(partial(_find, "^{}", lambda whole, part: z3.PrefixOf(part, whole)))
_model(".endsWith", "string string")(partial(_find, "{}$", lambda whole, part: z3.SuffixOf(part, whole)))


@_model("matches .matches", "string string")
def _matches(problem: Problem, subject: Case, pattern: Case) -> Value:
    if pattern.constant is NOT_CONSTANT or not is_pattern(pattern.constant):
        raise Unsupported
    return boolean(patterns.search(problem, subject.content, pattern.constant))


def _change_case(name: str, change: Callable[[str], str], problem: Problem, subject: Case) -> Value:
    return problem.noted(name, [subject], scalar("string", patterns.change_case(problem, subject.content, change)))


_model(".lowerAscii", "string")(partial(_change_case, ".lowerAscii", str.lower))
_model(".upperAscii", "string")(partial(_change_case, ".upperAscii", str.upper))


@_model(".substring", "string int", "string int int")
def _substring(problem: Problem, whole: Case, start: Case, end: Case | None = None) -> Value:
    _require_proof(problem)
    length = z3.Length(whole.content)
    stop = end.content if end else length
    is_within = all_of(start.content >= 0, start.content <= stop, stop <= length)
    return scalar("string", z3.SubString(whole.content, start.content, stop - start.content), is_within)


def _rewritten(problem: Problem, name: str, args: Sequence[Case], affected: str) -> Value:
    """Model a function that cannot fail, and that changes only the strings in which `affected` is found."""
    _require_proof(problem)
    subject = args[0].content
    result = problem.symbol(name, STRING, *[arg.content for arg in args])
    is_unchanged = negate(patterns.search(problem, subject, affected))
    problem.assume(implies(is_unchanged, same(result, subject)))
    return scalar("string", result)


@_model(".replace", "string string string")
def _replace(problem: Problem, whole: Case, old: Case, new: Case) -> Value:
    affected = "" if old.constant is NOT_CONSTANT else regex.escape(old.constant)
    return _rewritten(problem, ".replace", [whole, old, new], affected)


@_model(".trim", "string")
def _trim(problem: Problem, whole: Case) -> Value:
    return _rewritten(problem, ".trim", [whole], "^[^!-~]|[^!-~]$")


def _nested_test(name: str, problem: Problem, subject: Case, prefix: Case) -> Value:
    """Model `pathWithin` or `isCommand`: what is within one constant prefix is within any that this one is within."""
    result = _unmodelled(problem, name, [subject, prefix])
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


_model("pathWithin", "string string")(partial(_nested_test, "pathWithin"))
_model("isCommand", "string string")(partial(_nested_test, "isCommand"))


@_model("cameFrom", "null|string|list list map")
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


@_model("links", "string|list")
def _links(problem: Problem, value: Case) -> Value:
    """In an example, a text is either one link or has none."""
    if problem.is_proof:
        found = _unmodelled(problem, "links", [value])
        problem.assume(implies(is_readable_whole(value.alone), found.ok))
        return found
    entries = _finite_entries(value) if value.kind == "list" else [Entry(True, ERROR, value.alone)]
    links = []
    for entry in entries:
        for text in entry.value.of("string"):
            is_link = patterns.search(problem, text.content, r"^https://example\.com$")
            links.append(Entry(all_of(entry.guard, text.guard, is_link), ERROR, text.alone))
    return Built(problem, "list", links).value
