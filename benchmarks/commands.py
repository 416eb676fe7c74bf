"""A host, and each command, as a whole process with its bytecode cached, against an empty Python start."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from subprocess import DEVNULL

from benchmarks.timing import DATA, ROOT, show, table

INVENTORY = ROOT / "policies" / "inventory"
COMMAND = Path(sys.executable).with_name("policyengine")
WRITE_LOG = f"""
from policyengine import Engine
engine = Engine.load({str(INVENTORY)!r}, store="memory", audit="audit.jsonl", handlers={{"get_stock": lambda sku: 7}})
for _ in range(1000):
    session = engine.session(user="ana")
    session.tools(), session.call("tool_search", {{"query": "movements"}}), session.call("get_stock", {{"sku": "A"}})
"""
ONE_CALL = f"""
from policyengine import Engine
engine = Engine.load({str(INVENTORY)!r}, store="sqlite:///store.db", handlers={{"get_stock": lambda sku: 7}})
assert engine.session(user="ana").call("get_stock", {{"sku": "A"}}).result == 7
"""
DEPENDENCIES = "import jiter, jsonschema_rs, lark, msgspec, orjson, platformdirs, pydantic_settings, re2, sqlite3, yaml"
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def run(words, folder):
    """Seconds and peak resident megabytes. A child starts with its parent's peak, so this process stays small."""
    start = time.perf_counter()
    with subprocess.Popen(words, cwd=folder, env=ENVIRONMENT, stdout=DEVNULL, stderr=DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def commands():
    deployment, fresh = ["--policy", INVENTORY, "--store", "sqlite:///store.db"], count()
    yield "`lint`, inventory", lambda: ["lint", INVENTORY]
    yield "`lint`, airline", lambda: ["lint", ROOT / "policies" / "airline"]
    yield "`test`, airline", lambda: ["test", ROOT / "policies" / "airline"]
    yield "`plan`, inventory", lambda: ["plan", INVENTORY]
    yield "`explain`", lambda: ["explain", INVENTORY, "get_stock", json.dumps({"sku": "A"})]
    yield "`init`", lambda: ["init", f"new-{next(fresh)}"]
    yield "`approvals list`", lambda: ["approvals", "list", *deployment]
    yield "`keys list`", lambda: ["keys", "list", *deployment]
    yield "`advise`, 1,000 sessions", lambda: ["advise", "audit.jsonl"]
    yield "`replay`, the same log", lambda: ["replay", INVENTORY, "audit.jsonl"]
    if DATA.is_dir():
        yield "`plan`, 2,797 tools", lambda: ["plan", "empty.yaml", "--tools", DATA / "large" / "mcp-zero.json"]


def processes():
    yield "A host: import, load and one call", lambda: [sys.executable, "-c", ONE_CALL]
    yield "Importing only the libraries that it uses", lambda: [sys.executable, "-c", DEPENDENCIES]
    for name, words in commands():
        yield name, lambda words=words: [COMMAND, *words()]


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.yaml").write_text("version: 1\nname: empty\n")
        run([sys.executable, "-c", WRITE_LOG], folder)
        rows = []
        for name, words in processes():
            run(words(), folder)  # caches the bytecode
            pairs = [(run(words(), folder), run([sys.executable, "-c", "pass"], folder)) for _ in range(9)]
            times, empty = ([pair[side][0] for pair in pairs] for side in (0, 1))
            median, peak = statistics.median(times), max(pair[0][1] for pair in pairs)
            rows.append(
                [name, show(median), show(max(times)), f"{median / statistics.median(empty):.1f}", f"{peak:.0f} MB"]
            )
    table("Commands", ["Process", "Median", "Slowest of 9", "Empty Python starts", "Peak resident memory"], rows)


if __name__ == "__main__":
    main()
