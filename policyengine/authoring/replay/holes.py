"""Holes are values that a record lacks. Reading one is a CEL error; a rule that does not need it still decides."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NoReturn

from policyengine.authoring.replay.records import Recorded
from policyengine.cel import CelError
from policyengine.dispatch.activation import Activation, resolve


class Holes:
    """Resolves CEL's names for one recorded call, and remembers the first hole that a rule read."""

    def __init__(self, record: Recorded) -> None:
        self._record = record
        self.first: str | None = None

    def miss(self, what: str) -> NoReturn:
        """Note that a rule read something that the record lacks, and fail that read."""
        self.first = self.first or what
        raise CelError(f"the record lacks {what}")

    def resolve(self, call: Activation, name: str) -> Any:
        """Compute a name as dispatch does, with a hole wherever the record says nothing."""
        record = self._record
        if name in ("args", "result") or (name == "now" and record.time is None):
            self.miss(name)
        value = resolve(call, name)
        if name == "session" and record.user is None:
            return _PartialMap(self, name, value, ("user",))
        if name == "facts":
            held = value if record.has_all_facts else record.facts
            if missing := [fact for fact in call.request.policy.facts if fact not in held]:
                return _PartialMap(self, name, value, missing, absent=record.has_all_facts)
        return value


class _PartialMap(Mapping[str, Any]):
    """A map with missing keys. With `absent`, those are known to have been unset, so `has()` can say so."""

    def __init__(
        self, holes: Holes, name: str, known: Mapping[str, Any], missing: Collection[str], absent: bool = False
    ) -> None:
        self._holes = holes
        self._name = name
        self._known = known
        self._missing = missing
        self._absent = absent

    def __getitem__(self, key: str) -> Any:
        if key in self._missing:
            self._holes.miss(f"{self._name}.{key}")
        return self._known[key]

    def __contains__(self, key: object) -> bool:
        if key in self._missing and not self._absent:
            self._holes.miss(f"{self._name}.{key}")
        return key in self._known

    def __iter__(self) -> Iterator[str]:
        return (key for key in dict.fromkeys([*self._missing, *self._known]) if key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
