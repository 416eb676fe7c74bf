"""Large and awkward inputs, and a new session's `tools()`."""

import json
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks import engines
from benchmarks.timing import DATA, percentiles, race, show, spread, table
from policyengine import Engine

ROW = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "price": {"type": "number"}},
    "required": ["id", "price"],
}
SCHEMA = {
    "properties": {"text": {"type": "string"}, "rows": {"type": "array", "items": ROW}, "n": {"type": "integer"}},
    "required": ["text", "rows", "n"],
}
TOOLS = [{"name": name, "input_schema": SCHEMA} for name in ("write", "read")]
SMALL = {"text": "a", "rows": [], "n": 0}


def load(folder, rules, tools=TOOLS):
    (policy := folder / "policy.yaml").write_text(
        f"version: 1\nname: wide\nscopes: {{all: {{tools: '*', granted: true}}}}\n{rules}"
    )
    handlers = {"write": lambda **_: "done", "read": lambda n, **_: {"n": n, "note": "x" * 100}}
    return Engine.load(policy, tools=tools, handlers=handlers, store=f"sqlite:///{folder}/store.db")


def cases(folder):
    """Each case's name and a function that does it once."""

    def calling(rules, args, method="call", name="write", tools=TOOLS):
        session = load(folder, rules, tools).session(user="ana")

        def once():
            answer = getattr(session, method)(name, args)
            assert answer.rule is None or answer.status == "duplicate", answer

        return once

    text = SMALL | {"text": "Ordinary prose, at some length. " * 32_768}
    rows = SMALL | {"rows": [{"id": i, "price": i + 0.5} for i in range(35_000)]}
    pattern = "deny: {secret: {tools: write, when: \"args.text.matches('(?i)confidential|[0-9]{16}')\"}}"
    walk = "deny: {sum: {tools: write, when: 'args.rows.exists(r, r.id < 0) || args.rows.map(r, r.price).sum() < 0'}}"
    yield "`call`, 1 MB of text, a regular expression", calling(pattern, text)
    yield "`call`, the same text in the log", calling("audit: {all: {tools: write, args: '*'}}", text)
    yield "`call`, 1 MB as 35,000 objects", calling("", rows)
    yield "`call`, the same as JSON text", calling("", json.dumps(rows))
    yield "`call`, the same, two comprehensions", calling(walk, rows)
    yield "`call`, the same, a keyed repeat", calling("idempotency: {a: {tools: write, key: call.digest}}", rows)

    many = "".join(f"  r{i}: {{tools: write, when: args.n == {i + 1}}}\n" for i in range(1000))
    yield "`decide`, 1,000 rules on one tool", calling(f"deny:\n{many}", SMALL, "decide")

    starred = "deny:\n" + "".join(
        f"  r{i}: {{tools: '*', when: has(args.amount) && args.amount == {i}}}\n" for i in range(20)
    )
    catalog, args = engines.tools(5000), {"account": "a", "amount": 99}
    yield "`Engine.load`, 20 `'*'` rules over 5,000 tools", lambda: load(folder, starred, catalog).close()
    yield "`decide`, the same", calling(starred, args, "decide", "tool_4000", catalog)
    child = load(folder, starred, catalog).session(user="ana").child("helper", tools="tool_4*")
    yield "`decide`, the same, in a sub-agent limited by a glob", lambda: child.decide("tool_4000", args)

    stateful = "state: {seen: {tools: read, key: args.n, value: result}}\n"
    stateful += "deny: {a: {tools: write, when: 'state.seen[args.n].n != args.n'}}"
    session = load(folder, stateful).session("large", user="ana")
    for n in range(10_000):
        session.call("read", SMALL | {"n": n})
    yield "`call` that reads 1 of 10,000 state entries", lambda: session.call("write", SMALL | {"n": 5000})
    yield "`call` that writes 1 of them", lambda: session.call("read", SMALL | {"n": 5000})
    walking = stateful.replace("state.seen[args.n].n != args.n", "state.seen.exists(n, state.seen[n].n < 0)")
    walker = load(folder, walking).session("large", user="ana")
    yield "`call` that walks all of them", lambda: walker.call("write", SMALL)


def measure(name, once):
    first, _ = spread(once, 1)
    each, _ = spread(once, 1)
    median, p99 = spread(once, min(max(int(1 / each), 5), 5000))
    tracemalloc.start()
    once()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [name, show(first), show(median), show(p99), f"{peak / 1000:,.0f} kB"]


def first_tools(folder):
    servers = ("github", "postgres", "slack", "playwright")
    catalog = {name: json.loads((DATA / "catalogs" / f"{name}.json").read_bytes()) for name in servers}
    (policy := folder / "policy.yaml").write_text("version: 1\nname: tools\n")
    engine = Engine.load(policy, tools=catalog, store="memory", audit=folder / "audit.jsonl")
    tools, samples = engine.session(user="ana").tools(), []
    for _ in range(500):
        session = engine.session(user="ana")
        start = time.perf_counter()
        session.tools()
        samples.append(time.perf_counter() - start)
    ours, dumps = percentiles(samples)[0], race({"dumps": lambda: json.dumps(tools)})["dumps"]
    header = ["`tools()`, with its log line and a memory store", "`json.dumps` of the result", "Ratio"]
    table("A new session on the 79-tool catalog", header, [[show(ours), show(dumps), f"{ours / dumps:.2f}"]])


def main():
    with tempfile.TemporaryDirectory() as name:
        rows = [measure(*case) for case in cases(Path(name))]
        table("Large inputs", ["Work", "First time", "Median", "p99", "Peak Python memory"], rows)
        if DATA.is_dir():
            first_tools(Path(name))


if __name__ == "__main__":
    main()
