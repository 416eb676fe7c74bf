"""The calls that `fuzzing` keeps for further edits, and the choice of the next one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from random import Random

from policyengine.authoring.diff.variants import Inputs

# How often the choice is among the calls that have got furthest, and how often it is made by a rare effect.
_FURTHEST_SHARE = 0.5
_EFFECT_SHARE = 0.6
_CANDIDATES = 4  # of which the rarest is taken


class Corpus:
    """For each stage of progress, the shortest call with each effect of the change, and with each outcome of a test."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._by_effect: dict[int, _Shortest] = defaultdict(_Shortest)
        self._by_test: dict[int, _Shortest] = defaultdict(_Shortest)
        self._hits: dict[int, Counter[Hashable]] = defaultdict(Counter)

    def add(self, inputs: Inputs, stage: int, effects: list[Hashable], tests: Iterable[Hashable]) -> list[Hashable]:
        """Keep a call if no shorter one has shown all that it does. Returns the effects for which it is kept."""
        self._hits[stage].update(effects)
        self._by_test[stage].offer(inputs, tests)
        return self._by_effect[stage].offer(inputs, effects)

    def choose(self) -> tuple[Inputs, Hashable]:
        """Return a call to edit, and the effect for which it was chosen, if any."""
        stages = sorted(self._by_test)
        return self._choose_at(stages[-1] if self._random.random() < _FURTHEST_SHARE else self._random.choice(stages))

    def choose_any(self) -> Inputs:
        """Return a call to take a part from."""
        return self._choose_at(self._random.choice(sorted(self._by_test)))[0]

    def _choose_at(self, stage: int) -> tuple[Inputs, Hashable]:
        random = self._random
        if random.random() < _EFFECT_SHARE or not self._by_test[stage].features:
            kept = self._by_effect[stage]
            effect = min(random.choices(kept.features, k=_CANDIDATES), key=self._hits[stage].__getitem__)
            return kept.calls[effect], effect
        return min(random.choices(self._by_test[stage].distinct_calls(), k=2), key=length), None


class _Shortest:
    """The shortest call that has each feature."""

    def __init__(self) -> None:
        self.features: list[Hashable] = []
        self.calls: dict[Hashable, Inputs] = {}
        self._lengths: dict[Hashable, int] = {}
        self._distinct: list[Inputs] = []

    def offer(self, inputs: Inputs, features: Iterable[Hashable]) -> list[Hashable]:
        size = length(inputs)
        won = [feature for feature in features if size < self._lengths.get(feature, size + 1)]
        for feature in won:
            if feature not in self.calls:
                self.features.append(feature)
            self.calls[feature] = inputs
            self._lengths[feature] = size
            self._distinct = []
        return won

    def distinct_calls(self) -> list[Inputs]:
        self._distinct = self._distinct or list({id(each): each for each in self.calls.values()}.values())
        return self._distinct


def length(inputs: Inputs) -> int:
    """Return the size of a call's arguments."""
    return len(repr(inputs["args"]))
