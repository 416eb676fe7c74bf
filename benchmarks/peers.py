"""The engine against its peers: deciding, calling with an audit log, and loading."""

import argparse
import asyncio
import logging
import os
import tempfile
from functools import partial
from pathlib import Path

from edictum import Edictum, FileAuditSink, OperationLimits

from benchmarks import engines
from benchmarks.timing import race, show, table
from policyengine import Engine
from policyengine._json import copies
from policyengine.dispatch.activation import activate
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.pipeline import judge


def deciding(folder, sizes):
    results = {}
    for count in sizes:
        contenders = {name: build(folder, count) for name, build in engines.BUILDERS.items()}
        calls = engines.calls(count)
        for name, allowed in contenders.items():
            assert all(allowed(tool, args) == verdict for tool, args, verdict in calls), f"{name} disagrees"
        results[count] = race(contenders, [call[:2] for call in calls], rounds=9)
    rows = [
        [f"{count:,}", *map(show, times.values()), f"{times['zen-engine'] / times['policyengine']:.1f}×"]
        for count, times in results.items()
    ]
    table("One decision", ["Rules", *engines.BUILDERS, "Lead over zen-engine"], rows)
    return results


def parts_of_a_decision(folder):
    """The stages of one decision, each timed alone. The rest is the calls and values between them."""
    session, args = engines.session(folder, 10), {"account": "acct-1", "amount": 5}
    call = activate(session._request("tool_3", args))
    parts = {
        "`decide`": session.decide,
        "Copying and checking the JSON": copies,
        "The schema": call.rules.tool.is_valid,
        "Blocks, the scope and the rule": judge,
    }
    inputs = [("tool_3", args), (args,), (args,), (call, Effects())]
    times = race({name: partial(part, *given) for (name, part), given in zip(parts.items(), inputs, strict=True)})
    whole, *timed = times.values()
    row = [show(whole), *(f"{time / whole:.0%}" for time in [*timed, whole - sum(timed)])]
    table("Where a decision's time goes", [*parts, "The rest"], [row])


def calling(folder):
    async def handler(**args):
        return "done"

    handlers = {"tool_3": lambda **args: "done"}
    session = engines.session(folder, 10, audit=folder / "audit.jsonl", handlers=handlers)
    unlogged = engines.session(folder, 10, handlers=handlers)
    guard = Edictum.from_yaml(engines.edictum_file(folder, 10), audit_sink=FileAuditSink(folder / "edictum.jsonl"))
    guard.limits = OperationLimits(max_attempts=10**9, max_tool_calls=10**9)
    args, batch = {"account": "acct-1", "amount": 5}, range(100)

    def call(session):
        for _ in batch:
            assert session.call("tool_3", args).result == "done"

    async def acall():
        for _ in batch:
            assert (await session.acall("tool_3", args, handler=handler)).result == "done"

    async def run():
        for _ in batch:
            assert await guard.run("tool_3", args, handler) == "done"

    def system_calls():
        """What two lines need: a look at the name, in case the log was rotated, and a write."""
        for _ in range(2 * len(batch)):
            os.stat(bare.name)
            bare.write(line)

    line = b" " * 350
    with asyncio.Runner() as loop, open(str(folder / "bare"), "ab", 0) as bare:
        times = race(
            {
                "`call`": partial(call, session),
                "`acall`": lambda: loop.run(acall()),
                "Edictum's `run`": lambda: loop.run(run()),
                "`call`, log off": partial(call, unlogged),
                "The log's system calls alone": system_calls,
            }
        )
    ours, _, theirs, *_ = times.values()
    row = [*(show(time / len(batch)) for time in times.values()), f"{theirs / ours:.1f}×"]
    table("One call with its two chained audit lines", [*times, "Lead over Edictum"], [row])


def loading(folder, count=1000):
    ours, theirs = engines.policy_file(folder, count), engines.edictum_file(folder, count)

    def load(tools):
        return Engine.load(ours, tools=tools, store="memory", audit="off")

    def load_and_use(tools):
        session = load(tools).session(user="ana", scopes=["use"])
        for tool in tools:
            session.decide(tool["name"], {"account": "acct-1", "amount": 5})

    rows = []
    for schemas, tools in [("1", engines.tools(count)), (f"{count:,}", engines.distinct_tools(count))]:
        contenders = {"load": partial(load, tools), "use": partial(load_and_use, tools)}
        times = race(contenders | {"Edictum": partial(Edictum.from_yaml, theirs)}, rounds=5)
        leads = (f"{times['Edictum'] / times[name]:.1f}×" for name in contenders)
        rows.append([schemas, *map(show, times.values()), *leads])
    header = ["`Engine.load`", "With a first decision on every tool", "Edictum", "Lead", "Lead with first decisions"]
    table(f"Loading {count:,} rules on {count:,} tools", ["Distinct schemas", *header], rows)


def chart(results, path):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7, 3.6), layout="constrained")
    for name in engines.BUILDERS:
        times = [times[name] * 1e6 for times in results.values()]
        axes.loglog(list(results), times, marker="o", label=name, linewidth=2.5 if name == "policyengine" else 1.2)
    axes.set(xlabel="Rules", ylabel="Microseconds a decision (log scale)")
    axes.set_xticks(list(results), [f"{count:,}" for count in results])
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", type=int, nargs="+", default=[10, 1000, 10_000])
    parser.add_argument("--chart", metavar="FILE", help="draw the decision times")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # pycasbin logs each refusal
    with tempfile.TemporaryDirectory() as folder:
        results = deciding(Path(folder), options.rules)
        parts_of_a_decision(Path(folder))
        calling(Path(folder))
        loading(Path(folder))
    if options.chart:
        chart(results, options.chart)


if __name__ == "__main__":
    main()
