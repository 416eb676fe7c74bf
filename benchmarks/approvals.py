"""The approval page's lists and searches over 100,000 records, on each store. Medians of five requests."""

import re
import statistics
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psycopg
from starlette.testclient import TestClient

from policyengine import Engine
from policyengine.dispatch.runtime import unique_id
from policyengine.integrations.page import create_app
from policyengine.store import approvals, open_store
from tests.approvers.support import APPROVERS, TOKENS, ask, write_deployment
from tests.postgres import Postgres

RECORDS = 100_000
PATHS = ["/", "/?q=order-99999", "/?q=nothing", "/?q=refund", "/?user=nobody", "/?mine=1", "/live?list=/"]
PATHS += ["/recent", "/recent?q=order-17", "/recent?q=nothing"]


def fill(engine, url, waiting):
    """Copy one real record, so that the newest `waiting` are pending and the rest rejected."""
    id = ask(engine, args={"order": "A", "amount": 40, "reason": "The parcel arrived broken, says the customer."})
    with closing(open_store(url, 600, 1)) as store, store.transaction() as sql:
        model = approvals.get(sql, "shop", id)
        for number in range(RECORDS):
            status = "pending" if number >= RECORDS - waiting else "rejected"
            args = model.args | {"order": f"order-{number}"}
            copy = replace(model, id=unique_id(), topic=unique_id(), created=model.created + number)
            approvals.put(sql, "shop", replace(copy, status=status, args=args))


def measure(folder, url, waiting):
    config = write_deployment(folder, store=url, serve={"approvers": APPROVERS})
    with Engine.load(config=config) as engine:
        fill(engine, url, waiting)
        if url.startswith("postgresql"):
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute("VACUUM ANALYZE")  # as autovacuum does soon after so many inserts
        page = TestClient(create_app(engine), "http://localhost")
        csrf = re.search('name="csrf" value="(.*?)"', page.get("/").text)[1]
        page.post("/sign-in", data={"csrf": csrf, "token": TOKENS["ana"]})  # who may answer none: the slowest case
        for path in PATHS:
            seconds = []
            cpu_started = time.process_time()
            for _ in range(5):
                started = time.perf_counter()
                page.get(path).raise_for_status()
                seconds.append(time.perf_counter() - started)
            cpu = (time.process_time() - cpu_started) / len(seconds)
            times = f"{statistics.median(seconds) * 1000:.0f} | {cpu * 1000:.0f}"
            print(f"| {url.partition(':')[0]} | {waiting:,} | `{path}` | {times} |")


def main():
    print("| Store | Waiting | Request | ms | This process's CPU, ms |\n|---|--:|---|--:|--:|")
    with Postgres() as server:
        for waiting in (150, RECORDS):
            with tempfile.TemporaryDirectory() as folder:
                measure(Path(folder), f"sqlite:///{folder}/store.db", waiting)
                measure(Path(folder), server.new_database(), waiting)


if __name__ == "__main__":
    main()
