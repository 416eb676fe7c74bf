"""`scopes`: a call needs one scope that covers it and that the session holds."""

from __future__ import annotations

from functools import partial

from policyengine.dispatch.activation import Activation
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.steps import Step
from policyengine.dispatch.verdicts import Deny
from policyengine.policy.model import ToolRules, always
from policyengine.policy.sections import Scope


def compile_step(rules: ToolRules) -> Step | None:
    """Return the check of a tool's scopes, or None if everyone holds one."""
    scopes = rules.of(Scope)
    ids = [scope.id for scope in scopes]
    message = f"Missing required scope: {' or '.join(ids)}." if ids else "No scope in the policy covers this tool."
    missing = Deny.constant("scopes", message)

    def check_held(call: Activation, effects: Effects) -> Deny | None:
        return missing if call.request.caller.scopes.isdisjoint(ids) else None

    def check_each(call: Activation, effects: Effects) -> Deny | None:
        """Evaluate every scope that might be held, so that an error denies whatever the others say."""
        held = call.request.caller.scopes
        covered = False
        for scope in scopes:
            might_be_held = scope.id in held or scope.granted is not None
            if might_be_held and call.evaluate(scope, scope.when):
                covered |= call.evaluate(scope, partial(scope.is_held, held))
        return None if covered else missing

    if any(scope.when is not always or scope.granted not in (None, always) for scope in scopes):
        return check_each
    return None if any(scope.granted for scope in scopes) else check_held
