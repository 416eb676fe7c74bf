"""`engine.approvals`: the queue of calls that wait for a person, from the approver's side."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from policyengine._json import plain
from policyengine._text import printable
from policyengine.audit import warn
from policyengine.catalog import Tool
from policyengine.dispatch.activation import DRY_RUN, with_arguments
from policyengine.dispatch.approvals import save, withdraw
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.executor import SyncExecutor
from policyengine.dispatch.request import Request
from policyengine.dispatch.runtime import Runtime, moment
from policyengine.dispatch.steps.approve import accepts
from policyengine.dispatch.verdicts import RuleError
from policyengine.errors import ApprovalError, PolicyEngineError
from policyengine.policy.sections import Approve
from policyengine.store import approvals, sessions
from policyengine.store.approvals import ApprovalRecord, Status, StoredAnswer


@dataclass(frozen=True)
class Answer:
    """One person's yes or no."""

    approved: bool
    by: str
    groups: Sequence[str] = ()
    comment: str = ""


@dataclass(frozen=True)
class Approval:
    """A call that needs a person's yes, with the exact arguments that would run."""

    id: str
    session: str
    user: str
    request: str
    tool: str
    args: dict[str, Any]
    message: str
    status: Status
    rules: list[str]
    waiting_on: list[str]  # the rules that still lack a yes
    created: datetime
    updated: datetime
    expires: datetime
    answers: list[Answer]
    notes: dict[str, Any]


class Approvals:
    """The queue of waiting calls, shared by every process that uses the same store and policy name."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def pending(self, limit: int | None = None, offset: int = 0) -> list[Approval]:
        """List the calls that wait for an answer, oldest first."""
        runtime = self._runtime
        records = approvals.pending(runtime.store, runtime.policy.name, runtime.now(), limit, offset)
        return [self._public(record) for record in records]

    def count(self) -> int:
        """Count the calls that wait for an answer."""
        return approvals.count_pending(self._runtime.store, self._runtime.policy.name, self._runtime.now())

    def recent(self, limit: int = 20) -> list[Approval]:
        """List the calls that were answered last, newest first."""
        records = approvals.recent(self._runtime.store, self._runtime.policy.name, limit)
        return [self._public(record) for record in records]

    def get(self, id: str) -> Approval:
        """Return one approval. Raises `ApprovalError` if there is none with this id."""
        return self._public(self._find(id))

    def approve(self, id: str, by: str, groups: Iterable[str] = (), comment: str = "") -> Approval:
        """Approve for every rule whose `by` accepts this person. The record stays pending while other rules remain."""
        return self.answer(id, Answer(True, by, _as_list(groups), comment))

    def reject(self, id: str, by: str, groups: Iterable[str] = (), comment: str = "") -> Approval:
        """Reject the call. The model reads the comment."""
        return self.answer(id, Answer(False, by, _as_list(groups), comment))

    def may_answer(self, id: str, by: str, groups: Iterable[str] = ()) -> bool:
        """Return whether this person's approval would count."""
        record = self._find(id)
        return not set(record.waiting_on).isdisjoint(self._eligible(record, by, _as_list(groups)))

    def answer(self, id: str, answer: Answer) -> Approval:
        """Record an answer. Raises `ApprovalError` if it comes too late or from the wrong person."""
        if not isinstance(answer.by, str) or not answer.by.strip() or not isinstance(answer.approved, bool):
            raise ApprovalError("an answer needs `approved`, true or false, and the approver's name in `by`")
        runtime = self._runtime
        record = self._find(id)
        groups = _as_list(answer.groups)
        eligible = self._eligible(record, answer.by, groups)
        with runtime.store.transaction(record.topic) as sql:
            record = approvals.get(sql, runtime.policy.name, id) or record
            if (status := record.status_at(runtime.now())) != "pending":
                raise ApprovalError(f"approval {id} is already {status}")
            rules = [rule for rule in eligible if not answer.approved or rule in record.waiting_on]
            if not rules:
                raise ApprovalError(f"{answer.by!r} may not answer for {', '.join(record.waiting_on)}: see `by` there")
            comment = str(answer.comment or "")
            given = StoredAnswer(approved=answer.approved, by=answer.by, groups=groups, comment=comment, rules=rules)
            record = replace(record, answers=[*record.answers, given])
            if not answer.approved:
                session = sessions.get(sql, self._caller(record).key)
                record = replace(record, status="rejected", rejected_in=session.request if session else None)
            elif not record.waiting_on:
                record = replace(record, status="approved")
            record = save(runtime, sql, record, by=answer.by, rules=rules)
        return self._public(record)

    def withdraw(self, id: str) -> None:
        """Withdraw a question whose caller has gone, so that a late approval runs nothing."""
        with self._runtime.store.transaction(self._find(id).topic) as sql:
            withdraw(self._runtime, sql, id)

    def note(self, id: str, name: str, value: Any) -> Any:
        """Store a JSON value with the record, such as where a channel announced it. Returns the earlier value."""
        runtime = self._runtime
        record = self._find(id)
        with runtime.store.transaction(record.topic) as sql:
            record = approvals.get(sql, runtime.policy.name, id) or record
            approvals.put(sql, runtime.policy.name, replace(record, notes={**record.notes, name: plain(value)}))
        return record.notes.get(name)

    def _find(self, id: str) -> ApprovalRecord:
        name = self._runtime.policy.name
        record = approvals.get(self._runtime.store, name, id)
        if record is None:
            raise ApprovalError(f"there is no approval {id!r} for the policy `{name}` in this store")
        return record

    def _public(self, record: ApprovalRecord) -> Approval:
        shared = ("id", "session", "user", "request", "tool", "args", "message", "rules", "waiting_on", "notes")
        return Approval(
            **{name: getattr(record, name) for name in shared},
            status=record.status_at(self._runtime.now()),
            created=moment(record.created),
            updated=moment(record.updated),
            expires=moment(record.expires),
            answers=[Answer(one["approved"], one["by"], one["groups"], one["comment"]) for one in record.answers],
        )

    def _caller(self, record: ApprovalRecord) -> Caller:
        return Caller(self._runtime, record.session, record.user, record.scopes, {}, trusted=True)

    def _eligible(self, record: ApprovalRecord, by: str, groups: list[str]) -> list[str]:
        """Return the record's rules that accept this person. The worker that runs the call checks this again."""
        policy = self._runtime.policy
        if record.tool in policy.tools:
            rules = policy.rules[record.tool]
        else:
            rules = policy.rules_for(Tool.parse(record.definition, record.server))
        request = Request(self._caller(record), policy, record.tool, record.args).resuming(record)
        call = with_arguments(request, rules, record.args, DRY_RUN)
        asked = [rule for rule in rules.of(Approve) if rule.name in record.rules]
        try:
            refusing = {rule.name for rule in asked if not accepts(call, rule, by, groups, frozenset(record.ignored))}
        except RuleError as error:
            raise ApprovalError(f"{error.verdict.rule}: {error.verdict.message}") from error
        return [name for name in record.rules if name not in refusing]


async def consult(queue: Approvals, id: str, approver: Callable[[Approval], Any], executor: SyncExecutor) -> bool:
    """Ask the approver until it has no more answers, and return whether the record is settled, by anyone."""

    def settled() -> bool:
        with suppress(PolicyEngineError):
            return queue.get(id).status != "pending"
        return False

    try:
        record = await executor.run(queue.get, id)
        while record.status == "pending" and (answer := await executor.consult(approver, record, settled)) is not None:
            record = await executor.run(queue.answer, id, answer)
    except Exception as error:
        if not await executor.run(settled):
            cause = printable(str(error)) if isinstance(error, ApprovalError) else type(error).__name__
            warn(f"approval {id} stays in the queue, since the approver failed: {cause}")
    return await executor.run(settled)


def _as_list(groups: Iterable[str]) -> list[str]:
    return [groups] if isinstance(groups, str) else list(groups or ())
