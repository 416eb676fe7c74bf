"""A call whose record has holes. Reading one is a CEL error, so a rule still decides wherever it can do without."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NoReturn

from policyengine.authoring.replay.gaps import Gaps
from policyengine.authoring.replay.records import ABSENT, Recorded
from policyengine.cel import CelError
from policyengine.dispatch.call import Call
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.state import Place, State


class Replayed(Call):
    lacks: str | None = None  # the first thing that a rule read and the record does not hold

    def __init__(self, caller: Caller, record: Recorded, gaps: Gaps) -> None:
        super().__init__(caller, record.tool, record.args, ())
        self.record, self.gaps, self.request = record, gaps, record.request

    def miss(self, what: str) -> NoReturn:
        self.lacks = self.lacks or what
        raise CelError(f"the record lacks {what}")

    def __missing__(self, name: str) -> Any:
        record = self.record
        if name in ("args", "result") or (name == "now" and record.time is None):
            self.miss(name)
        if name == "state":
            value = self.state = _State(self)
        else:
            value = super().__missing__(name)
        if name == "facts":
            self[name] = self._facts(value)
        elif name == "session" and record.user is None:
            self[name] = _Holed(self, name, value, ("user",))
        else:
            self[name] = value
        return self[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name != "result" or self.record.result is not ABSENT:  # no rule may see the stand-in for a result
            super().__setitem__(name, value)

    def _facts(self, known: Mapping[str, Any]) -> Mapping[str, Any]:
        record = self.record
        held = known if record.has_all_facts else record.facts
        holes = [name for name in self.policy.facts if name not in held]
        return _Holed(self, "facts", known, holes, absent=record.has_all_facts) if holes else known


class _Holed(Mapping[str, Any]):
    """With `absent`, the holes are known to have been empty, so `has()` can say so."""

    def __init__(
        self, call: Replayed, name: str, known: Mapping[str, Any], holes: Collection[str], absent: bool = False
    ) -> None:
        self._call, self._name, self._known, self._holes, self._absent = call, name, known, holes, absent

    def __getitem__(self, key: str) -> Any:
        if key in self._holes:
            self._call.miss(f"{self._name}.{key}")
        return self._known[key]

    def __contains__(self, key: object) -> bool:
        if key in self._holes and not self._absent:
            self._call.miss(f"{self._name}.{key}")
        return key in self._known

    def __iter__(self) -> Iterator[str]:
        return (key for key in dict.fromkeys([*self._holes, *self._known]) if key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _State(State):
    """Tells an entry that is in doubt for want of a record from one that the engine would doubt too."""

    _call: Replayed

    def entry(self, place: Place) -> Any:
        try:
            return super().entry(place)
        except CelError:
            self._blame_record(place[0])
            raise

    def keys_of(self, name: str) -> list[Any]:
        try:
            return super().keys_of(name)
        except CelError:
            self._blame_record(name)
            raise

    def _blame_record(self, name: str) -> None:
        if self._call.gaps.in_state(self._call, name):
            self._call.miss(f"state.{name}")
