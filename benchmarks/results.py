"""What `results`, `labels` and `sources` cost as results and sets grow. Times are CPU time in this process."""

import json
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.timing import race, show, table
from policyengine import Engine
from tests.postgres import Postgres, binaries

TEXT = {"type": "string"}
TOOLS = [
    {"name": "read", "input_schema": {"type": "object", "properties": {}}},
    {"name": "send", "input_schema": {"type": "object", "properties": {"to": TEXT}, "required": ["to"]}},
]
SOURCES = """
labels: {untrusted: {tools: read}}
sources: {contact: {tools: read, values: result}}
deny: {stranger: {tools: send, when: "'untrusted' in session.labels && !cameFrom(args.to, ['user', 'contact'])"}}
"""
SENTENCE = "Order 48213 shipped on 2026-03-04 from the north warehouse, and the customer was told by phone. "
MB = 1_000_000


def load(folder, rules, store="memory"):
    policy = folder / "policy.yaml"
    policy.write_text(f"version: 1\nname: bench\nscopes: {{all: {{tools: '*', granted: true}}}}\n{rules}")
    return Engine.load(policy, tools=TOOLS, store=store, audit="off")


def prose(size, every):
    """Text with an address and a key in every so many sentences."""
    block = SENTENCE * (every - 1) + "Write to ana@example.com, and use the key AKIAIOSFODNN7EXAMPLE for that. "
    return (block * (size // len(block) + 1))[:size]


def records(size):
    """Rows of about 200 bytes, each with an address of its own."""
    row = {"status": "shipped", "total": 19.5}
    return [{"id": n, "email": f"user{n}@example.com", "note": f"{n}: {SENTENCE}", **row} for n in range(size // 200)]


SHAPES = {
    "text, a match in every 10 KB": lambda size: prose(size, 100),
    "text, a match in every 130 bytes": lambda size: prose(size, 3),
    "records, a match in each": records,
    "the same as MCP text": lambda size: {"content": [{"type": "text", "text": json.dumps(records(size))}]},
}


def cpu_time(session, result):
    samples = []
    for _ in range(7):
        start = time.process_time()
        assert session.call("read", handler=lambda: result).text
        samples.append(time.process_time() - start)
    return statistics.median(samples)


def masking(folder):
    rule = "results: {all: {tools: read, mask: [secrets, email, card]}}"
    with load(folder, "") as plain, load(folder, rule) as masked:
        rows = []
        for name, make in SHAPES.items():
            times = [cpu_time(masked.session(user="ana"), make(size)) for size in (MB // 10, MB, 10 * MB)]
            rows.append([name, show(cpu_time(plain.session(user="ana"), make(MB))), *map(show, times)])
    header = ["Result", "1 MB, no rule", "100 KB", "1 MB", "10 MB"]
    table("A call and its text, with `mask: [secrets, email, card]`", header, rows)


def sender(engine, count):
    """Return a write in a session with this many source values, and as many words from the user."""
    session = engine.session(user="ana")
    for start in range(0, count, 20):
        session.add_user_text(" ".join(f"word{n}" for n in range(start, start + 20)))
        session.call("read", handler=lambda start=start: [f"user{n}@example.com" for n in range(start, start + 20)])

    def send():
        assert session.call("send", {"to": "user7@example.com"}, handler=lambda to: "sent").status == "ok"

    return send


def lookups(folder):
    with ExitStack() as stack:
        stores = {"SQLite": f"sqlite:///{folder}/store.db"}
        if binaries():
            stores["PostgreSQL"] = stack.enter_context(Postgres()).new_database()
        rows = []
        for name, store in stores.items():
            engine = stack.enter_context(load(folder, SOURCES, store))
            rows.append([name, *map(show, race({count: sender(engine, count) for count in (20, 20_000)}).values())])
    table("A write that reads a label and two sources (wall time)", ["Store", "20 values", "20,000 values"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        masking(Path(folder))
        lookups(Path(folder))
