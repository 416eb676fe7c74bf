"""Warnings about comparisons that a function's range decides, such as `now.getHours() > 25`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations

from policyengine import cel
from policyengine.cel.functions.registry import Range, function_of
from policyengine.cel.tree import Typed
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.expression import Expression, finding_at


def decided_comparisons(checked: CheckedDocument, expression: Expression) -> Iterator[Finding]:
    """Warn of each comparison with a constant that has one answer for everything that a function can return."""
    for node in cel.walk(checked.check_alone(expression).tree):
        operator = function_of(node)
        if node.kind not in ("==", "in") and not (operator and operator.comparison):
            continue
        for call, constant in permutations(node.args, 2):
            function = function_of(call)
            if not function or not function.result_range or constant.kind != "const":
                continue
            results = function.result_range(call.args)
            if not results or _reads_parameter(checked, constant):
                continue
            if problem := _problem(node, constant, results):
                message = f"`{function.name.lstrip('.')}` is from {results.least} to {results.most}, so {problem}"
                yield finding_at(constant, "suspect-rule", message, results.hint, "warning")


def _problem(comparison: Typed, constant: Typed, results: Range) -> str:
    """Return what is wrong with comparing the results with a constant, or "" if the answer depends on the result."""
    values = constant.value if comparison.kind == "in" and isinstance(constant.value, list | dict) else [constant.value]
    numbers = [value for value in values if type(value) in (int, float)]
    operator = function_of(comparison)
    if not operator:  # `==` or `in`
        outside = [number for number in numbers if not results.least <= number <= results.most]
        return f"it is never {outside[0]}" if outside else ""
    if not numbers:
        return ""
    answers = {
        operator.call(*(constant.value if side is constant else end for side in comparison.args))
        for end in (results.least, results.most)
    }
    return f"this comparison is always {cel.to_text(answers.pop())}" if len(answers) == 1 else ""


def _reads_parameter(checked: CheckedDocument, constant: Typed) -> bool:
    """Return whether a constant comes from a parameter, which a deployment may set so as to switch the test off."""
    written = (node for node in cel.walk(constant.origin.tree) if constant.start <= node.start < constant.end)
    return any(node.kind == "name" and node.value in checked.document.parameters for node in written)
