"""`engine.approvals`: the queue of calls that wait for a person, from the approver's side."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from policyengine._json import digest, plain
from policyengine._text import printable
from policyengine.audit import warn
from policyengine.catalog import Tool
from policyengine.dispatch import eligibility, remembered
from policyengine.dispatch.activation import DRY_RUN, Activation, with_arguments
from policyengine.dispatch.approval_types import DELEGATED_TO, Answer, Approval, ApprovalPage, Eligibility, as_public
from policyengine.dispatch.approvals import event_fields, save, withdraw
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.eligibility import Approver
from policyengine.dispatch.executor import SyncExecutor
from policyengine.dispatch.request import Request
from policyengine.dispatch.runtime import Runtime
from policyengine.dispatch.verdicts import RuleError
from policyengine.errors import ApprovalError, PolicyEngineError, PolicyError
from policyengine.policy import Policy
from policyengine.policy.model import ToolRules
from policyengine.store import Sql, approvals, sessions
from policyengine.store.approvals import ApprovalRecord, Query

__all__ = ["Answer", "Approval", "Approvals", "consult"]

# Records that one page of a search for an approver checks, since `by` must be evaluated for each.
_MAX_CHECKED = 300
_MAX_SEARCH = 200  # characters


class Approvals:
    """The queue of waiting calls, shared by every process that uses the same store and policy name."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._compiled: tuple[Policy, dict[str, ToolRules]] = (runtime.policy, {})  # for tools outside the catalog

    def pending(self, limit: int | None = None, offset: int = 0) -> list[Approval]:
        """List the calls that wait for an answer, oldest first."""
        runtime = self._runtime
        records = approvals.find(runtime.store, runtime.policy.name, runtime.now(), Query(), limit, offset)
        return [as_public(runtime, record) for record in records]

    def count(self) -> int:
        """Count the calls that wait for an answer."""
        return approvals.count_pending(self._runtime.store, self._runtime.policy.name, self._runtime.now())

    def recent(self, limit: int = 20) -> list[Approval]:
        """List the calls that were answered last, newest first."""
        records = approvals.recent(self._runtime.store, self._runtime.policy.name, limit)
        return [as_public(self._runtime, record) for record in records]

    def search(
        self,
        text: str = "",
        *,
        tool: str | None = None,
        user: str | None = None,
        by: str | None = None,
        groups: Iterable[str] = (),
        history: bool = False,
        after: str | None = None,
        limit: int = 20,
    ) -> ApprovalPage:
        """Find waiting calls, oldest first, or with `history` all the others, newest first.

        With `by`, only calls that this person may approve are returned, and a page before the last may be short.
        """
        if len(text) > _MAX_SEARCH or limit < 1:
            raise ApprovalError(f"a search takes at most {_MAX_SEARCH} characters, and a `limit` of 1 or more")
        runtime = self._runtime
        groups = _as_list(groups)
        last = self._find(after) if after else None
        query = Query(history, text, tool, user, (last.created, last.id) if last else None)
        found: list[ApprovalRecord] = []
        checked = 0
        while True:
            size = limit + 1 if not checked else max(limit + 1, _MAX_CHECKED - checked)
            batch = approvals.find(runtime.store, runtime.policy.name, runtime.now(), query, size)
            found += [one for one in batch if by is None or self._eligibility(one, by, groups).may_approve]
            checked += len(batch)
            if len(found) > limit or len(batch) < size or checked >= _MAX_CHECKED:
                break
            query = query._replace(after=(batch[-1].created, batch[-1].id))
        records = [as_public(runtime, record) for record in found[:limit]]
        if len(found) > limit:
            return ApprovalPage(records, records[-1].id)
        return ApprovalPage(records, batch[-1].id if len(batch) == size else None)

    def get(self, id: str) -> Approval:
        """Return one approval. Raises `ApprovalError` if there is none with this id."""
        return as_public(self._runtime, self._find(id))

    def approve(
        self, id: str, by: str, groups: Iterable[str] = (), comment: str = "", remember: bool = False
    ) -> Approval:
        """Approve the call. The record stays pending while any rule needs more people."""
        return self.answer(id, Answer(True, by, _as_list(groups), comment, remember))

    def reject(self, id: str, by: str, groups: Iterable[str] = (), comment: str = "") -> Approval:
        """Reject the call. The model reads the comment."""
        return self.answer(id, Answer(False, by, _as_list(groups), comment))

    def may_answer(self, id: str, by: str, groups: Iterable[str] = ()) -> bool:
        """Return whether this person's approval would count."""
        return self.eligibility(id, by, groups).may_approve

    def eligibility(self, id: str, by: str, groups: Iterable[str] = ()) -> Eligibility:
        """Return whether this person may approve, reject or remember, and the reason if they may not approve."""
        return self._eligibility(self._find(id), by, _as_list(groups))

    def who_may_approve(self, id: str, people: Mapping[str, Iterable[str]]) -> list[str]:
        """Return those whose approval would count, given each person's groups by their name."""
        record = self._find(id)
        return [by for by, groups in people.items() if self._eligibility(record, by, _as_list(groups)).may_approve]

    def answer(self, id: str, answer: Answer) -> Approval:
        """Record an answer. Raises `ApprovalError`, and logs the refusal, if it is late or from the wrong person."""
        if not isinstance(answer.by, str) or not answer.by.strip() or not isinstance(answer.approved, bool):
            raise ApprovalError("an answer needs `approved`, true or false, and the approver's name in `by`")
        if not isinstance(answer.remember, bool) or (answer.remember and not answer.approved):
            raise ApprovalError("`remember` must be true or false, and only an approval can be remembered")
        return self._answer(id, answer)

    def delegate(self, id: str, by: str, to: str) -> Approval:
        """Let a call start because the host's own prompt, named by `to`, will ask `by` before it runs.

        It is logged as `delegated`, and nobody is shown as having approved until `confirm`. Raises `ApprovalError`
        unless this person's approval is all that the call needs.
        """
        return self._answer(id, Answer(True, by, comment=f"Answered at {to}."), delegated_to=to)

    def confirm(self, id: str) -> None:
        """Record that the person approved a delegated call at the host's prompt."""
        runtime = self._runtime
        with runtime.store.transaction(self._find(id).topic) as sql:
            record = approvals.get(sql, runtime.policy.name, id)
            if record is None or not record.notes.get(DELEGATED_TO):
                return
            answer = record.answers[-1].copy()
            answer["time"] = runtime.now()
            notes = record.notes | {DELEGATED_TO: None}
            record = replace(record, notes=notes, answers=[*record.answers[:-1], answer])
            save(runtime, sql, record, status="approved", by=answer["by"], rules=answer["rules"])

    def withdraw(self, id: str) -> None:
        """Cancel a request, so that a late approval runs nothing, and end whatever was remembered from it."""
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

    def _answer(self, id: str, answer: Answer, delegated_to: str | None = None) -> Approval:
        runtime = self._runtime
        record = self._find(id)
        approver = self._assess(record, answer.by, _as_list(answer.groups))
        if isinstance(approver, Eligibility):
            raise self._refused(record, answer, approver)
        with runtime.store.transaction(record.topic, *remembered.topics(self._caller(record), record)) as sql:
            record = approvals.get(sql, runtime.policy.name, id) or record
            allowed = self._settled(record) or eligibility.judge(record, approver)
            counts = allowed.may_approve if answer.approved else allowed.may_reject
            if counts and answer.remember and not allowed.may_remember:
                raise ApprovalError(
                    f"approval {id} cannot be remembered: its rules have no `remember` key for this call"
                )
            if counts and delegated_to:
                record = self._record_delegation(sql, record, approver, answer, delegated_to)
            elif counts:
                record = self._record_answer(sql, record, approver, answer)
        if not counts:
            raise self._refused(record, answer, allowed)
        return as_public(runtime, record)

    def _record_answer(self, sql: Sql, record: ApprovalRecord, approver: Approver, answer: Answer) -> ApprovalRecord:
        caller = self._caller(record)
        given = eligibility.answer_of(approver, answer.approved, str(answer.comment or ""))
        given["remember"] = answer.remember
        given["time"] = self._runtime.now()
        if answer.approved:
            record = eligibility.with_approval(record, approver, given)
            remembered.keep(caller, sql, record)
        else:
            session = sessions.get(sql, caller.key)
            request = session.request if session else None
            record = replace(record, answers=[*record.answers, given], status="rejected", rejected_in=request)
            remembered.end_for_rejection(caller, sql, record)
        details = {"remember": True} if answer.remember else {}
        return save(self._runtime, sql, record, by=answer.by, rules=record.answers[-1]["rules"], **details)

    def _record_delegation(
        self, sql: Sql, record: ApprovalRecord, approver: Approver, answer: Answer, to: str
    ) -> ApprovalRecord:
        record = eligibility.with_approval(record, approver, eligibility.answer_of(approver, True, answer.comment))
        if record.status != "approved":
            raise ApprovalError(f"approval {record.id} cannot be delegated: it needs more people than {answer.by}")
        return save(self._runtime, sql, replace(record, notes=record.notes | {DELEGATED_TO: to}), status="delegated")

    def _refused(self, record: ApprovalRecord, answer: Answer, allowed: Eligibility) -> ApprovalError:
        fields = event_fields(record) | {"by": answer.by, "approved": answer.approved, "reason": allowed.refusal}
        self._runtime.audit.note("answer_refused", self._runtime.policy.digest, fields)
        return ApprovalError(allowed.reason)

    def _find(self, id: str) -> ApprovalRecord:
        name = self._runtime.policy.name
        record = approvals.get(self._runtime.store, name, id)
        if record is None or record.status == "remembered":
            raise ApprovalError(f"there is no approval {id!r} for the policy `{name}` in this store")
        return record

    def _eligibility(self, record: ApprovalRecord, by: str, groups: list[str]) -> Eligibility:
        approver = self._assess(record, by, groups)
        return approver if isinstance(approver, Eligibility) else eligibility.judge(record, approver)

    def _assess(self, record: ApprovalRecord, by: str, groups: list[str]) -> Approver | Eligibility:
        """Evaluate the record's rules for one person, or return why nobody can answer."""
        try:
            return self._settled(record) or eligibility.assess(self._activate(record), record, by, groups)
        except RuleError as error:
            return Eligibility(refusal="errored", reason=f"{error.verdict.rule}: {error.verdict.message}")
        except PolicyError as error:
            return Eligibility(refusal="errored", reason=str(error))

    def _settled(self, record: ApprovalRecord) -> Eligibility | None:
        status = record.status_at(self._runtime.now())
        if status == "pending":
            return None
        return Eligibility(refusal="not_pending", reason=f"approval {record.id} is already {status}")

    def _caller(self, record: ApprovalRecord) -> Caller:
        return Caller(self._runtime, record.session, record.user, record.scopes, {}, trusted=True)

    def _activate(self, record: ApprovalRecord) -> Activation:
        policy = self._runtime.policy
        request = Request(self._caller(record), policy, record.tool, record.args).resuming(record)
        return with_arguments(request, self._rules(policy, record), DRY_RUN)

    def _rules(self, policy: Policy, record: ApprovalRecord) -> ToolRules:
        if record.tool in policy.tools:
            return policy.rules[record.tool]
        compiled_for, compiled = self._compiled
        if compiled_for is not policy:
            compiled = {}
            self._compiled = (policy, compiled)
        key = digest([record.server, record.definition])
        if key not in compiled:
            compiled[key] = policy.rules_for(Tool.parse(record.definition, record.server))
        return compiled[key]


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
