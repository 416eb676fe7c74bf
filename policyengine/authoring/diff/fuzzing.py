"""Searches for an example by coverage-guided fuzzing, where the solver cannot see through the rules' functions.

Calls are built from the rules' own literals. One is kept for further edits if it makes a test come out in a new way, or
carries the change's effect further up towards a rule's verdict. The search is seeded, so every run gives one answer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from random import Random
from typing import NamedTuple

from policyengine import cel
from policyengine.authoring.diff.changes import ToolChange
from policyengine.authoring.diff.fragments import Fragments
from policyengine.authoring.diff.mutation import Mutator
from policyengine.authoring.diff.rules import CheckedRule
from policyengine.authoring.diff.signatures import tree_signature
from policyengine.authoring.diff.tracing import Difference, Tracer, differences
from policyengine.authoring.diff.variants import Inputs
from policyengine.cel.tree import Typed

# The work for one tool, as `Tracer` counts it. It takes a few seconds.
_MAX_STEPS = 1_700_000
_MAX_STEPS_AFTER_SOLVER = 800_000  # for rules that are small enough to have been given to the solver first
# Calls that look like examples and that the real engine rejects, before the search gives up.
_MAX_REJECTIONS = 50
_MAX_LENGTH = 80  # characters added to the first call


class _Pair(NamedTuple):
    """One `deny` or `approve` rule's condition in each policy. Where the rule is absent, it is `false`."""

    denies: bool
    old: Typed
    new: Typed


class _Verdicts(NamedTuple):
    """A feature: how whole rules came out, and with which facts."""

    outcomes: Hashable
    facts: str


class _Trace(NamedTuple):
    """What one call shows."""

    progress: int  # how far the change's effect goes towards a looser verdict
    features: list[Hashable]
    is_looser: bool = False


class Fuzzer:
    """The search for one tool."""

    def __init__(self, tool: ToolChange, first: Inputs) -> None:
        """`first` is a valid call that is in scope, with every argument and fact."""
        self._tool = tool
        self._first = first
        self._random = Random(0)
        pairs = list(_pairs(tool))
        self._changed = [pair for pair in pairs if tree_signature(pair.old) != tree_signature(pair.new)]
        self._unchanged = [pair for pair in pairs if pair not in self._changed]
        seen: set[Difference] = set()
        changes = [change for pair in self._changed for change in differences(pair.old, pair.new, seen)]
        self._watched = [(tree_signature(old), tree_signature(new)) for old, new in changes if old.args and new.args]
        self._tracer = Tracer([node for change in changes for node in change])
        trees = [pair.old for pair in self._changed] + [pair.new for pair in pairs]
        fragments = Fragments(self._random, trees, changes)
        self._mutator = Mutator(self._random, fragments, first, tool.shell_lines)
        # By progress, then by feature: the shortest call that has it.
        self._kept: dict[int, dict[Hashable, Inputs]] = defaultdict(dict)
        self._lengths: dict[Hashable, int] = {}
        self._parents: dict[int, list[list[Inputs]]] = {}

    def search(self, confirm: Callable[[Inputs], Hashable | None]) -> Inputs | None:
        """Return a short call that `confirm` accepts, if one is found."""
        rejections = 0
        budget = _MAX_STEPS if self._tool.is_large else _MAX_STEPS_AFTER_SOLVER
        best = -1
        inputs = self._first
        while self._changed and self._mutator.has_work and self._tracer.steps < budget:
            trace = self._trace(inputs)
            if trace.progress > best or trace.is_looser:
                best = max(best, trace.progress)
                inputs = self._shortened(inputs, trace.progress)
            if trace.is_looser:
                if confirm(inputs):
                    return inputs
                rejections += 1
                if rejections == _MAX_REJECTIONS:
                    break
            inputs = self._next()
        return None

    def _next(self) -> Inputs:
        """Edit a call that was kept: half of the time, one of those that have made the most progress."""
        random = self._random
        levels = sorted(self._kept)
        inputs = self._choose(random.choice([levels[-1], random.choice(levels)]))
        for _ in range(random.choice((1, 1, 2, 3))):
            edited = self._mutator.mutate(inputs, self._choose(random.choice(levels)))
            if _length(edited) < _MAX_LENGTH + _length(self._first):
                inputs = edited
        return inputs

    def _choose(self, progress: int) -> Inputs:
        """Return a call that was kept: half of the time, one for which the rules' verdicts were new."""
        if progress not in self._parents:
            kept = self._kept[progress]
            by_verdicts = [inputs for feature, inputs in kept.items() if isinstance(feature, _Verdicts)]
            self._parents[progress] = [
                list({id(each): each for each in group}.values()) for group in (by_verdicts, kept.values())
            ]
        return min(self._random.choices(self._random.choice(self._parents[progress]), k=2), key=_length)

    def _shortened(self, inputs: Inputs, progress: int) -> Inputs:
        for simpler in self._mutator.simpler(inputs):
            if self._trace(simpler).progress >= progress:
                return self._shortened(simpler, progress)
        return inputs

    def _trace(self, inputs: Inputs) -> _Trace:
        """Run the conditions on a call, and keep it if no shorter one has shown all that it does."""
        trace = self._run(inputs)
        length = _length(inputs)
        for feature in trace.features:
            if length < self._lengths.get((trace.progress, feature), length + 1):
                self._lengths[trace.progress, feature] = length
                self._kept[trace.progress][feature] = inputs
                self._parents.pop(trace.progress, None)
        return trace

    def _run(self, inputs: Inputs) -> _Trace:
        tracer = self._tracer
        tracer.start(self._names(inputs))
        outcomes = tuple((pair.denies, tracer.outcome(pair.old), tracer.outcome(pair.new)) for pair in self._changed)
        features: list[Hashable] = [(key, True in values, False in values) for key, values in tracer.values.items()]
        facts = repr(sorted(item for item in inputs["facts"].items() if type(item[1]) is str))
        features.append(_Verdicts(outcomes, facts))
        # Progress counts the changed nodes that were evaluated, then those that differ, then the rules that pass.
        stage = len(self._watched) + 1
        if all(old == new for _, old, new in outcomes):
            values = [(tracer.values.get(old), tracer.values.get(new)) for old, new in self._watched]
            differing = sum(old != new for old, new in values)
            return _Trace(stage + differing if differing else sum(old is not None for old, _ in values), features)
        if not any(_is_looser(*each) for each in outcomes):
            return _Trace(2 * stage, features)
        stops = [_stops(denies, new) for denies, _, new in outcomes]
        stops += [_stops(pair.denies, tracer.outcome(pair.new)) for pair in self._unchanged]
        features.append(_Verdicts(tuple(stops), facts))
        return _Trace(2 * stage + 1 + stops.count(False), features, not any(stops))

    def _names(self, inputs: Inputs) -> dict[str, object]:
        policy = self._tool.new
        defaults = {name: fact.default for name, fact in policy.facts.items() if fact.has_default}
        args = policy.tools[self._tool.name].with_defaults(inputs["args"])
        return {"args": args, "facts": defaults | inputs.get("facts", {})}


def _length(inputs: Inputs) -> int:
    return len(repr(inputs["args"]))


def _stops(denies: bool, outcome: bool | None) -> bool:
    return outcome is None or (denies and outcome)


def _is_looser(denies: bool, old: bool | None, new: bool | None) -> bool:
    return not _stops(denies, new) and (old is None or (old and not new))


def _pairs(tool: ToolChange) -> Iterator[_Pair]:
    """Yield the rules whose conditions read only arguments and facts."""
    for name, rule in (tool.old_rules | tool.new_rules).items():
        if rule.section in ("deny", "approve"):
            old, new = _condition(tool.old_rules.get(name)), _condition(tool.new_rules.get(name))
            if old.free | new.free <= {"args", "facts"}:
                yield _Pair(rule.section == "deny", old, new)


def _condition(rule: CheckedRule | None) -> Typed:
    when = rule.tree("when") if rule else None
    return when.tree if when else Typed(cel.parse("true"), "const", rule is not None, (), cel.BOOL)
