"""Changes to approval records. Each is logged within its transaction, and rolled back if it cannot be."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from msgspec import structs

from policyengine.dispatch.activation import Activation
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.runtime import Runtime, unique_id
from policyengine.dispatch.steps import approve
from policyengine.dispatch.steps.idempotency import Claim
from policyengine.dispatch.verdicts import NeedsApproval
from policyengine.policy.sections import Approve
from policyengine.store import Sql, approvals
from policyengine.store.approvals import ApprovalRecord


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
    """Withdraw a record, if it is open."""
    record = approvals.get(sql, runtime.policy.name, id)
    if record and record.is_open:
        save(runtime, sql, replace(record, status="withdrawn"))


def save(runtime: Runtime, sql: Sql, record: ApprovalRecord, **details: Any) -> ApprovalRecord:
    """Write a record and log the change."""
    record = replace(record, updated=runtime.now())
    approvals.put(sql, runtime.policy.name, record)
    fields = {name: getattr(record, name) for name in ("session", "user", "request", "tool", "call")}
    fields |= {"approval": record.id, "status": record.status, "rule": record.rules[0], **details}
    runtime.audit.write("approval", runtime.policy.digest, fields)
    return record


def is_unchanged(runtime: Runtime, sql: Sql, record: ApprovalRecord) -> bool:
    """Return whether nobody has used or answered a record since it was read, and it has not expired."""
    latest = approvals.get(sql, runtime.policy.name, record.id)
    return latest is not None and latest.status_at(runtime.now()) == record.status


def use(call: Activation, sql: Sql, record: ApprovalRecord, claim: Claim) -> None:
    """Use up a record. Resuming it again is answered from the claimed key."""
    used = replace(record, status="used", key=claim.key, digest=claim.digest, used_by=call.request.id)
    approvals.put(sql, call.request.policy.name, used)


def undo_use(call: Activation, sql: Sql, record: ApprovalRecord) -> None:
    """Restore a record that was used by a call that then did not run."""
    latest = approvals.get(sql, call.request.policy.name, record.id)
    if latest and latest.used_by == call.request.id:
        approvals.put(sql, call.request.policy.name, record)


def use_for_duplicate(call: Activation, effects: Effects) -> None:
    """Use up the open records of a call that its key has answered. They could run it again once the key expires."""
    runtime = call.request.caller.runtime
    resumes = call.request.resumes
    claim = effects.one(Claim)
    if claim is None or not (resumes or call.rules.has(Approve)):
        return
    records = approve.bound(call, approve.on_topic(call, runtime.store))
    for topic, id in {(record.topic, record.id) for record in (*records, resumes) if record}:
        with runtime.store.transaction(topic) as sql:
            latest = approvals.get(sql, runtime.policy.name, id)
            if latest and latest.is_open:
                use(call, sql, latest, claim)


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
    )
