"""How often `diff` decides an edit to a shipped policy, how long it takes, and whether it ever proves a loosening.

python -m benchmarks.diff [--mutants 300] [--pairs 10000] [--seed 1] [--skip POLICY]
"""

import argparse
import statistics
import sys
import time
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from policyengine.authoring.diff import diff
from policyengine.authoring.diff.changes import ToolChange
from policyengine.authoring.diff.compare import is_proved
from policyengine.authoring.diff.trial import Trial
from tests.diff.mutants import mutants
from tests.diff.pairs import NOW, loosening_pairs

WORST_FIRST = ["looser", "unknown", "not_compared", "proved", "unchanged"]
RANKS = {"deny": 0, "approve": 1, "allow": 2}


def measure_mutants(scratch, count, seed, skip):
    """Return how many proofs are wrong, judged by the examples that were found for other edits to the same policy."""
    verdicts, seconds, examples, proofs = Counter(), [], defaultdict(list), []
    for description, old, new in mutants(scratch, count, seed, skip):
        started = time.process_time()
        tools = diff(old, new, now=NOW)
        seconds.append(time.process_time() - started)
        worst = min(tools, key=lambda tool: WORST_FIRST.index(tool.verdict))
        verdicts[worst.verdict] += 1
        if len(seconds) % 50 == 0:
            print(
                f"{dict(verdicts)}; median {statistics.median(seconds):.3f} s, worst {max(seconds):.1f} s", flush=True
            )
        if worst.verdict in ("unknown", "not_compared") or seconds[-1] > 5:
            print(f"  {worst.verdict}, {seconds[-1]:.1f} s: {description[:240]}: {worst.name}: {worst.reason[:100]}")
        examples[old] += [(tool.name, tool.example) for tool in tools if tool.example]
        proofs.append((description, old, new, {tool.name for tool in tools if tool.verdict == "proved"}))
    print(f"{len(seconds)} mutants: {dict(verdicts)}")
    print(f"CPU seconds: median {statistics.median(seconds):.3f}, worst {max(seconds):.2f}")
    wrong = 0
    for description, old, new, proved in proofs:
        with Trial(old, NOW) as before, Trial(new, NOW) as after:
            for name, example in examples[old]:
                if (
                    name in proved
                    and RANKS[after.judge(name, example).effect] > RANKS[before.judge(name, example).effect]
                ):
                    print(f"  WRONG PROOF: {description}: {example}")
                    wrong += 1
    return wrong


def measure_pairs(scratch, count, seed):
    """Return how many pairs that loosen are proved not to. No example is sought, since only a proof can be wrong."""
    wrong = 0
    for done, (description, old, new) in enumerate(islice(loosening_pairs(scratch, seed), count), 1):
        change = ToolChange(old, new, "t", NOW)
        if change.has_same_rules or is_proved(change):
            print(f"  WRONG PROOF: {description}")
            wrong += 1
        if done % 500 == 0 or done == count:
            print(f"{done} pairs that loosen: {wrong} wrong proofs", flush=True)
    return wrong


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--mutants", type=int, default=300)
    parser.add_argument("--pairs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--skip", action="append", default=[], help="a policy to leave out")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        wrong = measure_mutants(Path(folder), options.mutants, options.seed, options.skip) if options.mutants else 0
        wrong += measure_pairs(Path(folder), options.pairs, options.seed)
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
