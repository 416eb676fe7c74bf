"""Side-by-side timing. Contenders take turns in short rounds, so a noisy moment touches all of them alike."""

import gc
import os
import statistics
import time
from itertools import cycle, islice
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("OUTSIDE_DATA", ROOT.parent / "shared" / "data"))


def race(contenders, inputs=((),), rounds=15, seconds=0.03):
    """Each contender's median time for one call, in seconds, over rounds that go through `inputs`."""
    batches = {}
    for name, function in contenders.items():
        _run(function, inputs)  # warm up
        each = _run(function, inputs) / len(inputs)
        batches[name] = list(islice(cycle(inputs), max(len(inputs), int(seconds / each))))
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            gc.collect()  # so that nobody pays for another's garbage
            times[name].append(_run(function, batches[name]) / len(batches[name]))
    return {name: statistics.median(samples) for name, samples in times.items()}


def spread(function, count):
    """The median and the 99th percentile of single calls, in seconds."""
    return percentiles([_run(function, [()]) for _ in range(count)])


def percentiles(samples):
    samples = sorted(samples)
    return samples[len(samples) // 2], samples[len(samples) * 99 // 100]


def _run(function, inputs):
    start = time.perf_counter()
    for arguments in inputs:
        function(*arguments)
    return time.perf_counter() - start


def show(seconds):
    unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    return f"{seconds * scale:.3g} {unit}"


def table(title, header, rows):
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(map(str, row)), "|", flush=True)
