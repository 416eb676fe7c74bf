"""Calls that an equal call has answered, or has got ahead of."""

from __future__ import annotations

from contextlib import suppress

from msgspec import structs

from policyengine.dispatch import approvals
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.steps import applies, approve, idempotency, labels, results
from policyengine.dispatch.verdicts import Duplicate, Verdict, Wait
from policyengine.errors import StoreError
from policyengine.policy import sections


def recheck(call: Activation, effects: Effects, verdict: Verdict) -> Verdict:
    """Look at a stopped call's records again. An equal call may have got in, and used up the limit or the approval."""
    if isinstance(verdict, Duplicate | Wait):
        return verdict
    spent = approve.check_resumed(call, Effects()) if effects.one(approve.Resumed) else None
    return spent or idempotency.check_again(call, effects) or verdict


def guard(call: Activation, effects: Effects, duplicate: Duplicate) -> Duplicate:
    """Leave out a duplicate's stored result unless every base's deny rules let the call through."""
    rules = [rule for rule in call.rules.of(sections.Deny) if rule.layer and not rule.observe]
    with suppress(Exception):
        if not any(applies(rule, call, effects) for rule in rules):
            return duplicate
    return structs.replace(duplicate, result=None)


def answer(call: Activation, effects: Effects, duplicate: Duplicate) -> Duplicate:
    """Label the session and use up the approval as if the call had run, and filter the stored result."""
    labels.mark(call, effects)
    with suppress(StoreError):  # the answer is right either way
        approvals.use_for_duplicate(call, effects)
    return results.filter_duplicate(call, duplicate, effects)
