"""Counts approvals against what the rules require: a quorum of different people, and one role for each person."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence

from policyengine.store.approvals import StoredAnswer, Terms


def person(name: str) -> str:
    """Return the form in which names are compared, so that `Ben` and `ben` do not make two people."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def count(
    answers: Sequence[StoredAnswer], terms: Mapping[str, Terms], roles_taken: Mapping[str, str]
) -> list[StoredAnswer]:
    """Return the approvals, each with `rules` set to those that it counts for.

    Someone who could fill several roles moves to whichever is left, so the order of the answers does not matter.
    """
    candidates: dict[str, list[str]] = {}
    for answer in answers:
        name = person(answer["by"])
        roles = [terms[rule]["role"] for rule in eligible_rules(answer) if rule in terms]
        candidates.setdefault(name, []).extend(role for role in roles if role and roles_taken.get(name, role) == role)
    seats: dict[str, int] = {}
    for one in terms.values():
        seats[one["role"]] = max(seats.get(one["role"], 0), one["quorum"])
    role_of = _assign(candidates, seats)

    counted: dict[str, set[str]] = {rule: set() for rule in terms}
    recounted: list[StoredAnswer] = []
    for answer in answers:
        name = person(answer["by"])
        rules = []
        for rule in eligible_rules(answer):
            if rule not in terms or terms[rule]["role"] not in ("", role_of.get(name)):
                continue
            if name not in counted[rule] and len(counted[rule]) < terms[rule]["quorum"]:
                counted[rule].add(name)
                rules.append(rule)
        recounted.append({**answer, "rules": rules, "eligible": eligible_rules(answer)})
    return recounted


def missing(counted: Sequence[StoredAnswer], terms: Mapping[str, Terms]) -> int:
    """Return how many approvals the rules still lack in all, given the result of `count`."""
    return sum(one["quorum"] for one in terms.values()) - sum(len(answer["rules"]) for answer in counted)


def eligible_rules(answer: StoredAnswer) -> list[str]:
    """Return the rules that accepted the person who gave an answer."""
    return answer.get("eligible", answer["rules"])


def _assign(candidates: Mapping[str, Sequence[str]], seats: Mapping[str, int]) -> dict[str, str]:
    """Give as many people as possible one of their roles: a maximum bipartite matching, by augmenting paths."""
    role_of: dict[str, str] = {}

    def seat(name: str, tried: set[str]) -> bool:
        for role in candidates[name]:
            if role in tried:
                continue
            tried.add(role)
            holders = [holder for holder, held in role_of.items() if held == role]
            if len(holders) < seats[role] or any(seat(holder, tried) for holder in holders):
                role_of[name] = role
                return True
        return False

    for name in candidates:
        seat(name, set())
    return role_of
