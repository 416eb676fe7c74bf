"""Limits: checked before anyone is asked, then checked again and reserved inside the commit."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from policyengine.cel import CelError
from policyengine.dispatch.call import Call, RuleError
from policyengine.dispatch.caller import micros
from policyengine.dispatch.codec import identity
from policyengine.dispatch.types import Decision
from policyengine.errors import StoreError
from policyengine.policy.sections import Approve, Capture, Limit
from policyengine.store import Sql, limits

SCALE = 10**6  # amounts are summed exactly, to six decimal places


@dataclass(slots=True)
class Charge:
    rule: Limit
    bucket: str
    amount: int
    max: int
    window: int | None
    usage: limits.Usage = limits.Usage()  # noqa: RUF009
    entry: limits.Entry | None = None

    @property
    def summary(self) -> str:
        needed, left, most = map(_show, (self.amount, max(self.max - self.usage.used, 0), self.max))
        return f"The limit is {most}; this call counts for {needed} and {left} is left."


def check(call: Call) -> Decision | None:
    if not call.rules.of(Limit):
        return None
    charges, failure = [], None
    for rule in call.rules.of(Limit):
        try:
            if call.value(rule, rule.when):
                charges.append(call.value(rule, partial(_charge, call.policy.name, rule)))
        except RuleError as error:
            if rule.observe:
                call.observe(rule, "deny")
            else:
                failure = failure or error.decision
    call.charges = charges
    try:
        if charges and not call.caller.verified:
            call.current_request()
        if call.id and not (failure or call.rules.has(Approve, Capture)):
            return None  # the commit comes next, and sums each window itself
        return refuse(call, exceeded(call, call.caller.runtime.store)) or failure
    except StoreError:
        if not all(charge.rule.observe for charge in charges):
            raise
        call.charges = ()
        return failure


def exceeded(call: Call, sql: Sql) -> Charge | None:
    """The first enforced limit that has no room. It evaluates no expression, so it is safe inside a transaction."""
    now = call.caller.runtime.now()
    for charge in _payable(call):
        charge.usage = limits.usage(sql, charge.bucket, None if charge.window is None else now - charge.window)
        if charge.usage.used + charge.amount > charge.max:
            if not charge.rule.observe:
                return charge
            call.observe(charge.rule, "deny")
    return None


def refuse(call: Call, charge: Charge | None) -> Decision | None:
    return Decision("deny", charge.rule.name, call.explain(charge.rule, charge.summary)) if charge else None


def reserve(call: Call, sql: Sql) -> list[limits.Entry]:
    """Follows `exceeded` in the same transaction. Returns the entries that a definite failure gives back."""
    now, policy = call.caller.runtime.now(), call.policy.name
    for charge in _payable(call):
        if charge.amount and charge.usage.used + charge.amount <= charge.max:
            charge.entry = limits.add(
                sql, policy, charge.bucket, charge.usage, call.id, charge.amount, now, charge.window
            )
    return [charge.entry for charge in call.charges if charge.entry and charge.rule.count == "effects"]


def give_back(call: Call, sql: Sql, attempts_too: bool) -> None:
    for charge in call.charges:
        if charge.entry and (attempts_too or charge.rule.count == "effects"):
            limits.give_back(sql, charge.entry)


def _payable(call: Call) -> Sequence[Charge]:
    """A retry is another attempt at the same effect, and does not pay again while its first reservation counts."""
    if not (call.claim and call.claim.retries):
        return call.charges
    now, reserved = call.caller.runtime.now(), {bucket: at for bucket, at, *_ in call.claim.retries.body["reserved"]}
    return [
        it for it in call.charges if it.bucket not in reserved or (it.window and reserved[it.bucket] <= now - it.window)
    ]


def _charge(policy: str, rule: Limit, names: Mapping[str, Any]) -> Charge:
    bucket = identity("per", rule.per(names), policy, rule.id)
    amount, most = _millionths("amount", rule.amount(names)), _millionths("max", rule.max(names))
    return Charge(rule, bucket, amount, most, None if rule.window is None else micros(rule.window))


def _millionths(field: str, number: Any) -> int:
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number < math.inf:
        raise CelError(f"`{field}` must be a number that is not negative")
    return int(number) * SCALE if isinstance(number, int) else round(Decimal(repr(number)) * SCALE)


def _show(millionths: int) -> str:
    return f"{millionths // SCALE}.{millionths % SCALE:06}".rstrip("0").rstrip(".")
