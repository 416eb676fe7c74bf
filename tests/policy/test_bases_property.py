"""No policy can loosen the base that it extends: whatever it runs unasked, the base alone would run too.

Bases and extenders draw their rules from one pool, so they reuse each other's names for constants, facts, state, labels
and limits. Each call that the extended policy runs is then made under the base alone.
"""

import json
import random
from collections import Counter

from policyengine import ToolError
from policyengine.testing import Sandbox

NAMES = ["read", "send", "pay", "note"]
PROPERTIES = {"n": {"type": "integer"}, "to": {"type": "string"}}
TOOLS = [
    {"name": name, "inputSchema": {"type": "object", "properties": PROPERTIES, "required": ["n"]}} for name in NAMES
]
TESTS = [
    "args.n > cap",
    "args.n > floor",
    "large",
    "has(args.to) && args.to == 'a'",
    "args.to == 'b'",
    "facts.tier == 'low'",
    "has(state.flag)",
    "!has(state.flag)",
    "has(state.digest) && state.digest == call.digest",
    "has(args.to) && !cameFrom(args.to, ['seen'])",
    "session.user == 'ana'",
    "call.digest < '8'",
]
LABELLED = "'tainted' in session.labels"


def selection(dice, categories=()):
    return dice.choice(["*", *categories, *NAMES, dice.sample(NAMES, 2)])


def condition(dice, extra=()):
    return dice.choice([" && ", " && ", " || "]).join(
        f"({test})" for test in dice.sample([*TESTS, *extra], dice.choice([1, 2, 2]))
    )


def layer(dice, cap):
    """Return the sections that a base and an extender may both have."""
    restricted = [LABELLED] * 3

    def restriction():
        return {"tools": selection(dice, ["risky"] * 2), "when": condition(dice, restricted)}

    return {
        "version": 1,
        "parameters": {"cap": {"type": "integer", "default": cap, "maximum": 9}},
        "constants": {"floor": dice.randrange(2, 9)},
        "variables": {"large": f"args.n > {dice.randrange(2, 9)}"},
        "facts": {"tier": {"type": "string", "default": dice.choice(["low", "high"])}},
        "labels": {"tainted": {"tools": selection(dice, ["risky"])}},
        "sources": {"seen": {"tools": selection(dice), "values": dice.choice(["result", "['a', 'b']"])}},
        "state": {
            "flag": {
                "tools": selection(dice),
                "value": dice.choice([True, "null"]),
                "at": dice.choice(["success", "attempt"]),
            },
            "digest": {"tools": selection(dice), "value": "call.digest"},
        },
        "failures": {"odd": {"tools": selection(dice), "when": dice.choice(["true", "result == 'a'", "false"])}},
        "deny": {"a": restriction()},
        "approve": {"a": restriction()},
        "limits": {
            "a": {
                "tools": selection(dice, ["risky"]),
                "max": dice.choice([2, "cap"]),
                "count": dice.choice(["attempts", "effects"]),
            }
        },
        "exceptions": {
            "x": {
                "rule": f"{dice.choice(['deny', 'approve', 'limits'])}.a",
                "when": condition(dice),
                "until": "2099-01-01",
                "reason": "r",
            }
        },
    }


def write_policies(dice, folder):
    """Write a base, an extender, and the base with the extender's parameters and categories written in."""
    base = layer(dice, cap=3) | {"name": "security", "base": True}
    base["categories"] = {"risky": {"tools": ["send"], "open": True}}
    base["results"] = {"a": {"tools": selection(dice), "mask": {"pattern": "b"}}}
    if dice.random() < 0.3:
        base["exceptions"]["x"]["policies"] = "another"
    cap = dice.randrange(1, 9)
    added = dice.sample(NAMES, dice.randrange(2))
    team = layer(dice, cap=9) | {"name": "team", "scopes": {"all": {"tools": "*", "granted": True}}}
    team["extends"] = {"security": {"policy": "base.yaml", "parameters": {"cap": cap}, "categories": {"risky": added}}}
    team["categories"] = {"risky": {"tools": "note"}}
    team["results"] = {"a": {"tools": selection(dice), "mask": {"pattern": "a"}}}
    team["idempotency"] = {"a": {"tools": selection(dice), "key": "call.digest", "ignore": dice.choice([[], ["to"]])}}
    (folder / "team.yaml").write_text(json.dumps(team))
    (folder / "base.yaml").write_text(json.dumps(base))
    base["parameters"]["cap"]["default"] = cap
    base["categories"]["risky"]["tools"] += added
    (folder / "alone.yaml").write_text(json.dumps(base))


def test_whatever_an_extended_policy_runs_unasked_the_base_alone_runs_too(tmp_path):
    runs = []
    stopped_by = Counter()

    def handler(n, to=None):
        runs.append(n)
        if n == 0:
            raise ToolError("refused")
        if n == 1:
            raise RuntimeError("crashed")
        return "ab"[n % 2]

    handlers = dict.fromkeys(NAMES, handler)
    for seed in range(60):
        dice = random.Random(seed)
        write_policies(dice, tmp_path)
        with (
            Sandbox(tmp_path / "team.yaml", tools=TOOLS, handlers=handlers) as extended,
            Sandbox(tmp_path / "alone.yaml", tools=TOOLS, handlers=handlers) as alone,
        ):
            for user in "ana", "ben":
                facts = dice.choice([{}, {}, {"tier": "high"}])
                team_session = extended.session(user=user, facts=facts)
                base_session = alone.session(user=user, facts=facts)
                for step in range(20):
                    name = dice.choice(NAMES)
                    args = {"n": dice.randrange(9)} | dice.choice([{}, {"to": "a"}, {"to": "b"}])
                    before = len(runs)
                    outcome = team_session.call(name, args)
                    if len(runs) == before:
                        stopped_by[outcome.rule] += 1
                        continue
                    refusal = base_session.call(name, args)
                    assert len(runs) == before + 2, (seed, user, step, name, args, refusal)

    assert len(runs) > 1000
    assert all(stopped_by[f"security/{section}.a"] > 20 for section in ("deny", "approve", "limits")), stopped_by
