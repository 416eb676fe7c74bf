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


def split_layer(policy: Policy, name: str) -> tuple[str, str]:
    """Split a name such as `security/deny.leak` into its base and the rest. The policy's own layer is ""."""
    base, _, rest = name.partition("/")
    return (base, rest) if rest and base in policy.base_facts else ("", name)
