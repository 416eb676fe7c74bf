"""Proves or refutes an invariant: that every call which meets a condition has one of the expected outcomes."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from contextlib import suppress
from datetime import datetime
from typing import Any

from policyengine import cel
from policyengine._json import plain
from policyengine._text import listing
from policyengine.authoring import ANYONE
from policyengine.authoring.diff.decision import Evaluator
from policyengine.authoring.diff.examples import constants_in, find_example
from policyengine.authoring.diff.names import Call
from policyengine.authoring.diff.problem import UNTRANSLATABLE, Problem
from policyengine.authoring.diff.results import Example, InvariantResult
from policyengine.authoring.diff.rules import CheckedRule, rules_of
from policyengine.authoring.diff.terms import Formula, all_of, any_of, negate
from policyengine.authoring.diff.trial import Trial
from policyengine.policy import Policy

_STATUSES = {"allow": "ok", "approve": "pending", "deny": "denied"}


def check_tools(
    policy: Policy, conditions: dict[str, cel.Checked], expect: Collection[str], start: datetime
) -> InvariantResult:
    """Check an invariant for each tool, given its condition as checked for that tool. An example outranks a doubt."""
    with Trial(policy, start) as trial:
        claims = [_Claim(trial, tool, when, expect, start) for tool, when in conditions.items()]
        doubts = []
        for claim in claims:
            if claim.is_proved():
                continue
            if refutation := claim.refutation():
                return refutation
            doubts.append(claim.doubt())
        if doubts:
            return doubts[0]
        if all(claim.never_applies() for claim in claims):
            reason = "`when` is true of no valid call, so the invariant checks nothing; compare it with the schema"
            return InvariantResult("vacuous", reason=reason)
    return InvariantResult("proved")


class _Claim:
    """An invariant, for one tool."""

    def __init__(self, trial: Trial, name: str, when: cel.Checked, expect: Collection[str], start: datetime) -> None:
        self._trial = trial
        self._policy = trial.policy
        self._tool = trial.policy.tools[name]
        self._rules = rules_of(trial.policy, name)
        self._when = when
        self._expect = expect
        self._start = start

    def is_proved(self) -> bool:
        """Return whether no call can break the invariant."""
        problem = Problem()
        with suppress(*UNTRANSLATABLE):
            return problem.is_impossible(self._violation(problem))
        return False

    def never_applies(self) -> bool:
        """Return whether it is proved that no valid call meets the condition."""
        problem = Problem()
        with suppress(*UNTRANSLATABLE):
            return problem.is_impossible(self._applies(Evaluator(Call(problem, self._tool, self._start))))
        return False

    def refutation(self) -> InvariantResult | None:
        """Return a call that the real engine shows to break the invariant, if one is found."""
        name = self._tool.name
        constants = constants_in(self._rules.values(), [self._tool.normal], [self._when])
        example = find_example(self._violation, self._confirm, constants)
        if example is None:
            return None
        judgement = self._trial.judge(name, example)
        assert judgement
        status = _STATUSES[judgement.effect]
        cause = f" ({', '.join(judgement.rules)})" if judgement.rules else ""
        heading = f"expected {' or '.join(self._expect)}, but this call is {status}{cause}:"
        lines = [heading, example.command_line(name), *example.other_assumptions()]
        return InvariantResult("refuted", name, example.to_json() | {"status": status}, "\n".join(lines))

    def doubt(self) -> InvariantResult:
        """Say why the invariant may have been neither proved nor refuted."""
        unmodelled = [name for name, rule in self._rules.items() if self._is_unmodelled(rule)]
        cause = f"the outcome may depend on {listing(unmodelled)}" if unmodelled else "try a simpler `when`"
        reason = f"found neither a proof nor an example for {self._tool.name}; {cause}"
        return InvariantResult("unknown", self._tool.name, reason=reason)

    def _is_unmodelled(self, rule: CheckedRule) -> bool:
        may_deny = rule.section == "limits" or rule.by_may_deny
        if rule.section == "approve" and rule["message"] and "pending" not in self._expect:
            return True
        return not rule.is_understood or bool(rule["remember"]) or (may_deny and "denied" not in self._expect)

    def _applies(self, evaluator: Evaluator) -> Formula:
        assert evaluator.call.arguments  # this states what the schema requires, whether or not `when` reads it
        return evaluator.evaluate(self._policy.checked, self._tool, self._when).is_true

    def _violation(self, problem: Problem) -> Formula:
        evaluator = Evaluator(Call(problem, self._tool, self._start))
        applies = self._applies(evaluator)
        decision = evaluator.decide(self._policy, self._tool.name, self._rules.values())
        problem.avoid(decision.errs)
        unwaived = [
            all_of(asks, negate(evaluator.is_waived(self._rules[name]))) for name, asks in decision.asks.items()
        ]
        may_be_stopped = problem.is_proof and any_of(*decision.may_be_stopped.values())
        possible = {
            "ok": all_of(decision.permits, negate(any_of(*unwaived))),
            "pending": all_of(decision.permits, any_of(*decision.asks.values())),
            "denied": any_of(negate(decision.permits), may_be_stopped),
        }
        return all_of(applies, any_of(*[when for status, when in possible.items() if status not in self._expect]))

    def _confirm(self, example: Example) -> Hashable | None:
        judgement = self._trial.judge(self._tool.name, example)
        if judgement is None or judgement.rules == ("schema",) or _STATUSES[judgement.effect] in self._expect:
            return None
        with suppress(Exception):  # a condition that errs does not hold
            return judgement if cel.lower(self._when, boolean=True)(self._names(example)) else None
        return None

    def _names(self, example: Example) -> dict[str, Any]:
        """Return what the condition reads, as the engine would give it to a rule."""
        tool, declared = self._tool, self._policy.facts
        args = plain(example.args)
        assumed = self._trial.assumed(example)
        defaults = {name: fact.default for name, fact in declared.items() if fact.has_default}
        facts = defaults | {name: plain(value) for name, value in example.facts.items() if name in declared}
        session = {"user": example.user or ANYONE, "scopes": example.scopes, "labels": []}
        return assumed | {
            "args": tool.defaults | (tool.canonical(args) if tool.canonical else args),
            "facts": {name: value for name, value in facts.items() if not declared[name].problem(value)},
            "session": session | assumed.get("session", {}),
            "call": {"seq": 1} | assumed.get("call", {}),
            "now": example.now or self._start,
        }
