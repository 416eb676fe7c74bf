"""Tool search beside FastMCP's: how often each misses, how fast it is, and how ours grows with the catalog.

    python -m benchmarks.search [--peers FOLDER] [--half held-out | tuning | all]

FastMCP may be installed apart, with `pip install --target FOLDER fastmcp`. The query sets are read from OUTSIDE_DATA.
Ranking was tuned on one half of each set, and the other half is what this reports unless told otherwise.
"""

import argparse
import asyncio
import gc
import hashlib
import json
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

from benchmarks.timing import DATA, percentiles, show, table
from policyengine import Engine

SETS = ("metatool", "bfcl-live", "livemcpbench-agent")
TOP = 5


def read_tools(path):
    return json.loads(path.read_bytes())["tools"]


def read_queries(name, half):
    """Searches from one task are near copies of each other, so they stay in one half."""
    queries = map(json.loads, (DATA / "retrieval" / name / "queries.jsonl").read_bytes().splitlines())
    halves = {"tuning": (0,), "held-out": (1,), "all": (0, 1)}[half]
    return [q for q in queries if hashlib.sha256(q.get("task", q["query"]).encode()).digest()[0] % 2 in halves]


def open_session(tools, search="lexical"):
    with tempfile.TemporaryDirectory() as folder:
        policy = Path(folder, "policy.yaml")
        policy.write_text("version: 1\nname: search\nscopes:\n  all: {tools: '*', granted: true}\n")
        return Engine.load(policy, tools=tools, store="memory", audit="off", search=search).session(user="benchmark")


def ours(tools, search="lexical"):
    session = open_session(tools, search)
    return lambda query: [tool.name for tool in session.search(query, TOP)]


def fastmcp(tools, index_only=False):
    """Its search tool hashes the catalog on every query. `index_only` leaves that out, in its favour."""
    from fastmcp.server.transforms.search import BM25SearchTransform
    from fastmcp.tools import Tool

    catalog = [
        Tool.model_construct(name=t["name"], description=t.get("description"), parameters=t["inputSchema"])
        for t in tools
    ]
    transform, loop = BM25SearchTransform(max_results=TOP), asyncio.new_event_loop()
    loop.run_until_complete(transform._search(catalog, "build the index"))
    if index_only:
        return lambda query: [catalog[at].name for at in transform._index.query(query, TOP)]
    return lambda query: [tool.name for tool in loop.run_until_complete(transform._search(catalog, query))]


def quality(half):
    counts, rates, rows = [], [], []
    for name in SETS:
        tools, queries = read_tools(DATA / "retrieval" / name / "tools.json"), read_queries(name, half)
        searches = (fastmcp(tools, index_only=True), ours(tools), ours(tools, "hybrid"))
        counts.append([sum(set(q["relevant"]).isdisjoint(search(q["query"])) for q in queries) for search in searches])
        rates.append([misses / len(queries) for misses in counts[-1]])
        cells = (f"{misses} ({rate:.1%})" for misses, rate in zip(counts[-1], rates[-1], strict=True))
        rows.append([name, len(queries), *cells])
    for label, figures in (("ratio, summed misses", counts), ("ratio, summed rates", rates)):
        totals = [sum(column) for column in zip(*figures, strict=True)]
        rows.append([label, "", *(f"{total / totals[0]:.2f}" for total in totals)])
    title = f"Queries with no right tool in the top {TOP} ({half})"
    table(title, ["Set", "Queries", "FastMCP", "lexical", "hybrid"], rows)


def timings(search, queries):
    """CPU seconds for each query, after one that builds the index."""
    search(queries[0])
    spent = []
    for query in queries:
        start = time.process_time()
        search(query)
        spent.append(time.process_time() - start)
    return spent


def speed(tools, queries):
    searches = {
        "FastMCP": fastmcp(tools),
        "FastMCP, index only": fastmcp(tools, index_only=True),
        "lexical": ours(tools),
        "hybrid": ours(tools, "hybrid"),
    }
    rows = [[label, *map(show, percentiles(timings(search, queries)))] for label, search in searches.items()]
    table(f"One query on {len(tools):,} tools, CPU time", ["Search", "Median", "p99"], rows)


def marked(tools, number):
    """A copy of the tools whose schemas equal no other copy's, since tools with equal schemas share their work."""
    return [
        tool | {"inputSchema": {"type": "object", "description": f"Copy {number}."} | tool["inputSchema"]}
        for tool in tools
    ]


def timed(work):
    """The work's result, its CPU time, and how much of that the garbage collector took."""
    marks = []

    def mark(phase, info):
        marks.append(time.process_time())

    gc.callbacks.append(mark)
    start = time.process_time()
    result = work()
    total = time.process_time() - start
    gc.callbacks.remove(mark)
    return result, f"{show(total)} ({show(sum(marks[1::2]) - sum(marks[::2]))})"


def growth(tools, queries):
    rows = []
    for copies in (1, 10, 20):
        catalog = {f"copy{number}": marked(tools, number) for number in range(copies)}
        gc.collect()
        session, load = timed(partial(open_session, catalog))
        _, assemble = timed(partial(session.tools, deferral="bridge"))
        _, index = timed(partial(session.search, "first"))
        query, _ = percentiles(timings(session.search, queries))
        del session
        rows.append([f"{copies * len(tools):,}", load, assemble, index, show(query), f"{peak(catalog):.0f} MB"])
    title = "As the catalog grows, CPU time (of which, the garbage collector)"
    table(title, ["Tools", "Load", "tools[]", "Index", "Query", "Peak memory"], rows)


def peak(catalog):
    tracemalloc.start()
    session = open_session(catalog)
    session.tools(deferral="bridge")
    session.search("first")
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", metavar="FOLDER", help="where FastMCP is installed, if not beside this package")
    parser.add_argument("--half", choices=["held-out", "tuning", "all"], default="held-out")
    options = parser.parse_args()
    if options.peers:
        sys.path.append(options.peers)
    if not DATA.is_dir():
        sys.exit(f"the query sets are not in {DATA}; set OUTSIDE_DATA")
    quality(options.half)
    large = read_tools(DATA / "large" / "mcp-zero.json")
    queries = [q["query"] for q in read_queries("livemcpbench-agent", options.half)]
    speed(large, queries)
    growth(large, queries)


if __name__ == "__main__":
    main()
