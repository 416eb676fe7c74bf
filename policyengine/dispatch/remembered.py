"""Remembered answers: an approval that also covers the session's later calls with an equal key, for one rule."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from policyengine.dispatch.activation import Activation
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.quorum import person
from policyengine.dispatch.terms import accepts, remember_terms, remembered_topic
from policyengine.policy.sections import Approve
from policyengine.store import Sql, approvals
from policyengine.store.approvals import ApprovalRecord


class Remembered(NamedTuple):
    """A rule that an earlier approval satisfies."""

    rule: str
    approval: str


def recall(
    call: Activation, rules: Sequence[Approve], roles: Mapping[str, str], own: Container[str]
) -> tuple[list[Remembered], dict[str, str]]:
    """Return the rules that remembered answers satisfy, and the role that each of their approvers thereby fills.

    `own` holds the ids of the call's own records, which it uses directly.
    """
    runtime = call.request.caller.runtime
    satisfied = []
    roles_taken: dict[str, str] = {}
    for rule in rules:
        terms = remember_terms(call, rule)
        record = approvals.get(runtime.store, call.request.policy.name, terms["id"]) if terms else None
        if record is None or record.source is None or record.source in own or runtime.now() >= record.expires:
            continue
        people = {person(one["by"]) for one in record.answers if accepts(call, rule, one["by"], one["groups"])}
        role = roles[rule.name]
        free = {name for name in people if not role or roles_taken.get(name, role) == role}
        if len(free) >= rule.quorum:
            satisfied.append(Remembered(rule.name, record.source))
            if role:
                roles_taken |= dict.fromkeys(free, role)
    return satisfied, roles_taken


def keep(caller: Caller, sql: Sql, record: ApprovalRecord) -> None:
    """Remember an approved record's answers, for each rule whose approvers all chose that."""
    now = caller.runtime.now()
    for rule, terms in record.terms.items():
        answers = record.approvals_of(rule)
        if terms["remember"] is None or not all(answer.get("remember") for answer in answers):
            continue
        remembered = replace(
            record,
            id=terms["remember"]["id"],
            topic=remembered_topic(caller, rule),
            status="remembered",
            source=record.id,
            expires=now + terms["remember"]["duration"],
            rules=[rule],
            answers=answers,
            terms={},
            args={},
            definition={},
            message="",
            notes={},
        )
        approvals.put(sql, caller.runtime.policy.name, remembered)


def end_for_rejection(caller: Caller, sql: Sql, record: ApprovalRecord) -> None:
    """End all that the session remembers for the rules that matched a rejected call."""
    for rule in (*record.rules, *record.remembered):
        approvals.forget(sql, remembered_topic(caller, rule))


def end_for_withdrawal(sql: Sql, policy: str, record: ApprovalRecord) -> None:
    """End what was remembered from one approval."""
    for terms in record.terms.values():
        remembered = approvals.get(sql, policy, terms["remember"]["id"]) if terms["remember"] else None
        if remembered and remembered.source == record.id:
            approvals.forget(sql, remembered.topic, remembered.id)
