"""What earlier calls may have done to state, limits and keys, where the record does not say.

Each gap is a sliding sum in the scratch store, beside the engine's own limits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

from policyengine.catalog.values import digest
from policyengine.dispatch.call import Call
from policyengine.dispatch.caller import Runtime, micros
from policyengine.dispatch.limits import SCALE, Charge
from policyengine.dispatch.state import WHOLE
from policyengine.dispatch.stored import freeze
from policyengine.policy.model import Capture, Idempotency, Limit, Rule
from policyengine.store import keys, limits, state

R = TypeVar("R", bound=Rule)

_ANY = {"$": "any"}  # stands for a `per` or a `key` that cannot be worked out; no CEL value freezes to it
_UNBOUNDED = 10**400  # stands for an amount that cannot be worked out; above any `max` that a double can hold


class Gaps:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._none = True

    def skip(self, call: Call) -> None:
        """The call was not judged, so it may or may not have run."""
        store, session = self._runtime.store, call.caller.key
        captures = _may_match(call, call.rules.state)
        self.doubt_state(call, captures)
        for name in {rule.into for rule in captures}:  # a new epoch puts every earlier entry in doubt
            whole = state.get(store, session, name, (WHOLE, WHOLE)).get(WHOLE, state.Row())
            state.put(store, session, name, WHOLE, whole._replace(epoch=whole.epoch + 1))
        self.doubt_limits(call, call.rules.limits)
        for rule in _may_match(call, call.rules.idempotency):
            call.ignored = rule.ignore
            self._add(_key(call, rule, _part(call, rule.key)), 1, rule.ttl)

    def doubt_state(self, call: Call, rules: Iterable[Capture]) -> None:
        for rule in rules:
            if not self.in_state(call, rule.into):
                self._add([call.caller.key, rule.into], 1, None)

    def doubt_limits(self, call: Call, rules: Iterable[Limit]) -> None:
        for rule in _may_match(call, rules):
            amount = _UNBOUNDED
            with suppress(Exception):
                amount = max(math.ceil(rule.amount(call) * SCALE), 0)
            self._add([rule.name, _part(call, rule.per)], amount, rule.window)

    def in_state(self, call: Call, name: str) -> bool:
        return self._sum([call.caller.key, name], None) > 0

    def could_fill(self, call: Call, charge: Charge) -> bool:
        """Whether a limit that seems to have room would have none, had every doubtful call counted."""
        rule, room = charge.rule, charge.max - charge.usage.used - charge.amount
        if self._none or room < 0:
            return False
        return sum(self._sum([rule.name, per], rule.window) for per in (_part(call, rule.per), _ANY)) > room

    def could_repeat(self, call: Call) -> bool:
        """Whether the call's key may have been used, or used and freed, without the record showing it."""
        claim = call.claim
        if claim is None or claim.rule is None or call.status == "duplicate":
            return False
        row = keys.get(self._runtime.store, claim.key)
        if row and row.status == "unknown":
            return True
        rule = claim.rule
        return not self._none and any(self._sum(_key(call, rule, it), rule.ttl) for it in (_part(call, rule.key), _ANY))

    def _add(self, name: list[Any], amount: int, window: timedelta | None) -> None:
        store, bucket, span = self._runtime.store, digest(name)[:32], None if window is None else micros(window)
        limits.add(store, "", bucket, limits.usage(store, bucket, None), "", amount, self._runtime.now(), span)
        self._none = False

    def _sum(self, name: list[Any], window: timedelta | None) -> int:
        since = None if window is None else self._runtime.now() - micros(window)
        return limits.usage(self._runtime.store, digest(name)[:32], since).used


def _may_match(call: Call, rules: Iterable[R]) -> list[R]:
    def may(rule: R) -> bool:
        with suppress(Exception):
            return rule.when(call)
        return True

    return list(filter(may, rules))


def _part(call: Call, program: Callable[[Call], Any]) -> Any:
    with suppress(Exception):
        return freeze(program(call))
    return _ANY


def _key(call: Call, rule: Idempotency, key: Any) -> list[Any]:
    return [rule.name, call.name, None if rule.shared else call.caller.user, key]
