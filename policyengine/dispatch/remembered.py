"""Remembered answers: an approval that also covers the session's later calls with an equal key, for one rule."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from policyengine._json import digest
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.quorum import person
from policyengine.dispatch.terms import accepts, remember_terms, remembered_topic
from policyengine.policy.sections import Approve
from policyengine.store import Sql, approvals
from policyengine.store.approvals import ApprovalRecord, StoredAnswer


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


def topics(caller: Caller, record: ApprovalRecord) -> list[str]:
    """Return the topics under which the session remembers answers for a call's rules. They are lock names too."""
    return [remembered_topic(caller, rule) for rule in (*record.rules, *record.remembered)]


def keep(caller: Caller, sql: Sql, record: ApprovalRecord) -> None:
    """Store the latest answer's choice to remember. Once the record is approved, remember the rules that all chose.

    A choice is stored under the rule's topic, so a rejection ends it even while the record waits for more people.
    """
    policy = caller.runtime.policy.name
    latest = record.answers[-1]
    for rule, terms in record.terms.items():
        if terms["remember"] is None:
            continue
        if latest.get("remember"):
            choice = _remembered(caller, record, rule, _choice_id(record, rule, latest))
            approvals.put(sql, policy, replace(choice, answers=[]))
        answers = record.approvals_of(rule)
        choices = (approvals.get(sql, policy, _choice_id(record, rule, answer)) for answer in answers)
        if record.status == "approved" and all(choices):
            remembered = _remembered(caller, record, rule, terms["remember"]["id"])
            expires = caller.runtime.now() + terms["remember"]["duration"]
            approvals.put(sql, policy, replace(remembered, source=record.id, expires=expires))


def end_for_rejection(caller: Caller, sql: Sql, record: ApprovalRecord) -> None:
    """End all that the session remembers for the rules that matched a rejected call."""
    for topic in topics(caller, record):
        approvals.forget(sql, topic)


def end_for_withdrawal(sql: Sql, policy: str, record: ApprovalRecord) -> None:
    """End what was remembered from one approval."""
    for terms in record.terms.values():
        remembered = approvals.get(sql, policy, terms["remember"]["id"]) if terms["remember"] else None
        if remembered and remembered.source == record.id:
            approvals.forget(sql, remembered.topic, remembered.id)


def _choice_id(record: ApprovalRecord, rule: str, answer: StoredAnswer) -> str:
    return digest(["choice", record.id, rule, person(answer["by"])])[:40]


def _remembered(caller: Caller, record: ApprovalRecord, rule: str, id: str) -> ApprovalRecord:
    """Return a record's answers for one rule, without the call's contents."""
    topic = remembered_topic(caller, rule)
    record = replace(record, id=id, topic=topic, status="remembered", rules=[rule], answers=record.approvals_of(rule))
    return replace(record, terms={}, args={}, defaults=None, definition={}, message="", notes={})
