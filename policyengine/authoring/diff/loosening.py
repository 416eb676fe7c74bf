"""States when a change permits a call more than before, and proves that it never does."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from policyengine.authoring.diff.changes import ToolChange
from policyengine.authoring.diff.problem import LONG_PROOF_BUDGET, PROOF_BUDGET, UNTRANSLATABLE, Problem
from policyengine.authoring.diff.terms import Formula, all_of, any_of, negate


def is_proved(tool: ToolChange, quickly: bool = False) -> bool:
    """Return whether the rules that the solver models permit no call more than before.

    A quick proof is an outline that skips the unchanged `approve` rules. Large rules get only that, for longer.
    Unchanged rules can only stop more calls, so a proof without them holds with them. It is tried last, in case they
    have used up the solver's budget.
    """
    if quickly or tool.is_large:
        budget = LONG_PROOF_BUDGET if tool.is_large else PROOF_BUDGET
        return _never_loosens(tool, Problem(outline=True), tool.unchanged("approve"), budget)
    if _never_loosens(tool, Problem(), (), PROOF_BUDGET):
        return True
    unchanged = tool.unchanged("deny", "approve")
    return bool(unchanged) and _never_loosens(tool, Problem(), unchanged, PROOF_BUDGET)


def _never_loosens(tool: ToolChange, problem: Problem, left_out: Collection[str], budget: int) -> bool:
    with suppress(*UNTRANSLATABLE):
        return problem.is_impossible(loosening(tool, problem, left_out), budget)
    return False


def loosening(tool: ToolChange, problem: Problem, left_out: Collection[str] = ()) -> Formula:
    """Return when the new policy lets a call through that the old one denied, or asks for fewer approvals."""
    evaluator = tool.evaluator(problem)
    assert evaluator.call.arguments  # an example needs its required arguments, whether or not a rule reads them
    new, old = (
        evaluator.decide(policy, tool.name, [rule for name, rule in rules.items() if name not in left_out])
        for policy, rules in ((tool.new, tool.new_rules), (tool.old, tool.old_rules))
    )
    lost = [
        all_of(asked, *[negate(new.asks.get(substitute, False)) for substitute in tool.substitutes[name]])
        for name, asked in old.asks.items()
    ]
    # A proof is tried only if the sections that stop a call are no looser, so what they stopped is still stopped.
    was_stopped = False if problem.is_proof else old.stopped
    problem.avoid(old.errs)
    return all_of(new.permits, any_of(old.denied, was_stopped, *lost))
