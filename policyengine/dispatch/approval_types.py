"""The values that `engine.approvals` takes and returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from policyengine.catalog import Tool
from policyengine.dispatch.runtime import MICROSECOND, Runtime, moment
from policyengine.store import keys
from policyengine.store.approvals import ApprovalRecord, CallOutcome, Status, StoredAnswer

Refusal = Literal["not_pending", "already_answered", "not_eligible", "errored"]

# The note that names the prompt which a record's last answer is still expected from.
DELEGATED_TO = "delegated_to"

_KEY_OUTCOMES: dict[keys.Status | None, CallOutcome] = {"done": "ok", "running": "running", "unknown": "unknown"}


@dataclass(frozen=True)
class Answer:
    """One person's approval or rejection. With `remember`, an approval also covers later calls, if the rule allows."""

    approved: bool
    by: str
    groups: Sequence[str] = ()
    comment: str = ""
    remember: bool = False
    time: datetime | None = field(default=None, compare=False)  # the queue sets it


@dataclass(frozen=True)
class Requirement:
    """What one rule requires of a call, and who has approved for it."""

    rule: str
    quorum: int
    approved_by: list[str]
    description: str | None = None
    condition: str | None = None  # the rule's `when`
    by: str | None = None
    remember_key: Any = None
    remember_for: timedelta | None = None  # None if an answer cannot be remembered


@dataclass(frozen=True)
class Approval:
    """A call that needs human approval, with the exact arguments that would run."""

    id: str
    session: str
    user: str
    request: str
    tool: str
    args: dict[str, Any]
    message: str
    status: Status
    rules: list[str]
    waiting_on: list[str]  # the rules that still lack an approval
    created: datetime
    updated: datetime
    expires: datetime
    answers: list[Answer]
    notes: dict[str, Any]
    requirements: list[Requirement] = field(default_factory=list)
    defaults: dict[str, Any] = field(default_factory=dict)  # the schema's, for the arguments that were left out
    outcome: CallOutcome | None = None  # of the call that used the approval
    resolved_by: str | None = None  # the operator who resolved an unknown outcome, at `updated`
    delegated_to: str | None = None  # the host's prompt that was left to ask, if it has not reported a yes


class Eligibility(NamedTuple):
    """What one person may do with a request. If they may not approve, `refusal` and `reason` say why."""

    may_approve: bool = False
    may_reject: bool = False
    may_remember: bool = False
    refusal: Refusal | None = None
    reason: str = ""


class ApprovalPage(NamedTuple):
    """One page of a search. Pass `after` to get the next; it is None on the last."""

    records: list[Approval]
    after: str | None


def as_public(runtime: Runtime, record: ApprovalRecord) -> Approval:
    """Return the public form of a record."""
    shared = ("id", "session", "user", "request", "tool", "args", "message", "rules", "waiting_on", "notes")
    delegated_to = record.notes.get(DELEGATED_TO)
    if delegated_to:
        record = replace(record, answers=record.answers[:-1])
    return Approval(
        **{name: getattr(record, name) for name in shared},
        status=record.status_at(runtime.now()),
        created=moment(record.created),
        updated=moment(record.updated),
        expires=moment(record.expires),
        answers=[_answer(record, answer) for answer in record.answers],
        requirements=[_requirement(record, rule) for rule in record.rules],
        defaults=_defaults(record),
        outcome=_outcome(runtime, record),
        resolved_by=record.resolved_by,
        delegated_to=delegated_to,
    )


def _answer(record: ApprovalRecord, answer: StoredAnswer) -> Answer:
    time = answer.get("time")
    if time is None and answer is record.answers[-1] and record.status not in ("withdrawn", "expired"):
        time = record.updated
    remember = answer.get("remember", False)
    when = None if time is None else moment(time)
    return Answer(answer["approved"], answer["by"], answer["groups"], answer["comment"], remember, when)


def _requirement(record: ApprovalRecord, rule: str) -> Requirement:
    approved_by = [answer["by"] for answer in record.approvals_of(rule)]
    terms = record.terms.get(rule)
    if terms is None:
        return Requirement(rule, 1, approved_by)
    remember = terms["remember"]
    return Requirement(
        rule,
        terms["quorum"],
        approved_by,
        terms["description"],
        terms["condition"],
        terms["by"],
        remember_key=remember["key"] if remember else None,
        remember_for=remember["duration"] * MICROSECOND if remember else None,
    )


def _defaults(record: ApprovalRecord) -> dict[str, Any]:
    if record.defaults is not None:
        return record.defaults
    declared = Tool.parse(record.definition, record.server).defaults
    return {name: value for name, value in declared.items() if name not in record.args}


def _outcome(runtime: Runtime, record: ApprovalRecord) -> CallOutcome | None:
    """Return how the call ended. If the record does not say, as after a crash, the call's key may."""
    if record.key is None or record.outcome not in (None, "running", "unknown"):
        return record.outcome
    key = keys.get(runtime.store, runtime.policy.name, record.key)
    status = key.status_at(runtime.now()) if key and key.digest == record.digest else None
    return _KEY_OUTCOMES.get(status, "unknown" if record.outcome else None)
