"""Records which rules a test exercises. It runs on an instrumented copy of the policy, so dispatch needs no hooks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from msgspec import structs

from policyengine import Outcome
from policyengine.policy import Policy
from policyengine.policy.model import Program, Rule, ToolRules
from policyengine.policy.sections import Audit, Capture, Defer, Scope

R = TypeVar("R", bound=Rule)
Names = Mapping[str, Any]

_DEFER_MODES = ("auto", "always", "never")  # weakest first


class Coverage:
    """Tracks one test. Run the test on `policy`, report each step, and then read `exercised`."""

    def __init__(self, policy: Policy) -> None:
        self.exercised: set[str] = set()
        self._original = policy
        self._matched: set[str] = set()  # in the current call
        self._errored: set[str] = set()  # in the current call
        self._writes: dict[str, str] = {}  # in the current call: the name that each `state` rule wrote
        self._earlier_writes: dict[str, str] = {}
        self._assembly_names: Names = {}
        self.policy = copy(policy)
        self.policy.rules = _LazyMap(self._instrument_tool)
        budget = partial(self._record_assembly, policy.budgets.schema_tokens)
        self.policy.budgets = replace(policy.budgets, schema_tokens=budget)

    def begin_call(self) -> None:
        """Start tracking the next call."""
        self._earlier_writes |= self._writes
        self._matched = set()
        self._errored = set()
        self._writes = {}

    def end_call(self, outcome: Outcome, ran: bool, acted: Iterable[str]) -> None:
        """Record a call. `acted` names the rules that its audit events or its approval show to have had an effect."""
        self.exercised |= {*acted, *self._matched} - self._errored
        if not ran:
            self._writes = {}
        # An idempotency rule is also named when a first call's outcome is unknown, which does not test its key.
        if outcome.rule and not outcome.errored and (not ran or outcome.status == "failed"):
            self.exercised.add(outcome.rule)
        for rule, name in self._writes.items():
            if self._original.reads.isdisjoint({f"state.{name}", "state.*"}):  # only the host's fact functions read it
                self.exercised.add(rule)

    def record_search(self) -> None:
        """Record a search, which exercises the `audit` rules that log its query."""
        self.exercised.update(self._original.logs_queries)

    def record_placement(self, tools: Iterable[str]) -> None:
        """Record a check of where these tools are, which exercises the strongest `defer` rules that match each."""
        for tool in tools:
            matching = [rule for rule in self._original.defer.get(tool, ()) if self._matches(rule)]
            mode = max((rule.mode for rule in matching), key=_DEFER_MODES.index, default=None)
            self.exercised |= {rule.name for rule in matching if rule.mode == mode}

    def _matches(self, rule: Defer) -> bool:
        try:
            return rule.when(self._assembly_names)
        except Exception:
            return False

    def _record_assembly(self, budget: Program, names: Names) -> Any:
        self._assembly_names = names
        return budget(names)

    def _instrument_tool(self, name: str) -> ToolRules:
        rules = self._original.rules[name]
        sections = {section: tuple(map(self._instrument, members)) for section, members in rules.sections.items()}
        return replace(rules, sections=sections)

    def _instrument(self, rule: R) -> R:
        programs: dict[str, Any] = {}
        for field, program in structs.asdict(rule).items():
            if callable(program):
                programs[field] = partial(self._evaluate, rule, field, program)
        return structs.replace(rule, **programs)

    def _evaluate(self, rule: Rule, field: str, program: Program, names: Names) -> Any:
        if "args" not in names:  # assembly is checking who holds a scope, and there is no call
            return program(names)
        try:
            value = program(_LazyMap(partial(self._look_up, names)))
        except Exception:
            self._errored.add(rule.name)
            raise
        match rule, field:
            case Scope() as scope, "when" if value and scope.is_held(names["session"]["scopes"], names):
                self._matched.add(rule.name)
            case Audit(), "when" if value:
                self._matched.add(rule.name)
            case Capture(into=name), "value":
                self._writes[rule.name] = name
        return value

    def _look_up(self, names: Names, name: str) -> Any:
        if name.rpartition("/")[2] == "state":  # a base's rules read `security/state`
            return _TrackedState(names[name], partial(self._record_read, name.removesuffix("state")))
        return names[name]

    def _record_read(self, prefix: str, name: str) -> None:
        self.exercised |= {rule for rule, written in self._earlier_writes.items() if written == f"{prefix}{name}"}


class _LazyMap(dict[str, Any]):
    def __init__(self, compute: Callable[[str], Any]) -> None:
        self._compute = compute

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self._compute(name))


class _TrackedState(Mapping[str, Any]):
    """Wraps CEL's `state`, and reports each name that is read."""

    def __init__(self, state: Names, on_read: Callable[[str], None]) -> None:
        self._state = state
        self._on_read = on_read

    def __getitem__(self, name: str) -> Any:
        self._on_read(name)
        return self._state[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._state)

    def __len__(self) -> int:
        return len(self._state)
