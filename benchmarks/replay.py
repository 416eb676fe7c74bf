"""Replay's peak memory and speed as its input grows, on a policy with state, keys and limits.

    python -m benchmarks.replay [CALLS ...]

No record ever expires: every session, key and user's limit stays live to the end of the audit log.
"""

import json
import os
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.timing import show, table

POLICY = """
version: 1
name: orders
catalog: tools.json
scopes:
  all: {tools: '*', granted: true}
state:
  seen: {tools: get_order, key: args.order, value: true}
deny:
  read-first: {tools: refund, when: '!(args.order in state.seen)'}
idempotency:
  once: {tools: refund, key: args.order, ttl: 365d}
limits:
  total: {tools: refund, per: session.user, amount: args.amount, max: 100}
"""
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}, "amount": {"type": "number"}}}
TOOLS = [
    {"name": name, "input_schema": {**SCHEMA, "required": ["order", "amount"]}} for name in ("get_order", "refund")
]
STEPS = ("refund", "get_order", "refund", "refund")  # denied, allowed, allowed, a duplicate
AT_ONCE = 250  # sessions interleaved in the log
START = datetime(2026, 1, 5, tzinfo=UTC)


def trace(sessions):
    for n in range(sessions):
        calls = [{"name": tool, "arguments": {"order": f"o{n}", "amount": 60}, "result": "done"} for tool in STEPS]
        yield {"user_id": f"u{n}", "calls": calls}


def audit(sessions):
    yield {"event": "policy_loaded", "time": START.isoformat(), "policy": "p", "name": "orders"}
    for first in range(0, sessions, AT_ONCE):
        for step, tool in enumerate(STEPS):
            time = (START + timedelta(seconds=first + step)).isoformat()
            for n in range(first, min(first + AT_ONCE, sessions)):
                about = {"time": time, "policy": "p", "session": f"s{n}", "user": f"u{n}", "request": "r", "tool": tool}
                about |= {"call": os.urandom(12).hex()}
                args = {"args": {"order": f"o{n}", "amount": 60}, "all_args": True}
                yield {"event": "decision", **about, "effect": "allow", "scopes": [], **args}
                yield {"event": "outcome", **about, "status": "ok"}


def measure(folder, lines):
    """The report, peak memory in MB and CPU seconds of one `policyengine replay`."""
    file = folder / "calls.jsonl"
    with file.open("w") as stream:
        stream.writelines(json.dumps(line) + "\n" for line in lines)
    command = [sys.executable, "-m", "policyengine", "replay", folder / "policy.yaml", file, "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return report, peak / 1e6, usage.ru_utime + usage.ru_stime


def main():
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "policy.yaml").write_text(POLICY)
        (folder / "tools.json").write_text(json.dumps(TOOLS))
        for calls in map(int, sys.argv[1:] or (10_000, 100_000, 1_000_000)):
            for kind in trace, audit:
                report, peak, seconds = measure(folder, kind(calls // len(STEPS)))
                verdicts = ", ".join(f"{count:,} {effect}" for effect, count in report["verdicts"].items() if count)
                rows.append([kind.__name__, f"{report['calls']:,}", f"{peak:.0f} MB", show(seconds), verdicts])
    table("`policyengine replay`", ["Input", "Calls", "Peak memory", "CPU time", "Verdicts"], rows)


if __name__ == "__main__":
    main()
