"""What an `approve` rule requires of one call: whom its `by` accepts, its role, and what can be remembered."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from policyengine._json import digest
from policyengine.dispatch.activation import Activation, Names
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.codec import encode, identity
from policyengine.dispatch.quorum import person
from policyengine.dispatch.runtime import micros
from policyengine.dispatch.verdicts import RuleError
from policyengine.policy.model import layered
from policyengine.policy.sections import Approve
from policyengine.store.approvals import ApprovalRecord, RememberTerms, Terms

_STRANGER = "\0stranger"


def accepts(
    call: Activation, rule: Approve, by: str, groups: Sequence[str], record: ApprovalRecord | None = None
) -> bool:
    """Return whether a rule's `by` accepts this person. With a record, it sees the facts that were stored there.

    A `by` that refuses the user does so however their name is spelled. Raises `RuleError`.
    """
    user = call.request.caller.user
    is_respelled_user = by != user and person(by) == person(user)
    if is_respelled_user and not _accepts_name(call, rule, user, groups, record):
        return False
    return _accepts_name(call, rule, by, groups, record)


def _accepts_name(
    call: Activation, rule: Approve, by: str, groups: Sequence[str], record: ApprovalRecord | None
) -> bool:
    if rule.by is None:
        return True
    names: dict[str, Any] = {"approver": {"id": by, "groups": list(groups)}}
    if record:
        names["call"] = call.call_fields(frozenset(record.ignored))
    if record and rule.name in record.rules:
        names[layered(rule.layer, "facts")] = _stored_facts(rule, record)
    return call.evaluate(rule, rule.by, call.bind(**names))


def accepts_stranger(call: Activation, rule: Approve, groups: Sequence[str], record: ApprovalRecord | None) -> bool:
    """Return whether a rule's `by` accepts someone who has these groups, and a name that no policy mentions."""
    try:
        return _accepts_name(call, rule, _STRANGER, groups, record)
    except RuleError:  # it looks the approver up, as in `facts.limits[approver.id]`
        return False


def roles(call: Activation, rules: Sequence[Approve], record: ApprovalRecord | None = None) -> dict[str, str]:
    """Return each rule's role, or "". Equal conditions are one role.

    A `by` is a role if it singles people out. One that only excludes people, and so accepts a stranger, is not.
    """
    has_rivals = len({rule.by_digest for rule in rules if rule.by}) > 1
    singling_out = {rule.name for rule in rules if has_rivals and not accepts_stranger(call, rule, [], record)}
    return {rule.name: rule.by_digest if rule.name in singling_out else "" for rule in rules}


def terms_of(call: Activation, rule: Approve, role: str, record: ApprovalRecord | None = None) -> Terms:
    """Return what a rule requires: of a new request, or of one that is already stored. Raises `RuleError`."""
    return Terms(
        quorum=rule.quorum,
        role=role,
        description=rule.description,
        condition=rule.condition,
        by=rule.by_text,
        by_digest=rule.by_digest,
        facts=_stored_facts(rule, record) if record else _current_facts(call, rule),
        remember=None if record else remember_terms(call, rule),
    )


def remember_terms(call: Activation, rule: Approve) -> RememberTerms | None:
    """Return what can be remembered of this call. With a key that errs or is empty, a person is asked each time."""
    remember = rule.remember
    if remember is None:
        return None

    def evaluate(names: Names) -> RememberTerms:
        key = remember.key(names)
        id = identity("key", key, remembered_topic(call.request.caller, rule.name), rule.digest)
        return RememberTerms(id=id, key=encode(key), duration=micros(remember.duration))

    try:
        return call.evaluate(rule, evaluate)
    except RuleError:
        return None


def remembered_topic(caller: Caller, rule: str) -> str:
    """Hash what one rule's remembered answers have in common within a session."""
    return digest(["remembered", caller.key, caller.user, rule])[:40]


def _current_facts(call: Activation, rule: Approve) -> dict[str, Any]:
    def read(names: Names) -> dict[str, Any]:
        facts: Mapping[str, Any] = names[layered(rule.layer, "facts")]
        return {name: facts[name] for name in sorted(rule.by_facts) if name in facts}

    return call.evaluate(rule, read) if rule.by_facts else {}


def _stored_facts(rule: Approve, record: ApprovalRecord) -> dict[str, Any]:
    return record.terms[rule.name]["facts"] if rule.name in record.terms else {}
