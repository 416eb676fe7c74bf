"""`limits`: rate limits and quotas. They are checked before anyone is asked, and again when they are reserved."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from policyengine.cel import CelError
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.codec import identity
from policyengine.dispatch.effects import Effects, Observation
from policyengine.dispatch.runtime import micros
from policyengine.dispatch.steps import Step, applies, message_of
from policyengine.dispatch.steps.idempotency import Retry
from policyengine.dispatch.verdicts import Deny, RuleError
from policyengine.errors import StoreError
from policyengine.policy.model import ToolRules
from policyengine.policy.sections import Approve, Limit
from policyengine.store import Deferred, Sql, limits

SCALE = 10**6  # amounts are summed exactly, in millionths


class Charge(NamedTuple):
    """What a call adds to one limit."""

    rule: Limit
    bucket: str
    amount: int
    max: int
    window: int | None
    session: str | None  # set where `per` depends on the session's id, so that the sum ends with the session
    usage: limits.Usage = limits.Usage()

    def window_start(self, now: int) -> int | None:
        """Return the time after which entries count, or None if all do."""
        return None if self.window is None else now - self.window

    @property
    def fits(self) -> bool:
        return self.usage.used + self.amount <= self.max

    @property
    def summary(self) -> str:
        needed, left, most = map(_show, (self.amount, max(self.max - self.usage.used, 0), self.max))
        return f"The limit is {most}; this call counts for {needed} and {left} is left."


class Reservation(NamedTuple):
    """A charge that has been written to the store."""

    entry: limits.Entry
    layer: str
    refundable: bool  # if the call definitely fails


def compile_step(rules: ToolRules) -> Step | None:
    """Return the step that computes a call's charges and checks that they fit."""
    return _check if rules.has(Limit) else None


def _check(call: Activation, effects: Effects) -> Deny | None:
    charges = []
    failure = None
    for rule in call.rules.of(Limit):
        try:
            if applies(rule, call, effects):
                charges += _charges(call, rule)
        except Exception as error:
            if rule.observe:
                effects.append(Observation(rule.name, "deny"))
            else:
                failure = failure or RuleError(rule, error).verdict
    if not charges:
        return failure
    caller = call.request.caller
    try:
        caller.confirm()
        if not (call.context.dry_run or failure or call.rules.has(Approve)):
            effects += charges  # the commit comes next, and sums each window itself
            return None
        measured = due(call, measure(call, charges, caller.runtime.store)(), effects.one(Retry), effects)
    except StoreError:
        if all(charge.rule.observe for charge in charges):
            return failure
        raise
    by_bucket = {charge.bucket: charge for charge in measured}
    effects += [by_bucket.get(charge.bucket, charge) for charge in charges]
    full = first_exceeded(measured)
    return refuse(call, full) if full else failure


def measure(call: Activation, charges: list[Charge], sql: Sql) -> Deferred[list[Charge]]:
    """Return the charges, each with its limit's usage. It runs no CEL, so it is safe in a transaction."""
    now = call.request.caller.runtime.now()
    usages = [limits.defer_usage(sql, charge.bucket, charge.window_start(now)) for charge in charges]
    return lambda: [charge._replace(usage=usage()) for charge, usage in zip(charges, usages, strict=True)]


def due(call: Activation, measured: list[Charge], retry: Retry | None, effects: Effects) -> list[Charge]:
    """Return the charges that a call must pay, and note those that would exceed a limit which only observes."""
    if retry:
        now = call.request.caller.runtime.now()
        measured = [charge for charge in measured if not _is_paid(charge, retry, charge.window_start(now))]
    effects += [Observation(charge.rule.name, "deny") for charge in measured if charge.rule.observe and not charge.fits]
    return measured


def first_exceeded(measured: list[Charge]) -> Charge | None:
    """Return the first enforced charge that does not fit."""
    return next((charge for charge in measured if not charge.fits and not charge.rule.observe), None)


def refuse(call: Activation, charge: Charge) -> Deny:
    """Return the denial for a charge that does not fit. It gives no figure that a `results` rule may have removed."""
    default = "This call would exceed the limit." if call.state.may_have_given_filtered else charge.summary
    return Deny(charge.rule.name, message_of(charge.rule, call, default))


def reserve(call: Activation, measured: list[Charge], sql: Sql) -> list[Reservation]:
    """Write the charges, in the transaction that measured them."""
    request = call.request
    now = request.caller.runtime.now()
    reservations = []
    for charge in measured:
        rule, bucket, amount, _, window, session, usage = charge
        if amount and charge.fits:
            entry = limits.add(sql, request.policy.name, bucket, usage, request.id, amount, now, window, session)
            reservations.append(Reservation(entry, rule.layer, rule.count == "effects"))
    return reservations


def _is_paid(charge: Charge, retry: Retry, since: int | None) -> bool:
    """Return whether the first attempt's reservation still counts. A retry is the same effect, and pays only once.

    A base's limit is always paid, since only the extender vouches that its backend applies each key once.
    """
    if charge.rule.layer:
        return False
    reserved = retry.record.attempt.reserved if retry.record.attempt else []
    return any(bucket == charge.bucket and (since is None or at > since) for bucket, at, *_ in reserved)


def _charges(call: Activation, rule: Limit) -> list[Charge]:
    """Compute a rule's charge. If respelling changed `per`, the sum under its own spelling is charged too."""
    charges = [_charge(call, rule)]
    if call.respeller and (as_sent := call.as_sent()):
        with suppress(Exception):
            bucket = _charge(as_sent, rule).bucket
            if bucket != charges[0].bucket:
                charges.append(charges[0]._replace(bucket=bucket))
    return charges


def _charge(call: Activation, rule: Limit) -> Charge:
    """Compute a charge. The amount rounds up and the cap rounds down, so rounding never admits a call."""
    per = rule.per(call)
    bucket = identity("per", per, call.request.policy.name, rule.id)
    amount = _millionths("amount", rule.amount(call), math.ceil)
    most = _millionths("max", rule.max(call), math.floor)
    window = None if rule.window is None else micros(rule.window)
    session = call.request.caller.key if _depends_on_session(call, rule, per) else None
    return Charge(rule, bucket, amount, most, window, session)


def _depends_on_session(call: Activation, rule: Limit, per: Any) -> bool:
    """Return whether `per` includes the session's id, rather than a value that happens to equal it."""
    id = call.request.caller.id
    if id not in (per if isinstance(per, list) else [per]):
        return False
    try:
        return bool(rule.per(call.bind(session={**call["session"], "id": f"{id}/other"})) != per)
    except Exception:
        return False


def _millionths(field: str, number: Any, rounded: Callable[[Decimal], int]) -> int:
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number < math.inf:
        raise CelError(f"`{field}` must be a number that is not negative")
    return int(number) * SCALE if isinstance(number, int) else rounded(Decimal(repr(number)) * SCALE)


def _show(millionths: int) -> str:
    return f"{millionths // SCALE}.{millionths % SCALE:06}".rstrip("0").rstrip(".")
