"""Changes to approval records. Each is logged within its transaction, and rolled back if it cannot be."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec import structs

from policyengine.dispatch import remembered
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.endings import Ending
from policyengine.dispatch.runtime import Runtime, unique_id
from policyengine.dispatch.steps import approve
from policyengine.dispatch.steps.idempotency import Claim
from policyengine.dispatch.verdicts import NeedsApproval
from policyengine.policy.sections import Approve
from policyengine.store import Sql, approvals
from policyengine.store.approvals import ApprovalRecord, CallOutcome

_OUTCOMES: dict[Ending, CallOutcome] = {"succeeded": "ok", "nothing happened": "failed", "unknown": "unknown"}


def ask(call: Activation, verdict: NeedsApproval) -> NeedsApproval:
    """Store the question, unless an equal call has done so. Returns the verdict with its record."""
    if verdict.record:
        return verdict
    request = call.request
    runtime = request.caller.runtime
    record = _new_record(call, verdict)
    with runtime.store.transaction(record.topic) as sql:
        for existing in approve.bound(call, approve.on_topic(call, sql)):
            if existing.id not in verdict.outdated:
                return structs.replace(verdict, record=existing)
        for id in verdict.outdated:
            withdraw(runtime, sql, id)
        if request.resumes:
            withdraw(runtime, sql, request.resumes.id)
        if request.ticket and not approvals.get(sql, request.policy.name, approve.ticket_id(call)):
            record = replace(record, id=approve.ticket_id(call))
        save(runtime, sql, record)
    return structs.replace(verdict, record=record)


def withdraw(runtime: Runtime, sql: Sql, id: str) -> None:
    """Withdraw a record, if it is open, and end whatever was remembered from it."""
    record = approvals.get(sql, runtime.policy.name, id)
    if record is None:
        return
    remembered.end_for_withdrawal(sql, runtime.policy.name, record)
    if record.is_open:
        save(runtime, sql, replace(record, status="withdrawn"))


def save(runtime: Runtime, sql: Sql, record: ApprovalRecord, **details: Any) -> ApprovalRecord:
    """Write a record and log the change."""
    record = replace(record, updated=runtime.now())
    approvals.put(sql, runtime.policy.name, record)
    sql.flush()  # a write that the database refuses must not be logged
    fields = event_fields(record) | {"status": record.status, "rule": record.rules[0], **details}
    runtime.audit.write("approval", runtime.policy.digest, fields)
    return record


def event_fields(record: ApprovalRecord) -> dict[str, Any]:
    """Return the fields that name a record in an audit event."""
    fields = {name: getattr(record, name) for name in ("session", "user", "request", "tool", "call")}
    return fields | {"approval": record.id}


def is_unchanged(runtime: Runtime, sql: Sql, record: ApprovalRecord) -> bool:
    """Return whether nobody has used or answered a record since it was read, and it has not expired."""
    latest = approvals.get(sql, runtime.policy.name, record.id)
    return latest is not None and latest.status_at(runtime.now()) == record.status


def use(call: Activation, sql: Sql, record: ApprovalRecord, claim: Claim, outcome: CallOutcome = "running") -> None:
    """Use up a record. Resuming it again is answered from the claimed key."""
    used = replace(record, status="used", key=claim.key, digest=claim.digest, used_by=call.request.id, outcome=outcome)
    approvals.put(sql, call.request.policy.name, used)


def end_use(call: Activation, sql: Sql, record: ApprovalRecord, ending: Ending) -> None:
    """Record how the call that used a record ended. If it never ran, the record can be used again."""
    latest = approvals.get(sql, call.request.policy.name, record.id)
    if latest is None or latest.used_by != call.request.id or latest.outcome != "running":
        return
    if ending == "never ran":
        latest = replace(latest, status=record.status, used_by=None, key=None, digest=None, outcome=None)
    else:
        latest = replace(latest, outcome=_OUTCOMES[ending])
    approvals.put(sql, call.request.policy.name, latest)


def use_for_duplicate(call: Activation, effects: Effects) -> None:
    """Use up the open records of a call that its key has answered. They could run it again once the key expires."""
    runtime = call.request.caller.runtime
    resumes = call.request.resumes
    claim = effects.one(Claim)
    if claim is None or not (resumes or call.rules.has(Approve)):
        return
    equal = approve.bound(call, approve.on_topic(call, runtime.store))
    records = [record for record in equal if _shares_key(call, record)]
    for topic, id in {(record.topic, record.id) for record in (*records, resumes) if record}:
        with runtime.store.transaction(topic) as sql:
            latest = approvals.get(sql, runtime.policy.name, id)
            if latest and latest.is_open:
                use(call, sql, latest, claim, "duplicate")


def _shares_key(call: Activation, record: ApprovalRecord) -> bool:
    """Return whether an equal call's record has this call's key. Keys can differ by request and by `call.seq`."""
    reads = call.rules.reads
    if not reads.isdisjoint(("call.seq", "call.*")):
        return (record.request, record.seq) == (call.user_request(), call.request.seq)
    return reads.isdisjoint(("session.request", "session.*")) or record.request == call.user_request()


def _filled_in(sent: Any, filled: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each default that was filled in, at any depth, with a path such as `lines[0].quantity`."""
    if isinstance(sent, list):
        for index, item in enumerate(sent):
            yield from _filled_in(item, filled[index], f"{path}[{index}]")
    elif isinstance(sent, dict):
        for name, value in filled.items():
            inner = f"{path}.{name}" if path else name
            if name in sent:
                yield from _filled_in(sent[name], value, inner)
            else:
                yield inner, value


def _new_record(call: Activation, verdict: NeedsApproval) -> ApprovalRecord:
    request = call.request
    caller = request.caller
    now = caller.runtime.now()
    return ApprovalRecord(
        id=unique_id(),
        topic=approve.topic(call),
        status="pending",
        created=now,
        expires=now + verdict.timeout,
        updated=now,
        session=caller.id,
        user=caller.user,
        request=call.user_request(),
        tool=request.tool,
        call=request.id,
        scopes=caller.fields["scopes"],
        seq=request.seq,
        args=call.sent,
        ignored=sorted(call.ignored),
        restriction=approve.original_restriction(request),
        server=call.rules.tool.server,
        definition=call.rules.tool.definition,
        binding=approve.binding(call),
        rules=verdict.rules,
        message=verdict.message,
        terms=verdict.terms,
        defaults=dict(_filled_in(call.sent, call.rules.tool.with_defaults(call.sent))),
        remembered=verdict.remembered,
        roles_taken=verdict.roles_taken,
    )
