"""Decides whether a person's answer to a stored request would count, and why not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from policyengine.dispatch import quorum, terms
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.approval_types import Eligibility, Refusal
from policyengine.dispatch.verdicts import RuleError
from policyengine.policy.sections import Approve
from policyengine.store.approvals import ApprovalRecord, StoredAnswer, Terms

# For a rule that release 0.1.0 asked for, and that this process's policy lacks.
_ANYONE = Terms(quorum=1, role="", description=None, condition=None, by=None, by_digest="", facts={}, remember=None)


class Approver(NamedTuple):
    """A person, as one request's rules see them."""

    name: str
    groups: list[str]
    accepted_by: list[str]  # the rules whose `by` accepts them
    is_barred_as_requester: bool
    terms: dict[str, Terms]


def assess(call: Activation, record: ApprovalRecord, by: str, groups: Sequence[str]) -> Approver:
    """Evaluate each rule's `by` for one person. The worker that runs the call does so again. Raises `RuleError`."""
    asked = [rule for rule in call.rules.of(Approve) if rule.name in record.rules]
    refusing = _refusing(call, asked, record, by, groups)
    accepted_by = [name for name in record.rules if all(rule.name != name for rule in refusing)]
    is_barred = quorum.person(by) == quorum.person(record.user) and any(
        terms.accepts_stranger(call, rule, groups, record) for rule in refusing
    )
    required = record.terms
    if not required:
        roles = terms.roles(call, asked, record)
        required = dict.fromkeys(record.rules, _ANYONE)
        required |= {rule.name: terms.terms_of(call, rule, roles[rule.name], record) for rule in asked}
    return Approver(by, list(groups), accepted_by, is_barred, required)


def _refusing(
    call: Activation, rules: Sequence[Approve], record: ApprovalRecord, by: str, groups: Sequence[str]
) -> list[Approve]:
    """Return the rules that do not accept a person. A `by` that errs refuses them, and raises if no other accepts."""
    refusing = []
    errors = []
    for rule in rules:
        try:
            if terms.accepts(call, rule, by, groups, record):
                continue
        except RuleError as error:  # as `facts.limits[approver.id]` does, for someone who answers for another rule
            errors.append(error)
        refusing.append(rule)
    if errors and len(refusing) == len(rules):
        raise errors[0]
    return refusing


def with_approval(record: ApprovalRecord, approver: Approver, answer: StoredAnswer) -> ApprovalRecord:
    """Return the record with one more approval counted. It is approved if no rule lacks any."""
    answers = quorum.count([*record.answers, answer], approver.terms, record.roles_taken)
    record = replace(record, terms=approver.terms, answers=answers)
    return record if record.waiting_on else replace(record, status="approved")


def answer_of(approver: Approver, approved: bool, comment: str = "") -> StoredAnswer:
    """Return a person's answer in its stored form, before it is counted."""
    rules = approver.accepted_by
    return StoredAnswer(approved=approved, by=approver.name, groups=approver.groups, comment=comment, rules=rules)


def judge(record: ApprovalRecord, approver: Approver) -> Eligibility:
    """Return what a person may do with a pending record."""
    before = quorum.count(record.answers, approver.terms, record.roles_taken)
    after = with_approval(record, approver, answer_of(approver, True)).answers
    if quorum.missing(after, approver.terms) < quorum.missing(before, approver.terms):
        may_remember = any(approver.terms[rule]["remember"] for rule in approver.accepted_by)
        return Eligibility(may_approve=True, may_reject=True, may_remember=may_remember)
    waiting = replace(record, terms=approver.terms, answers=before).waiting_on
    refusal, cause = _why_not(record, approver, waiting)
    reason = f"{approver.name} may not answer for {', '.join(waiting)}: {cause}"
    return Eligibility(may_reject=bool(approver.accepted_by), refusal=refusal, reason=reason)


def _why_not(record: ApprovalRecord, approver: Approver, waiting: list[str]) -> tuple[Refusal, str]:
    name = quorum.person(approver.name)
    if any(quorum.person(answer["by"]) == name for answer in record.answers):
        return "already_answered", "they have already approved, and a different person is needed"
    if name in record.roles_taken and not set(waiting).isdisjoint(approver.accepted_by):
        return "already_answered", "their remembered approval counts for another rule, and a different person is needed"
    if approver.is_barred_as_requester:
        return "not_eligible", "they made this call, so someone else must approve it"
    conditions = " and ".join(f"`{approver.terms[rule]['by']}`" for rule in waiting)
    groups = f"their groups are {', '.join(approver.groups)}" if approver.groups else "they are in no group"
    return "not_eligible", f"an approver must meet {conditions}, and {groups}"
