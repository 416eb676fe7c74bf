"""What each process last reported about itself. A stopped worker's record stays, as its audit log's checkpoint."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

from policyengine.store.base import Sql, Store
from policyengine.store.clauses import ID_RANGES


class WorkerRecord(NamedTuple):
    """One process's report. Times are its wall clock's, and field names are part of the store format."""

    id: str
    policy: str  # the policy's name
    running: bool
    seen: int

    host: str
    pid: int
    started: int
    log: str  # the `audit` setting
    seq: int  # with `mac`, the newest link of its hash chain
    mac: str
    digest: str = ""
    release: str = ""
    failed_at: int | None = None  # the last reload, if it failed
    failure: str = ""


_BODY = WorkerRecord._fields[4:]


def put(store: Store, record: WorkerRecord) -> None:
    """Insert or overwrite a report."""
    body = json.dumps({name: getattr(record, name) for name in _BODY})
    with store.transaction(durable=False) as sql:
        sql(
            "INSERT INTO pe_workers (id, policy, running, seen, body) VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) "
            "DO UPDATE SET running = excluded.running, seen = excluded.seen, body = excluded.body",
            *(record.id, record.policy, int(record.running), record.seen, body),
        )


def live(sql: Sql, since: int) -> list[WorkerRecord]:
    """Return the workers that have reported since a time and have not stopped."""
    return _select(sql, "running = 1 AND seen > ?", since)


def every(sql: Sql) -> Iterator[WorkerRecord]:
    """Return every record."""
    for id_range in ID_RANGES:
        yield from _select(sql, "id >= ? AND id < ?", *id_range)


def _select(sql: Sql, condition: str, *values: object) -> list[WorkerRecord]:
    rows = sql(f"SELECT id, policy, running, seen, body FROM pe_workers WHERE {condition}", *values)
    records = []
    for id, policy, running, seen, body in rows:
        known = {name: value for name, value in json.loads(body).items() if name in _BODY}  # a later release adds more
        records.append(WorkerRecord(id, policy, bool(running), seen, **known))
    return records
