"""One rule set in each engine's own language: rule `i` refuses `tool_i` when `amount` is over `100 + i`.

Each builder returns a function from a tool and its arguments to whether the call is allowed. Only policyengine also
validates the arguments against a schema and checks a scope.
"""

import json
import random

import casbin
import cedarpy
import zen
from edictum import Edictum

from policyengine import Engine

SCHEMA = {
    "type": "object",
    "properties": {"account": {"type": "string"}, "amount": {"type": "integer"}},
    "required": ["account", "amount"],
}


def calls(count):
    """Calls spread over the tools, about half of them refused, each with its right verdict."""
    dice = random.Random(count)
    picks = [(dice.randrange(count), dice.choice([0, 1])) for _ in range(100)]
    return [(f"tool_{i}", {"account": "acct-1", "amount": 100 + i + over}, not over) for i, over in picks]


def tools(count):
    return [{"name": f"tool_{i}", "description": f"Tool {i}.", "input_schema": SCHEMA} for i in range(count)]


def distinct_tools(count):
    """The same tools, each with one more argument of its own, so that no two share a schema."""
    return [
        tool | {"input_schema": SCHEMA | {"properties": SCHEMA["properties"] | {f"note_{i}": {"type": "string"}}}}
        for i, tool in enumerate(tools(count))
    ]


def policy_file(folder, count):
    rules = "".join(
        f"  rule-{i}:\n    tools: tool_{i}\n    when: args.amount > {100 + i}\n    message: Too much.\n"
        for i in range(count)
    )
    (path := folder / f"policy-{count}.yaml").write_text(
        f"version: 1\nname: bench\nscopes:\n  use:\n    tools: '*'\ndeny:\n{rules}"
    )
    return path


def session(folder, count, **options):
    engine = Engine.load(
        policy_file(folder, count), tools=tools(count), **{"store": "memory", "audit": "off"} | options
    )
    return engine.session(user="ana", scopes=["use"])


def policyengine(folder, count):
    decide = session(folder, count).decide
    return lambda tool, args: decide(tool, args).effect == "allow"


def zen_engine(folder, count):
    """One first-hit decision table behind a static loader."""
    table = {
        "hitPolicy": "first",
        "inputs": [{"id": "t", "name": "tool", "field": "tool"}, {"id": "a", "name": "amount", "field": "args.amount"}],
        "outputs": [{"id": "o", "name": "deny", "field": "deny"}],
        "rules": [{"_id": str(i), "t": f'"tool_{i}"', "a": f"> {100 + i}", "o": "true"} for i in range(count)],
    }
    kinds = {"in": "inputNode", "table": "decisionTableNode", "out": "outputNode"}
    nodes = [{"id": id, "name": id, "type": kind, "position": {"x": 0, "y": 0}} for id, kind in kinds.items()]
    nodes[1]["content"] = table
    edges = [{"id": a, "sourceId": a, "targetId": b, "type": "edge"} for a, b in [("in", "table"), ("table", "out")]]
    engine = zen.ZenEngine({"loader": {"type": "static", "content": {"policy": {"nodes": nodes, "edges": edges}}}})
    return lambda tool, args: not engine.evaluate("policy", {"tool": tool, "args": args})["result"].get("deny")


def edictum_file(folder, count, first=0):
    rules = "".join(
        f"  - id: rule-{i}\n    type: pre\n    tool: tool_{i}\n    when:\n      args.amount: {{gt: {100 + i}}}\n"
        "    then: {action: block, message: Too much.}\n"
        for i in range(first, first + count)
    )
    head = "apiVersion: edictum/v1\nkind: Ruleset\nmetadata:\n  name: bench\ndefaults:\n  mode: enforce\nrules:\n"
    (path := folder / f"edictum-{first}-{count}.yaml").write_text(head + rules)
    return path


def edictum(folder, count):
    """A file may hold 1 MB, so a large rule set is split."""
    guard = Edictum.from_yaml(*(edictum_file(folder, min(count, 5000), first) for first in range(0, count, 5000)))
    return lambda tool, args: guard.evaluate(tool, args).decision == "allow"


def cedar(folder, count):
    """Policies and entities are parsed once."""
    forbids = [
        f'forbid(principal, action == Action::"tool_{i}", resource) when {{ context.amount > {100 + i} }};'
        for i in range(count)
    ]
    policies = cedarpy.PolicySet.from_str("\n".join(["permit(principal, action, resource);", *forbids]))
    entities = cedarpy.Entities.from_json_str("[]")

    def allowed(tool, args):
        request = {"principal": 'User::"ana"', "action": f'Action::"{tool}"', "resource": 'Tool::"any"'}
        return cedarpy.is_authorized(request | {"context": json.dumps(args)}, policies, entities).allowed

    return allowed


def pycasbin(folder, count):
    """`FastEnforcer`, indexed by subject and tool."""
    (model := folder / "model.conf").write_text(
        "[request_definition]\nr = sub, tool, amount\n[policy_definition]\np = sub, tool, most\n"
        "[policy_effect]\ne = some(where (p.eft == allow))\n"
        "[matchers]\nm = r.sub == p.sub && r.tool == p.tool && r.amount <= int(p.most)\n"
    )
    (policy := folder / "policy.csv").write_text("".join(f"p, ana, tool_{i}, {100 + i}\n" for i in range(count)))
    enforcer = casbin.FastEnforcer(str(model), str(policy), cache_key_order=[0, 1])
    enforcer.add_function("int", int)
    return lambda tool, args: enforcer.enforce("ana", tool, args["amount"])


BUILDERS = {
    "policyengine": policyengine,
    "zen-engine": zen_engine,
    "Edictum": edictum,
    "cedarpy": cedar,
    "pycasbin": pycasbin,
}
