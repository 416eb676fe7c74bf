"""The strings of an example. The solver is slow to invent text, so it only chooses among numbers that stand for it.

A negative number is a word from a list, which is made from the rules' constants and patterns. Any other is a plain
name that no rule mentions, or the result of joining two strings. Each function of one string is run on every word.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import z3

from policyengine.authoring.diff import regex
from policyengine.authoring.diff.containers import constant, equal
from policyengine.authoring.diff.problem import Application, Problem
from policyengine.authoring.diff.signatures import value_signature
from policyengine.authoring.diff.terms import INT, Formula, Term, all_of, any_of, evaluate, implies, negate, same
from policyengine.authoring.diff.values import Value
from policyengine.cel import NOT_CONSTANT, CelError
from policyengine.cel.functions import FUNCTIONS

_PLAIN_NAMES = 100  # `x00` to `x99`; the results of joins come after them
_PLAIN = "x00"
_MAX_SAMPLES = 700  # for one function
_MAX_LENGTH = 100_000  # of a word that is made to be too long
_FAILS: Any = object()

_Function = tuple[str, tuple[Any, ...]]  # a name and the arguments, with NOT_CONSTANT for the string


def define_strings(problem: Problem) -> None:
    """Complete the list of words, and state what each call on strings returns. Call it once the goal is built."""
    by_function: dict[Hashable, list[Application]] = defaultdict(list)
    for application in problem.applications:
        if [arg.kind for arg in application.args if arg.constant is NOT_CONSTANT] == ["string"]:
            by_function[value_signature(_function(application))].append(application)
    joins = [each for each in problem.applications if each.name == "+" and each.args[0].kind == "string"]
    groups = [group for group in by_function.values() if group[0].name != "+"]
    _choose_words(problem, [_function(group[0]) for group in groups], joins)

    codes = {word: problem.text(word) for word in list(problem.words)}
    for string in problem.strings:
        problem.assume(string >= -len(codes))
    for group in groups:
        _tabulate(problem, group, codes)
    for join in joins:
        _define_join(problem, join, codes)
    problem.prefer(all_of(*map(_joins_plain_names, joins)))
    for name, args, result in problem.applications:
        if [arg.kind for arg in args if arg.constant is NOT_CONSTANT] == ["string", "string"] and name != "+":
            _relate(problem, name, args[0].content, args[1].content, result, codes)


def decoder(problem: Problem, model: Any) -> Callable[[Term], str]:
    """Return a function from a string's term to its text in a model."""
    words = list(problem.words)
    joins = {
        evaluate(model, result.cases[0].content): args
        for name, args, result in problem.applications
        if name == "+" and args[0].kind == "string"
    }

    def decode(string: Term) -> str:
        code = evaluate(model, string)
        if code in joins and code >= 0:
            return "".join(decode(arg.content) for arg in joins[code])
        return words[-code - 1] if -len(words) <= code < 0 else f"x{code:02}"

    return decode


def _function(application: Application) -> _Function:
    return application.name, tuple(arg.constant for arg in application.args)


def _run(function: _Function, word: str) -> Any:
    name, args = function
    try:
        return FUNCTIONS[name].call(*[word if arg is NOT_CONSTANT else arg for arg in args])
    except CelError:
        return _FAILS


def _choose_words(problem: Problem, functions: list[_Function], joins: list[Application]) -> None:
    """Add one sample for each way in which the functions can judge a string, and what they and joins make of it."""
    constants = list(problem.words)
    samples = [word for function in functions for word in list(_samples(function, problem, constants))[:_MAX_SAMPLES]]
    if any(name in ("<", "<=") for name, _, _ in problem.applications):
        words = constants + samples
    else:
        by_results: dict[Hashable, str] = {}
        for word in [_PLAIN, *sorted(dict.fromkeys(samples), key=len)]:
            by_results.setdefault(_behaviour(functions, word, constants), word)
        words = constants + list(by_results.values())[1:]
    separators = [arg.constant for join in joins for arg in join.args if arg.constant not in (NOT_CONSTANT, "")]
    for separator in dict.fromkeys(separators):
        words += [piece for word in words if separator in word for piece in _pieces(word, separator)]
    for _ in range(2):
        results = [_run(function, word) for word in dict.fromkeys([_PLAIN, *words]) for function in functions]
        words += [result for result in results if type(result) is str and result != _PLAIN]
    for word in dict.fromkeys(words):
        problem.text(word)


def _behaviour(functions: list[_Function], word: str, constants: list[str], depth: int = 1) -> Hashable:
    found: list[Hashable] = [word if word in constants else None]
    for function in functions:
        result = _run(function, word)
        if type(result) is str:
            found.append(None if result == word or not depth else _behaviour(functions, result, constants, depth - 1))
        else:
            found.append(repr(result) if function[0] != "size" or not word.strip("x") else bool(result))
    return tuple(found)


def _pieces(word: str, separator: str) -> Iterator[str]:
    for before, _, after in (word.partition(separator), word.rpartition(separator)):
        yield from (before, before + separator, separator + after, after)


def _samples(function: _Function, problem: Problem, constants: Iterable[str]) -> Iterator[str]:
    """Yield strings that are likely to get different results from a function."""
    name, args = function
    words = [word for word in (*args, *constants) if type(word) is str and word.isprintable() and word]
    match name:
        case "matches" if type(args[1]) is str:
            for sample in ["\u0661", "\n", *regex.samples(args[1])]:
                yield from (sample, f"x{sample}", f"{sample}x", sample.upper(), f"x/{sample}", f"{sample}\n")
                yield sample.lower().replace("s", "\u017f").replace("k", "\u212a")  # `(?i)` takes these for s and k
        case ".lowerAscii" | ".upperAscii":
            yield from (word.swapcase() for word in [*words, "x"])
        case ".trim":
            yield from (f" {word}" for word in [*words, "x"])
        case ".replace":
            yield from (f"{word}x{args[1]}xx" for word in ["", *words])
        case "size":
            sizes = [size for size in (1, *problem.constants) if type(size) is int and 0 < size < _MAX_LENGTH]
            yield from ("x" * (size + step) for size in sizes for step in (-1, 0, 1))
        case "pathWithin":
            folders = [word.rstrip("/") for word in words if " " not in word]
            yield from (*[f"{folder}/x" for folder in folders], *folders, "/x", "x")
        case "urlHost":
            hosts = [word.strip(".") for word in words if word.replace(".", "").replace("-", "").isalnum()]
            yield from (f"https://{start}{host}" for host in ["test", *hosts] for start in ("example.", "", "x"))
            yield from (f"{scheme}://example.{host}" for host in hosts for scheme in ("ftp", "xhttps"))
            yield from (f"https://example.{host}.test" for host in hosts)
        case "isCommand":
            yield from (*words, *[f"{word} x" for word in words])
        case "timestamp":
            zones = ["Z", *[word for word in words if word[0] in "+-"]]
            yield from (f"{day}T00:00:00{zone}" for day in ("2020-01-01", "2100-01-01") for zone in zones)
        case "duration":
            yield from ("1s", "1h", "10000h")
        case "int" | "double":
            numbers = [number for number in (0, *problem.constants) if type(number) is not str]
            yield from (str(number + step) for number in numbers for step in (-1, 0, 1))


def _tabulate(problem: Problem, applications: list[Application], codes: dict[str, Term]) -> None:
    """State the result of one function for each word. Any other string gets that of a plain name."""
    function = _function(applications[0])
    usual = _run(function, _PLAIN)
    unusual: dict[str, tuple[Any, list[Term]]] = {}
    for word, code in codes.items():
        result = _run(function, word)
        if repr(result) != repr(word if usual == _PLAIN else usual):
            unusual.setdefault(repr(result), (result, []))[1].append(code)
    for _, args, value in applications:
        [subject] = [arg for arg in args if arg.constant is NOT_CONSTANT]
        tests = []
        for result, words in unusual.values():
            tests.append(any_of(*[same(subject.content, code) for code in words]))
            problem.assume(implies(tests[-1], _is(problem, value, result)))
        is_usual = equal(problem, value, subject.alone).is_true if usual == _PLAIN else _is(problem, value, usual)
        problem.assume(any_of(*tests, is_usual))


def _is(problem: Problem, value: Value, result: Any) -> Formula:
    if result is _FAILS:
        return negate(value.ok)
    return equal(problem, value, constant(problem, result)).is_true if result == result else value.ok


def _define_join(problem: Problem, join: Application, codes: dict[str, Term]) -> None:
    """A join is a word that its operands make up, or else a new string that no other operands give."""
    left, right = (arg.content for arg in join.args)
    result = join.result.cases[0].content
    prefix, suffix = (arg.constant for arg in join.args)
    ways = []
    for word, code in codes.items():
        for at in range(len(word) + 1) if len(word) < 200 else ():
            start, end = word[:at], word[at:]
            if start in codes and end in codes and prefix in (NOT_CONSTANT, start) and suffix in (NOT_CONSTANT, end):
                ways.append(all_of(same(left, codes[start]), same(right, codes[end])))
                problem.assume(implies(ways[-1], same(result, code)))
    is_new = all_of(result >= _PLAIN_NAMES, result > left, result > right)
    operands = same(problem.symbol("left", INT, result), left), same(problem.symbol("right", INT, result), right)
    problem.assume(any_of(*ways, all_of(is_new, *operands)))


def _joins_plain_names(join: Application) -> Formula:
    """Return when a join is a word, or is made of plain names, so that functions treat it as one."""
    are_plain = all_of(*[arg.content >= 0 for arg in join.args if arg.constant is NOT_CONSTANT])
    return any_of(join.result.cases[0].content < 0, are_plain)


def _relate(problem: Problem, name: str, left: Term, right: Term, result: Value, codes: dict[str, Term]) -> None:
    """State the order of two strings. For any other test of two, guess that it holds only if they are equal."""
    if name not in ("<", "<="):
        problem.prefer(implies(result.has_kind("bool"), same(result.is_true, same(left, right))))
        return
    ranks = {word: rank * _PLAIN_NAMES for rank, word in enumerate(sorted({*codes, _PLAIN}))}
    one, other = problem.symbol("rank", INT, left), problem.symbol("rank", INT, right)
    for string, rank in ((left, one), (right, other)):
        problem.assume(implies(string >= 0, rank == ranks[_PLAIN] + z3.If(string < _PLAIN_NAMES, string, 0)))
        problem.assume(all_of(*[implies(same(string, code), rank == ranks[word]) for word, code in codes.items()]))
    problem.assume(same(result.is_true, one < other if name == "<" else one <= other))
