"""At most once for a key: claim it before the handler runs, settle it after, and answer repeats from the record."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field
from typing import Any

from policyengine._json import digest
from policyengine.dispatch.call import Call
from policyengine.dispatch.caller import micros
from policyengine.dispatch.codec import identity
from policyengine.dispatch.types import Decision
from policyengine.policy.sections import Idempotency
from policyengine.store import Sql, keys

# Seconds that a repeat waits for the first call. Sized for an ordinary API call; past it the repeat is `pending`.
PATIENCE = 5.0


@dataclass(slots=True)
class Claim:
    key: str
    ttl: int
    rule: Idempotency | None = None  # None for the key that makes an approved call run once
    digest: str = ""
    retries: keys.Row | None = None  # the record of an unknown outcome that this call runs again
    body: dict[str, Any] = field(default_factory=dict)


def check(call: Call) -> Decision | None:
    rules = call.rules.of(Idempotency)
    if not rules:
        return None
    if len(rules) == 1:  # lets the rule's own `when` read `call.digest`
        call.ignored = rules[0].ignore
    matched = call.matching(rules)
    call.pop("call", None)
    call.ignored = matched[0].ignore if matched else frozenset()
    if not matched:
        return None
    rule = matched[0]
    if len(matched) > 1:
        return Decision("deny", rule.name, f"The policy is at fault: {matched[1].name} matches this call too.")
    if not call.caller.verified:
        call.current_request()
    context = (call.policy.name, call.name, None if rule.shared else call.caller.user)
    key = call.value(rule, lambda names: identity("key", rule.key(names), *context))
    call.claim = Claim(key, micros(rule.ttl), rule, call.digest())
    return repeat(call, call.caller.runtime.store)


def repeat(call: Call, sql: Sql) -> Decision | None:
    """Answer from the key's record, if there is one that settles the matter."""
    claim = call.claim
    if claim is None or claim.rule is None:
        return None
    rule, row = claim.rule, keys.get(sql, claim.key)
    status = row and row.status_at(call.caller.runtime.now())
    claim.retries = None
    if row is None or status is None:
        return None
    if row.body["digest"] != claim.digest:
        return Decision("deny", rule.name, "An earlier call had the same idempotency key but other arguments.")
    if status == "unknown" and rule.retry and row.body["injected"] and row.body["user"] == call.caller.user:
        claim.retries = row
        return None
    return answer(call, row, rule.name)


def answer(call: Call, row: keys.Row, rule: str) -> Decision:
    runtime = call.caller.runtime
    match row.status_at(runtime.now()):
        case "running":

            def over() -> bool:
                latest = keys.get(runtime.store, row.id)
                return latest is None or latest.status_at(runtime.now()) != "running"

            call.wait_for(over, PATIENCE)
            message = "The same call is still running, so it was not started again. Ask again shortly for its result."
        case "unknown":
            call.status = "unknown"
            message = (
                "The same call was made before and may have taken effect. It was not run again: a person must check."
            )
        case _:
            call.status = "duplicate"
            call.result = row.body["result"] if row.body["user"] == call.caller.user else None
            message = "Duplicate: the same call has already succeeded, so it was not run again."
    return Decision("duplicate", rule, message)


def claim_approval(call: Call, approval: str) -> None:
    """Give an approved call a key if no rule does, so that resuming it twice has a record to answer from."""
    if call.claim is None:
        call.claim = Claim(digest(["approval", approval])[:40], micros(call.caller.runtime.retention))


def claim(call: Call, sql: Sql, claim: Claim, reserved: list[Any]) -> None:
    runtime, rule = call.caller.runtime, claim.rule
    earlier = claim.retries.body if claim.retries else {}
    claim.body = {
        **call.fields(),
        "rule": rule.name if rule else call.asks[0].name if call.asks else None,
        "digest": claim.digest,
        "args": call.sent,
        "ttl": claim.ttl,
        "injected": earlier.get("injected") or (str(uuid.uuid4()) if rule and rule.inject else None),
        "reserved": earlier.get("reserved", []) + reserved,
    }
    now = runtime.now()
    keys.put(
        sql, call.policy.name, keys.Row(claim.key, "running", call.id, now + micros(runtime.lease), now, claim.body)
    )


def injected(call: Call) -> dict[str, str]:
    """The hidden arguments. The backend may require them even where no rule matched; a fresh key is then right."""
    values = {name: str(uuid.uuid4()) for name in call.rules.tool.hidden}
    if call.claim and call.claim.rule and call.claim.rule.inject:
        values[call.claim.rule.inject] = call.claim.body["injected"]
    return values


def done(key: str, owner: str, body: dict[str, Any], result: Any, now: int) -> keys.Row:
    """The record of a success, less what only an operator would have needed."""
    kept = {"user": body["user"], "digest": body["digest"], "result": result}
    return keys.Row(key, "done", owner, now + body["ttl"], now, kept)
