"""Searches for an example by coverage-guided fuzzing, where the solver cannot see through the rules' functions.

Calls are built from the rules' own literals. One is kept for further edits if it makes a test come out in a new way, or
carries the change's effect further up towards a rule's verdict. The search is seeded, so every run gives one answer.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from enum import IntEnum
from random import Random
from typing import NamedTuple

from policyengine import cel
from policyengine.authoring.diff.changes import ToolChange
from policyengine.authoring.diff.corpus import Corpus, length
from policyengine.authoring.diff.fragments import Fragments
from policyengine.authoring.diff.mutation import Mutator
from policyengine.authoring.diff.rules import CheckedRule
from policyengine.authoring.diff.signatures import tree_signature
from policyengine.authoring.diff.tracing import Difference, Tracer, differences
from policyengine.authoring.diff.variants import Inputs
from policyengine.catalog.schema import Schema
from policyengine.cel.tree import Typed

# Calls that look like examples and that the real engine rejects, before the search gives up.
_MAX_REJECTIONS = 50
# Characters added to the first call. The limit rises with the calls tried, so that short ones come first.
_FIRST_LENGTH = 30
_CALLS_PER_CHARACTER = 100
_GROWTH = 8  # of a call that is past the limit
_MAX_EDITS = 7
# Calls tried before any fact is changed. An example that needs a missing or odd fact tells a reviewer less.
_CALLS_WITH_FIRST_FACTS = 150


class _Pair(NamedTuple):
    """One `deny` or `approve` rule's condition in each policy. Where the rule is absent, it is `false`."""

    denies: bool
    old: Typed
    new: Typed


class _Stage(IntEnum):
    """How far a call carries the change's effect."""

    UNREACHED = 0
    REACHED = 1  # an edited part is evaluated
    VALUE_DIFFERS = 2
    RULE_DIFFERS = 3
    RULE_IS_LOOSER = 4  # but another rule denies the call
    LOOSER = 5


class _Outcome(NamedTuple):
    """How a changed rule came out in each policy, where None is an error, and with which facts."""

    rule: int
    old: bool | None
    new: bool | None
    facts: str


class _Reach(NamedTuple):
    """That a changed node was evaluated and, where its values differed, whether it was ever true on each side."""

    at: int
    old: bool | None = None
    new: bool | None = None


class _Trace(NamedTuple):
    """What one call shows."""

    stage: _Stage
    effects: list[Hashable]


class Fuzzer:
    """The search for one tool."""

    def __init__(self, tool: ToolChange, call: Inputs, facts: Mapping[str, Schema]) -> None:
        """`call` is valid and in scope, and has every argument. `facts` has the schemas of those that rules read."""
        self._tool = tool
        self._facts = {**tool.old.facts, **tool.new.facts}
        self._random = Random(0)
        pairs = list(_pairs(tool))
        self._changed = [pair for pair in pairs if tree_signature(pair.old) != tree_signature(pair.new)]
        self._unchanged = [pair for pair in pairs if pair not in self._changed]
        seen: set[Difference] = set()
        changes = [change for pair in self._changed for change in differences(pair.old, pair.new, seen)]
        operations = [(old, new) for old, new in changes if old.args and new.args]
        self._watched = [(tree_signature(old), tree_signature(new)) for old, new in operations]
        self._places = [old for old, _ in operations]
        self._tracer = Tracer([node for change in changes for node in change])
        trees = [pair.old for pair in self._changed] + [pair.new for pair in pairs]
        self._fragments = Fragments(self._random, trees, changes)
        self._mutator = Mutator(self._random, self._fragments, tool, call, facts)
        self._corpus = Corpus(self._random)
        self._erring: dict[int, dict[str, Inputs]] = defaultdict(dict)  # by rule, then by facts
        self._newly_matched: dict[int, dict[str, Inputs]] = defaultdict(dict)
        self._queue = deque([self._mutator.first])  # calls to try before any random one
        self._fact_queue = deque(self._mutator.with_other_facts(self._mutator.first))  # likewise, once facts may vary
        self._tried: set[str] = set()
        self._furthest = _Stage.UNREACHED
        self._rejections = 0

    def search(self, confirm: Callable[[Inputs], Hashable | None], steps: int) -> Inputs | None:
        """Go on until the work, as `Tracer` counts it, reaches `steps`. Returns a short call that `confirm` accepts."""
        has_work = self._changed and self._mutator.has_work
        while has_work and self._tracer.steps < steps and self._rejections < _MAX_REJECTIONS:
            inputs = self._next()
            stage = self._try(inputs)
            if stage > self._furthest or stage == _Stage.LOOSER:
                self._furthest = max(self._furthest, stage)
                inputs = self._shortened(inputs, stage)
            if stage == _Stage.LOOSER:
                if confirm(inputs):
                    return inputs
                self._rejections += 1
        return None

    @property
    def _varies_facts(self) -> bool:
        return len(self._tried) > _CALLS_WITH_FIRST_FACTS

    def _next(self) -> Inputs:
        while queue := self._queue or (self._varies_facts and self._fact_queue):
            if repr(inputs := queue.popleft()) not in self._tried:
                return inputs
        return self._mutated()

    def _mutated(self) -> Inputs:
        """Edit a call that was kept, and go on editing while the result is one that has been tried."""
        inputs, effect = self._corpus.choose()
        self._fragments.focus = self._places[effect.at] if isinstance(effect, _Reach) else None
        edits = self._random.choice((1, 1, 1, 2, 3))
        longest = length(self._mutator.first) + _FIRST_LENGTH + len(self._tried) // _CALLS_PER_CHARACTER
        for number in range(1, _MAX_EDITS + 1):
            edited = self._mutator.mutate(inputs, self._corpus.choose_any(), self._varies_facts)
            if length(edited) <= max(longest, length(inputs) + _GROWTH):
                inputs = edited
            if number >= edits and repr(inputs) not in self._tried:
                break
        return inputs

    def _shortened(self, inputs: Inputs, stage: _Stage) -> Inputs:
        for simpler in self._mutator.simpler(inputs):
            if self._try(simpler) >= stage:
                return self._shortened(simpler, stage)
        return inputs

    def _try(self, inputs: Inputs) -> _Stage:
        """Run the conditions on a call, and offer it to the corpus."""
        self._tried.add(repr(inputs))
        stage, effects = self._run(inputs)
        tests = [(key, True in values, False in values) for key, values in self._tracer.values.items()]
        for effect in self._corpus.add(inputs, stage, effects, tests):
            if isinstance(effect, _Outcome):
                self._combine(effect, inputs)
        return stage

    def _combine(self, outcome: _Outcome, inputs: Inputs) -> None:
        """Join a call on which a rule errs to one that it newly matches: `exists` and `||` then hide the error."""
        erring, matched = self._erring[outcome.rule], self._newly_matched[outcome.rule]
        if (outcome.old, outcome.new) == (None, None):
            erring[outcome.facts] = inputs
            self._queue += [call for other in matched.values() for call in self._mutator.joined(other, inputs)]
        elif (outcome.old, outcome.new) == (False, True):
            if not matched:
                self._fact_queue += self._mutator.with_other_facts(inputs)
            matched[outcome.facts] = inputs
            self._queue += [call for other in erring.values() for call in self._mutator.joined(inputs, other)]

    def _run(self, inputs: Inputs) -> _Trace:
        tracer = self._tracer
        tracer.start(self._names(inputs))
        facts = repr(sorted(item for item in inputs["facts"].items() if type(item[1]) is not list))
        outcomes = [(pair.denies, tracer.outcome(pair.old), tracer.outcome(pair.new)) for pair in self._changed]
        effects: list[Hashable] = [_Outcome(at, old, new, facts) for at, (_, old, new) in enumerate(outcomes)]
        if any(_is_looser(*each) for each in outcomes):
            stops = [_stops(denies, new) for denies, _, new in outcomes]
            stops += [_stops(pair.denies, tracer.outcome(pair.new)) for pair in self._unchanged]
            return _Trace(_Stage.RULE_IS_LOOSER if any(stops) else _Stage.LOOSER, [*effects, (*stops, facts)])
        values = [(tracer.values.get(old, ()), tracer.values.get(new, ())) for old, new in self._watched]
        differing = [_Reach(at, True in old, True in new) for at, (old, new) in enumerate(values) if old != new]
        if any(old != new for _, old, new in outcomes):
            return _Trace(_Stage.RULE_DIFFERS, [*effects, *differing])
        if differing:
            return _Trace(_Stage.VALUE_DIFFERS, [*effects, *differing])
        reached = [_Reach(at) for at, (old, _) in enumerate(values) if old]
        return _Trace(_Stage.REACHED if _Reach(0) in reached else _Stage.UNREACHED, [*effects, *reached])

    def _names(self, inputs: Inputs) -> dict[str, object]:
        """Return what the conditions read. A fact that does not fit its schema is left out: reading it is an error."""
        args = self._tool.new.tools[self._tool.name].with_defaults(inputs["args"])
        defaults = {name: fact.default for name, fact in self._facts.items() if fact.has_default}
        facts = defaults | inputs.get("facts", {})
        invalid = {name for name, fact in self._facts.items() if name in facts and fact.problem(facts[name])}
        return {"args": args, "facts": {name: value for name, value in facts.items() if name not in invalid}}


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
