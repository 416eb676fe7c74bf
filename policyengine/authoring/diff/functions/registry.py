"""The table of models of CEL's functions. One that has no model is an unknown function of its arguments."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from policyengine.authoring.diff.containers import constant
from policyengine.authoring.diff.inputs import EVERY_KIND, unknown
from policyengine.authoring.diff.problem import Problem
from policyengine.authoring.diff.schemas import Schema, schema_of
from policyengine.authoring.diff.segments import Entry
from policyengine.authoring.diff.terms import Unsupported, all_of
from policyengine.authoring.diff.values import ERROR, Case, Value, merge
from policyengine.cel import DYN, NOT_CONSTANT, CelError, Type
from policyengine.cel.functions import FUNCTIONS

Model = Callable[..., Value]  # takes the problem and a case of each argument; may raise `Unsupported`

_MODELS: dict[tuple[str, ...], Model] = {}
# Functions whose result is known to depend on their arguments alone. Any other may differ between layers.
_PURE = {"pathWithin", "urlHost", "isCommand", "timestamp", "duration", "string", "int", "double", ".split", ".sum"}


def call(problem: Problem, name: str, args: Sequence[Value], layer: str = "", result: Type = DYN) -> Value:
    """Evaluate a function. Arguments that fit none of its overloads are an error. `result` is the checked type."""
    results = []
    for cases in product(*[arg.cases for arg in args]):
        if tuple(case.cel_kind for case in cases) in FUNCTIONS[name].overloads:
            problem.count_operation()
            results.append(_apply(problem, name, cases, layer, result).where(all_of(*[case.guard for case in cases])))
    return merge(results)


def _apply(problem: Problem, name: str, args: Sequence[Case], layer: str, result: Type) -> Value:
    known = _MODELS.get((name, *[arg.kind for arg in args]))
    if (known or name in _PURE) and all(arg.constant is not NOT_CONSTANT for arg in args):
        return run(problem, name, [arg.constant for arg in args])
    if known:
        with suppress(Unsupported):
            return known(problem, *args)
    return unmodelled(problem, name, args, "" if known or name in _PURE else layer, result)


def run(problem: Problem, name: str, args: Sequence[Any]) -> Value:
    """Call the real function."""
    try:
        return constant(problem, FUNCTIONS[name].call(*args))
    except CelError:
        return ERROR


def unmodelled(problem: Problem, name: str, args: Sequence[Case], layer: Hashable = "", checked: Type = DYN) -> Value:
    """Return a result of which only the kind is known, and that equal arguments give equal results."""
    declared = FUNCTIONS[name].overloads[tuple(arg.cel_kind for arg in args)].result
    kinds = {"double": ["double", "nonfinite"], "strings": ["list"]}.get(declared, [declared])
    schema = Schema.of({"items": {"type": "string"}}) if declared == "strings" else None
    if declared == "list" and checked.item.shape:  # records, as `commands` gives
        schema = Schema.of(schema_of(checked))
    result = unknown(problem, (name, layer), args, kinds if kinds[0] in EVERY_KIND else EVERY_KIND, schema)
    return problem.noted(name, args, result)


def model(names: str, *signatures: str) -> Callable[[Model], Model]:
    """Register a model for these functions. In a signature such as `string int|double`, a bar separates kinds."""

    def register(function: Model) -> Model:
        for name, signature in product(names.split(), signatures):
            for kinds in product(*[parameter.split("|") for parameter in signature.split()]):
                _MODELS[name, *kinds] = function
        return function

    return register


def require_proof(problem: Problem) -> None:
    """Leave an operation to `vocabulary`, unless the problem has real strings."""
    if not problem.is_proof:
        raise Unsupported


def finite_entries(items: Case) -> list[Entry]:
    """Return the entries of a list, or raise `Unsupported` if it may have any number of them."""
    segments = items.content.segments()
    if not all(isinstance(segment, Entry) for segment in segments):
        raise Unsupported
    return list(segments)
