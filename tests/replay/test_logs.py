"""Every log here is written by a real engine."""

import json
import random
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from policyengine import Answer, Engine, ToolError
from policyengine.authoring.replay import NOT_JUDGED, Assumed, Reader, Replayer
from policyengine.policy import load
from tests.replay.shop import LOG_ALL, write_policy, write_trace

ASK = "approve: {ask: {tools: refund}}\n"
DAILY = (
    "limits: {daily: {tools: refund, per: session.user, amount: args.amount, max: 100, window: 24h, count: effects}}\n"
)
ONCE = "idempotency: {once: {tools: refund, key: args.order, ttl: 1h}}\n"
SEEN = """state: {seen: {tools: get_order, key: args.order, value: true}}
deny: {unread: {tools: refund, when: '!(args.order in state.seen)'}}
"""
HIDE_B = "audit: {most: {tools: [refund, get_order], args: '*', when: args.order != 'B'}}\n"


class Live:
    def __init__(self, folder):
        self.folder, self.log, self.now = folder, folder / "audit.jsonl", datetime(2026, 1, 5, tzinfo=UTC)
        self.engines = []

    def start(self, rules, name="shop", **options):
        self.policy = write_policy(self.folder, rules, f"{name}.yaml", name)
        handlers = dict.fromkeys(["get_order", "refund", "ping"], lambda **_: {"total": 20})
        options = {"store": "memory", "audit": self.log, "clock": lambda: self.now, "handlers": handlers} | options
        self.engines.append(Engine.load(self.policy, **options))
        return self.engines[-1]


@pytest.fixture
def live(tmp_path):
    live = Live(tmp_path)
    yield live
    for engine in live.engines:
        engine.close()


def refund(session, amount=10, order="A", **options):
    return session.call("refund", {"order": order, "amount": amount}, **options)


def refuse(**_):
    raise ToolError("no")


def crash(**_):
    raise TimeoutError


def test_interleaved_sessions_keep_their_own_state(live, verdicts):
    engine = live.start(SEEN + LOG_ALL)
    ana, ben = engine.session(user="ana"), engine.session(user="ben")
    ana.call("get_order", {"order": "A"})
    assert [refund(ben).status, refund(ana).status] == ["denied", "ok"]
    assert verdicts(live.policy, live.log) == (3, ["deny.unread"])


def test_recorded_times_are_the_clock_whatever_the_order_of_the_files(live, verdicts):
    session = live.start(LOG_ALL).session(user="ana")
    for hours in (0, 23, 2):
        live.now += timedelta(hours=hours)
        refund(session, 60)
        if hours == 23:
            rotated = live.log.rename(live.folder / "audit.jsonl.1")
    policy = write_policy(live.folder, DAILY)
    assert verdicts(policy, live.log, rotated) == verdicts(policy, rotated, live.log) == (3, ["limits.daily"])


@pytest.mark.parametrize("approved", [True, False])
def test_a_call_that_waited_for_its_approver_counts_once(live, verdicts, approved):
    refund(live.start(ASK + LOG_ALL, approver=lambda _: Answer(approved, "ben")).session(user="ana"))
    assert live.log.read_text().count('"decision"') == 2
    assert verdicts(live.policy, live.log) == (1, ["approve.ask"])


def test_a_call_that_was_asked_again_and_resumed_twice_counts_once(live, verdicts):
    engine = live.start(ASK + DAILY + LOG_ALL)
    session = engine.session(user="ana")
    refund(session, 60)
    approval = refund(session, 60).approval
    engine.approvals.approve(approval, by="ben")
    assert [session.resume(approval).status for _ in range(2)] == ["ok", "duplicate"]
    refund(session, 61)
    assert verdicts(live.policy, live.log) == (2, ["approve.ask", "limits.daily"])


def test_a_call_that_nobody_approved_uses_up_nothing(live, verdicts):
    session = live.start(ASK + DAILY + LOG_ALL).session(user="ana")
    refund(session, 60), refund(session, 61)
    assert verdicts(live.policy, live.log) == (2, ["approve.ask"] * 2)


def test_arguments_that_are_partly_logged_or_masked_are_not_judged(live, verdicts):
    rules = "audit: {some: {tools: refund, args: [order]}, all: {tools: get_order, args: '*'}}"
    session = live.start(rules).session(user="ana")
    refund(session)
    session.call("get_order", {"order": "password=hunter2"})
    session.call("get_order", {"order": "A"})
    session.call("ping")
    assert verdicts(live.policy, live.log) == (4, ["lacks args"] * 2)


def test_a_fact_is_not_taken_to_have_had_its_default(live, verdicts):
    rules = "facts: {vip: {type: boolean, default: false}}\ndeny: {vip: {tools: refund, when: '!facts.vip'}}\n"
    refund(live.start(rules + LOG_ALL).session(user="ana", facts={"vip": True}))
    assert verdicts(live.policy, live.log) == (1, ["lacks facts.vip"])
    assert verdicts(live.policy, live.log, "--fact", "vip=true") == (1, [])


def test_state_that_came_from_a_result_is_not_judged(live, verdicts):
    session = live.start(SEEN.replace("value: true", "value: result") + LOG_ALL).session(user="ana")
    session.call("get_order", {"order": "A"})
    refund(session), refund(session, order="C")
    assert verdicts(live.policy, live.log) == (3, ["lacks state.seen", "deny.unread"])


def test_an_unlogged_amount_clouds_its_own_limit_for_one_window(live, verdicts):
    engine = live.start(DAILY + HIDE_B)
    ana, ben = engine.session(user="ana"), engine.session(user="ben")
    refund(ana, order="B"), refund(ben), refund(ana, 101), refund(ana)
    live.now += timedelta(hours=25)
    refund(ana)
    assert verdicts(live.policy, live.log) == (5, ["lacks args", "limits.daily", "lacks the history of limits.daily"])


def test_a_call_that_never_ran_clouds_a_limit_only_by_its_own_amount(live, verdicts):
    session = live.start("deny: {odd: {tools: refund, when: args.amount == 51}}\n" + LOG_ALL).session(user="ana")
    refund(session, 51), refund(session, 40), refund(session, 10)
    assert verdicts(write_policy(live.folder, DAILY), live.log) == (3, ["lacks the history of limits.daily"])


def test_a_repeat_is_judged_only_if_the_first_calls_ending_is_known(live, verdicts):
    session = live.start(ONCE + LOG_ALL).session(user="ana")
    refund(session, handler=refuse), refund(session), refund(session)
    refund(session, order="C", handler=crash), refund(session, order="C")
    assert verdicts(live.policy, live.log) == (5, ["idempotency.once", "lacks the history of idempotency.once"])


def test_a_restricted_call_is_not_reported_as_allowed(live, verdicts):
    session = live.start(LOG_ALL).session(user="ana")
    with session.restrict("get_*"):
        refund(session)
    assert verdicts(live.policy, live.log) == (1, ["lacks restrict"])


def test_another_policys_calls_in_the_same_log_are_left_out(live, report):
    refund(live.start(LOG_ALL, name="other").session(user="ana"))
    refund(live.start(LOG_ALL).session(user="ana"))
    found = report(live.policy, live.log)
    assert found["calls"] == 1 and "other than `shop`" in found["notes"][0]


def test_a_log_that_begins_midway_cannot_allow_by_a_limit_until_a_window_has_passed(live, verdicts, report):
    session = live.start(DAILY + LOG_ALL).session(user="ana")
    live.log.unlink()
    refund(session), refund(session, 101)
    live.now += timedelta(hours=25)
    refund(session)
    assert verdicts(live.policy, live.log) == (3, ["lacks the history of limits.daily", "limits.daily"])
    assert "begins midway" in report(live.policy, live.log)["notes"][0]


def test_a_log_that_begins_midway_knows_the_history_of_sessions_that_start_in_it(live, verdicts):
    engine = live.start(SEEN + "limits: {one: {tools: refund, max: 1}}\n" + LOG_ALL)
    early = engine.session(user="ana")
    early.tools()
    early.call("get_order", {"order": "A"})
    live.log.unlink()
    live.now += timedelta(minutes=1)
    early.child("helper").tools()
    refund(early)
    late = engine.session(user="ben")
    late.tools()
    refund(late)
    late.call("get_order", {"order": "A"})
    refund(late)
    assert verdicts(live.policy, live.log) == (4, ["lacks state.seen", "deny.unread"])


@pytest.mark.parametrize(("audit", "cut"), [(LOG_ALL, 0), (HIDE_B, 0), (LOG_ALL, 150)], ids=["whole", "holes", "cut"])
@pytest.mark.parametrize("rules", [SEEN, DAILY, ONCE, SEEN + DAILY + ONCE], ids=["state", "limit", "key", "all"])
def test_whatever_is_judged_is_what_the_live_engine_decided(live, rules, audit, cut):
    engine, choose = live.start(rules + audit), random.Random(7).choice
    sessions = [engine.session(user=f"user-{n % 5}") for n in range(10)]
    for _ in range(400):
        live.now += timedelta(minutes=choose([0, 1, 5, 120]))
        session, order = choose(sessions), choose("AAACCCDDDB")
        handler = choose([None] * 30 + [refuse] * 5 + [crash] * (audit is HIDE_B))
        if choose([True, False, False]):
            session.call("get_order", {"order": order}, handler=handler)
        else:
            refund(session, choose([10, 45]), order, handler=handler)
    lines = live.log.read_text().splitlines(keepends=True)[cut:]
    live.log.write_text("".join(lines))
    events = [json.loads(line) for line in lines]
    with closing(Replayer(load(live.policy))) as replayer:
        records = Reader(Assumed(), pytest.fail).calls([str(live.log)], "shop")
        pairs = [(replayer.judge(record), events[record.line - 1]) for record in records]
    judged = [(verdict, event) for verdict, event in pairs if verdict.effect != NOT_JUDGED]
    assert [verdict[:2] for verdict, _ in judged] == [(event["effect"], event.get("rule")) for _, event in judged]
    assert len(judged) in ([400] if audit is LOG_ALL and not cut else range(100, len(pairs)))


def test_a_comparison_that_could_judge_no_call_fails(live, command):
    session = live.start(HIDE_B).session(user="ana")
    refund(session, order="B")
    new = write_policy(live.folder, DAILY)
    status, out, err = command("replay", new, live.log, "--against", live.policy)
    assert (status, "lacks args" in out, "no call could be compared" in err) == (1, True, True)
    searches = write_trace(live.folder, [{"name": "tool_search", "arguments": {"query": "refund"}}])
    assert command("replay", new, live.log, searches, "--against", live.policy)[0] == 1
    session.call("ping")
    assert command("replay", new, live.log, "--against", live.policy)[0] == 0


@pytest.mark.parametrize("event", ["restart", "reload"])
def test_a_log_that_begins_with_a_restart_or_a_reload_is_not_taken_for_the_whole_history(live, verdicts, event):
    store = f"sqlite:///{live.folder}/store.db"
    engine = live.start(DAILY + LOG_ALL, store=store)
    refund(engine.session(user="ana"), 90)
    rotated = live.log.rename(live.folder / "audit.jsonl.1")
    live.now += timedelta(minutes=1)
    if event == "restart":
        engine = live.start(DAILY + LOG_ALL, store=store)
    else:
        engine.reload()
    assert refund(engine.session(user="ana"), 20).rule == "limits.daily"
    assert verdicts(live.policy, live.log) == (1, ["lacks the history of limits.daily"])
    assert verdicts(live.policy, live.log, rotated) == (2, ["limits.daily"])


def tiered(default):
    return f"""facts: {{tier: {{type: string, default: {default}}}}}
deny: {{basic: {{tools: refund, when: facts.tier == 'basic'}}}}
audit: {{all: {{tools: '*', args: '*', facts: '*'}}}}
"""


def test_logged_facts_are_used_unless_they_are_masked(live, verdicts):
    engine = live.start(tiered("basic"))
    for tier in ("gold", "basic", lambda _: "gold", "password=hunter2"):
        refund(engine.session(user="ana", facts={"tier": tier}))
    assert verdicts(live.policy, live.log) == (4, ["deny.basic", "lacks facts.tier"])
    assert verdicts(live.policy, live.log, "--fact", "tier=gold") == (4, ["deny.basic"])


def test_a_fact_that_the_host_did_not_give_takes_the_default_of_the_replayed_policy(live, verdicts):
    refund(live.start(tiered("gold")).session(user="ana"))
    assert verdicts(live.policy, live.log) == (1, [])
    assert verdicts(write_policy(live.folder, tiered("basic")), live.log) == (1, ["deny.basic"])


def test_a_call_that_an_operator_blocked_is_not_judged_and_uses_up_nothing(live, verdicts, command):
    engine = live.start(DAILY + LOG_ALL)
    session = engine.session(user="ana")
    block = engine.blocks.add(tool="refund", duration="1h", reason="An incident.", by="ben")
    assert refund(session, 90).rule == "blocked"
    engine.blocks.remove(block.id, by="ben")
    assert refund(session, 90).status == "ok"
    assert verdicts(live.policy, live.log) == (2, ["lacks the block"])
    assert command("advise", live.log)[::2] == (0, "")


def test_a_call_that_the_host_ran_itself_counts_once_with_its_reported_ending(live, verdicts):
    session = live.start(DAILY + LOG_ALL).session(user="ana")
    args = {"order": "A", "amount": 60}
    started = session.begin("refund", args, ticket="first")
    assert session.begin("refund", args, ticket="first").status == "pending"
    session.finish(started.call, error="no", nothing_happened=True)
    session.finish(session.begin("refund", args, ticket="second").call, result="done")
    assert session.begin("refund", args, ticket="third").rule == "limits.daily"
    assert verdicts(live.policy, live.log) == (3, ["limits.daily"])
