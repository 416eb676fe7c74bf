"""Approval from the call's side: finding the record that covers it, asking for one, and using it up."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from policyengine._json import digest
from policyengine.dispatch import idempotency
from policyengine.dispatch.call import Call, RuleError
from policyengine.dispatch.caller import micros, unique_id
from policyengine.dispatch.types import Decision
from policyengine.policy.sections import Approve
from policyengine.store import Sql, approvals, keys
from policyengine.store.approvals import Row


def check(call: Call) -> Decision | None:
    if not (call.rules.of(Approve) or call.resumes):
        return None
    call.asks = [rule for rule in call.rules.of(Approve) if _applies(call, rule)]
    rows = []
    if call.asks or _may_have_asked(call):
        call.current_request()
        rows = approvals.on_topic(call.caller.runtime.store, _topic(call), call.caller.runtime.now())
    if rejection := next((row for row in rows if _still_rejects(call, row)), None):
        return _declined(call, rejection)
    if not call.asks:
        # No longer needed, but using it up keeps `resume` to one run.
        call.approval = call.resumes or next(iter(_bound(call, rows)), None)
        return None
    for row in _bound(call, rows):
        if _covers(call, row):
            call.approval = row
        else:
            call.outdated += (row.id,)
    if call.approval and call.approval.status == "approved":
        return None
    messages = [call.value(rule, rule.message) for rule in call.asks if rule.message]
    return Decision("approve", call.asks[0].name, "\n".join(messages) or f"{call.name} needs approval.")


def check_resumed(call: Call) -> Decision | None:
    """A call that goes on from a record, by its id or by a ticket, can do so once and only while the record lives."""
    runtime, earlier = call.caller.runtime, call.resumes
    call.current_request()
    row = approvals.get(runtime.store, call.policy.name, earlier.id if earlier else _ticket_id(call))
    row = row or (earlier and earlier._replace(status="expired"))
    if not row:
        return None
    if not earlier:
        call.go_on_from(row)
    call.resumes, rule = row, row.body["rules"][0]
    record = keys.get(runtime.store, row.body["key"]) if row.status == "used" else None
    match row.status_at(runtime.now()):
        case "rejected":
            return _declined(call, row)
        case "used" if record and record.body["digest"] == row.body["digest"]:  # a failure frees the key for others
            return idempotency.answer(call, record, rule)
        case "used":
            return Decision("deny", rule, "The approval has been used. Nothing was run again.")
        case "expired" | "withdrawn" as status:
            return Decision("deny", rule, f"The request for approval is {status}, so the call did not run.")
    return None


def ask(call: Call, message: str) -> Row:
    """Store the question, unless an equal call has just done so."""
    caller, runtime, tool = call.caller, call.caller.runtime, call.rules.tool
    topic, now, timeout = _topic(call), runtime.now(), min(micros(rule.timeout) for rule in call.asks)
    body = {
        **call.fields(),
        "scopes": caller.names["scopes"],
        "seq": call.seq,
        "args": call.sent,
        "ignored": sorted(call.ignored),
        "server": tool.server,
        "definition": tool.definition,  # lets a process that has no tools check who may answer
        "restriction": _restriction(call),
        "binding": _binding(call),
        "rules": [rule.name for rule in call.asks],
        "message": message,
        "created": now,
        "answers": [],
        "notes": {},
    }
    with runtime.store.transaction(topic) as sql:
        for row in _bound(call, approvals.on_topic(sql, topic, now)):
            if row.id not in call.outdated:
                return row
        for id in (*call.outdated, *([call.resumes.id] if call.resumes else [])):
            withdraw(sql, call, id)
        named = call.ticket and not approvals.get(sql, call.policy.name, _ticket_id(call))
        row = Row(_ticket_id(call) if named else unique_id(), topic, "pending", now + timeout, now, body)
        change(sql, call, row)
    return row


def usable(call: Call, sql: Sql, row: Row) -> bool:
    """Inside the commit: nobody has used or answered the record since it was read, and it has not expired."""
    latest = approvals.get(sql, call.policy.name, row.id)
    return latest is not None and latest.status_at(call.caller.runtime.now()) == row.status


def use(call: Call, sql: Sql, row: Row, claim: idempotency.Claim) -> None:
    body = {**row.body, "key": claim.key, "digest": claim.digest, "used_by": call.id}
    approvals.put(sql, call.policy.name, row._replace(status="used", body=body))


def undo(call: Call, sql: Sql, row: Row) -> None:
    latest = approvals.get(sql, call.policy.name, row.id)
    if latest and latest.body.get("used_by") == call.id:
        approvals.put(sql, call.policy.name, row)


def withdraw(sql: Sql, call: Call, id: str) -> None:
    row = approvals.get(sql, call.policy.name, id)
    if row and row.status in ("pending", "approved"):
        change(sql, call, row._replace(status="withdrawn"))


def change(sql: Sql, call: Call, row: Row, **details: Any) -> None:
    """Write a record and log it. A change that cannot be logged is rolled back."""
    runtime = call.caller.runtime
    approvals.put(sql, call.policy.name, row._replace(updated=runtime.now()))
    about = {name: row.body[name] for name in ("session", "user", "request", "tool", "call")}
    fields = {**about, "approval": row.id, "status": row.status, "rule": row.body["rules"][0], **details}
    runtime.audit.write("approval", call.policy.digest, fields)


def accepts(call: Call, rule: Approve, by: str, groups: list[str]) -> bool:
    call["approver"] = {"id": by, "groups": groups}
    return rule.by is None or bool(call.value(rule, rule.by))


def _may_have_asked(call: Call) -> bool:
    """Whether a rule that does not ask now could have asked about this call before. The answer would still stand."""
    changeable = call.ignored or not call.rules.reads.isdisjoint(("state", "facts", "now"))
    return bool(changeable) and not all(rule.observe for rule in call.rules.of(Approve))


def _applies(call: Call, rule: Approve) -> bool:
    if not rule.observe:
        return bool(call.value(rule, rule.when))
    try:
        if call.value(rule, rule.when):
            call.observe(rule, "approve")
    except RuleError:
        call.observe(rule, "deny")
    return False


def _topic(call: Call) -> str:
    return digest([call.caller.key, call.caller.user, call.name, call.digest()])[:40]


def _ticket_id(call: Call) -> str:
    return digest([call.caller.key, call.caller.user, call.ticket, call.name, call.sent, call.restriction])[:24]


def _restriction(call: Call) -> Any:
    return call.resumes.body["restriction"] if call.resumes else call.restriction


def _binding(call: Call) -> str:
    return digest([call.rules.tool.fingerprint, call.sent, sorted({tuple(items) for items in _restriction(call)})])


def _bound(call: Call, rows: list[Row]) -> list[Row]:
    if not rows:  # the usual case, and the binding hashes every argument
        return []
    binding = _binding(call)
    return [row for row in rows if row.status != "rejected" and row.body["binding"] == binding]


def _covers(call: Call, row: Row) -> bool:
    """Whether the record puts every question that the policy now asks, to people whom it now accepts."""

    def agreed(rule: Approve, answer: Mapping[str, Any]) -> bool:
        return rule.name in answer["rules"] and accepts(call, rule, answer["by"], answer["groups"])

    if row.status == "pending":
        return all(rule.name in row.body["rules"] for rule in call.asks)
    return all(any(agreed(rule, answer) for answer in row.body["answers"]) for rule in call.asks)


def _still_rejects(call: Call, row: Row) -> bool:
    if row.status != "rejected":
        return False
    if call.caller.marks_requests:
        return call.request in (row.body["request"], row.body["rejected_in"])
    timeout: int = row.expires - row.body["created"]
    return call.caller.runtime.now() < row.updated + timeout


def _declined(call: Call, row: Row) -> Decision:
    call.approval, answer = row, row.body["answers"][-1]
    comment = f" Their comment: {answer['comment']}" if answer["comment"] else ""
    return Decision("deny", answer["rules"][0], f"A person declined this call. Do not ask again.{comment}")
