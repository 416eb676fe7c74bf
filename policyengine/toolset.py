"""The model's side of a session: its `tools[]`, its searches, and the schemas that it has seen."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from policyengine._json import NotJson, as_object, dumps, plain
from policyengine.assembly import BUILT_IN, Assembler, Offer, Plan, wire_tool
from policyengine.assembly.menu import MAX_RESULTS
from policyengine.assembly.warm import WarmSet
from policyengine.assembly.wire import FORMS, check_count
from policyengine.audit import masked
from policyengine.catalog import SEARCH, Tool
from policyengine.dispatch.call import Restriction
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.types import Decision, Outcome
from policyengine.errors import PolicyEngineError, SessionError, StoreError
from policyengine.policy import Policy
from policyengine.policy.model import Program
from policyengine.policy.sections import Scope


@dataclass(slots=True)
class CatalogSnapshot:
    """The engine's current tools, shared by all of its sessions."""

    assembler: Assembler
    unavailable: frozenset[str] = frozenset()


class Toolset:
    def __init__(self, caller: Caller, snapshot: CatalogSnapshot, name: str, bounds: Restriction) -> None:
        self._caller, self.snapshot, self._bounds = caller, snapshot, bounds
        self.warm = WarmSet(caller.runtime.store, caller.key, name)

    def tools(self, format: str, deferral: str | None, fixed: bool) -> list[dict[str, Any]]:
        deferral = deferral or FORMS.get(format, ("",))[0]  # `offer` refuses a format that it does not know
        if not self.warm.loaded or deferral == "append":
            self.catch_up()
        offer = (fixed and self.warm.fixed(f"{format}/{deferral}")) or self._assemble(format, deferral, fixed)
        tools = offer.tools()
        if deferral == "append":
            known = self.snapshot.assembler.policy.tools
            joined = [known[name] for name in self.warm.found if name in known and name not in offer.loaded]
            tools += [wire_tool(tool, format) for tool in joined]
            check_count(len(tools), format)
            self.warm.add((tool.name, tool.fingerprint) for tool in joined)
        return tools

    def plan(self, assembler: Assembler) -> Plan:
        return assembler.plan(self._names(assembler.policy), self._visible(assembler.policy))

    def catch_up(self) -> None:
        self._caller.refresh()
        self.warm.load()

    def search(self, query: str, limit: int | None) -> list[Tool]:
        assembler = self.snapshot.assembler
        policy = assembler.policy
        hits = assembler.search(query, limit or self.budget(policy.budgets.search_results), self._visible(policy))
        self._found(policy, query, hits)
        return hits

    def answer(self, arguments: Any) -> Outcome:
        """The reply to the model's `tool_search`."""
        assembler = self.snapshot.assembler
        policy = assembler.policy
        try:
            query, limit = _search_arguments(arguments)
            with suppress(StoreError):
                self.catch_up()
            most, visible = self.budget(policy.budgets.search_results), self._visible(policy)
            offer = self.warm.offer or assembler.offer(self.plan(assembler), "mcp", "bridge")
        except (NotJson, PolicyEngineError) as error:
            return Outcome("denied", rule="schema", message=f"{SEARCH} failed: {error}.")
        limit = min(limit, max(most, MAX_RESULTS)) if limit > 0 else most
        found = assembler.answer(query, limit, offer, self.warm.shown, visible, self.snapshot.unavailable)
        self._found(policy, query, found.tools)
        return Outcome("ok", found.text, references=found.references)

    def refusal(self, tool: Tool) -> Decision | None:
        """Arguments written for an older schema may fit the new one and mean something else."""
        if not self.warm.is_stale(tool):
            return None
        message = f"The tool has changed, so nothing was run. Call it again by this definition: {_spell(tool)}"
        return Decision("deny", "schema", message)

    def correction(self, policy: Policy, tool: Tool, problem: str) -> str:
        """What the model reads of a validation error: with the schema, unless that is in `tools[]` or kept from it."""
        offer, visible = self.warm.offer, self._visible(policy)
        if visible is not None and tool.name not in visible:
            return "The tool is not available here."
        if offer and offer.loaded.get(tool.name) == tool.fingerprint:
            return problem
        self._shown([tool])
        return f"{problem}\nThe tool's definition: {_spell(tool)}"

    def budget(self, program: Program) -> int:
        try:
            value = program(self._names(self._caller.runtime.policy))
        except Exception as error:
            raise SessionError(f"an expression under `budgets` failed: {error}") from error
        if type(value) is not int or value < 1:
            raise SessionError("an expression under `budgets` must give a whole number above 0")
        return value

    def _assemble(self, format: str, deferral: str, fixed: bool) -> Offer:
        assembler = self.snapshot.assembler
        policy = assembler.policy
        plan = self.plan(assembler)
        offer = assembler.offer(plan, format, deferral)
        earlier = self.warm.offer
        held = self.warm.fix(f"{format}/{deferral}", offer) if fixed else self.warm.follow(offer)
        if held is offer and (fixed or offer is not earlier) and self._caller.runtime.audit.enabled:
            fields = {"format": format, "deferral": deferral, "budget": plan.budget, "tokens": plan.tokens}
            fields |= {"loaded": list(offer.loaded), "deferred": len(offer.deferred), "digest": offer.digest}
            fields["costs"] = _costs(policy, offer.loaded)
            trouble = {"skipped": list(plan.skipped), "over_budget": plan.over_budget}
            self._log(policy, "tools_assembled", fields | {name: it for name, it in trouble.items() if it})
        return held

    def _shown(self, tools: Iterable[Tool]) -> None:
        if self._caller.verified:
            self.warm.add((tool.name, tool.fingerprint) for tool in tools)

    def _found(self, policy: Policy, query: str, hits: list[Tool]) -> None:
        self._shown(hits)
        names = [tool.name for tool in hits]
        fields = {"hits": names, "costs": _costs(policy, names)}
        if policy.logs_queries:
            fields["query"] = masked(query)[:500]
        self._log(policy, "tool_search", fields)

    def _names(self, policy: Policy) -> dict[str, Any]:
        return {"session": self._caller.names, "facts": self._caller.facts(policy)}

    def _visible(self, policy: Policy) -> frozenset[str] | None:
        """The tools that this model may learn of, or None for all."""
        limits = [policy.select(items) for items in self._bounds]
        if policy.visibility == "scoped":
            limits.append(frozenset(_scoped(policy, self._caller.scopes, self._names(policy))))
        return frozenset.intersection(*limits) if limits else None

    def _log(self, policy: Policy, event: str, fields: dict[str, Any]) -> None:
        caller = self._caller
        about = {"session": caller.id, "user": caller.user, "request": caller.names["request"]}
        caller.runtime.audit.note(event, policy.digest, about | fields)


def _spell(tool: Tool) -> str:
    return dumps(wire_tool(tool, "anthropic"))


def _costs(policy: Policy, names: Iterable[str]) -> list[int]:
    """Logged beside the names, so that `advise` needs nothing but the log."""
    return [policy.tools[name].tokens(policy.budgets.bytes_per_token) for name in names]


def _scoped(policy: Policy, held: frozenset[str], names: Mapping[str, Any]) -> Iterable[str]:
    """A scope's `when` may read arguments, which are not known yet, so only holding the scope counts."""
    for name in policy.tools:
        for scope in policy.rules[name].of(Scope):
            with suppress(Exception):  # a grant that errs gives nothing
                if scope.id in held or (scope.granted and scope.granted(names)):
                    yield name
                    break


def _search_arguments(arguments: Any) -> tuple[str, int]:
    """Models write "no limit" as null, 0 or -1."""
    given = {name: value for name, value in plain(as_object(arguments)).items() if value is not None}
    if problem := BUILT_IN[SEARCH].problem(given):
        raise NotJson(problem)
    return given["query"], given.get("limit", 0)
