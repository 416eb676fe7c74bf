"""The order of the checks. Nothing here has an effect: `decide` stops after it, and `call` goes on to commit."""

from __future__ import annotations

from functools import partial

from policyengine._json import NotJson, as_object, copies
from policyengine.dispatch import approvals, idempotency, leases, limits
from policyengine.dispatch.call import Call, RuleError
from policyengine.dispatch.types import ALLOW, Decision
from policyengine.errors import PolicyEngineError
from policyengine.policy.model import always
from policyengine.policy.sections import Approve, Audit, Capture, Defer, Deny, Failure, Scope

_decision = partial(tuple.__new__, Decision)  # `Decision(...)` at half the cost, for the commonest refusal
_BUSY = Decision("deny", "state", "Another call in this session is still running, so this one was not. Try it again.")


def judge(call: Call) -> Decision:
    """Each step gives a decision, or None to go on. A tool with only scopes and deny rules skips the other steps."""
    try:
        refusal = (
            call.refusal
            or _arguments(call)
            or (call.restriction and _restrict(call))
            or _scopes(call)
            or (
                (call.rules.sections.keys() - {Defer, Scope, Deny} or call.resumes)
                and (_repeat(call) or _take_turn(call))
            )
            or _deny(call)
            or (call.is_new and (limits.check(call) or _state(call) or loggable(call) or approvals.check(call)))
        )
        if refusal and call.is_new:
            return _overtaken(call) or refusal
        return refusal or ALLOW
    except RuleError as error:
        return error.decision
    except (PolicyEngineError, ValueError, RecursionError) as error:
        return unavailable(error)


def unavailable(error: Exception, rule: str = "store") -> Decision:
    if not isinstance(error, PolicyEngineError):  # a value that no hash or record can hold, such as 5,000 digits
        return Decision("deny", "schema", f"The arguments cannot be processed ({type(error).__name__}).")
    return Decision("deny", rule, f"The call was not run, because {error}.")


def busy(call: Call, decision: Decision) -> Decision:
    """A rule that could not read `state` for want of the session lock has decided nothing."""
    return _BUSY if call.ready and decision.effect != "duplicate" else decision


def _overtaken(call: Call) -> Decision | None:
    """An equal call may have got in since the key was looked up, and be what used the limit or the approval."""
    spent = call.resumes and approvals.check_resumed(call)
    return spent or idempotency.repeat(call, call.caller.runtime.store)


def _arguments(call: Call) -> Decision | None:
    try:
        call.rules = rules = call.policy.rules[call.name]
    except KeyError:
        reason = call.policy.quarantined.get(call.name)
        message = "The tool is out of service until its definition is mended." if reason else "There is no such tool."
        return Decision("deny", "unknown_tool", message)
    try:
        arguments = call.arguments
        call.sent, seen, _ = copies(arguments if type(arguments) is dict else as_object(arguments))
    except NotJson as error:
        return Decision("deny", "schema", f"The arguments are refused: {error}.")
    if not rules.tool.is_valid(seen):
        return Decision("deny", "schema", f"The arguments do not fit the schema: {rules.tool.problem(seen)}")
    call["args"] = rules.tool.defaults | seen if rules.tool.defaults else seen
    return None


def _restrict(call: Call) -> Decision | None:
    if all(call.name in call.policy.select(items) for items in call.restriction):
        return None
    return Decision("deny", "restrict", f"{call.name} is not among the tools allowed for this task.")


def _scopes(call: Call) -> Decision | None:
    """Every scope that might be held is evaluated, so that an error denies whatever the others say."""
    held, covered = call.caller.scopes, False
    try:
        for rule in call.rules.of(Scope):
            if rule.id in held:
                covered = rule.when is always or rule.when(call) or covered
            elif rule.granted:
                covered = (rule.when(call) and rule.granted(call)) or covered
    except Exception as error:
        raise RuleError(rule, error) from error
    if covered:
        return None
    needed = " or ".join([rule.id for rule in call.rules.of(Scope)])
    detail = f"It takes {needed}." if needed else "The policy has none for this tool."
    return Decision("deny", "scopes", f"The session holds no scope that covers this call. {detail}")


def _repeat(call: Call) -> Decision | None:
    """Answer from the record of the approval that the call resumes, or of its idempotency key."""
    resumed = (call.resumes or (call.rules.of(Approve) and call.ticket)) and approvals.check_resumed(call)
    answer = resumed or idempotency.check(call)
    call.is_new = not answer
    return answer


def _state(call: Call) -> Decision | None:
    """An error in what a `state` rule can work out beforehand denies the call."""
    return call["state"].prepare(call.rules.of(Capture)) if call.rules.of(Capture) else None


def _take_turn(call: Call) -> Decision | None:
    """Reading `state` takes the session lock by itself, but the rules that follow the handler cannot wait for it."""
    needed = call.rules.has(Capture) or (call.rules.has(Failure) and "state" in call.rules.reads)
    return _BUSY if needed and not leases.take(call) else None


def _deny(call: Call) -> Decision | None:
    """A rule that is true outranks one that errs; otherwise the first by id is reported."""
    denial = failure = None
    for rule in call.rules.of(Deny):
        try:
            if (denial and not rule.observe) or not rule.when(call):
                continue
        except Exception as error:
            if not rule.observe:
                failure = failure or RuleError(rule, error).decision
                continue
        if rule.observe:
            call.observe(rule, "deny")
        else:
            denial = _decision(("deny", rule.name, call.explain(rule, "The policy does not allow this call.")))
    return denial or failure


def loggable(call: Call) -> Decision | None:
    """Work out which arguments the log may hold."""
    if not call.rules.of(Audit):
        return None
    try:
        named = [rule.args for rule in call.matching(call.rules.of(Audit))]
    except RuleError as error:
        return error.decision
    call.logged = None if None in named else frozenset().union(*filter(None, named))
    return None
