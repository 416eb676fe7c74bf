"""Searches, with the solver and by fuzzing, for a call that the real engine permits more after a change."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from functools import partial

from policyengine._process import cached_property
from policyengine.authoring.diff.changes import ToolChange
from policyengine.authoring.diff.containers import constant, index
from policyengine.authoring.diff.examples import BOUNDS, any_inputs, constants_in, example_of, find_example
from policyengine.authoring.diff.fuzzing import Fuzzer
from policyengine.authoring.diff.loosening import loosening
from policyengine.authoring.diff.problem import Problem
from policyengine.authoring.diff.results import Example, Judgement
from policyengine.authoring.diff.rules import facts_read, unique_nodes
from policyengine.authoring.diff.terms import Formula, all_of, negate
from policyengine.authoring.diff.trial import Trial
from policyengine.authoring.diff.values import Value, integer
from policyengine.authoring.diff.variants import Inputs, without_needless_parts

_PATH_FUNCTIONS = ("commands", "pathMatches", "pathWithin")
_RANKS = {"deny": 0, "approve": 1, "allow": 2}
# How deep optional arguments are filled in, in the search for a call that only the new schema accepts.
_MAX_FILLED_DEPTH = 4
# In a large policy, the solver is tried on the changed rules and the short ones, if they have few enough nodes.
_MAX_KEPT_SIZE = 20
_MAX_SOLVED_SIZE = 300
# The fuzzer's work for one tool: before a proof is tried, in all, and for rules that the solver was given first.
_FIRST_STEPS = 55_000
_MAX_STEPS = 2_700_000
_MAX_STEPS_AFTER_SOLVER = 600_000


class Search:
    """The search for one tool, in two stages, so that a slow proof can be tried between them."""

    def __init__(self, tool: ToolChange, old: Trial, new: Trial) -> None:
        self._tool = tool
        self._old = old
        self._new = new
        self._facts = facts_read(tool.old_rules) | facts_read(tool.new_rules)
        schemas = [policy.tools[tool.name].normal for policy in (tool.new, tool.old) if tool.name in policy.tools]
        schemas += [schema for rules in (tool.new_rules, tool.old_rules) for schema in facts_read(rules).values()]
        self._constants = constants_in([*tool.new_rules.values(), *tool.old_rules.values()], schemas)

    def likely(self) -> Example | None:
        """Try the quick ways: brief fuzzing where the solver is slow, and the solver unless the rules are large."""
        if self._tool.is_large:
            return self._fuzz(_FIRST_STEPS)
        return (self._fuzz(_FIRST_STEPS) if self._reads_paths else None) or self._solve()

    def remaining(self) -> Example | None:
        """Try the other ways."""
        tool = self._tool
        if self._reads_paths and tool.has_same_schema and not tool.is_large:
            return self._fuzz(_MAX_STEPS_AFTER_SOLVER)
        if not tool.is_large:  # a boundary value may show a change of schema, or rounding
            example = find_example(self._full_call, self._confirm, self._constants, BOUNDS[:1])
            return example or self._fuzz(_MAX_STEPS_AFTER_SOLVER)
        if example := self._fuzz(_MAX_STEPS):
            return example
        rules = tool.old_rules | tool.new_rules
        left_out = {name for name in tool.unchanged("deny", "approve") if rules[name].size > _MAX_KEPT_SIZE}
        size = sum(rule.size for name, rule in rules.items() if name not in left_out)
        return self._solve(left_out) if size < _MAX_SOLVED_SIZE else None

    @property
    def _reads_paths(self) -> bool:
        rules = [*self._tool.old_rules.values(), *self._tool.new_rules.values()]
        nodes = unique_nodes(checked.tree for rule in rules for checked in rule.trees.values())
        return any(node.kind == "call" and node.value in _PATH_FUNCTIONS for node in nodes)

    def _solve(self, left_out: Collection[str] = ()) -> Example | None:
        return find_example(partial(loosening, self._tool, left_out=left_out), self._confirm, self._constants)

    def _fuzz(self, steps: int) -> Example | None:
        def outcome(inputs: Inputs) -> Hashable | None:
            return self._confirm(example_of(inputs))

        found = self._fuzzer.search(outcome, steps) if self._fuzzer else None
        if found is None:
            return None
        facts = {"facts": found["facts"]}  # a host supplies these whether or not the call needs them
        rest = {name: value for name, value in found.items() if name not in facts}
        return example_of(without_needless_parts(rest, lambda inputs: outcome(inputs | facts)) | facts)

    @cached_property
    def _fuzzer(self) -> Fuzzer | None:
        first = any_inputs(partial(self._full_call, only_scopes=True), self._constants)
        schemas = {path.rpartition(".")[2]: schema for path, schema in self._facts.items()}
        return Fuzzer(self._tool, first, schemas) if first else None

    def _full_call(self, problem: Problem, only_scopes: bool = False) -> Formula:
        """Return when the new policy lets a call through, and prefer one that sets every argument."""
        tool = self._tool
        evaluator = tool.evaluator(problem)
        _prefer_filled(problem, evaluator.call.arguments, 0)
        rules = [rule for rule in tool.new_rules.values() if rule.section == "scopes" or not only_scopes]
        return evaluator.decide(tool.new, tool.name, rules).permits

    def _confirm(self, example: Example) -> Hashable | None:
        after = self._new.judge(self._tool.name, example)
        before = self._old.judge(self._tool.name, example) if after and after.effect != "deny" else None
        return (before, after) if before and after and _is_looser(self._tool, before, after) else None


def _prefer_filled(problem: Problem, value: Value, depth: int) -> None:
    for case in value.of("list", "map") if depth < _MAX_FILLED_DEPTH else ():
        if case.kind == "map":
            keys = [constant(problem, name) for name in case.content.schema.declared]
        else:
            keys = [integer(0)] if case.content.schema.parts else []
        for key in keys:
            part = index(case.alone, key)
            problem.prefer(all_of(part.ok, negate(part.has_kind("null"))))
            _prefer_filled(problem, part, depth + 1)


def _is_looser(tool: ToolChange, old: Judgement, new: Judgement) -> bool:
    if old.effect == new.effect == "approve":
        return any(set(new.rules).isdisjoint(tool.substitutes[name]) for name in old.rules)
    return _RANKS[new.effect] > _RANKS[old.effect]
