"""`approve`: human-in-the-loop approval. These steps find the record that covers a call, and write nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from policyengine._json import digest
from policyengine.dispatch import quorum, remembered, terms
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.caller import UNMARKED
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.request import Request
from policyengine.dispatch.runtime import micros
from policyengine.dispatch.steps import Step, applies, observe
from policyengine.dispatch.steps.idempotency import answer_repeat
from policyengine.dispatch.verdicts import Deny, NeedsApproval, Verdict
from policyengine.policy.model import ToolRules, layered
from policyengine.policy.sections import Approve
from policyengine.store import Sql, approvals, keys
from policyengine.store.approvals import ApprovalRecord, StoredAnswer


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
    """Return a verdict unless every rule that matches has been approved, for this call or by a remembered answer."""
    rules = call.rules.of(Approve)
    observe(rules, "approve", call, effects)
    matching = [rule for rule in rules if not rule.observe and _applies(rule, call, effects)]
    records = []
    if matching or _may_have_asked(call):
        call.request.caller.confirm()
        records = on_topic(call, call.request.caller.runtime.store)
    for record in records:
        if _still_rejects(call, record):
            return _rejected(record)
    resumed = effects.one(Resumed)
    if resumed and all(record.id != resumed.record.id for record in records):  # another release may hash it differently
        records.append(resumed.record)
    candidates = bound(call, records)
    roles = terms.roles(call, matching)
    recalled, roles_taken = remembered.recall(call, matching, roles, {record.id for record in candidates})
    effects.extend(recalled)
    asking = [rule for rule in matching if all(rule.name != one.rule for one in recalled)]
    if not asking:  # an approval that is no longer needed is still used up, so that `resume` cannot run it again
        if candidates and not call.request.resumes:
            effects.append(UseApproval(candidates[0]))
        return None
    current = [record for record in candidates if _asks_the_same(asking, record)]
    covering = [
        record
        for record in current
        if record.status == "pending" or _holds(call, matching, asking, roles_taken, record)
    ]
    found = covering[-1] if covering else None
    if found and found.status == "approved":
        effects.append(UseApproval(found))
        return None
    if found is None:
        for rule in asking:
            _require_facts(call, rule)
    names = [rule.name for rule in asking]
    waiting = [name for name in names if found and name in found.waiting_on] or names
    messages = [call.evaluate(rule, rule.message) for rule in asking if rule.message and rule.name in waiting]
    return NeedsApproval(
        rule=waiting[0],
        message="\n".join(messages) or f"{call.request.tool} needs approval.",
        rules=names,
        timeout=min(micros(rule.timeout) for rule in asking),
        record=found,
        outdated=[record.id for record in candidates if record not in covering],
        terms={} if found else {rule.name: terms.terms_of(call, rule, roles[rule.name]) for rule in asking},
        remembered=[one.rule for one in recalled],
        roles_taken=roles_taken,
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
    if record is None or status not in ("pending", "approved", "rejected", "used"):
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
    """Return the call as a resumption, if an earlier one with its ticket left a record."""
    request = call.request
    if request.resumes or not call.rules.has(Approve):
        return None
    record = approvals.get(request.caller.runtime.store, request.policy.name, ticket_id(call))
    return request.resuming(record) if record else None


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


def _applies(rule: Approve, call: Activation, effects: Effects) -> bool:
    return call.evaluate(rule, lambda _: applies(rule, call, effects))


def _require_facts(call: Activation, rule: Approve) -> None:
    """Raise `RuleError` if `by` needs a fact that the host has not supplied, since nobody could then answer."""
    name = layered(rule.layer, "facts")
    call.evaluate(rule, lambda names: [names[name][fact] for fact in sorted(rule.required_facts)])


def _may_have_asked(call: Activation) -> bool:
    """Return whether a rule that does not ask now could have asked about this call before. That answer still stands."""
    if all(rule.observe for rule in call.rules.of(Approve)):
        return False
    return bool(call.ignored) or not call.rules.reads.isdisjoint(("state", "facts", "now"))


def _asks_the_same(asking: list[Approve], record: ApprovalRecord) -> bool:
    """Return whether a record asks all that the policy now asks, and holds the facts that `by` now reads."""
    for rule in asking:
        stored = record.terms.get(rule.name)
        if rule.name not in record.rules or (record.status == "pending" and record.quorum(rule.name) != rule.quorum):
            return False
        if rule.by_facts and (stored is None or stored["by_digest"] != rule.by_digest):
            return False
    return True


def _holds(
    call: Activation,
    matching: list[Approve],
    asking: list[Approve],
    roles_taken: dict[str, str],
    record: ApprovalRecord,
) -> bool:
    """Count an approved record's answers again by the current policy, whichever process or release approved it."""
    roles = terms.roles(call, matching, record)
    required = {rule.name: terms.terms_of(call, rule, roles[rule.name], record) for rule in asking}
    answers: list[StoredAnswer] = []
    for answer in record.answers:
        answered = [rule for rule in asking if rule.name in quorum.eligible_rules(answer)]
        eligible = [rule.name for rule in answered if terms.accepts(call, rule, answer["by"], answer["groups"], record)]
        answers.append({**answer, "eligible": eligible})
    return not quorum.missing(quorum.count(answers, required, roles_taken), required)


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
