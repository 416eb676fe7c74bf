"""`failures`: results that mean that the call failed and nothing happened."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from policyengine._results import Result
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.steps.state import StateWrites
from policyengine.policy.sections import Failure


class Match(NamedTuple):
    """A rule that matched the result, or that could not be evaluated."""

    rule: str
    errored: bool


def match(call: Activation, seen_by: Callable[[str], Result], writes: StateWrites | None) -> dict[str, Match]:
    """Return, by layer, the first rule that matches the result, or else the first that errs."""
    matches: dict[str, Match] = {}
    for rule in call.rules.of(Failure):
        earlier = matches.get(rule.layer)
        if earlier and not earlier.errored:
            continue
        try:
            state = call.state.overlaid(writes.attempts if writes else {})
            if rule.when(call.with_result(seen_by(rule.layer), state, rule.layer)):
                matches[rule.layer] = Match(rule.name, errored=False)
        except Exception:
            matches.setdefault(rule.layer, Match(rule.name, errored=True))
    return matches
