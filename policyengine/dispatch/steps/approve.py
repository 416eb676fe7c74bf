"""`approve`: human-in-the-loop approval. These steps find the record that covers a call, and write nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from policyengine._json import digest
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.caller import UNMARKED
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.request import Request
from policyengine.dispatch.runtime import micros
from policyengine.dispatch.steps import Step, observe
from policyengine.dispatch.steps.idempotency import answer_repeat
from policyengine.dispatch.verdicts import Deny, NeedsApproval, Verdict
from policyengine.policy.model import ToolRules
from policyengine.policy.sections import Approve
from policyengine.store import Sql, approvals, keys
from policyengine.store.approvals import ApprovalRecord


class UseApproval(NamedTuple):
    """The record that the call uses up when it runs."""

    record: ApprovalRecord


class Resumed(NamedTuple):
    """The record that the call resumes, which was still open when it was read."""

    record: ApprovalRecord


def compile_step(rules: ToolRules) -> Step | None:
    """Return the step that checks whether a call has the approvals that it needs."""
    return check if rules.has(Approve) else None


def check(call: Activation, effects: Effects) -> Verdict | None:
    """Return a verdict unless every rule that asks has been approved."""
    rules = call.rules.of(Approve)
    observe(rules, "approve", call, effects)
    asking = [rule for rule in rules if not rule.observe and call.evaluate(rule, rule.when)]
    records = []
    if asking or _may_have_asked(call):
        call.request.caller.confirm()
        records = on_topic(call, call.request.caller.runtime.store)
    for record in records:
        if _still_rejects(call, record):
            return _rejected(record)
    candidates = bound(call, records)
    if not asking:  # an approval that is no longer needed is still used up, so that `resume` cannot run it again
        if candidates and not call.request.resumes:
            effects.append(UseApproval(candidates[0]))
        return None
    covering = [record for record in candidates if _covers(call, asking, record)]
    found = covering[-1] if covering else None
    if found and found.status == "approved":
        effects.append(UseApproval(found))
        return None
    names = [rule.name for rule in asking]
    waiting = [name for name in names if found and name in found.waiting_on] or names
    messages = [call.evaluate(rule, rule.message) for rule in asking if rule.message]
    return NeedsApproval(
        rule=waiting[0],
        message="\n".join(messages) or f"{call.request.tool} needs approval.",
        rules=names,
        timeout=min(micros(rule.timeout) for rule in asking),
        record=found,
        outdated=[record.id for record in candidates if record not in covering],
    )


def check_resumed(call: Activation, effects: Effects) -> Verdict | None:
    """Return a verdict unless the record that the call resumes is still open. A call resumes at most once."""
    request = call.request
    assert request.resumes
    runtime = request.caller.runtime
    request.caller.confirm()
    record = approvals.get(runtime.store, request.policy.name, request.resumes.id)
    status = record.status_at(runtime.now()) if record else "expired"
    rule = request.resumes.rules[0]
    if record is None or status in ("expired", "withdrawn"):
        return Deny(rule, f"The request for approval is {status}, so the call did not run.")
    if status == "rejected":
        return _rejected(record)
    if status == "used":
        first = keys.get(runtime.store, request.policy.name, record.key or "")
        if first and first.digest == record.digest:  # a failure frees the key for other calls
            return answer_repeat(call, first, rule)
        return Deny(rule, "The approval has been used. Nothing was run again.")
    effects.append(Resumed(record))
    return None


def approval_of(effects: Effects) -> ApprovalRecord | None:
    """Return the record that a call uses up: the one that approves it, or else the one that it resumes."""
    found = effects.one(UseApproval) or effects.one(Resumed)
    return found.record if found else None


def resolve_ticket(call: Activation) -> Request | None:
    """Return the call as a resumption, if an earlier one with the same ticket left a record."""
    request = call.request
    if request.resumes or not request.ticket or not call.rules.has(Approve):
        return None
    record = approvals.get(request.caller.runtime.store, request.policy.name, ticket_id(call))
    return request.resuming(record) if record else None


def accepts(call: Activation, rule: Approve, by: str, groups: list[str], ignored: frozenset[str]) -> bool:
    """Return whether a rule's `by` accepts this person. `ignored` is left out of `call.digest`. Raises `RuleError`."""
    names = call.bind(approver={"id": by, "groups": groups}, call=call.call_fields(ignored))
    return rule.by is None or call.evaluate(rule, rule.by, names)


def topic(call: Activation) -> str:
    """Hash what a rejection covers: the session, the tool and `call.digest`."""
    caller = call.request.caller
    return digest([caller.key, caller.user, call.request.tool, call.digest(call.ignored)])[:40]


def binding(call: Activation) -> str:
    """Hash what an approval covers: the schema, the exact arguments and the restriction."""
    restriction = sorted({tuple(items) for items in original_restriction(call.request)})
    return digest([call.rules.tool.fingerprint, call.sent, restriction])


def ticket_id(call: Activation) -> str:
    """Return the id of the record that the call's ticket names."""
    request = call.request
    caller = request.caller
    return digest([caller.key, caller.user, request.ticket, request.tool, call.sent, request.restriction])[:24]


def original_restriction(request: Request) -> Sequence[Sequence[str]]:
    """Return the restriction under which the call was first made."""
    return request.resumes.restriction if request.resumes else request.restriction


def on_topic(call: Activation, sql: Sql) -> list[ApprovalRecord]:
    """Return the open records and the rejections that have the call's topic."""
    return approvals.on_topic(sql, call.request.policy.name, topic(call), call.request.caller.runtime.now())


def bound(call: Activation, records: list[ApprovalRecord]) -> list[ApprovalRecord]:
    """Return the open records that are for exactly this call."""
    if not records:  # the usual case, and the binding hashes every argument
        return []
    expected = binding(call)
    return [record for record in records if record.is_open and record.binding == expected]


def _may_have_asked(call: Activation) -> bool:
    """Return whether a rule that does not ask now could have asked about this call before. That answer still stands."""
    if all(rule.observe for rule in call.rules.of(Approve)):
        return False
    return bool(call.ignored) or not call.rules.reads.isdisjoint(("state", "facts", "now"))


def _covers(call: Activation, asking: list[Approve], record: ApprovalRecord) -> bool:
    """Return whether the record asks all that the policy now asks, and was answered by people whom it now accepts."""
    if record.status == "pending":
        return all(rule.name in record.rules for rule in asking)

    def is_approved(rule: Approve) -> bool:
        answers = [answer for answer in record.answers if rule.name in answer["rules"]]
        return any(accepts(call, rule, answer["by"], answer["groups"], call.ignored) for answer in answers)

    return all(map(is_approved, asking))


def _still_rejects(call: Activation, record: ApprovalRecord) -> bool:
    """Return whether a rejection holds: until the next request, or for its rule's timeout if none are marked."""
    if record.status != "rejected":
        return False
    caller = call.request.caller
    within_timeout = caller.runtime.now() < record.updated + record.expires - record.created
    if not caller.marks_requests:
        return within_timeout
    request = call.user_request()
    return request in (record.request, record.rejected_in) and (within_timeout or not request.startswith(UNMARKED))


def _rejected(record: ApprovalRecord) -> Deny:
    answer = record.answers[-1]
    comment = f" Their comment: {answer['comment']}" if answer["comment"] else ""
    return Deny(answer["rules"][0], f"A person declined this call. Do not ask again.{comment}", approval=record.id)
