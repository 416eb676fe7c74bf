"""Approval from the approver's side: `engine.approvals`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from policyengine._json import plain
from policyengine._text import printable
from policyengine.audit import warn
from policyengine.catalog import Tool
from policyengine.dispatch.approvals import accepts, change, withdraw
from policyengine.dispatch.call import Call, RuleError
from policyengine.dispatch.caller import Caller, Runtime, moment
from policyengine.dispatch.executor import SyncExecutor
from policyengine.errors import ApprovalError, PolicyEngineError
from policyengine.policy.sections import Approve
from policyengine.store import approvals, sessions
from policyengine.store.approvals import Row, Status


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
        """The calls that wait for an answer, oldest first."""
        runtime = self._runtime
        rows = approvals.pending(runtime.store, runtime.policy.name, runtime.now(), limit, offset)
        return [self._record(row) for row in rows]

    def count(self) -> int:
        """How many calls wait for an answer."""
        return approvals.count_pending(self._runtime.store, self._runtime.policy.name, self._runtime.now())

    def recent(self, limit: int = 20) -> list[Approval]:
        """The calls that were answered last, newest first."""
        return [self._record(row) for row in approvals.recent(self._runtime.store, self._runtime.policy.name, limit)]

    def get(self, id: str) -> Approval:
        return self._record(self._row(id))

    def approve(self, id: str, by: str, groups: Iterable[str] = (), comment: str = "") -> Approval:
        """Say yes for every rule whose `by` accepts this person. The record stays pending while others remain."""
        return self.answer(id, Answer(True, by, _names(groups), comment))

    def reject(self, id: str, by: str, groups: Iterable[str] = (), comment: str = "") -> Approval:
        """Say no. The model reads the comment."""
        return self.answer(id, Answer(False, by, _names(groups), comment))

    def may_answer(self, id: str, by: str, groups: Iterable[str] = ()) -> bool:
        """Whether a yes from this person would count."""
        row = self._row(id)
        return bool(set(self._eligible(row, by, _names(groups))) & set(_waiting_on(row)))

    def answer(self, id: str, answer: Answer) -> Approval:
        """Record an answer. Raises `ApprovalError` if it comes too late or from the wrong person."""
        if not isinstance(answer.by, str) or not answer.by.strip() or not isinstance(answer.approved, bool):
            raise ApprovalError("an answer needs `approved`, true or false, and the approver's name in `by`")
        runtime, row, groups = self._runtime, self._row(id), _names(answer.groups)
        eligible, call = self._eligible(row, answer.by, groups), self._call(row)
        with runtime.store.transaction(row.topic) as sql:
            row = approvals.get(sql, call.policy.name, id) or row
            if (status := row.status_at(runtime.now())) != "pending":
                raise ApprovalError(f"approval {id} is already {status}")
            rules = [rule for rule in eligible if not answer.approved or rule in _waiting_on(row)]
            if not rules:
                raise ApprovalError(f"{answer.by!r} may not answer for {', '.join(_waiting_on(row))}: see `by` there")
            given = {**vars(answer), "groups": groups, "comment": str(answer.comment or ""), "rules": rules}
            row.body["answers"].append(given)
            if not answer.approved:
                session = sessions.get(sql, call.caller.key)
                row.body["rejected_in"] = session and session.request
            row = row._replace(status="pending" if _waiting_on(row) else "approved")
            row = row if answer.approved else row._replace(status="rejected")
            change(sql, call, row, by=answer.by, rules=rules)
        return self._record(row._replace(updated=runtime.now()))

    def withdraw(self, id: str) -> None:
        """Take back a question whose caller has gone, so that a late yes runs nothing."""
        row = self._row(id)
        with self._runtime.store.transaction(row.topic) as sql:
            withdraw(sql, self._call(row), id)

    def note(self, id: str, name: str, value: Any) -> Any:
        """Keep a JSON value with the record, such as where a channel announced it. Returns the earlier value."""
        runtime, row = self._runtime, self._row(id)
        with runtime.store.transaction(row.topic) as sql:
            row = approvals.get(sql, runtime.policy.name, id) or row
            earlier, row.body["notes"][name] = row.body["notes"].get(name), plain(value)
            approvals.put(sql, runtime.policy.name, row)
        return earlier

    def _row(self, id: str) -> Row:
        row = find(self._runtime, id)
        if row is None:
            raise ApprovalError(
                f"there is no approval {id!r} for the policy `{self._runtime.policy.name}` in this store"
            )
        return row

    def _record(self, row: Row) -> Approval:
        body = row.body
        return Approval(
            id=row.id,
            **{
                name: body[name] for name in ("session", "user", "request", "tool", "args", "message", "rules", "notes")
            },
            status=row.status_at(self._runtime.now()),
            waiting_on=_waiting_on(row),
            created=moment(body["created"]),
            updated=moment(row.updated),
            expires=moment(row.expires),
            answers=[Answer(it["approved"], it["by"], it["groups"], it["comment"]) for it in body["answers"]],
        )

    def _call(self, row: Row) -> Call:
        body = row.body
        call = Call(Caller(self._runtime, body["session"], body["user"], body["scopes"], {}), body["tool"], None, ())
        call.request, call.seq, call.ignored = body["request"], body["seq"], frozenset(body["ignored"])
        return call

    def _eligible(self, row: Row, by: str, groups: list[str]) -> list[str]:
        """The record's rules that accept this person. The worker that runs the call checks this again."""
        call = self._call(row)
        if call.name in call.policy.tools:
            call.rules = call.policy.rules[call.name]
        else:
            call.rules = call.policy.rules_for(Tool.parse(row.body["definition"], row.body["server"]))
        call["args"] = call.rules.tool.defaults | plain(row.body["args"])
        try:
            asked = [rule for rule in call.rules.of(Approve) if rule.name in row.body["rules"]]
            refusing = {rule.name for rule in asked if not accepts(call, rule, by, groups)}
        except RuleError as error:
            raise ApprovalError(f"{error.decision.rule}: {error.decision.message}") from error
        return [name for name in row.body["rules"] if name not in refusing]


async def consult(queue: Approvals, id: str, approver: Callable[[Approval], Any], io: SyncExecutor) -> bool:
    """Ask until the record is settled, or the approver has no more to say. It may be answered elsewhere meanwhile."""

    def settled() -> bool:
        with suppress(PolicyEngineError):
            return queue.get(id).status != "pending"
        return False

    try:
        record = await io.run(queue.get, id)
        while record.status == "pending" and (answer := await io.consult(approver, record, settled)) is not None:
            record = await io.run(queue.answer, id, answer)
    except Exception as error:
        if not await io.run(settled):
            cause = printable(str(error)) if isinstance(error, ApprovalError) else type(error).__name__
            warn(f"approval {id} stays in the queue, since the approver failed: {cause}")
    return await io.run(settled)


def find(runtime: Runtime, id: str) -> Row | None:
    """Ids arrive from forms and terminals, and PostgreSQL refuses some text outright."""
    wellformed = isinstance(id, str) and id.isascii() and id.isalnum()
    return approvals.get(runtime.store, runtime.policy.name, id) if wellformed else None


def _waiting_on(row: Row) -> list[str]:
    given = {rule for answer in row.body["answers"] if answer["approved"] for rule in answer["rules"]}
    return [rule for rule in row.body["rules"] if rule not in given]


def _names(groups: Iterable[str]) -> list[str]:
    return [groups] if isinstance(groups, str) else list(groups or ())
