"""Counts verdicts, in memory that depends on the size of the policy and not on the number of calls."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from policyengine.authoring.replay.records import Recorded
from policyengine.authoring.replay.replayer import FILTERED, NOT_JUDGED, Verdict

EFFECTS = ("allow", "approve", "duplicate", "deny", NOT_JUDGED)
_ROW_ORDER = (*EFFECTS, FILTERED)


@dataclass
class Row:
    """The calls that got one verdict by one rule."""

    effect: str
    rule: str | None
    lacks: str | None
    error: bool
    observed: bool
    first: str  # the position of the first such call
    calls: int = 0


class Tally:
    """Counts calls by effect and by rule."""

    def __init__(self) -> None:
        self.calls = 0
        self.effects = Counter(dict.fromkeys(EFFECTS, 0))
        self._rows: dict[tuple[str, str | None, str | None, bool, bool], Row] = {}

    def add(self, record: Recorded, verdict: Verdict) -> None:
        """Count one call."""
        self.calls += 1
        self.effects[verdict.effect] += 1
        self._count(record, (verdict.effect, verdict.rule, verdict.lacks, verdict.error, False))
        for rule in verdict.filtered:
            self._count(record, (FILTERED, rule, None, False, False))
        for rule, effect in verdict.observed:
            self._count(record, (effect, rule, None, False, True))

    @property
    def rows(self) -> list[Row]:
        """The rows by effect, most frequent first. Those of `observe` rules come last."""
        return sorted(self._rows.values(), key=lambda row: (row.observed, _ROW_ORDER.index(row.effect), -row.calls))

    def _count(self, record: Recorded, key: tuple[str, str | None, str | None, bool, bool]) -> None:
        if key not in self._rows:
            self._rows[key] = Row(*key, record.place)
        self._rows[key].calls += 1
