"""Per-session state, one row an entry, so that a call reads only the entries that it needs."""

from __future__ import annotations

from typing import NamedTuple

from policyengine.store.base import Sql


class Row(NamedTuple):
    entry: str = "[null,null]"  # JSON: the key and the value
    doubt: str | None = None  # the call that set out to write this entry and has not reported back
    epoch: int = 0


def get(sql: Sql, session: str, name: str, slots: tuple[str, str] | None = None) -> dict[str, Row]:
    """The rows of two slots, or of all."""
    query = "SELECT slot, entry, doubt, epoch FROM pe_state WHERE session = ? AND name = ?"
    rows = sql(query + " AND slot IN (?, ?)", session, name, *slots) if slots else sql(query, session, name)
    return {slot: Row(*row) for slot, *row in rows}


def put(sql: Sql, session: str, name: str, slot: str, row: Row) -> None:
    sql(
        "INSERT INTO pe_state VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (session, name, slot) "
        "DO UPDATE SET entry = excluded.entry, doubt = excluded.doubt, epoch = excluded.epoch",
        *(session, name, slot, *row),
    )


def replace_mark(sql: Sql, session: str, name: str, slot: str, row: Row, doubt: str) -> None:
    """Write a row in place of one call's mark, unless something has been written since."""
    sql(
        "UPDATE pe_state SET entry = ?, doubt = ?, epoch = ? WHERE session = ? AND name = ? AND slot = ? AND doubt = ?",
        *(*row, session, name, slot, doubt),
    )
