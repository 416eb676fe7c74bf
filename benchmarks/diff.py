"""How often `diff` decides an edit to a shipped policy, how long it takes, and whether it ever proves a loosening.

python -m benchmarks.diff [--mutants 300] [--pairs 0] [--seed 1] [--skip POLICY]

Whether a mutant loosens is not left to `diff`. The real engine runs each tool that is not `looser` on the policy's test
calls, on the shell lines in tests/shell, on diff_calls.yaml, and on the examples found for other mutants. A mutant that
is `unknown` or `not_compared` counts as a missing example if one of those calls shows it to loosen, and otherwise as a
missing proof.
"""

import argparse
import gc
import statistics
import sys
import time
from collections import Counter, defaultdict
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from policyengine.authoring.diff import Example, diff
from policyengine.authoring.diff.trial import Trial
from policyengine.policy import read_yaml
from tests.diff.mutants import POLICIES, mutants
from tests.diff.pairs import NOW, is_proved_in_any_way, loosening_pairs

WORST_FIRST = ["looser", "unknown", "not_compared", "proved", "unchanged"]
RANKS = {"deny": 0, "approve": 1, "allow": 2}
SHELL_LINES = POLICIES.parent / "tests" / "shell" / "dangerous.txt"
CALLS = Path(__file__).with_name("diff_calls.yaml")


def written_calls(folder):
    """Yield a policy's calls from `CALLS` and from its tests, and if it has a shell, lines that it should not allow."""
    for fields in read_yaml(CALLS).plain().get(folder, []):
        yield fields.pop("call"), Example(**fields)
    for file in POLICIES.rglob(f"{folder}/*_test.yaml"):
        document = read_yaml(file).plain()
        session = {key: value for key, value in document.get("session", {}).items() if key in ("scopes", "facts")}
        for steps in document.get("tests", {}).values():
            for step in steps if isinstance(steps, list) else steps["steps"]:
                if isinstance(step, dict) and "call" in step:
                    yield step["call"], Example(step.get("args", {}), **session)
        if folder == "coding" and session:
            for line in SHELL_LINES.read_text().splitlines():
                yield "shell", Example({"command": line, "cwd": session["facts"]["workspace"]}, **session)


class Witnesses:
    """The calls that one policy does not simply allow."""

    def __init__(self, policy, calls):
        with Trial(policy, NOW) as trial:
            judged = [(name, example, trial.judge(name, example)) for name, example in calls]
        self.calls = [call for call in judged if call[2] and call[2].effect != "allow"]

    def loosened(self, mutant, tools):
        """Return a call to one of these tools that the mutant permits more, if there is one."""
        with Trial(mutant, NOW) as trial:
            for name, example, old in self.calls:
                if name in tools and (new := trial.judge(name, example)):
                    lost_approval = old.effect == new.effect == "approve" and set(old.rules) - set(new.rules)
                    if lost_approval or RANKS[new.effect] > RANKS[old.effect]:
                        return example
        return None


def measure_mutants(scratch, count, seed, skip):
    """Print the rates and times, and return how many proofs are wrong."""
    verdicts, seconds, examples, to_check = defaultdict(Counter), defaultdict(list), defaultdict(list), []
    for description, old, new in mutants(scratch, count, seed, skip):
        started = time.process_time()
        tools = diff(old, new, now=NOW)
        spent = time.process_time() - started
        worst = min(tools, key=lambda tool: WORST_FIRST.index(tool.verdict))
        folder = description.partition(" ")[0]
        for group in ("all", "coding" if folder == "coding" else "the others"):
            verdicts[group][worst.verdict] += 1
            seconds[group].append(spent)
        if worst.verdict in ("unknown", "not_compared"):
            print(f"{worst.verdict}, {spent:.1f} s: {description}", file=sys.stderr, flush=True)
        if verdicts["all"].total() % 25 == 0:
            print(dict(verdicts["all"]), file=sys.stderr, flush=True)
        examples[old] += [(tool.name, tool.example) for tool in tools if tool.example]
        if worst.verdict != "looser" or any(tool.verdict == "proved" for tool in tools):
            to_check.append((description, folder, old, new, tools, worst.verdict))
        gc.collect()
        gc.freeze()  # the policies that are kept must not slow the next diff's garbage collection

    witnesses = cache(lambda folder, old: Witnesses(old, [*written_calls(folder), *examples[old]]))
    wrong = missed = 0
    for description, folder, old, new, tools, verdict in to_check:
        if example := witnesses(folder, old).loosened(new, {tool.name for tool in tools if tool.verdict == "proved"}):
            print(f"WRONG PROOF: {description}: {example}")
            wrong += 1
        if verdict in ("unknown", "not_compared"):
            missed += bool(witnesses(folder, old).loosened(new, {tool.name for tool in tools if not tool.passes}))

    print(f"| Policies | Mutants | {' | '.join(WORST_FIRST)} | Median CPU | Worst CPU |\n|{'---|' * 9}")
    for group, counts in sorted(verdicts.items()):
        times = f"{statistics.median(seconds[group]):.2f} s | {max(seconds[group]):.1f} s"
        print(f"| {group} | {counts.total()} | {' | '.join(str(counts[each]) for each in WORST_FIRST)} | {times} |")
    counts = verdicts["all"]
    passed, undecided = counts["proved"] + counts["unchanged"], counts["unknown"] + counts["not_compared"]
    print("\n| Measure | Result |\n|---|---|")
    print(f"| Loosening mutants with an example | {share(counts['looser'], missed)} |")
    print(f"| The same, if every undecided mutant loosens | {share(counts['looser'], undecided)} |")
    print(f"| Other mutants proved | at least {share(passed, undecided - missed)} |")
    print(f"| Unknown | {share(counts['unknown'], counts.total() - counts['unknown'])} |")
    print(f"| Undecided, but shown to loosen | {missed} of {undecided} |\n| Wrong proofs | {wrong} |")
    return wrong


def share(hits, misses):
    return f"{hits / max(hits + misses, 1):.1%}"


def measure_pairs(scratch, count, seed):
    """Return how many pairs that loosen are proved not to."""
    wrong = 0
    for done, (description, old, new) in enumerate(islice(loosening_pairs(scratch, seed), count), 1):
        if is_proved_in_any_way(old, new):
            print(f"WRONG PROOF: {description}", flush=True)
            wrong += 1
        if done % 250 == 0 or done == count:
            print(f"{done} pairs that loosen: {wrong} wrong proofs", flush=True)
    return wrong


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--mutants", type=int, default=300, help="with 3000 it tries every one, in over an hour")
    parser.add_argument("--pairs", type=int, default=0, help="10,000 take about seven minutes")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--skip", action="append", default=[], help="a policy to leave out")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        wrong = measure_mutants(Path(folder), options.mutants, options.seed, options.skip) if options.mutants else 0
        wrong += measure_pairs(Path(folder), options.pairs, options.seed)
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
