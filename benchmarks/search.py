"""Tool search beside FastMCP's: how often each misses, how fast it is, and how ours grows with the catalog.

    python benchmarks/search.py [--peers FOLDER] [--half held-out | tuning | all]

FastMCP may be installed apart, with `pip install --target FOLDER fastmcp`. The query sets are read from OUTSIDE_DATA.
Ranking was tuned on one half of each set, and the other half is what this reports unless told otherwise.
"""

import argparse
import asyncio
import gc
import hashlib
import json
import os
import statistics
import sys
import tempfile
import time
import tracemalloc
from itertools import pairwise
from pathlib import Path

from policyengine import Engine

DATA = Path(os.environ.get("OUTSIDE_DATA", Path(__file__).parents[2] / "shared" / "data"))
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
    print(f"Queries with no right tool in the top {TOP} ({half})")
    print(f"{'':20}{'queries':>8}{'FastMCP':>15}{'lexical':>15}{'hybrid':>15}")
    counts, rates = [], []
    for name in SETS:
        tools, queries = read_tools(DATA / "retrieval" / name / "tools.json"), read_queries(name, half)
        searches = (fastmcp(tools, index_only=True), ours(tools), ours(tools, "hybrid"))
        counts.append([sum(set(q["relevant"]).isdisjoint(search(q["query"])) for q in queries) for search in searches])
        rates.append([misses / len(queries) for misses in counts[-1]])
        cells = (f"{misses} ({rate:.1%})" for misses, rate in zip(counts[-1], rates[-1], strict=True))
        print(f"{name:20}{len(queries):8}" + "".join(f"{cell:>15}" for cell in cells))
    for label, rows in (("ratio, summed misses", counts), ("ratio, summed rates", rates)):
        totals = [sum(column) for column in zip(*rows, strict=True)]
        print(f"{label:28}" + "".join(f"{total / totals[0]:15.2f}" for total in totals))


def timings(search, queries):
    """CPU milliseconds for each query, after one that builds the index."""
    search(queries[0])
    spent = []
    for query in queries:
        start = time.process_time()
        search(query)
        spent.append((time.process_time() - start) * 1000)
    return spent


def speed(tools, queries):
    print(f"\nOne query on {len(tools):,} tools, CPU ms{'median':>12}{'p99':>10}")
    searches = {
        "FastMCP": fastmcp(tools),
        "FastMCP, index only": fastmcp(tools, index_only=True),
        "lexical": ours(tools),
        "hybrid": ours(tools, "hybrid"),
    }
    for label, search in searches.items():
        spent = timings(search, queries)
        print(f"{label:32}{statistics.median(spent):12.2f}{statistics.quantiles(spent, n=100)[-1]:10.2f}")


def growth(tools, queries):
    print(f"\n{'Tools':>8}{'load, s':>10}{'tools[], s':>12}{'index, s':>10}{'query, ms':>11}{'peak MB':>9}")
    for copies in (1, 10):
        catalog = {f"copy{number}": tools for number in range(copies)}
        gc.collect()
        marks = [time.process_time()]
        session = open_session(catalog)
        for step in (lambda s: None, lambda s: s.tools(deferral="bridge"), lambda s: s.search("first")):
            step(session)
            marks.append(time.process_time())
        load, offer, index = (end - start for start, end in pairwise(marks))
        query = statistics.median(timings(session.search, queries))
        del session
        print(f"{copies * len(tools):8,}{load:10.2f}{offer:12.2f}{index:10.2f}{query:11.2f}{peak(catalog):9.0f}")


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
