"""Times a warm `policyengine-hook` against an empty Python start: `python benchmarks/hook.py`.

The two run in turns, under `policies/coding`, with a fresh home folder. Install the package first.
"""

import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 100
CONFIG = Path(__file__).parent.parent / "policies/coding/policyengine.yaml"
HOOK = [str(Path(sys.executable).with_name("policyengine-hook")), "claude-code", "--config", str(CONFIG)]


def run(command: list[str], home: str, event: dict) -> tuple[float, float]:
    """Return the wall time and the process's own CPU time, in milliseconds."""
    environment = {"HOME": home, "CLAUDE_PROJECT_DIR": f"{home}/project"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    started = time.perf_counter()
    done = subprocess.run(command, input=json.dumps(event).encode(), env=environment, capture_output=True, check=True)
    wall = time.perf_counter() - started
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert not done.stdout, done.stdout
    return wall * 1000, (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000


def engine_cpu(home: str) -> float:
    """Return the CPU time of the engine's main thread so far, in milliseconds. This needs Linux."""
    [file] = Path(home).rglob("*.pid")
    return int(Path(f"/proc/{int(file.read_text())}/schedstat").read_text().split()[0]) / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        common = {"session_id": "s", "cwd": f"{home}/project", "tool_name": "Bash", "tool_use_id": "call"}
        call = common | {"hook_event_name": "PreToolUse", "tool_input": {"command": "git status && pytest -q | tail"}}
        outcome = call | {"hook_event_name": "PostToolUse", "tool_response": {"stdout": "passed"}}
        cases = {"empty start": ([sys.executable, "-c", ""], {}), "before": (HOOK, call), "after": (HOOK, outcome)}
        try:
            print(f"cold start: {run(HOOK, home, call)[0]:.0f} ms")
            engine_before = engine_cpu(home)
            rounds = [[run(command, home, event) for command, event in cases.values()] for _ in range(ROUNDS)]
            print(f"engine: {(engine_cpu(home) - engine_before) / ROUNDS / 2:.1f} ms of CPU an event (mean)")
        finally:
            for file in Path(home).rglob("*.pid"):
                os.kill(int(file.read_text()), signal.SIGKILL)
    for name, samples in zip(cases, zip(*rounds, strict=True), strict=True):
        wall, cpu = map(statistics.median, zip(*samples, strict=True))
        print(f"{name}: {wall:.1f} ms, and {cpu:.1f} ms of CPU in the process itself (medians)")


if __name__ == "__main__":
    main()
