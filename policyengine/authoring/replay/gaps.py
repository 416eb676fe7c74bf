"""Tracks what earlier calls may have done to state, limits and keys, where the record does not say.

Each gap is a sliding sum in the scratch store, beside the engine's own limits.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

from policyengine._json import digest
from policyengine.authoring.replay import provenance
from policyengine.authoring.replay.records import Recorded
from policyengine.dispatch.activation import Activation, Names
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.codec import encode
from policyengine.dispatch.runtime import Runtime, micros
from policyengine.dispatch.state import with_suspects
from policyengine.dispatch.steps.limits import SCALE, Charge
from policyengine.dispatch.steps.state import StateWrites
from policyengine.policy.model import Program, Rule
from policyengine.policy.sections import Capture, Idempotency, Label, Limit, SourceRule
from policyengine.store import keys, limits, state
from policyengine.store.state import WHOLE_MAP, StateRecord

R = TypeVar("R", bound=Rule)

_ANY = {"$": "any"}  # stands for a `per` or a `key` that cannot be computed; no CEL value encodes to it
_GAP = "replay gap"  # a mark that names no real rule
_UNBOUNDED = 10**400  # stands for an amount that cannot be computed; above any `max` that a double can hold


class Gaps:
    """Tracks what is unknown about a replay's history."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._is_empty = True  # skips the look-ups while the record has no gap

    def skip(self, call: Activation) -> None:
        """Note a call that was not judged, and so may or may not have run."""
        for name in {rule.into for rule in _may_match(call, call.rules.of(Capture))}:
            self._lose_state(call.request.caller, name)
        self.doubt_limits(call, call.rules.of(Limit))
        for rule in _may_match(call, call.rules.of(Idempotency)):
            self._add(_key(call, rule, _key_part(call, rule)), 1, rule.ttl)
        if labels := _may_match(call, call.rules.of(Label)):
            provenance.doubt_labels(call.request.caller, [rule.id for rule in labels])
        self.doubt_sources(call)

    def doubt_sources(self, call: Activation) -> None:
        """Note that a call may have added values to its sources, and that the record does not show them."""
        if rules := _may_match(call, call.rules.of(SourceRule)):
            provenance.doubt_sources(call.request.caller, [rule.into for rule in rules])

    def join_late(self, caller: Caller) -> None:
        """Note a session that may have begun before the record did, so that every entry starts as unknown."""
        for name in self._runtime.policy.state:
            if not self.in_state(caller, name):
                self._lose_state(caller, name)

    def doubt_writes(self, caller: Caller, writes: StateWrites) -> None:
        """Note that a call's marks remain only because its result is not recorded. No later success may clear them."""
        store = self._runtime.store
        for (name, slot), mark in writes.marks.items():
            self._doubt_state(caller, name)
            if slot == WHOLE_MAP:
                self._lose_state(caller, name)
            else:
                state.replace_mark(store, caller.key, name, slot, mark._replace(doubt=_GAP), mark.doubt)

    def doubt_limits(self, call: Activation, rules: Iterable[Limit]) -> None:
        """Note amounts that may or may not count against these limits."""
        for rule in _may_match(call, rules):
            amount = _UNBOUNDED
            with suppress(Exception):
                amount = max(math.ceil(rule.amount(call) * SCALE), 0)
            self._add([rule.name, _part(call, rule.per)], amount, rule.window)

    def in_state(self, caller: Caller, name: str) -> bool:
        """Return whether an entry may be in doubt only because the record is incomplete."""
        return self._sum([caller.key, name], None) > 0

    def could_fill(self, call: Activation, record: Recorded, charge: Charge) -> bool:
        """Return whether a limit that seems to have room would have none, had every doubtful call counted."""
        rule = charge.rule
        room = charge.max - charge.usage.used - charge.amount
        if room < 0 or (self._is_empty and not record.history_start):
            return False
        per = _part(call, rule.per)
        doubtful = sum(self._sum([rule.name, part], rule.window) for part in (per, _ANY))
        return doubtful > room or self._may_predate_log(record, per, rule.window)

    def could_repeat(self, call: Activation, record: Recorded, stored_key: str, rule: Idempotency) -> bool:
        """Return whether the call's key may have been used, or used and freed, without the record showing it."""
        stored = keys.get(self._runtime.store, self._runtime.policy.name, stored_key)
        if stored and stored.status == "unknown":
            return True
        if self._is_empty and not record.history_start:
            return False
        key = _key_part(call, rule)
        doubtful = any(self._sum(_key(call, rule, part), rule.ttl) for part in (key, _ANY))
        return doubtful or self._may_predate_log(record, key, rule.ttl)

    def _may_predate_log(self, record: Recorded, identity: Any, window: timedelta | None) -> bool:
        """Return whether a `per` or a `key` can have history from before the record. None predates its session."""
        if not record.history_start or (window is not None and self._runtime.clock() - record.history_start >= window):
            return False
        return record.session_predates_log or record.session not in (
            identity if isinstance(identity, list) else [identity]
        )

    def _doubt_state(self, caller: Caller, name: str) -> None:
        if not self.in_state(caller, name):
            self._add([caller.key, name], 1, None)

    def _lose_state(self, caller: Caller, name: str) -> None:
        """Put every entry under a name in doubt, until it is captured again."""
        store = self._runtime.store
        whole = state.get(store, caller.key, name, (WHOLE_MAP, WHOLE_MAP)).get(WHOLE_MAP, StateRecord())
        state.put(store, caller.key, name, WHOLE_MAP, with_suspects(whole, [WHOLE_MAP]))
        self._doubt_state(caller, name)

    def _add(self, name: list[Any], amount: int, window: timedelta | None) -> None:
        store, bucket = self._runtime.store, digest(name)[:32]
        span = None if window is None else micros(window)
        limits.add(store, "", bucket, limits.usage(store, bucket, None), "", amount, self._runtime.now(), span)
        self._is_empty = False

    def _sum(self, name: list[Any], window: timedelta | None) -> int:
        since = None if window is None else self._runtime.now() - micros(window)
        return limits.usage(self._runtime.store, digest(name)[:32], since).used


def _may_match(call: Activation, rules: Iterable[R]) -> list[R]:
    def may(rule: R) -> bool:
        with suppress(Exception):
            return rule.when(call)
        return True

    return list(filter(may, rules))


def _part(names: Names, program: Program) -> Any:
    with suppress(Exception):
        return encode(program(names))
    return _ANY


def _key_part(call: Activation, rule: Idempotency) -> Any:
    with suppress(Exception):
        return _part(call.bind(call=call.call_fields(rule.ignore)), rule.key)
    return _part(call, rule.key)


def _key(call: Activation, rule: Idempotency, key: Any) -> list[Any]:
    return [rule.name, call.request.tool, None if rule.shared else call.request.caller.user, key]
