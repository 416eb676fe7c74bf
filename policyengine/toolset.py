"""The model's side of a session: its `tools[]`, its searches, and the schemas that it has seen."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct, structs

from policyengine._json import NotJson, as_object, digest, plain
from policyengine.assembly import BUILT_IN, Assembler, Offer, Plan, definition_text, wire_tool
from policyengine.assembly.assembler import evaluate_budget
from policyengine.assembly.menu import MAX_RESULTS
from policyengine.assembly.warm import WarmSet
from policyengine.assembly.wire import check_count, deferral_for
from policyengine.catalog import SEARCH, Tool
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.request import Request, Restriction
from policyengine.dispatch.types import Outcome
from policyengine.dispatch.verdicts import Deny
from policyengine.errors import PolicyEngineError, StoreError
from policyengine.filtering.masking import masked
from policyengine.policy import Policy
from policyengine.policy.model import Program
from policyengine.policy.sections import Scope


class CatalogSnapshot(Struct):
    """The engine's current tools, shared by all of its sessions. The engine swaps the fields on a change."""

    assembler: Assembler
    unavailable: frozenset[str] = frozenset()


class Toolset:
    """What one agent, or sub-agent, is shown."""

    def __init__(self, caller: Caller, snapshot: CatalogSnapshot, warm: WarmSet, restriction: Restriction) -> None:
        self._caller = caller
        self._snapshot = snapshot
        self.warm = warm
        self.restriction = restriction
        self.is_child = bool(warm.view)  # whether this is a sub-agent's toolset

    @classmethod
    def open(cls, caller: Caller, snapshot: CatalogSnapshot) -> Toolset:
        """Read a session's toolset. Raises `SessionError` if the session is another user's."""
        toolset = cls(caller, snapshot, WarmSet(caller.runtime.store, caller.key, ""), ())
        with suppress(StoreError):  # calls that need no store go on without it
            toolset._refresh()
        return toolset

    def child(self, name: str, restriction: Restriction) -> Toolset:
        """Return a sub-agent's toolset. This must not block, so the store is read on first use."""
        view = digest([self.warm.view, name, restriction])[:32]
        warm = WarmSet(self._caller.runtime.store, self._caller.key, view)
        return Toolset(self._caller, self._snapshot, warm, restriction)

    def for_caller(self, caller: Caller) -> Toolset:
        """Return the same toolset for another caller of the same session."""
        return Toolset(caller, self._snapshot, self.warm, self.restriction)

    def tools(self, format: str, deferral: str | None, fixed: bool) -> list[dict[str, Any]]:
        """Return `tools[]` in one provider's format."""
        deferral = deferral_for(format, deferral)
        if not self.warm.loaded or deferral == "append":
            self._refresh()
        offer = self.warm.fixed(f"{format}/{deferral}") if fixed else None
        offer = offer or self._assemble(format, deferral, fixed)
        tools = offer.tools()
        if deferral == "append":
            known = self._snapshot.assembler.policy.tools
            joined = [known[name] for name in self.warm.found if name in known and name not in offer.loaded]
            tools += [wire_tool(tool, format) for tool in joined]
            check_count(len(tools), format)
            self.warm.add((tool.name, tool.fingerprint) for tool in joined)
        return tools

    def plan(self) -> Plan:
        """Decide which tools a new `tools[]` would load."""
        return self._plan(self._snapshot.assembler)

    def search(self, query: str, limit: int | None) -> list[Tool]:
        """Search on the host's behalf."""
        assembler = self._snapshot.assembler
        policy = assembler.policy
        limit = limit or self.budget("search_results", policy.budgets.search_results)
        hits = assembler.search(query, limit, self._visible(policy))
        self._record_search(policy, query, hits)
        return hits

    def answer_search(self, arguments: Any) -> Outcome:
        """Answer the model's call to `tool_search`."""
        assembler = self._snapshot.assembler
        policy = assembler.policy
        try:
            query, limit = _search_arguments(arguments)
            with suppress(StoreError):
                self._refresh()
            usual = self.budget("search_results", policy.budgets.search_results)
            offer = self.warm.offer or assembler.offer(self._plan(assembler), "mcp", "bridge")
        except (NotJson, PolicyEngineError) as error:
            return Outcome("denied", rule="schema", message=f"{SEARCH} failed: {error}.")
        limit = min(limit, max(usual, MAX_RESULTS)) if limit > 0 else usual
        visible = self._visible(policy)
        found = assembler.answer(query, limit, offer, self.warm.shown, visible, self._snapshot.unavailable)
        self._record_search(policy, query, found.tools)
        return Outcome("ok", found.text, references=found.references)

    def refuse_if_changed(self, request: Request) -> Request:
        """Refuse a call to a tool whose schema has changed since the model saw it. Old arguments may fit by chance."""
        tool = request.policy.tools.get(request.tool)
        if tool is None:
            return request
        if not self.warm.is_stale(tool):
            return structs.replace(request, refusal=None) if request.refusal else request
        message = f"The tool has changed, so nothing was run. Call it again by this definition: {definition_text(tool)}"
        return structs.replace(request, refusal=Deny("schema", message))

    def must_recheck(self, request: Request) -> bool:
        """Return whether the store may know better than this object which schemas the model has seen."""
        return request.refusal is not None or (self.is_child and not self.warm.loaded)

    def recheck(self, requests: list[Request]) -> list[Request]:
        """Refuse the calls whose new schema no worker has shown the model, and note that these refusals now do."""
        with suppress(PolicyEngineError):
            self._refresh()
        checked = [self.refuse_if_changed(request) for request in requests]
        refused = [request.policy.tools.get(request.tool) for request in checked if request.refusal]
        self.warm.add((tool.name, tool.fingerprint) for tool in refused if tool)
        return checked

    def correction(self, policy: Policy, tool: Tool, problem: str) -> str:
        """Add the tool's definition to a validation error, unless it is in `tools[]` or hidden from the model."""
        offer, visible = self.warm.offer, self._visible(policy)
        if visible is not None and tool.name not in visible:
            return "The tool is not available here."
        if offer and offer.loaded.get(tool.name) == tool.fingerprint:
            return problem
        self._record_shown([tool])
        return f"{problem}\nThe tool's definition: {definition_text(tool)}"

    def budget(self, name: str, program: Program) -> int:
        """Evaluate one of the policy's `budgets` for this session."""
        return evaluate_budget(name, program, self._names(self._caller.runtime.policy), minimum=1)

    def _refresh(self) -> None:
        self._caller.refresh()
        self.warm.load()

    def _plan(self, assembler: Assembler) -> Plan:
        return assembler.plan(self._names(assembler.policy), self._visible(assembler.policy))

    def _assemble(self, format: str, deferral: str, fixed: bool) -> Offer:
        assembler = self._snapshot.assembler
        plan = self._plan(assembler)
        offer = assembler.offer(plan, format, deferral)
        earlier = self.warm.offer
        chosen = self.warm.fix(f"{format}/{deferral}", offer) if fixed else self.warm.follow(offer)
        if chosen is offer and (fixed or offer is not earlier) and self._caller.runtime.audit.enabled:
            fields = _assembly_fields(assembler.policy, plan, offer)
            if self._caller.created:
                fields["session_created"] = self._caller.created
            self._log(assembler.policy, "tools_assembled", fields)
        return chosen

    def _record_shown(self, tools: Iterable[Tool]) -> None:
        if self._caller.is_confirmed:
            self.warm.add((tool.name, tool.fingerprint) for tool in tools)

    def _record_search(self, policy: Policy, query: str, hits: list[Tool]) -> None:
        self._record_shown(hits)
        names = [tool.name for tool in hits]
        fields = {"hits": names, "costs": _costs(policy, names)}
        if policy.logs_queries:
            fields["query"] = masked(query)[:500]
        self._log(policy, "tool_search", fields)

    def _names(self, policy: Policy) -> dict[str, Any]:
        return {"session": self._caller.fields, "facts": self._caller.facts(policy)}

    def _visible(self, policy: Policy) -> frozenset[str] | None:
        """Return the tools that this model may learn of, or None for all."""
        allowed = [policy.select(items) for items in self.restriction]
        if policy.visibility == "scoped":
            allowed.append(frozenset(_in_scope(policy, self._caller.scopes, self._names(policy))))
        return frozenset.intersection(*allowed) if allowed else None

    def _log(self, policy: Policy, event: str, fields: dict[str, Any]) -> None:
        caller = self._caller
        about = {"session": caller.id, "user": caller.user, "request": caller.fields["request"]}
        caller.runtime.audit.note(event, policy.digest, about | fields)


def _assembly_fields(policy: Policy, plan: Plan, offer: Offer) -> dict[str, Any]:
    fields = {
        "format": offer.format,
        "deferral": offer.deferral,
        "budget": plan.budget,
        "tokens": plan.tokens,
        "loaded": list(offer.loaded),
        "deferred": len(offer.deferred),
        "digest": offer.digest,
        "costs": _costs(policy, offer.loaded),
    }
    if plan.skipped:
        fields["skipped"] = list(plan.skipped)
    if plan.over_budget:
        fields["over_budget"] = True
    return fields


def _costs(policy: Policy, names: Iterable[str]) -> list[int]:
    """Return each tool's tokens. They are logged beside the names, so that `advise` needs nothing but the log."""
    return [policy.tools[name].tokens(policy.budgets.bytes_per_token) for name in names]


def _in_scope(policy: Policy, held: frozenset[str], names: Mapping[str, Any]) -> Iterator[str]:
    """Yield the tools that a held scope could cover. Its `when` may read arguments, which are not known yet."""
    for name in policy.tools:
        for scope in policy.rules[name].of(Scope):
            with suppress(Exception):  # a grant that errs gives nothing
                if scope.is_held(held, names):
                    yield name
                    break


def _search_arguments(arguments: Any) -> tuple[str, int]:
    """Return the query and the limit. Models write "no limit" as null, 0 or -1."""
    given = {name: value for name, value in plain(as_object(arguments)).items() if value is not None}
    if problem := BUILT_IN[SEARCH].problem(given):
        raise NotJson(problem)
    return given["query"], given.get("limit", 0)
