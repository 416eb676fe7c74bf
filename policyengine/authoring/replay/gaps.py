"""What earlier calls may have done to state, limits and keys, where the record does not say.

Each gap is a sliding sum in the scratch store, beside the engine's own limits.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from policyengine._json import digest
from policyengine.dispatch.caller import Runtime, micros
from policyengine.dispatch.codec import freeze
from policyengine.dispatch.limits import SCALE, Charge
from policyengine.dispatch.state import WHOLE
from policyengine.policy.model import Program, Rule
from policyengine.policy.sections import Capture, Idempotency, Limit
from policyengine.store import keys, limits, state

if TYPE_CHECKING:
    from policyengine.authoring.replay.call import Replayed

R = TypeVar("R", bound=Rule)

_ANY = {"$": "any"}  # stands for a `per` or a `key` that cannot be worked out; no CEL value freezes to it
_UNBOUNDED = 10**400  # stands for an amount that cannot be worked out; above any `max` that a double can hold


class Gaps:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._none = True  # spares the look-ups while the record has no gap

    def skip(self, call: Replayed) -> None:
        """The call was not judged, so it may or may not have run."""
        for name in {rule.into for rule in _may_match(call, call.rules.of(Capture))}:
            self._lose_state(call, name)
        self.doubt_limits(call, call.rules.of(Limit))
        for rule in _may_match(call, call.rules.of(Idempotency)):
            call.ignored = rule.ignore
            self._add(_key(call, rule, _part(call, rule.key)), 1, rule.ttl)

    def join_late(self, call: Replayed) -> None:
        """The session may have begun before the record did, so it starts with every entry unknown."""
        for name in call.policy.state:
            if not self.in_state(call, name):
                self._lose_state(call, name)

    def doubt_state(self, call: Replayed, name: str) -> None:
        """From here on, an entry that is in doubt may be so only for want of a record."""
        if not self.in_state(call, name):
            self._add([call.caller.key, name], 1, None)

    def doubt_limits(self, call: Replayed, rules: Iterable[Limit]) -> None:
        for rule in _may_match(call, rules):
            amount = _UNBOUNDED
            with suppress(Exception):
                amount = max(math.ceil(rule.amount(call) * SCALE), 0)
            self._add([rule.name, _part(call, rule.per)], amount, rule.window)

    def in_state(self, call: Replayed, name: str) -> bool:
        return self._sum([call.caller.key, name], None) > 0

    def could_fill(self, call: Replayed, charge: Charge) -> bool:
        """Whether a limit that seems to have room would have none, had every doubtful call counted."""
        rule, room = charge.rule, charge.max - charge.usage.used - charge.amount
        if room < 0 or (self._none and not call.record.cut):
            return False
        per = _part(call, rule.per)
        doubtful = sum(self._sum([rule.name, it], rule.window) for it in (per, _ANY))
        return doubtful > room or self._reaches_past_cut(call, per, rule.window)

    def could_repeat(self, call: Replayed) -> bool:
        """Whether the call's key may have been used, or used and freed, without the record showing it."""
        claim = call.claim
        if claim is None or claim.rule is None or call.status == "duplicate":
            return False
        if (row := keys.get(self._runtime.store, claim.key)) and row.status == "unknown":
            return True
        if self._none and not call.record.cut:
            return False
        rule, key = claim.rule, _part(call, claim.rule.key)
        doubtful = any(self._sum(_key(call, rule, it), rule.ttl) for it in (key, _ANY))
        return doubtful or self._reaches_past_cut(call, key, rule.ttl)

    def _reaches_past_cut(self, call: Replayed, identity: Any, window: timedelta | None) -> bool:
        """A `per` or a `key` that holds the session's id has no history from before the session."""
        record = call.record
        if not record.cut or (window is not None and self._runtime.clock() - record.cut >= window):
            return False
        return record.session_cut or record.session not in (identity if isinstance(identity, list) else [identity])

    def _lose_state(self, call: Replayed, name: str) -> None:
        """A new epoch puts every earlier entry in doubt, until it is captured again."""
        store, session = self._runtime.store, call.caller.key
        whole = state.get(store, session, name, (WHOLE, WHOLE)).get(WHOLE, state.Row())
        state.put(store, session, name, WHOLE, whole._replace(epoch=whole.epoch + 1))
        self.doubt_state(call, name)

    def _add(self, name: list[Any], amount: int, window: timedelta | None) -> None:
        store, bucket, span = self._runtime.store, digest(name)[:32], None if window is None else micros(window)
        limits.add(store, "", bucket, limits.usage(store, bucket, None), "", amount, self._runtime.now(), span)
        self._none = False

    def _sum(self, name: list[Any], window: timedelta | None) -> int:
        since = None if window is None else self._runtime.now() - micros(window)
        return limits.usage(self._runtime.store, digest(name)[:32], since).used


def _may_match(call: Replayed, rules: Iterable[R]) -> list[R]:
    def may(rule: R) -> bool:
        with suppress(Exception):
            return rule.when(call)
        return True

    return list(filter(may, rules))


def _part(call: Replayed, program: Program) -> Any:
    with suppress(Exception):
        return freeze(program(call))
    return _ANY


def _key(call: Replayed, rule: Idempotency, key: Any) -> list[Any]:
    return [rule.name, call.name, None if rule.shared else call.caller.user, key]
