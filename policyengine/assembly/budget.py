"""Decide which tools are loaded and which are deferred behind `tool_search`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from policyengine.assembly.menu import BUILT_IN, search_tool
from policyengine.catalog import CALL, SEARCH, Tool
from policyengine.policy.sections import Defer


@dataclass(frozen=True, slots=True)
class Entry:
    """One tool in a plan: its cost, whether it is loaded, and why."""

    name: str
    tokens: int
    loaded: bool
    reason: str


@dataclass(frozen=True, eq=False)
class Plan:
    """Which tools are loaded. `tokens` counts the most verbose format, with `tool_search` and `tool_call`."""

    budget: int
    tokens: int  # everything resident
    tools: tuple[Entry, ...] = field(repr=False)  # the catalog's, by name
    skipped: tuple[str, ...]  # defer rules that failed to evaluate
    search: Tool | None = field(repr=False)  # `tool_search` with its menu, if anything is deferred

    @property
    def over_budget(self) -> bool:
        """Whether the budget is exceeded, which only `never` tools and a search with no menu can cause."""
        return self.tokens > self.budget


def make_plan(
    tools: Sequence[Tool],
    rules: Mapping[str, Sequence[Defer]],
    budget: int,
    bytes_per_token: float,
    skipped: tuple[str, ...],
) -> Plan:
    """Fit tools to a budget. `rules` holds, for each tool, the defer rules whose `when` is true."""
    cost = {tool.name: tool.tokens(bytes_per_token) for tool in tools}
    ruling = {name: max(matched, key=_strength) for name, matched in rules.items() if matched}
    never = {name for name, rule in ruling.items() if rule.mode == "never"}
    always = {name for name, rule in ruling.items() if rule.mode == "always"}

    def resident(loaded: set[str], first: set[str]) -> tuple[int, Tool | None]:
        """Return the cost of loading these tools, and the search tool for the rest. `first` outrank the menu."""
        tokens = sum(cost[name] for name in loaded)
        if not (deferred := [tool for tool in tools if tool.name not in loaded]):
            return tokens, None
        bare, call = (BUILT_IN[name].tokens(bytes_per_token) for name in (SEARCH, CALL))
        spare = budget - bare - call - sum(cost[name] for name in first)
        quarter = budget // 4 * bytes_per_token - len(BUILT_IN[SEARCH].description)
        search = search_tool(deferred, room=int(min(quarter, spare * bytes_per_token)))
        return tokens + search.tokens(bytes_per_token) + call, search

    loaded = cost.keys() - always
    tokens, search = resident(loaded, first=never)
    if tokens > budget:
        loaded = never | _by_priority(ruling, cost, room=budget - resident(never, first=never)[0])
        tokens, search = resident(loaded, first=loaded)
    entries = (Entry(name, cost[name], name in loaded, _reason(ruling.get(name), name in loaded)) for name in cost)
    return Plan(budget, tokens, tuple(entries), skipped, search)


def _strength(rule: Defer) -> tuple[int, float]:
    priority = rule.priority if rule.mode == "auto" and rule.priority is not None else float("-inf")
    return ("auto", "always", "never").index(rule.mode), priority


def _by_priority(ruling: Mapping[str, Defer], cost: Mapping[str, int], room: int) -> set[str]:
    """Fill the room by priority. A tool that is too large is skipped, and a smaller one may take its place."""
    ranked = [(-r.priority, name) for name, r in ruling.items() if r.mode == "auto" and r.priority is not None]
    chosen = set()
    for _, name in sorted(ranked):
        if cost[name] <= room:
            chosen.add(name)
            room -= cost[name]
    return chosen


def _reason(rule: Defer | None, loaded: bool) -> str:
    if rule and rule.mode != "auto":
        return f"{rule.mode} deferred, by {rule.name}"
    if rule and rule.priority is not None:
        return f"{'fits' if loaded else 'no room'} at priority {rule.priority}, by {rule.name}"
    return "everything fits" if loaded else "not everything fits, and it has no priority"
