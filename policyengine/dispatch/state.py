"""CEL's `state`: what a session remembers, read from the store one entry at a time.

Before a call runs, it marks each entry that it will write. A marked entry is in doubt, and reading it is an error. The
mark stays unless the call reports back, so a crash never leaves a rule trusting a stale value.

Where the key depends on the result, the whole map is marked: its epoch advances, and only entries written since then
can be read. The map's own record also lists suspects, the keys that the call probably wrote. Those stay in doubt after
a later success has cleared the mark on the map.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from policyengine._json import digest
from policyengine.cel import CelError
from policyengine.dispatch.codec import decode
from policyengine.dispatch.leases import SessionLock
from policyengine.dispatch.request import Request
from policyengine.dispatch.verdicts import Wait
from policyengine.policy import Policy
from policyengine.policy.model import layered
from policyengine.store import calls
from policyengine.store import state as records
from policyengine.store.state import WHOLE_MAP, StateRecord

Place = tuple[str, str]  # a name and a slot
TypedKey = tuple[type, Any]  # in a dict, `True` alone would find the entry of `1`
UNCLEARABLE = "- -"  # a mark is a call's id and a rule's name; this one names no rule, so no rule's success clears it

# The timeout is in seconds, and sized for a batch of slow tools ahead in the queue.
NEEDS_LOCK = Wait(
    "state", "Another call in this session is still running, so this one was not. Try it again.", 300, None
)


def slot_of(key: Any) -> str:
    """Return the slot that holds a map's entry."""
    return digest(key)[:32]


@lru_cache(maxsize=16)  # it is asked for each entry of a map
def suspects_of(whole: StateRecord) -> Mapping[str, int]:
    """Return the epoch at which each of a map's slots became suspect. `WHOLE_MAP` stands for every slot."""
    return json.loads(whole.entry)[1] or {}


def with_suspects(whole: StateRecord, slots: list[str]) -> StateRecord:
    """Return a map's own record in its next epoch, with these slots suspect from then on."""
    epoch = whole.epoch + 1
    suspects = {**suspects_of(whole), **dict.fromkeys(slots, epoch)}
    return whole._replace(entry=json.dumps([None, suspects]), epoch=epoch)


def _decode_all(entries: Iterable[StateRecord]) -> Any:
    """Return each record's key and value. One parse of them all is quicker than one of each."""
    return decode("[" + ",".join(record.entry for record in entries) + "]")


class _Entries(Mapping[Any, Any]):
    """A mapping in which an entry whose value is None is absent."""

    def _read(self, key: Any) -> Any:
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Any:
        value = self._read(key)
        if value is None:
            raise KeyError(key)
        return value

    def __contains__(self, key: object) -> bool:
        return self._read(key) is not None


class StateView:
    """One call's view of its session's state. A call that is not a dry run can read only under the session lock."""

    def __init__(self, request: Request, lock: SessionLock | None) -> None:
        self._request = request
        self._lock = lock
        self._records: dict[Place, StateRecord] = {}
        self._values: dict[Place, Any] = {}
        self._maps: dict[str, dict[TypedKey, Any]] = {}  # those that have been read whole
        self._stored_keys: dict[str, list[Any]] = {}
        self._sizes: dict[str, int] = {}
        self.wait: Wait | None = None  # what stopped a read, so that the call must wait and be judged again
        self.found_in_doubt: list[str] = []  # the names that could not be read for that reason

    @property
    def may_have_given_filtered(self) -> bool:
        """Whether a rule has read an entry that could hold what a `results` rule removes."""
        if not self._request.policy.state_may_hold_filtered:
            return False
        return any(value is not None for value in self._values.values()) or any(self._maps.values())

    def of_layer(self, layer: str) -> Mapping[str, Any]:
        """Return CEL's `state` for the rules of one layer: a base, or "" for the policy's own."""
        return _Layer(self, self._request.policy, layer)

    def overlaid(self, changes: Mapping[Place, StateRecord]) -> StateView:
        """Return a view for the rules that follow the handler: what this one has read, with `changes` on top."""
        view = StateView(self._request, None)
        view._records = {**self._records, **changes}
        view.found_in_doubt = self.found_in_doubt
        return view

    def assume(self, changes: Mapping[Place, StateRecord]) -> None:
        """Read these records in place of the stored ones."""
        self._records.update(changes)

    def wait_for_writer(self, record: StateRecord) -> Wait | None:
        """Return a wait if the mark on a record is that of a call which the host has begun and not finished."""
        caller = self._request.caller

        def has_ended() -> bool:
            writer = calls.get(caller.runtime.store, caller.key, (record.doubt or "").partition(" ")[0])
            return writer is None or not writer.is_running(caller.runtime.now())

        return None if record.doubt is None or has_ended() else Wait("state", NEEDS_LOCK.message, 0, has_ended)

    def record(self, place: Place) -> StateRecord:
        """Return an entry's record, whether or not it is in doubt."""
        if place not in self._records:
            self._fetch(place[0], (place[1], WHOLE_MAP))
        return self._records[place]

    def value(self, place: Place) -> Any:
        """Return an entry's value, or None if it is absent. Raises `CelError` if it is in doubt."""
        if place not in self._values:
            _, self._values[place] = decode(self._readable(place).entry)
        return self._values[place]

    def value_at(self, name: str, key: Any) -> Any:
        """Like `value`, for a key of a map. A rule that walks the map is spared hashing each key."""
        if name in self._maps and (value := self._maps[name].get((type(key), key))) is not None:
            return value
        return self.value((name, slot_of(key)))

    def keys_of(self, name: str) -> list[Any]:
        """Return a map's keys. Raises `CelError` if any entry is in doubt."""
        if name not in self._maps:
            places = self._fetch_entries(name)
            if self._trusted_since((name, WHOLE_MAP)):
                raise self._doubt(name, StateRecord())
            entries = _decode_all(map(self._readable, places))
            self._maps[name] = {(type(key), key): value for key, value in entries if value is not None}
        return [key for _, key in self._maps[name]]

    def stored_keys(self, name: str) -> list[Any]:
        """Like `keys_of`, but whether or not any entry is in doubt."""
        if name not in self._stored_keys:
            entries = _decode_all(map(self.record, self._fetch_entries(name)))
            self._stored_keys[name] = [key for key, _ in entries]
        return self._stored_keys[name]

    def size_of(self, name: str) -> int:
        """Count a map's entries, without reading them unless some may be in doubt."""
        if name not in self._sizes:
            self._check_access()
            caller = self._request.caller
            size = records.count(caller.runtime.store, caller.key, name)
            self._sizes[name] = len(self.keys_of(name)) if size is None else size
        return self._sizes[name]

    def _readable(self, place: Place) -> StateRecord:
        record = self.record(place)
        if record.doubt or record.epoch < self._trusted_since(place):
            raise self._doubt(place[0], record)
        return record

    def _trusted_since(self, place: Place) -> int:
        """Return the epoch in or after which an entry must have been written to be readable."""
        name, slot = place
        whole = self.record((name, WHOLE_MAP))
        if whole.doubt or not whole.epoch:
            return whole.epoch
        suspects = suspects_of(whole)
        return max(suspects.get(slot, 0), suspects.get(WHOLE_MAP, 0))

    def _fetch_entries(self, name: str) -> list[Place]:
        """Read a whole map, and return the places of its entries."""
        return [(name, slot) for slot in sorted(self._fetch(name, None) - {WHOLE_MAP, ""})]

    def _fetch(self, name: str, slots: tuple[str, str] | None) -> set[str]:
        self._check_access()
        caller = self._request.caller
        found = records.get(caller.runtime.store, caller.key, name, slots)
        for slot, record in (dict.fromkeys(slots or (), StateRecord()) | found).items():
            self._records.setdefault((name, slot), record)
        return set(found)

    def _check_access(self) -> None:
        if self._lock and not self._lock.held:
            self.wait = NEEDS_LOCK
            raise CelError("the session lock is not held")

    def _doubt(self, name: str, record: StateRecord) -> CelError:
        if wait := self.wait_for_writer(record) or self.wait_for_writer(self.record((name, WHOLE_MAP))):
            self.wait = wait
            return CelError(f"`state.{name}` is being written by a call that has not finished")
        self.found_in_doubt.append(name)
        return CelError(
            f"`state.{name}` is in doubt, because an earlier call that writes it gave no result that its rule could "
            "read. Repeat that call if it is safe to; otherwise start a new session"
        )


class _Layer(_Entries):
    def __init__(self, state: StateView, policy: Policy, layer: str) -> None:
        self._state = state
        self._policy = policy
        self._layer = layer
        self._maps: dict[str, StateMap] = {}

    def _read(self, key: Any) -> Any:
        if not isinstance(key, str):
            return None
        if key in self._maps:
            return self._maps[key]
        name = layered(self._layer, key)
        if name not in self._policy.state or not self._owns(name):
            return None
        if self._policy.state[name]:
            return self._maps.setdefault(key, StateMap(self._state, name))
        return self._state.value((name, ""))

    def __iter__(self) -> Iterator[str]:
        names = (name.removeprefix(layered(self._layer, "")) for name in self._policy.state if self._owns(name))
        return (name for name in names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _owns(self, name: str) -> bool:
        base, slash, _ = name.partition("/")
        return (base if slash and base in self._policy.base_facts else "") == self._layer


class StateMap(_Entries):
    """One name under `state` that has keys."""

    def __init__(self, state: StateView, name: str) -> None:
        self._state = state
        self._name = name

    def _read(self, key: Any) -> Any:
        return self._state.value_at(self._name, key) if isinstance(key, (str, int, float)) else None

    def stored_keys(self) -> list[Any]:
        """Return every key that has a record, without reading its entry, which may be absent or in doubt."""
        return self._state.stored_keys(self._name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._state.keys_of(self._name))

    def __len__(self) -> int:
        return self._state.size_of(self._name)
