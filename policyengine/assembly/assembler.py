"""Caches one policy's plans, offers and search index, which its sessions share."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from policyengine._process import PerProcess
from policyengine.assembly.budget import Plan, make_plan
from policyengine.assembly.embedding import Embedder
from policyengine.assembly.reply import Found, make_reply
from policyengine.assembly.wire import Offer, make_offer
from policyengine.catalog import Tool
from policyengine.errors import SessionError
from policyengine.policy.model import Condition, Program

if TYPE_CHECKING:
    from policyengine.assembly.search import Index
    from policyengine.policy import Policy

# Sized for the mixes of channel, role and sub-agent in one deployment. Past it the oldest is worked out again.
_CACHED = 64


class Assembler:
    """Builds `tools[]` and answers searches for one policy."""

    def __init__(self, policy: Policy, embedder: Embedder | None = None) -> None:
        self.policy = policy
        self._embedder = embedder
        self._conditions = tuple(dict.fromkeys(rule.when for rules in policy.defer.values() for rule in rules))
        self._plans = lru_cache(_CACHED)(self._plan)
        self._offers = lru_cache(_CACHED)(lambda plan, *form: make_offer(plan, policy.tools, *form))
        self._lock = PerProcess(threading.Lock)
        # Embedding takes seconds, which belong to startup and not to some user's first search.
        self._index = self._build_index() if embedder else None

    def for_policy(self, policy: Policy) -> Assembler:
        """Return an assembler for another policy, with the same embedding model."""
        return Assembler(policy, self._embedder)

    def plan(self, names: Mapping[str, Any], visible: frozenset[str] | None = None) -> Plan:
        """Decide which tools to load. `names` holds `session` and `facts`. `visible` leaves out every other tool."""
        budget = evaluate_budget("schema_tokens", self.policy.budgets.schema_tokens, names, minimum=0)
        verdicts = tuple(_verdict(condition, names) for condition in self._conditions)
        return self._plans(budget, verdicts, visible)

    def offer(self, plan: Plan, format: str, deferral: str | None = None) -> Offer:
        """Render a plan in one provider's format."""
        return self._offers(plan, format, deferral)

    def search(self, query: str, limit: int, visible: frozenset[str] | None = None) -> list[Tool]:
        """Return the best tools for a query."""
        with self._lock.get():
            self._index = self._index or self._build_index()
        return self._index.search(query, limit, visible)

    def answer(
        self,
        query: str,
        limit: int,
        offer: Offer,
        shown: Mapping[str, str],
        visible: frozenset[str] | None = None,
        unavailable: Collection[str] = (),
    ) -> Found:
        """Build the reply to `tool_search`. `shown` holds the fingerprint that the model last saw of each tool."""
        tools = self.policy.tools
        named = unavailable if visible is None else {tools[name].server for name in visible}.intersection(unavailable)
        return make_reply(query, self.search(query, limit, visible), offer, shown, unavailable, named)

    def _build_index(self) -> Index:
        from policyengine.assembly.search import Index  # a host that defers nothing never searches

        return Index(list(self.policy.tools.values()), self._embedder)

    def _plan(self, budget: int, verdicts: tuple[bool | None, ...], visible: frozenset[str] | None) -> Plan:
        policy, verdict = self.policy, dict(zip(self._conditions, verdicts, strict=True))
        tools = [tool for tool in policy.tools.values() if visible is None or tool.name in visible]
        covering = {tool.name: policy.defer.get(tool.name, ()) for tool in tools}
        matched = {name: [rule for rule in rules if verdict[rule.when]] for name, rules in covering.items()}
        skipped = {rule.name for rules in covering.values() for rule in rules if verdict[rule.when] is None}
        return make_plan(tools, matched, budget, policy.budgets.bytes_per_token, tuple(sorted(skipped)))


def evaluate_budget(name: str, program: Program, names: Mapping[str, Any], minimum: int) -> int:
    """Evaluate one of the policy's `budgets`. Raises `SessionError` unless it gives a number of at least `minimum`."""
    try:
        budget = program(names)
    except Exception as error:
        fix = "give the session the facts that it reads, or give them defaults"
        raise SessionError(f"`budgets.{name}` cannot be evaluated: {error}; {fix}") from error
    if type(budget) not in (int, float) or not minimum <= budget < float("inf"):
        raise SessionError(f"`budgets.{name}` must give a number that is {minimum} or more, not {budget!r}")
    return int(budget)


def _verdict(condition: Condition, names: Mapping[str, Any]) -> bool | None:
    """Evaluate a `defer` rule, giving None on an error. Deferral grants nothing, so such a rule is skipped."""
    try:
        return condition(names)
    except Exception:
        return None
