"""Twenty workers on PostgreSQL, the hash chain's cost, and verifying a million lines."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from benchmarks.timing import race, show, table
from policyengine import Engine, Settings
from policyengine._chain import Chain
from policyengine.fleet.operator import Operator
from tests.engine.host import TOOLS
from tests.fleet.support import eventually
from tests.fleet.test_watch import denying, publish
from tests.postgres import Postgres

WORKERS = 20
LINES = 1_000_000

# Prints the time whenever the rule that decides a call changes.
WORKER = """
import sys, time
from policyengine import Engine
session = Engine.load(config=sys.argv[1]).session(user="ana")
last = None
while True:
    rule = session.call("send", handler=lambda: None).rule
    if rule != last:
        print(rule, time.time(), flush=True)
        last = rule
    time.sleep(0.05)
"""


def fleet(folder, url):
    policy, config = folder / "policy", folder / "policyengine.json"
    publish(policy, denying("first"))
    config.write_text(json.dumps({"policy": "policy", "store": url, "audit": "audit.jsonl", "watch": "1s"}))
    command = [sys.executable, "-c", WORKER, config]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for _ in range(WORKERS)]

    def reaches_all(rule, change):
        start = time.time()
        change()
        seen = [worker.stdout.readline().decode().split() for worker in workers]
        assert {name for name, _ in seen} == {rule}, seen
        return show(max(float(when) for _, when in seen) - start)

    def break_policy():
        start = time.time()
        publish(policy, "deny: {broken: {tools: sned}}")
        eventually(lambda: sum(bool(worker.failed_reload) for worker in operator.status().workers) == WORKERS)
        return show(time.time() - start)

    def write_slowly():
        """Without the last file, no rule would deny the call, and a worker would print `None`."""
        (policy / "rules.yaml").unlink()
        for number in range(12):
            (policy / f"part{number}.yaml").write_text("version: 1")
            time.sleep(0.3)
        (policy / "rules.yaml").write_text(f"version: 1\n{denying('third')}")

    try:
        reaches_all("deny.first", lambda: None)
        with Operator(Settings.load(config)) as operator:
            eventually(lambda: len(operator.status().workers) == WORKERS)
            blocks = operator.blocks
            rows = [
                ["A block", reaches_all("blocked", lambda: blocks.add(tool="send", by="ops"))],
                ["Its removal", reaches_all("deny.first", lambda: blocks.remove(blocks.active()[0].id, by="ops"))],
                ["A ConfigMap swap", reaches_all("deny.second", lambda: publish(policy, denying("second")))],
                ["A broken swap shows in `status`", break_policy()],
                ["A folder written over 3.6 s, and never loaded in part", reaches_all("deny.third", write_slowly)],
            ]
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
    table(f"{WORKERS} workers on PostgreSQL, with `watch: 1s`", ["Change", "Until the last worker has it"], rows)
    print(f"\nAfter SIGKILL: {verify(folder / 'audit.jsonl', '--config', config)}")


def verify(*words):
    command = [sys.executable, "-m", "policyengine", "audit", "verify", *words]
    return subprocess.check_output(command, text=True).splitlines()[0]


def chain_cost(folder):
    """The cheapest audited call, with its two lines sealed and with them written plainly to the same kind of file."""
    (folder / "open.yaml").write_text("version: 1\nname: shop\nscopes: {all: {tools: '*', granted: true}}")
    calls = {}
    for name in ("plain", "sealed"):
        options = {"store": "memory", "audit": folder / name, "audit_key": "0123456789abcdef"}
        engine = Engine.load(folder / "open.yaml", tools=TOOLS, handlers={"send": lambda to: None}, **options)
        if name == "plain":
            log = engine._runtime.audit
            chain = log.chain
            plain = SimpleNamespace(append=lambda line, write=log._sink.append: write(line + b"\n"))
            log.chain = SimpleNamespace(get=lambda plain=plain: plain)
        calls[name] = partial(engine.session(user="ana").call, "send", {"to": "ben"})
    times = race(calls, rounds=101, seconds=0.003)
    log.chain = chain
    row = [show(times["plain"]), show(times["sealed"]), f"{times['sealed'] / times['plain'] - 1:.0%}"]
    table("An audited call", ["Without the chain", "With it", "Added"], [row])


def verifying(folder):
    event = json.dumps({"event": "decision", "time": "2030-01-01T00:00:00+00:00", "args": "x" * 200}).encode()
    rows = []
    for count in (LINES // 100, LINES):
        with (folder / "large.jsonl").open("wb") as file:
            chains = [Chain(file.write, None) for _ in range(WORKERS)]
            for number in range(count):
                chains[number % WORKERS].append(event)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        verdict = verify(folder / "large.jsonl", "--store", "memory")
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        rows.append([verdict, show(after.ru_utime - before.ru_utime), f"{after.ru_maxrss / 1024:.0f} MB"])
    table("`audit verify`", ["Result", "CPU time", "Peak memory"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        verifying(Path(temporary))  # first, since peak memory is the most of any child process so far
        chain_cost(Path(temporary))
        with Postgres() as server:
            fleet(Path(temporary), server.url())
