"""`engine.approvals`: the queue of calls that wait for a person, from the approver's side."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from policyengine._json import plain
from policyengine.dispatch.answering import Answering, as_list
from policyengine.dispatch.approval_types import Answer, Approval, ApprovalPage, Eligibility, as_public
from policyengine.dispatch.approvals import withdraw
from policyengine.dispatch.runtime import Runtime
from policyengine.errors import ApprovalError
from policyengine.store import approvals
from policyengine.store.approvals import ApprovalRecord, Query

__all__ = ["Answer", "Approval", "Approvals"]

# Records that one page of a search for an approver checks, since `by` must be evaluated for each.
_MAX_CHECKED = 300
_MAX_SEARCH = 200  # characters


class Approvals:
    """The queue of waiting calls, shared by every process that uses the same store and policy name."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._answering = Answering(runtime)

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
        groups = as_list(groups)
        last = self._find(after) if after else None
        query = Query(history, text, tool, user, (last.created, last.id) if last else None)
        found: list[ApprovalRecord] = []
        checked = 0
        while True:
            size = limit + 1 if not checked else max(limit + 1, _MAX_CHECKED - checked)
            batch = approvals.find(runtime.store, runtime.policy.name, runtime.now(), query, size)
            found += [one for one in batch if by is None or self._answering.eligibility(one, by, groups).may_approve]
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
        return self.answer(id, Answer(True, by, as_list(groups), comment, remember))

    def reject(self, id: str, by: str, groups: Iterable[str] = (), comment: str = "") -> Approval:
        """Reject the call. The model reads the comment."""
        return self.answer(id, Answer(False, by, as_list(groups), comment))

    def may_answer(self, id: str, by: str, groups: Iterable[str] = ()) -> bool:
        """Return whether this person's approval would count."""
        return self.eligibility(id, by, groups).may_approve

    def eligibility(self, id: str, by: str, groups: Iterable[str] = ()) -> Eligibility:
        """Return whether this person may approve, reject or remember, and the reason if they may not approve."""
        return self._answering.eligibility(self._find(id), by, groups)

    def who_may_approve(self, id: str, people: Mapping[str, Iterable[str]]) -> list[str]:
        """Return those whose approval would count, given each person's groups by their name."""
        record = self._find(id)
        return [by for by, groups in people.items() if self._answering.eligibility(record, by, groups).may_approve]

    def answer(self, id: str, answer: Answer) -> Approval:
        """Record an answer. Raises `ApprovalError`, and logs the refusal, if it is late or from the wrong person."""
        if not isinstance(answer.by, str) or not answer.by.strip() or not isinstance(answer.approved, bool):
            raise ApprovalError("an answer needs `approved`, true or false, and the approver's name in `by`")
        if not isinstance(answer.remember, bool) or (answer.remember and not answer.approved):
            raise ApprovalError("`remember` must be true or false, and only an approval can be remembered")
        return as_public(self._runtime, self._answering.answer(self._find(id), answer))

    def delegate(self, id: str, by: str, to: str) -> Approval:
        """Let a call start because the host's own prompt, named by `to`, will ask `by` before it runs.

        It is logged as `delegated`, and nobody is shown as having approved until `confirm`. Raises `ApprovalError`
        unless this person's approval is all that the call needs.
        """
        answer = Answer(True, by, comment=f"Answered at {to}.")
        return as_public(self._runtime, self._answering.answer(self._find(id), answer, delegated_to=to))

    def confirm(self, id: str) -> None:
        """Record that the person approved a delegated call at the host's prompt."""
        self._answering.confirm(self._find(id))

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

    def _find(self, id: str) -> ApprovalRecord:
        name = self._runtime.policy.name
        record = approvals.get(self._runtime.store, name, id)
        if record is None or record.status == "remembered":
            raise ApprovalError(f"there is no approval {id!r} for the policy `{name}` in this store")
        return record
