import random
import threading

import pytest

from policyengine import ToolError
from tests.engine.host import in_processes, in_threads, raising


def capped(fields):
    return f"limits: {{cap: {{tools: pay, amount: args.amount, {fields}}}}}"


def statuses(session, *amounts):
    return [session.call("pay", {"amount": amount}).status for amount in amounts]


def test_ten_calls_at_once_in_two_processes_cannot_pass_the_cap(host):
    session = host.session(capped("max: 100"))
    batches = in_processes(2, lambda: in_threads(5, lambda: statuses(session, 60)[0]))
    assert sorted(batches[0] + batches[1]) == ["denied"] * 9 + ["ok"]
    assert statuses(session, -60, 60, 40) == ["denied", "denied", "ok"]


@pytest.mark.parametrize(("most", "amounts"), [(0.3, [0.1, 0.2]), (10**15, [10**15 - 1, 1])])
def test_sums_are_exact(host, most, amounts):
    assert statuses(host.session(capped(f"max: {most}")), *amounts, 0.000001) == ["ok", "ok", "denied"]


def test_a_limit_is_per_session_unless_it_says_otherwise(host):
    for fields, second in [("max: 1", "ok"), ("max: 1, per: session.user", "denied")]:
        engine = host.load(capped(fields))
        assert [statuses(engine.session(user="ana"), 1)[0] for _ in range(2)] == ["ok", second]
    assert statuses(engine.session(user="ben"), 1) == ["ok"]


def test_an_empty_per_is_an_error(host):
    assert host.session(capped("max: 9, per: args.order")).call("pay", {"amount": 1, "order": ""}).rule == "limits.cap"


@pytest.mark.parametrize(
    ("count", "error", "then"),
    [("effects", ToolError(), "ok"), ("effects", TimeoutError(), "denied"), ("attempts", ToolError(), "denied")],
)
def test_only_a_definite_failure_gives_effects_back(host, count, error, then):
    session = host.session(capped(f"max: 1, count: {count}"))
    assert session.call("pay", {"amount": 1}, handler=raising(error)).status == "failed"
    assert statuses(session, 1) == [then]


def test_giving_back_leaves_later_calls_counted(host):
    session = host.session(capped("max: 100, count: effects, window: 1h"))

    def overtaken(**_):
        other = threading.Thread(target=statuses, args=[session, 30])
        other.start()
        other.join()
        raise ToolError

    session.call("pay", {"amount": 50}, handler=overtaken)
    assert statuses(session, 71, 70) == ["denied", "ok"]


def test_the_window_agrees_with_a_plain_sum(host):
    session, spent, dice = (
        host.session(capped("max: 20, window: 10m, count: effects"), retention="1m"),
        [],
        random.Random(7),
    )
    for step in range(150):
        host.wait(minutes=dice.choice([0, 0, 1, 5]))
        amount, fails = dice.randint(0, 9), dice.random() < 0.3
        used = sum(it for at, it in spent if (host.now - at).total_seconds() < 600)
        outcome = session.call("pay", {"amount": amount}, handler=raising(ToolError()) if fails else None)
        assert (outcome.status == "denied") == (used + amount > 20)
        if outcome.status == "ok":
            spent.append((host.now, amount))
        if step % 50 == 25:
            host.engine.prune()


def test_a_limit_without_a_window_outlives_retention(host):
    session = host.session(capped("max: 3, per: session.user"))
    for _ in range(2):
        statuses(session, 1)
        host.wait(days=400)
    host.engine.prune()
    assert statuses(host.session(), 2, 1) == ["denied", "ok"]


def test_rounding_never_admits_a_call(host):
    assert statuses(host.session(capped("max: 10000")), 10000.0000001, 10000) == ["denied", "ok"]
    tiny = host.load(capped("max: 0.0000025")).session(user="ben")
    assert statuses(tiny, *[0.0000004] * 3) == ["ok", "ok", "denied"]


@pytest.mark.parametrize(("per", "afterwards"), [("session.id", "ok"), ("session.user", "denied")])
def test_only_a_limit_per_session_ends_with_its_session(host, per, afterwards):
    engine = host.load(capped(f"max: 1, per: {per}"))
    assert statuses(engine.session("ana", user="ana"), 1, 1) == ["ok", "denied"]
    host.wait(days=31)
    engine.prune()
    assert statuses(engine.session("ana", user="ana"), 1) == [afterwards]
