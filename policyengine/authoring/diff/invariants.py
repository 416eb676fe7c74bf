"""Checks the `invariants` of test files. Importing this module does not need z3."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime

from policyengine import cel
from policyengine.authoring.diff.extra import require_z3, start_of_day
from policyengine.authoring.diff.results import InvariantResult
from policyengine.errors import PolicyError
from policyengine.policy import Node, Policy
from policyengine.policy.expression import read_expression
from policyengine.policy.fields import DISPATCH
from policyengine.policy.source import ReadError, Source
from policyengine.policy.spellings import unmatchable_constants


def check_invariant(
    policy: Policy, tools: Sequence[str], when: Node | None, expect: Collection[str], now: datetime | None = None
) -> InvariantResult:
    """Check that each valid call to these tools for which `when` is true is `ok`, `pending` or `denied`, as expected.

    It must hold at every time from the day of `now` on. Raises PolicyError if `when` does not fit the tools, and
    PolicyEngineError if z3 is not installed.
    """
    conditions = _check_condition(policy, tools, when or Node(True, Source("(default)"), 0, 0))
    with require_z3("Checking an invariant"):
        from policyengine.authoring.diff.guarantees import check_tools

        return check_tools(policy, conditions, expect, start_of_day(now))


def _check_condition(policy: Policy, tools: Sequence[str], when: Node) -> dict[str, cel.Checked]:
    """Type-check the condition for each tool, as the `when` of one of the policy's own rules would be."""
    try:
        expression = read_expression(when)
    except ReadError as error:
        raise PolicyError([error.finding]) from None
    checked = policy.checked
    envs = {name: checked.document.symbols.env(checked.symbols[name], DISPATCH) for name in sorted(tools)}
    conditions = {
        name: cel.check(expression.tree, _with_tool(env, policy, name), cel.BOOL) for name, env in envs.items()
    }
    findings = [problem.origin.finding(problem) for problem in cel.merge(conditions.values())]
    findings += [each for name in conditions for each in unmatchable_constants(conditions[name], policy.tools[name])]
    if errors := {finding for finding in findings if finding.severity == "error"}:
        raise PolicyError(sorted(errors))
    return conditions


def _with_tool(env: cel.Env, policy: Policy, name: str) -> cel.Env:
    """Make `tool` a constant. The compiler leaves that out for a policy that never mentions it."""
    return replace(env, constants={**env.constants, "tool": policy.checked.symbols[name].constant})
