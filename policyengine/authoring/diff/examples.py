"""Searches for a call that satisfies a goal, and that the real engine confirms."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from copy import deepcopy
from itertools import islice
from typing import Any

from policyengine import cel
from policyengine._json import leaves
from policyengine.authoring.diff import functions, variants
from policyengine.authoring.diff.containers import constant, equal
from policyengine.authoring.diff.problem import SIZE, UNTRANSLATABLE, Application, Problem
from policyengine.authoring.diff.results import Example
from policyengine.authoring.diff.rules import CheckedRule, unique_nodes
from policyengine.authoring.diff.terms import Formula, Unsupported, all_of, evaluate, implies, negate
from policyengine.authoring.diff.values import Case
from policyengine.authoring.diff.variants import Inputs
from policyengine.authoring.diff.vocabulary import decoder, define_strings
from policyengine.cel.times import duration_of, timestamp_at

# The longest lists to try, in turn.
BOUNDS = (2, 4, 7)
# At each bound: how often the solver is corrected about a function, and how many near misses the engine judges.
_MAX_CORRECTIONS = 6
_MAX_VARIANTS = 1500

# Returns how the real engine judges an example if that shows what is sought, and otherwise None.
Confirm = Callable[[Example], Hashable | None]

_CORRECTED_KINDS = ("int", "double", "bool", "timestamp", "duration")
_UNREAD: Any = object()


def find_example(
    build: Callable[[Problem], Formula], confirm: Confirm, constants: list[Any], bounds: Iterable[int] = BOUNDS
) -> Example | None:
    """Return a small example that `confirm` accepts. `build` states the goal, and `constants` are values to try."""
    texts = [value for value in constants if type(value) is str]

    def outcome(inputs: Inputs) -> Hashable | None:
        return confirm(example_of(inputs))

    for bound in bounds:
        problem = Problem(bound, constants)
        try:
            goal = build(problem)
            define_strings(problem)
            candidates = _candidates(problem, goal, outcome)
        except UNTRANSLATABLE:
            return None
        if found := _confirmed(candidates, outcome, constants):
            return example_of(variants.simplest(found, outcome, texts))
        if candidates or problem.is_too_hard or not problem.is_truncated:
            break  # longer lists help only where short ones are shown to have no answer
    return None


def any_inputs(build: Callable[[Problem], Formula], constants: list[Any]) -> Inputs | None:
    """Return the solver's first answer to a goal, which the real engine has not confirmed."""
    problem = Problem(BOUNDS[0], constants)
    with suppress(*UNTRANSLATABLE):
        goal = build(problem)
        define_strings(problem)
        model = problem.solve(goal)
        return None if model is None else _inputs(problem, model)
    return None


def constants_in(
    rules: Iterable[CheckedRule], schemas: Iterable[Any], conditions: Iterable[cel.Checked] = ()
) -> list[Any]:
    """Return the numbers and strings that the rules, schemas and conditions mention, each once."""
    trees = list(conditions)
    trees += [tree for rule in rules for each in (rule, *rule.exceptions) for tree in each.trees.values()]
    values = [node.value for node in unique_nodes(tree.tree for tree in trees) if node.kind == "const"]
    found = leaves([*values, *map(_limits, schemas)], with_keys=True)
    return list(dict.fromkeys(value for value in found if type(value) in (str, int, float)))


def _limits(schema: Any) -> list[Any]:
    """Return the bounds and the listed values in a schema."""
    if isinstance(schema, list):
        return list(map(_limits, schema))
    if not isinstance(schema, dict):
        return [schema] if type(schema) in (int, float) else []
    return [value if keyword in ("enum", "const") else _limits(value) for keyword, value in schema.items()]


def _candidates(problem: Problem, goal: Formula, outcome: Callable[[Inputs], Hashable | None]) -> list[Inputs]:
    """Return the solver's answers, as it is corrected about the functions, up to one that is confirmed."""
    candidates = []
    for _ in range(_MAX_CORRECTIONS):
        model = problem.solve(goal)
        if model is None:
            break
        candidates.append(_inputs(problem, model))
        if outcome(candidates[-1]) or not _correct(problem, model):
            break
    return candidates


def _confirmed(
    candidates: list[Inputs], outcome: Callable[[Inputs], Hashable | None], constants: list[Any]
) -> Inputs | None:
    """Return the last candidate, or a variant of the first or the last, if one is confirmed."""
    if candidates and outcome(candidates[-1]):
        return candidates[-1]
    for candidate in candidates[:1] + candidates[1:][-1:]:
        for variant in islice(variants.nearby(candidate, constants), _MAX_VARIANTS):
            if outcome(variant):
                return variant
    return None


def _learn(problem: Problem, application: Application, values: list[Any]) -> Formula:
    """Record what a function returns for these values, and return when they are its arguments."""
    pairs = zip(application.args, values, strict=True)
    has_values = all_of(*[equal(problem, arg.alone, constant(problem, value)).is_true for arg, value in pairs])
    problem.assume(implies(has_values, _is_correct(problem, application, values)))
    return has_values


def _is_correct(problem: Problem, application: Application, values: list[Any]) -> Formula:
    actual = functions.run(problem, application.name, values)
    return equal(problem, application.result, actual).is_true if actual.cases else negate(application.result.ok)


def _correct(problem: Problem, model: Any) -> bool:
    """Rule out the wrong results that a model gives to functions. Returns whether there were any."""
    corrected = False
    for application in list(problem.applications):
        if application.result.of("string") or any(
            arg.kind not in _CORRECTED_KINDS and arg.constant is cel.NOT_CONSTANT for arg in application.args
        ):
            continue
        with suppress(Unsupported, cel.CelError):
            values = [
                _content(model, arg) if arg.constant is cel.NOT_CONSTANT else arg.constant for arg in application.args
            ]
            if not evaluate(model, _is_correct(problem, application, values)):
                problem.prefer(_learn(problem, application, values))
                corrected = True
    return corrected


def _content(model: Any, case: Case) -> Any:
    """Return a case's value in a model. A list's items and a map's entries are filled in by later reads."""
    match case.kind:
        case "null":
            return None
        case "map":
            return {}
        case "list":
            return [_UNREAD] * evaluate(model, SIZE(case.content.ref))
        case "timestamp":
            return timestamp_at(evaluate(model, case.content))
        case "duration":
            return duration_of(evaluate(model, case.content))
    return evaluate(model, case.content)


def _inputs(problem: Problem, model: Any) -> Inputs:
    """Build the values that a model gives to the parts of the input that were read."""
    inputs: Inputs = {"args": {}}
    decode = decoder(problem, model)

    def content(case: Case) -> Any:
        return decode(case.content) if case.kind == "string" else _content(model, case)

    for path, reached, value in problem.reads:
        if not evaluate(model, reached):
            continue
        *parents, last = [step if isinstance(step, str) else content(step) for step in path]
        # Two reads may disagree. The engine is the judge.
        with suppress(LookupError, TypeError, ValueError, cel.CelError):
            owner = inputs.setdefault(parents[0], {}) if parents else inputs
            for step in parents[1:]:
                owner = owner[step]
            if (owner.get(last, _UNREAD) if isinstance(owner, dict) else owner[last]) is _UNREAD:
                [case] = [case for case in value.cases if evaluate(model, case.guard)]
                owner[last] = content(case)
    filled: Inputs = _filled(inputs)
    return filled


def _filled(value: Any) -> Any:
    """Give each list item that no rule read the value of the one before it."""
    if isinstance(value, dict):
        return {key: _filled(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items: list[Any] = []
    for item in value:
        items.append(_filled(item) if item is not _UNREAD else deepcopy(items[-1]) if items else "x")
    return items


def example_of(inputs: Inputs) -> Example:
    """Return the example that these inputs describe."""
    session = inputs.get("session", {})
    state: dict[str, Any] = {}
    assumes: dict[str, Any] = {}
    for root, values in inputs.items():
        prefix, slash, name = root.rpartition("/")
        if name == "state":
            state |= {prefix + slash + key: value for key, value in values.items()}
        elif name in ("session", "call", "sources"):
            others = {key: value for key, value in values.items() if name != "session" or key not in ("user", "scopes")}
            assumes |= {
                f"{root}.{key}": sorted(value) if type(value) is dict else value for key, value in others.items()
            }
    scopes = sorted(session.get("scopes", ()))
    return Example(
        inputs["args"], session.get("user"), scopes, inputs.get("facts", {}), state, inputs.get("now"), assumes
    )
