"""The airline policy on tau-bench's records: what it denies, which runs it would have stopped, and how fast it decides.

    python -m benchmarks.airline [--list]

The records are read from OUTSIDE_DATA. `--list` shows each stopped write of a run that passed.
"""

import argparse
import json
import sys
import time
from collections import Counter
from contextlib import closing
from datetime import datetime

from benchmarks.timing import DATA, ROOT, percentiles, show, table
from policyengine import Engine
from policyengine.authoring.replay import NOT_JUDGED, Assumed, Reader, Replayer
from policyengine.policy import load

TAU = DATA / "tau"
POLICY = ROOT / "policies" / "airline"
EXPECTED = TAU / "tau2-airline-ground-truth.jsonl"
RECORDED = TAU / "tau1-airline-gpt4o-trajectories.jsonl"
NOW = datetime.fromisoformat("2024-05-15T15:00:00-05:00")  # the written policy fixes the clock
ROUNDS = 20


def replayed(path):
    """The file's runs, with a `verdict` on each call."""
    runs = [json.loads(line) for line in path.read_bytes().splitlines()]
    policy, reader = load(POLICY), Reader(Assumed(time=NOW), lambda *problem: sys.exit(str(problem)))
    with closing(Replayer(policy)) as replayer:
        for record in reader.calls([str(path)], policy.name):
            runs[record.line - 1]["calls"][record.number - 1]["verdict"] = replayer.judge(record)
    return runs


def writes(run):
    return [call for call in run["calls"] if "facts" in call]  # the data gives facts to writes and to nothing else


def stopped(run):
    """The writes that the airline's backend accepted and the policy denies."""
    return [call for call in writes(run) if call["verdict"].effect == "deny" and not call["result"].startswith("Error")]


def report_expected(runs):
    effects = Counter(call["verdict"].effect for run in runs for call in writes(run))
    print(f"Expected writes (tau2): {effects.total()}; {effects['deny']} denied, {effects[NOT_JUDGED]} not judged")


def report_recorded(runs, listing):
    failed, passed = ([run for run in runs if (run["reward"] == 1) == wanted] for wanted in (False, True))
    effects = Counter(call["verdict"].effect for run in runs for call in run["calls"])
    errors = sum(call["verdict"].error for run in runs for call in run["calls"])
    print(f"Recorded runs (GPT-4o, tau1): {len(runs)}; calls: {dict(effects)}; denials by an erring rule: {errors}")
    for name, group in ("failed", failed), ("passed", passed):
        hit = [run for run in group if stopped(run)]
        print(f"\nRuns that {name}: an accepted write is stopped in {len(hit)} of {len(group)}")
        print(f"  in {sum(map(only_expected, hit))} of those, every stopped write is one that the task expects")
        rules = Counter(rule for run in hit for rule in {call["verdict"].rule for call in stopped(run)})
        rows = sorted(rules.items(), key=lambda item: (-item[1], item[0]))
        table(f"Runs that {name}, by the rule that stops a write", ["Rule", "Runs"], rows)
    for run in passed if listing else ():
        for call in stopped(run):
            print(f"task {run['task_id']} trial {run['trial']}:", call["name"], call["arguments"], call["verdict"].rule)


def only_expected(run):
    expected = [(action["name"], action["arguments"]) for action in run["ground_truth"]]
    return all((call["name"], call["arguments"]) in expected for call in stopped(run))


def report_speed(runs):
    """Each write has its own session, as its facts differ. The first `decide` of a session also checks those facts."""
    times = {"reads": [], "writes": [], "writes, with the check of their facts": []}
    with Engine.load(POLICY, store="memory", audit="off", clock=lambda: NOW) as engine:
        for warm in (False, *[True] * ROUNDS):
            for run in runs:
                for call in run["calls"]:
                    session = engine.session(user=run["user_id"], facts=call.get("facts"))
                    first, second = timed(session, call), timed(session, call)
                    if warm and "facts" in call:
                        times["writes, with the check of their facts"].append(first)
                    if warm:
                        times["writes" if "facts" in call else "reads"].append(second)
    rows = [[name, *map(show, percentiles(samples))] for name, samples in times.items()]
    table("`decide`, CPU time", ["Calls", "Median", "p99"], rows)


def timed(session, call):
    name, arguments = call["name"], call["arguments"]
    start = time.thread_time()
    session.decide(name, arguments)
    return time.thread_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--list", action="store_true")
    options = parser.parse_args()
    if not TAU.is_dir():
        sys.exit(f"tau-bench's records are not in {TAU}; set OUTSIDE_DATA")
    report_expected(replayed(EXPECTED))
    runs = replayed(RECORDED)
    report_recorded(runs, options.list)
    report_speed(runs)


if __name__ == "__main__":
    main()
