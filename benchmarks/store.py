"""What durability costs: a keyed, limited call against two bare SQLite commits, and against DBOS on PostgreSQL."""

import itertools
import multiprocessing
import resource
import sqlite3
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.timing import percentiles, race, show, table
from policyengine import Engine
from tests.postgres import Postgres, binaries
from tests.relay import Relay

POLICY = """version: 1
name: bench
scopes: {all: {tools: pay, granted: true}}
idempotency: {once: {tools: pay, key: args.order}}
limits: {daily: {tools: pay, per: session.user, amount: args.amount, max: 1000000000, window: 24h}}
"""
WITH_STATE = """state: {last: {tools: pay, value: args.order}}
deny: {in_order: {tools: pay, when: has(state.last) && args.order <= state.last}}
"""
SCHEMA = {"properties": {"order": {"type": "integer"}, "amount": {"type": "number"}}, "required": ["order", "amount"]}


def load(folder, store, rules=POLICY):
    (policy := folder / "policy.yaml").write_text(rules)
    tools, handlers = [{"name": "pay", "input_schema": SCHEMA}], {"pay": lambda **_: "paid"}
    return Engine.load(policy, tools=tools, handlers=handlers, store=store, audit=folder / "audit.jsonl")


def payer(engine, user="ana"):
    session, orders = engine.session(user=user), itertools.count()

    def pay():
        assert session.call("pay", {"order": next(orders), "amount": 1}).status == "ok"

    return pay


def fill(path):
    """Copy the store's first key a million times, and its first limit entry 100,000 times within the window."""
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {})"
    connection = sqlite3.connect(path)
    connection.executescript(f"""
        {numbers.format(1_000_000)} INSERT INTO pe_keys SELECT lower(hex(randomblob(20))), policy, status, owner, until,
            updated, body FROM (SELECT * FROM pe_keys LIMIT 1), n ORDER BY 1;
        {numbers.format(100_000)} INSERT INTO pe_limits SELECT bucket, at + i, seq + i, policy, owner, amount,
            total + i * amount, expires, session FROM (SELECT * FROM pe_limits LIMIT 1), n;
        PRAGMA wal_checkpoint(TRUNCATE);
    """)
    connection.close()


def commits(folder):
    bare = sqlite3.connect(folder / "bare.db", isolation_level=None)
    bare.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; CREATE TABLE t (x)"
    )
    empty, full = (payer(load(folder, f"sqlite:///{folder}/{name}.db")) for name in ("empty", "full"))
    full()
    fill(folder / "full.db")
    contenders = {
        "Two bare commits": lambda: [bare.execute("INSERT INTO t VALUES (1)") for _ in range(2)],
        "A call, empty store": empty,
        "A call, 1,000,000 keys and 100,000 entries in the window": full,
    }
    times = race(contenders, rounds=41, seconds=0.1)
    rows = [[name, show(time), f"{time / times['Two bare commits']:.2f}"] for name, time in times.items()]
    table("A keyed, limited call on SQLite", ["Work", "Time", "Ratio"], rows)


@contextmanager
def dbos_payer(url):
    """A workflow of one step, keyed by its workflow id, as DBOS advises for idempotency. It enforces no limit."""
    from dbos import DBOS, SetWorkflowID  # here, so that it is no part of the memory that `sessions` measures

    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

    @DBOS.step()
    def charge(order, amount):
        return "paid"

    @DBOS.workflow()
    def workflow(order, amount):
        return charge(order, amount)

    DBOS.launch()
    orders = itertools.count()

    def pay():
        order = next(orders)
        with SetWorkflowID(f"pay-{order}"):
            assert workflow(order, 1) == "paid"

    yield pay
    DBOS.destroy()


def network(folder, server):
    """Each contender has a database and a relay of its own. The fewest of 20 counts leaves out background queries."""
    with ExitStack() as stack:
        contenders, relays = {}, {}
        for name, rules in {"DBOS": None, "Keyed and limited": POLICY, "With `state`": POLICY + WITH_STATE}.items():
            relays[name] = stack.enter_context(Relay(server, delay=0.001))
            url = relays[name].url(server.create_database())
            if rules:
                contenders[name] = payer(stack.enter_context(load(folder, url, rules)))
            else:
                contenders[name] = stack.enter_context(dbos_payer(url))
        trips = {name: min(relays[name].count(pay) for _ in range(20)) for name, pay in contenders.items()}
        times = race(contenders, rounds=21, seconds=0.2)
    rows = [[name, trips[name], show(time), f"{times['DBOS'] / time:.1f}×"] for name, time in times.items()]
    table("PostgreSQL with 1 ms added to each round trip", ["Call", "Round trips", "Time", "Speed against DBOS"], rows)


def _work(engine, user, results):
    pay, samples = payer(engine, user), []
    for _ in range(500):
        start = time.perf_counter()
        pay()
        samples.append(time.perf_counter() - start)
    results.put(samples)


def workers(folder, name, store, count):
    context, engine = multiprocessing.get_context("fork"), load(folder, store)
    results, start = context.Queue(), time.perf_counter()
    for index in range(count):
        context.Process(target=_work, args=[engine, f"user-{count}-{index}", results]).start()
    samples = [sample for _ in range(count) for sample in results.get()]
    rate = len(samples) / (time.perf_counter() - start)
    engine.close()
    return [name, count, *map(show, percentiles(samples)), f"{rate:,.0f}"]


def sessions(folder):
    engine, rows = load(folder, f"sqlite:///{folder}/sessions.db"), []
    for index in range(1, 100_001):
        session = engine.session(user="ana")
        session.tools()
        session.decide("pay", {"order": index, "amount": 1})
        if index in (10_000, 100_000):
            rows.append([f"{index:,}", f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.1f} MB"])
    table("Memory over many sessions", ["Sessions", "Peak resident memory"], rows)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sessions(folder)  # first, since the peak never falls
        commits(folder)
        rows = [workers(folder, "SQLite", f"sqlite:///{folder}/workers.db", count) for count in (1, 8)]
        if binaries():
            with Postgres() as server:
                rows += [workers(folder, "PostgreSQL", server.url(), count) for count in (1, 8)]
                network(folder, server)  # after the forks, since it starts threads
        table(
            "Keyed, limited calls from several processes", ["Store", "Workers", "Median", "p99", "Calls a second"], rows
        )


if __name__ == "__main__":
    main()
