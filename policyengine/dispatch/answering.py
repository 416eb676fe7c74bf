"""Checks a person's answer against a stored request, and records it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from policyengine._json import digest
from policyengine.catalog import Tool
from policyengine.dispatch import eligibility, remembered
from policyengine.dispatch.activation import DRY_RUN, Activation, with_arguments
from policyengine.dispatch.approval_types import DELEGATED_TO, Answer, Eligibility
from policyengine.dispatch.approvals import event_fields, save
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.eligibility import Approver
from policyengine.dispatch.request import Request
from policyengine.dispatch.runtime import Runtime
from policyengine.dispatch.verdicts import RuleError
from policyengine.errors import ApprovalError, PolicyError
from policyengine.policy import Policy
from policyengine.policy.model import ToolRules
from policyengine.store import Sql, approvals, sessions
from policyengine.store.approvals import ApprovalRecord


class Answering:
    """Takes the answers for one engine's queue."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._compiled: tuple[Policy, dict[str, ToolRules]] = (runtime.policy, {})  # for tools outside the catalog

    def eligibility(self, record: ApprovalRecord, by: str, groups: Iterable[str]) -> Eligibility:
        """Return what one person may do with a record."""
        approver = self._assess(record, by, as_list(groups))
        return approver if isinstance(approver, Eligibility) else eligibility.judge(record, approver)

    def answer(self, record: ApprovalRecord, answer: Answer, delegated_to: str | None = None) -> ApprovalRecord:
        """Count an answer, or one that is left to a host's prompt. Raises `ApprovalError` if it does not count."""
        runtime = self._runtime
        approver = self._assess(record, answer.by, as_list(answer.groups))
        if isinstance(approver, Eligibility):
            raise self._refused(record, answer, approver)
        with runtime.store.transaction(record.topic, *remembered.topics(self._caller(record), record)) as sql:
            record = approvals.get(sql, runtime.policy.name, record.id) or record
            allowed = self._settled(record) or eligibility.judge(record, approver)
            counts = allowed.may_approve if answer.approved else allowed.may_reject
            if counts and answer.remember and not allowed.may_remember:
                raise ApprovalError(
                    f"approval {record.id} cannot be remembered: its rules have no `remember` key for this call"
                )
            if counts and delegated_to:
                record = self._record_delegation(sql, record, approver, answer, delegated_to)
            elif counts:
                record = self._record_answer(sql, record, approver, answer)
        if not counts:
            raise self._refused(record, answer, allowed)
        return record

    def confirm(self, delegated: ApprovalRecord) -> None:
        """Log the answer that a host's prompt was left to get, unless there is none to log."""
        runtime = self._runtime
        with runtime.store.transaction(delegated.topic) as sql:
            record = approvals.get(sql, runtime.policy.name, delegated.id)
            if record is None or not record.notes.get(DELEGATED_TO):
                return
            answer = record.answers[-1].copy()
            answer["time"] = runtime.now()
            notes = record.notes | {DELEGATED_TO: None}
            record = replace(record, notes=notes, answers=[*record.answers[:-1], answer])
            save(runtime, sql, record, status="approved", by=answer["by"], rules=answer["rules"])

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


def as_list(groups: Iterable[str]) -> list[str]:
    """Return a person's groups, which may be given as one name."""
    return [groups] if isinstance(groups, str) else list(groups or ())
