"""Per-session state. Each entry is a row, so a call reads only the entries that it needs."""

from __future__ import annotations

from typing import NamedTuple

from policyengine.store.base import Sql

WHOLE_MAP = "*"  # the slot of the row that describes a map as a whole


class StateRecord(NamedTuple):
    """One entry. The defaults describe one that has never been written."""

    entry: str = "[null,null]"  # JSON: the key and the value
    doubt: str | None = None  # the mark of a call that set out to write this entry and has not reported back
    epoch: int = 0


def get(sql: Sql, session: str, name: str, slots: tuple[str, str] | None = None) -> dict[str, StateRecord]:
    """Return the records of two slots, or of all, by slot."""
    query = "SELECT slot, entry, doubt, epoch FROM pe_state WHERE session = ? AND name = ?"
    rows = sql(query + " AND slot IN (?, ?)", session, name, *slots) if slots else sql(query, session, name)
    return {slot: StateRecord(entry, doubt, epoch) for slot, entry, doubt, epoch in rows}


def count(sql: Sql, session: str, name: str) -> int | None:
    """Count a map's entries that are not null. Returns None if any could be in doubt."""
    [(present, doubtful)] = sql(
        "SELECT count(*) FILTER (WHERE slot NOT IN ('', ?) AND entry NOT LIKE ?), "
        "count(*) FILTER (WHERE doubt IS NOT NULL OR epoch > 0) FROM pe_state WHERE session = ? AND name = ?",
        *(WHOLE_MAP, "%null]", session, name),
    )
    return None if doubtful else int(present)


def put(sql: Sql, session: str, name: str, slot: str, record: StateRecord) -> None:
    """Insert or overwrite an entry."""
    sql.defer(
        "INSERT INTO pe_state (session, name, slot, entry, doubt, epoch) VALUES (?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (session, name, slot) "
        "DO UPDATE SET entry = excluded.entry, doubt = excluded.doubt, epoch = excluded.epoch",
        *(session, name, slot, *record),
    )


def replace_mark(sql: Sql, session: str, name: str, slot: str, record: StateRecord, mark: str | None) -> None:
    """Write a record in place of one call's mark, unless something has been written since."""
    sql.defer(
        "UPDATE pe_state SET entry = ?, doubt = ?, epoch = ? WHERE session = ? AND name = ? AND slot = ? AND doubt = ?",
        *(*record, session, name, slot, mark),
    )
