"""Sliding sums. Each entry carries its bucket's running total, so any window is two index look-ups.

Amounts are millionths, kept as text because a running total may outgrow 64 bits.
"""

from __future__ import annotations

from typing import NamedTuple

from policyengine.store.base import Sql


class Entry(NamedTuple):
    """Where one reservation stands, so that it can be given back."""

    bucket: str
    at: int
    seq: int
    owner: str


class Usage(NamedTuple):
    used: int = 0
    at: int = 0  # this and the rest describe the newest entry
    seq: int = 0
    total: int = 0


def usage(sql: Sql, bucket: str, since: int | None) -> Usage:
    newest = sql("SELECT at, seq, total FROM pe_limits WHERE bucket = ? ORDER BY at DESC, seq DESC LIMIT 1", bucket)
    if not newest:
        return Usage()
    at, seq, total = newest[0][0], newest[0][1], int(newest[0][2])
    if since is None:
        return Usage(total, at, seq, total)
    oldest = sql(
        "SELECT amount, total FROM pe_limits WHERE bucket = ? AND at > ? ORDER BY at, seq LIMIT 1", bucket, since
    )
    return Usage(total - int(oldest[0][1]) + int(oldest[0][0]) if oldest else 0, at, seq, total)


def add(
    sql: Sql, policy: str, bucket: str, last: Usage, owner: str, amount: int, now: int, window: int | None
) -> Entry:
    entry = Entry(bucket, max(now, last.at), last.seq + 1, owner)  # in order even if workers' clocks differ
    sql(
        "INSERT INTO pe_limits (bucket, at, seq, owner, policy, amount, total, expires) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        *(*entry, policy, str(amount), str(last.total + amount), None if window is None else entry.at + window),
    )
    return entry


def give_back(sql: Sql, entry: Entry) -> None:
    """Cancel one reservation. Doing so twice changes nothing."""
    where = "WHERE bucket = ? AND at = ? AND seq = ?"
    for (amount,) in sql(f"SELECT amount FROM pe_limits {where} AND owner = ?", *entry):
        sql(f"UPDATE pe_limits SET amount = '0' {where}", *entry[:3])
        later = sql("SELECT at, seq, total FROM pe_limits WHERE bucket = ? AND at >= ? AND seq >= ?", *entry[:3])
        for at, seq, total in later:
            sql(f"UPDATE pe_limits SET total = ? {where}", str(int(total) - int(amount)), entry.bucket, at, seq)
