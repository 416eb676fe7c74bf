"""What a session remembers: read lazily by rules, marked before a call runs, and written after.

A marked entry is in doubt and reading it is an error. The mark stays unless the call reports back, so a crash can
never leave a rule trusting a stale value. Where the key depends on the result, the whole map is marked instead: its
epoch moves on, and only entries written since count.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from policyengine._json import digest, integral
from policyengine.cel import CelError
from policyengine.dispatch import leases
from policyengine.dispatch.codec import freeze, thaw
from policyengine.policy.sections import Capture
from policyengine.store import Sql
from policyengine.store import state as rows
from policyengine.store.state import Row

if TYPE_CHECKING:
    from policyengine.dispatch.call import Call

WHOLE = "*"  # the slot that holds a map's epoch
Place = tuple[str, str]  # a name and a slot


class _View(Mapping[Any, Any]):
    def _read(self, key: Any) -> Any:
        """The value, or None for an entry that is absent."""
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Any:
        if (value := self._read(key)) is None:
            raise KeyError(key)
        return value

    def __contains__(self, key: object) -> bool:
        return self._read(key) is not None

    def __len__(self) -> int:
        return sum(1 for _ in self)


class State(_View):
    """CEL's `state` for one call, and that call's writes."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._rows: dict[Place, Row] = {}  # as this call's rules see them: without its own marks
        self._values: dict[Place, list[Any]] = {}  # the key and the value
        self._keys: dict[str, list[Any]] = {}
        self._before: dict[Place, Row] = {}  # what an undo puts back
        self._attempts: dict[Place, Row] = {}
        self._due: list[tuple[Capture, Place]] = []
        self._captured: dict[Place, Row] = {}
        self._cleared: set[Place] = set()

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._call.policy.state if name in self)

    def _read(self, key: Any) -> Any:
        keyed = self._call.policy.state.get(key)
        if keyed is None:
            return None
        return _Entries(self, key) if keyed else self.entry((key, ""))

    def entry(self, place: Place) -> Any:
        if place not in self._values:
            row = self._row(place)
            if row.doubt or row.epoch < self._row((place[0], WHOLE)).epoch:
                raise _in_doubt(place[0])
            self._values[place] = thaw(json.loads(row.entry))
        return self._values[place][1]

    def keys_of(self, name: str) -> list[Any]:
        if name not in self._keys:
            slots = sorted(self._fetch(name, None) - {WHOLE, ""})
            if self._row((name, WHOLE)).epoch:
                raise _in_doubt(name)
            present = [(name, slot) for slot in slots if self.entry((name, slot)) is not None]
            self._keys[name] = [self._values[place][0] for place in present]
        return self._keys[name]

    def _row(self, place: Place) -> Row:
        if place not in self._rows:
            self._fetch(place[0], (place[1], WHOLE))
        return self._rows[place]

    def _fetch(self, name: str, slots: tuple[str, str] | None) -> set[str]:
        call = self._call
        if not leases.take(call):
            raise CelError("another call is using the session's state")
        found = rows.get(call.caller.runtime.store, call.caller.key, name, slots)
        for slot in (*found, *(slots or ())):
            self._rows.setdefault((name, slot), found.get(slot, Row()))
        return set(found)

    def prepare(self, rules: Sequence[Capture]) -> None:
        """Work out all that does not need the result, so that an error denies the call before it runs."""
        call = self._call
        for rule in rules:
            if not rule.late_when and not call.value(rule, rule.when):
                continue
            if rule.at == "attempt":
                place, row = call.value(rule, partial(self._evaluate, rule))
                self._attempts[place] = row
            else:
                place = (rule.into, WHOLE) if rule.late_key else call.value(rule, partial(_locate, rule))[0]
                self._due.append((rule, place))
            self._before[place] = self._row(place)

    @property
    def writes(self) -> bool:
        return bool(self._before)

    def mark(self, sql: Sql) -> None:
        self._rows.update(self._attempts)
        self._values.clear()
        self._keys.clear()
        marks = {place: self._rows[place] for _, place in self._due}
        for place, row in marks.items():
            marks[place] = row._replace(doubt=self._call.id, epoch=row.epoch + (place[1] == WHOLE))
        self._put(sql, self._attempts | marks)

    def undo(self, sql: Sql) -> None:
        self._put(sql, self._before)

    def capture(self) -> list[str]:
        """Evaluate the rules against the result. Returns those that failed, whose marks stay."""
        failed: dict[str, Place] = {}
        for rule, marked in self._due:
            try:
                if not rule.late_when or rule.when(self._call):
                    place, row = self._evaluate(rule, self._call)
                    self._captured[place] = row
            except Exception:
                failed[rule.name] = marked
                with suppress(Exception):  # a known key confines the doubt to its own entry
                    failed[rule.name] = _locate(rule, self._call)[0]
                    self._captured[failed[rule.name]] = Row(doubt=self._call.id)
        self._cleared = {place for _, place in self._due} - set(failed.values())
        return list(failed)

    def abandon(self) -> None:
        """The call definitely did nothing, so every entry stands as it was."""
        self._cleared = {place for _, place in self._due}

    def settle(self, sql: Sql) -> None:
        """Where the handler's own calls have replaced a mark, what they left is newer, and stands."""
        call, marked = self._call, {place for _, place in self._due}
        changes = {place: self._rows[place] for place in self._cleared} | self._captured
        for place in changes.keys() & marked:
            rows.replace_mark(sql, call.caller.key, *place, changes.pop(place), call.id)
        self._put(sql, changes)

    def _evaluate(self, rule: Capture, names: Mapping[str, Any]) -> tuple[Place, Row]:
        place, key = _locate(rule, names)
        entry = json.dumps([key, freeze(rule.value(names))])
        return place, Row(entry, None, self._row((rule.into, WHOLE)).epoch)

    def _put(self, sql: Sql, changes: Mapping[Place, Row]) -> None:
        for place, row in changes.items():
            rows.put(sql, self._call.caller.key, *place, row)


class _Entries(_View):
    def __init__(self, state: State, name: str) -> None:
        self._state, self._name = state, name

    def _read(self, key: Any) -> Any:
        return self._state.entry((self._name, _slot(key))) if isinstance(key, str | int | float) else None

    def __iter__(self) -> Iterator[Any]:
        return iter(self._state.keys_of(self._name))


def _locate(rule: Capture, names: Mapping[str, Any]) -> tuple[Place, Any]:
    if rule.key is None:
        return (rule.into, ""), None
    key = integral(rule.key(names))
    if not isinstance(key, str | int):
        raise CelError("a state key must be a string, a whole number or a bool")
    return (rule.into, _slot(key)), key


def _slot(key: Any) -> str:
    return digest(key)[:32]


def _in_doubt(name: str) -> CelError:
    return CelError(f"`state.{name}` is in doubt, since a call that writes it has no known result: look it up again")
