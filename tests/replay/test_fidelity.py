"""With every feature in use at once, replay agrees with the live engine on each call that it judges."""

import json
import random
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from policyengine import Engine, ToolError
from policyengine.authoring.replay import NOT_JUDGED, Assumed, Reader, Replayer
from policyengine.policy import load
from tests.replay.shop import write_policy

BASE_RULES = [
    "state: {seen: {tools: get_order, key: args.order, value: true}}",
    "labels: {read: {tools: get_order, when: facts.tier != 'gold'}}",
    "sources: {related: {tools: get_order, values: '[args.order]'}}",
    "limits: {daily: {tools: refund, per: session.user, amount: args.amount, max: 99, window: 6h, count: effects}}",
    """deny:
  unread: {tools: refund, when: 'args.amount == 11 && !(args.order in state.seen)'}
  tainted: {tools: refund, when: "args.amount == 12 && 'read' in session.labels"}
  unrelated: {tools: refund, when: "args.amount == 13 && !cameFrom(args.order, ['related'])"}""",
    """exceptions:
  gold: {rule: limits.daily, when: facts.tier == 'gold', until: 2026-01-06, reason: A trial.}
  early: {rule: deny.unread, when: args.order == 'A', until: 2026-01-06, reason: A trial.}""",
]
TEAM_RULES = [
    "idempotency: {once: {tools: refund, key: '[args.order, args.amount]', ttl: 1h}}",
    "limits: {daily: {tools: refund, max: 4, window: 3h, count: effects}}",
    "deny: {basic: {tools: refund, when: args.amount == 45 && facts.tier == 'basic'}}",
]
FAILURES = "failures: {gone: {tools: '*', when: result == 'gone'}}"
AUDITS = [
    "audit: {all: {tools: '*', args: '*', facts: '*'}}",
    "audit: {all: {tools: '*', args: '*'}}",
    "audit: {most: {tools: [refund, get_order], args: '*', facts: '*', when: args.order != 'B'}}",
]


def write_policies(folder, choose):
    failures_in = choose(["base", "team", "neither"])
    base = ["version: 1", "name: security", "base: true", "facts: {tier: {type: string, default: basic}}", *BASE_RULES]
    team = ["extends: {security: {policy: base.yaml}}", "facts: {tier: {type: string, default: gold}}", *TEAM_RULES]
    if failures_in != "neither":
        (base if failures_in == "base" else team).append(FAILURES)
    (folder / "base.yaml").write_text("\n".join(base))
    return write_policy(folder, "\n".join([*team, choose(AUDITS)]))


def refuse(**_):
    raise ToolError("no")


def record_log(policy, log, choose):
    now = datetime(2026, 1, 5, tzinfo=UTC)
    handlers = [lambda **_: "done"] * 8 + [lambda **_: "gone", refuse]
    sessions = []
    with Engine.load(policy, store="memory", audit=log, clock=lambda: now) as engine:
        for number in range(150):
            now += timedelta(minutes=choose([1, 5, 40]))
            if number % 15 == 0:
                facts = choose([{}, {"tier": "gold"}, {"tier": "basic"}])
                sessions.append(engine.session(user=choose(["ana", "ben"]), facts=facts))
            session = choose(sessions[-3:])
            session.tools(choose(["anthropic", "openai", "mcp"]))
            args = {"order": choose("AAACCCDDDB")}
            if choose([True, False, False]):
                session.call("get_order", args, handler=choose(handlers))
            else:
                session.call("refund", args | {"amount": choose([11, 12, 13, 45])}, handler=choose(handlers))


@pytest.mark.parametrize("seed", range(8))
def test_a_judged_call_has_the_effect_that_it_had_live(tmp_path, seed):
    choose = random.Random(seed).choice
    policy = write_policies(tmp_path, choose)
    log = tmp_path / "audit.jsonl"
    record_log(policy, log, choose)
    lines = log.read_text().splitlines(keepends=True)[choose([0, 0, 60]) :]
    log.write_text("".join(lines))
    with closing(Replayer(load(policy))) as replayer:
        records = Reader(Assumed(), pytest.fail).calls([str(log)], "shop")
        pairs = [(replayer.judge(record), json.loads(lines[record.line - 1])) for record in records]
    judged = [(verdict, event) for verdict, event in pairs if verdict.effect != NOT_JUDGED]
    assert [(verdict, event) for verdict, event in judged if verdict.effect != event["effect"]] == []
    assert len(judged) > len(pairs) / 5
