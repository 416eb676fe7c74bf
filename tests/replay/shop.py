"""A small shop for the replay tests: its tools, and ways to write policies and records for it."""

import json

NUMBER, TEXT = {"type": "number"}, {"type": "string"}
ARGUMENTS = {"get_order": {"order": TEXT}, "refund": {"order": TEXT, "amount": NUMBER}, "ping": {}}
TOOLS = [
    {"name": name, "input_schema": {"type": "object", "properties": properties, "required": list(properties)}}
    for name, properties in ARGUMENTS.items()
]
OPEN = "scopes: {all: {tools: '*', granted: true}}\n"
LOG_ALL = "audit: {all: {tools: '*', args: '*'}}\n"


def write_policy(folder, rules, file="policy.yaml", name="shop"):
    (folder / "tools.json").write_text(json.dumps(TOOLS))
    path = folder / file
    path.write_text(f"version: 1\nname: {name}\ncatalog: tools.json\n{'' if 'scopes:' in rules else OPEN}{rules}")
    return path


def write_trace(folder, *runs):
    """A run is a whole line, or just its list of calls."""
    path = folder / "trace.jsonl"
    lines = [run if isinstance(run, dict) else {"user_id": "ana", "calls": run} for run in runs]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def get_order(order="A", result="{}", **more):
    return {"name": "get_order", "arguments": {"order": order}, "result": result, **more}


def refund(amount=10, order="A", result="done", **more):
    return {"name": "refund", "arguments": {"order": order, "amount": amount}, "result": result, **more}
