"""The sliding sums behind limits: refunds, clock skew and their cost."""

import random
from datetime import timedelta

import pytest

from policyengine.store import limits
from tests.engine.host import raising

SECOND = 10**6


def reserve(sql, amount, now, bucket="ab", window=None, session=None):
    last = limits.usage(sql, bucket, None)
    return limits.add(sql, "shop", bucket, last, "call", amount, now, window, session)


@pytest.mark.parametrize("unit", [1, 10**20])
def test_sums_agree_with_a_plain_sum_under_refunds_and_skewed_clocks(database, monkeypatch, unit):
    monkeypatch.setattr(limits, "MAX_REWRITTEN", 3)
    dice = random.Random(11)
    amounts = {}
    now = 1000 * SECOND
    with database.transaction() as sql:
        for _ in range(250):
            now += dice.choice([0, 0, 2, 10]) * SECOND
            if amounts and dice.random() < 0.4:
                entry = dice.choice(list(amounts)[-12:])  # perhaps for the second time
                limits.refund(sql, entry)
                amounts[entry] = 0
            else:
                clock = now + dice.choice([0, 0, 0, 0, 60, -20]) * SECOND
                amount = dice.randint(1, 9) * unit
                entry = reserve(sql, amount, clock)
                assert entry.at == clock
                amounts[entry] = amount
            since = now - dice.randint(-70, 70) * SECOND
            assert limits.usage(sql, "ab", since).used == sum(amounts[entry] for entry in amounts if entry.at > since)
            assert limits.usage(sql, "ab", None).used == sum(amounts.values())


def test_a_refund_leaves_a_long_run_of_later_entries_untouched(host, database):
    session = host.session(
        """
        idempotency: {once: {tools: pay, key: args.amount, when: args.amount == 50}}
        limits: {cap: {tools: pay, amount: args.amount, max: 400, window: 1h, count: effects}}
        """
    )
    session.call("pay", {"amount": 50}, handler=raising(TimeoutError()))
    host.wait(minutes=30)
    [(bucket, at)] = database("SELECT bucket, at FROM pe_limits")
    with database.transaction() as sql:
        for _ in range(300):
            reserve(sql, 10**6, at + 1800 * SECOND, bucket)
    later = "SELECT * FROM pe_limits WHERE at > ? ORDER BY seq"
    before = database(later, at)
    host.engine.keys.resolve(host.engine.keys.unknown()[0].key, happened=False, by="ops")
    assert database(later, at) == before
    for _ in range(2):  # with the refunded entry inside the window, then outside it
        assert [session.decide("pay", {"amount": amount}).effect for amount in (100, 101)] == ["allow", "deny"]
        host.wait(minutes=31)


def test_a_fast_clock_affects_only_its_own_entry(host):
    rules = "limits: {cap: {tools: send, per: session.user, max: 3, window: 1m}}"
    fast = host.load(rules, clock=lambda: host.now + timedelta(days=1)).session(user="ana")
    assert fast.call("send").status == "ok"
    session = host.session()
    for _ in range(3):
        assert [session.call("send").status for _ in range(3)] == ["ok", "ok", "denied"]
        host.wait(minutes=2)
