"""Which rules a test exercises. The engine runs a copy of the policy whose programs report here, so it pays nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import fields, replace
from functools import partial
from typing import Any, TypeVar

from policyengine import Outcome
from policyengine.policy import Policy
from policyengine.policy.model import Program, Rule, ToolRules
from policyengine.policy.sections import Audit, Capture, Defer, Scope

R = TypeVar("R", bound=Rule)


class Probe:
    """Follows one test. Run it on `policy`, report each step, and read `exercised`."""

    def __init__(self, policy: Policy) -> None:
        self.exercised: set[str] = set()
        self._plain = policy
        self._matched: set[str] = set()  # in this step
        self._erred: set[str] = set()  # in this step
        self._written: dict[str, str] = {}  # in this step: each state rule, and the name that it wrote
        self._remembered: dict[str, str] = {}  # the same, of earlier steps
        self._assembled_for: Mapping[str, Any] = {}
        self.policy = copy(policy)
        self.policy.rules = _Lazy(self._watch_tool)
        budget = partial(self._note_assembly, policy.budgets.schema_tokens)
        self.policy.budgets = replace(policy.budgets, schema_tokens=budget)

    def begin(self) -> None:
        self._remembered |= self._written
        self._matched, self._erred, self._written = set(), set(), {}

    def called(self, outcome: Outcome, ran: bool, erred: bool, acted: Iterable[str]) -> None:
        """`acted` are the rules that asked for approval, or that only observe and would have acted."""
        self.exercised |= {*acted, *self._matched} - self._erred
        self._written = self._written if ran else {}
        # An idempotency rule is also named when a first call ends in doubt, which shows nothing of its key.
        if outcome.rule and not erred and (not ran or outcome.status == "failed"):
            self.exercised.add(outcome.rule)
        reads = self._plain.reads  # state that no rule reads is there for the host's fact functions
        self.exercised |= {
            rule for rule, name in self._written.items() if reads.isdisjoint({f"state.{name}", "state.*"})
        }

    def searched(self) -> None:
        self.exercised.update(self._plain.logs_queries)

    def placed(self, tools: Iterable[str]) -> None:
        """A step has checked where these tools are, which shows the strongest `defer` rules that match each."""
        for tool in tools:
            matching = [rule for rule in self._plain.defer.get(tool, ()) if self._holds(rule)]
            mode = max((rule.mode for rule in matching), key=("auto", "always", "never").index, default=None)
            self.exercised |= {rule.name for rule in matching if rule.mode == mode}

    def _holds(self, rule: Defer) -> bool:
        try:
            return rule.when(self._assembled_for)
        except Exception:
            return False

    def _note_assembly(self, budget: Program, names: Mapping[str, Any]) -> Any:
        self._assembled_for = names
        return budget(names)

    def _watch_tool(self, name: str) -> ToolRules:
        rules = self._plain.rules[name]
        watched = {section: tuple(map(self._watch, each)) for section, each in rules.sections.items()}
        return replace(rules, sections=watched)

    def _watch(self, rule: R) -> R:
        programs = {it.name: value for it in fields(rule) if callable(value := getattr(rule, it.name))}
        watched: dict[str, Any] = {name: partial(self._run, rule, name, it) for name, it in programs.items()}
        return replace(rule, **watched)

    def _run(self, rule: Rule, field: str, program: Program, names: Mapping[str, Any]) -> Any:
        if "args" not in names:  # assembly asks who holds a scope, with no call in sight
            return program(names)
        try:
            value = program(_Lazy(lambda name: _Spy(names[name], self._read) if name == "state" else names[name]))
        except Exception:
            self._erred.add(rule.name)
            raise
        match rule, field:
            case Scope(), "when" if value and rule.id in names["session"]["scopes"]:
                self._matched.add(rule.name)
            case (Scope(), "granted") | (Audit(), "when") if value:
                self._matched.add(rule.name)
            case Capture(into=name), "value":
                self._written[rule.name] = name
        return value

    def _read(self, name: str) -> None:
        self.exercised |= {rule for rule, written in self._remembered.items() if written == name}


class _Lazy(dict[str, Any]):
    def __init__(self, make: Callable[[str], Any]) -> None:
        self._make = make

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self._make(name))


class _Spy(Mapping[str, Any]):
    """CEL's `state`, telling which of its names are read."""

    def __init__(self, state: Mapping[str, Any], tell: Callable[[str], None]) -> None:
        self._state, self._tell = state, tell

    def __getitem__(self, name: str) -> Any:
        self._tell(name)
        return self._state[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._state)

    def __len__(self) -> int:
        return len(self._state)
