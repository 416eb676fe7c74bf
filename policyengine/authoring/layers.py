"""Answers questions about a policy's layers: its own rules, and those of each base that it extends."""

from __future__ import annotations

from policyengine.policy import Policy
from policyengine.policy.model import Fact


def declared_facts(policy: Policy) -> dict[str, list[Fact]]:
    """Return each fact's declarations. The host gives one value for a name, which every layer checks for itself."""
    declared: dict[str, list[Fact]] = {}
    for facts in (policy.facts, *policy.base_facts.values()):
        for name, fact in facts.items():
            declared.setdefault(name, []).append(fact)
    return declared


def fact_problem(declarations: list[Fact], value: object) -> str | None:
    """Return why a value does not fit one of a fact's schemas, or None if it fits them all."""
    return next(filter(None, (fact.problem(value) for fact in declarations)), None)


def is_inherited(policy: Policy, name: str) -> bool:
    """Return whether a rule or an exception belongs to a base, as `security/deny.leak` does."""
    return name.partition("/")[0] in policy.base_facts
