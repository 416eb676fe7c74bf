"""`idempotency`: a call claims its key before the handler runs, and repeats are answered from the key's record."""

from __future__ import annotations

import uuid
from typing import NamedTuple

from policyengine.dispatch.activation import Activation
from policyengine.dispatch.codec import identity
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.runtime import micros, moment
from policyengine.dispatch.steps import Step
from policyengine.dispatch.verdicts import Deny, Duplicate, RuleError, Verdict, Wait
from policyengine.policy.model import ToolRules
from policyengine.policy.sections import Idempotency
from policyengine.store import Sql, keys
from policyengine.store.keys import KeyRecord

# Seconds that a repeat waits for the first call. Sized for an ordinary API call; past it the repeat is `pending`.
WAIT_TIMEOUT = 5.0


class Claim(NamedTuple):
    """The key that a call must claim before it runs."""

    key: str
    digest: str
    ttl: int
    rule: Idempotency | None  # None for the key that makes an approved call run once


class Retry(NamedTuple):
    """The call repeats one whose outcome is unknown, with the same injected key."""

    record: KeyRecord


def compile_step(rules: ToolRules) -> Step | None:
    """Return the step that computes a call's key and answers a repeat."""
    return _check if rules.has(Idempotency) else None


def _check(call: Activation, effects: Effects) -> Verdict | None:
    if not call.key_rules:
        return None
    rule, *others = call.key_rules
    if others:
        return Deny(rule.name, f"The policy is ambiguous: {others[0].name} also matches this call.")
    call.request.caller.confirm()
    claim = _claim(call, rule)
    claim = _claim_as_sent(call, rule, claim) or claim
    effects.append(claim)
    found = look_up(call, claim, call.request.caller.runtime.store)
    if isinstance(found, Retry):
        effects.append(found)
        return None
    return found


def _claim(call: Activation, rule: Idempotency) -> Claim:
    request = call.request
    context = (request.policy.name, request.tool, None if rule.shared else request.caller.user)
    key = call.evaluate(rule, lambda names: identity("key", rule.key(names), *context))
    return Claim(key, call.digest(rule.ignore), micros(rule.ttl), rule)


def _claim_as_sent(call: Activation, rule: Idempotency, usual: Claim) -> Claim | None:
    """Find a record that release 0.1.0 keyed on the arguments as the model sent them."""
    as_sent = call.as_sent()
    if as_sent is None:
        return None
    try:
        claim = _claim(as_sent, rule)
    except RuleError:  # so nothing was stored under it
        return None
    if claim == usual:
        return None
    runtime = call.request.caller.runtime
    record = keys.get(runtime.store, call.request.policy.name, claim.key)
    return claim if record and record.digest == claim.digest and record.status_at(runtime.now()) else None


def look_up(call: Activation, claim: Claim, sql: Sql) -> Verdict | Retry | None:
    """Read a key's record and return what it means for this call. None means that the key is free."""
    rule, caller = claim.rule, call.request.caller
    record = keys.get(sql, call.request.policy.name, claim.key) if rule else None
    if rule is None or record is None:
        return None
    status = record.status_at(caller.runtime.now())
    if status is None:
        return None
    if record.digest != claim.digest:
        return Deny(rule.name, "An earlier call had the same idempotency key but other arguments.")
    can_retry = rule.retry and record.attempt and record.attempt.injected and record.user == caller.user
    if status == "unknown" and can_retry:
        return Retry(record)
    return answer_repeat(call, record, rule.name)


def check_again(call: Activation, effects: Effects) -> Verdict | None:
    """Look up the call's key once more, if it has one."""
    claim = effects.one(Claim)
    found = look_up(call, claim, call.request.caller.runtime.store) if claim else None
    return None if isinstance(found, Retry) else found


def answer_repeat(call: Activation, record: KeyRecord, rule: str) -> Duplicate | Wait:
    """Return the verdict on a call that repeats the one in `record`."""
    caller = call.request.caller
    runtime = caller.runtime

    def has_ended() -> bool:
        latest = keys.get(runtime.store, call.request.policy.name, record.id)
        return latest is None or latest.status_at(runtime.now()) != "running"

    match record.status_at(runtime.now()):
        case "running":
            message = "The same call is still running, so it was not started again. Ask again shortly for its result."
            return Wait(rule, message, WAIT_TIMEOUT, has_ended, "duplicate")
        case "unknown":
            message = (
                "The same call was made before and may have taken effect. It was not run again: a person must check."
            )
            return Duplicate(rule, message, "unknown")
    when = f"{moment(record.updated):%Y-%m-%d %H:%M:%S} UTC"
    message = f"Duplicate: the same call has already succeeded, at {when}, so it was not run again."
    return Duplicate(rule, message, "duplicate", record.result if record.user == caller.user else None, record.notes)


def injected_key(claim: Claim, retry: Retry | None) -> str | None:
    """Return the key to give the backend. A retry keeps the first attempt's."""
    if retry and retry.record.attempt:
        return retry.record.attempt.injected
    return str(uuid.uuid4()) if claim.rule and claim.rule.inject else None


def injected_arguments(call: Activation, record: KeyRecord | None) -> dict[str, str]:
    """Return the hidden arguments. The backend may require them even where no rule matched, so those get a new key."""
    values = {name: str(uuid.uuid4()) for name in call.rules.tool.hidden}
    for rule in call.key_rules:
        if rule.inject and record and record.attempt and record.attempt.injected:
            values[rule.inject] = record.attempt.injected
    return values
