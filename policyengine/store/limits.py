"""Sliding-window sums for rate limits and quotas.

A bucket is a hash of the policy's name, the rule's id and its `per` value, so no policy can reach another's. Its
entries are ordered by `(at, seq)` and each carries the running total, so the sum of any window is two index look-ups.

Changing an entry changes every later total. A refund that is far from the end is therefore recorded in a companion
bucket, with running totals of its own, and is subtracted when the bucket is read.

Amounts are millionths, stored as text because a running total may exceed 64 bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from policyengine.store.base import Deferred, Sql

# A refund rewrites at most this many later totals. That covers the calls that usually overlap a failing one.
MAX_REWRITTEN = 100
# An entry this little (in microseconds) behind the newest takes the newest's time, so normal clock skew costs nothing.
SKEW_TOLERANCE = 1_000_000

_COLUMNS = "SELECT at, seq, amount, total FROM pe_limits"
_NEWEST = f"{_COLUMNS} WHERE bucket = ? ORDER BY at DESC, seq DESC LIMIT 1"
_OLDEST_SINCE = f"{_COLUMNS} WHERE bucket = ? AND at > ? ORDER BY at, seq LIMIT 1"
_THIS = "bucket = ? AND at = ? AND seq = ?"
_LATER = "bucket = ? AND (at, seq) > (?, ?)"
_TOTAL = "SELECT {sign}, at, seq, amount, total, {newest} FROM ({query}) AS entry"
_ALL_TIME = " UNION ALL ".join(_TOTAL.format(sign=sign, newest=1, query=_NEWEST) for sign in (1, -1))
_WINDOW_START = " UNION ALL ".join(_TOTAL.format(sign=sign, newest=0, query=_OLDEST_SINCE) for sign in (1, -1))
_WINDOW = f"{_ALL_TIME} UNION ALL {_WINDOW_START}"


class Entry(NamedTuple):
    """Identifies one reservation, so that it can be refunded. Key records store it as a list."""

    bucket: str
    at: int
    seq: int
    owner: str


class Usage(NamedTuple):
    """The sum of a window, and the position and running total of the bucket's newest entry."""

    used: int = 0
    at: int = 0
    seq: int = 0
    total: int = 0


class _Row(NamedTuple):
    bucket: str
    at: int
    seq: int
    owner: str
    policy: str
    session: str | None
    expires: int | None
    amount: int


def usage(sql: Sql, bucket: str, since: int | None) -> Usage:
    """Sum the entries later than `since`, or all of them, less refunds. It takes one query."""
    return defer_usage(sql, bucket, since)()


def defer_usage(sql: Sql, bucket: str, since: int | None) -> Deferred[Usage]:
    """Like `usage`, but the query can share a round trip."""
    refunds = _refunds(bucket)
    if since is None:
        rows = sql.defer(_ALL_TIME, bucket, refunds)
    else:
        rows = sql.defer(_WINDOW, bucket, refunds, bucket, since, refunds, since)
    return lambda: _sum(rows(), since)


def _sum(rows: Sequence[Any], since: int | None) -> Usage:
    used = 0
    newest = (0, 0, 0)
    for sign, at, seq, amount, total, is_newest in rows:
        if not is_newest:
            used -= sign * (int(total) - int(amount))
        elif since is None or at > since:
            used += sign * int(total)
        if is_newest and sign == 1:
            newest = (at, seq, int(total))
    return Usage(max(used, 0), *newest)


def add(
    sql: Sql,
    policy: str,
    bucket: str,
    last: Usage,
    owner: str,
    amount: int,
    now: int,
    window: int | None,
    session: str | None = None,
) -> Entry:
    """Reserve an amount. `last` is the bucket's usage, read in the same transaction.

    Pass the session's key if the bucket belongs to that session alone: the bucket is then pruned with it.
    """
    in_order = last.at <= now + SKEW_TOLERANCE
    if in_order:
        entry = Entry(bucket, max(now, last.at), last.seq + 1, owner)
    else:  # A worker with a fast clock wrote the newest entry. Taking its time would keep this one counted too long.
        previous = sql(f"{_COLUMNS} WHERE bucket = ? AND at <= ? ORDER BY at DESC, seq DESC LIMIT 1", bucket, now)
        entry = Entry(bucket, now, previous[0][1] + 1 if previous else 0, owner)
    row = _Row(*entry, policy, session, None if window is None else entry.at + window, amount)
    if in_order:
        _insert(sql, row, last.total + amount)
    else:
        _insert_in_order(sql, row, last.total)
    return entry


def refund(sql: Sql, entry: Entry) -> None:
    """Cancel one reservation, in a time that does not depend on how many followed it. A second refund does nothing."""
    position = (entry.bucket, entry.at, entry.seq)
    found = sql(
        f"SELECT policy, session, expires, amount, total, (SELECT total FROM ({_NEWEST}) AS newest), "
        f"(SELECT 1 FROM pe_limits WHERE {_LATER} ORDER BY at, seq LIMIT 1 OFFSET {MAX_REWRITTEN}) "
        f"FROM pe_limits WHERE {_THIS} AND owner = ? AND amount <> '0'",
        *(entry.bucket, *position, *entry),
    )
    if not found:
        return
    policy, session, expires, amount, total, newest_total, far_from_end = found[0]
    if far_from_end:
        sql.defer(f"UPDATE pe_limits SET owner = '' WHERE {_THIS}", *position)
        row = _Row(_refunds(entry.bucket), entry.at, entry.seq, "", policy, session, expires, int(amount))
        newest_refund = sql(_NEWEST, row.bucket)
        _insert_in_order(sql, row, int(newest_refund[0][3]) if newest_refund else 0)
    else:
        total_without = str(int(total) - int(amount))
        sql.defer(f"UPDATE pe_limits SET amount = '0', total = ? WHERE {_THIS}", total_without, *position)
        _shift_later_totals(sql, position, -int(amount), int(newest_total))


def _refunds(bucket: str) -> str:
    return f"{bucket}-refunds"


def _insert(sql: Sql, row: _Row, total: int) -> None:
    sql.defer(
        "INSERT INTO pe_limits (bucket, at, seq, owner, policy, session, expires, amount, total) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(*row[:-1], str(row.amount), str(total)),
    )


def _insert_in_order(sql: Sql, row: _Row, newest_total: int) -> None:
    """Insert a row that may belong before existing ones."""
    position = (row.bucket, row.at, row.seq)
    total_before = newest_total
    if following := sql(f"{_COLUMNS} WHERE {_LATER} ORDER BY at, seq LIMIT 1", *position):
        _, _, amount, total = following[0]
        total_before = int(total) - int(amount)
        _shift_later_totals(sql, position, row.amount, newest_total)
    _insert(sql, row, total_before + row.amount)


def _shift_later_totals(sql: Sql, position: tuple[str, int, int], change: int, newest_total: int) -> None:
    if newest_total + abs(change) < 2**63:  # the newest total is the largest, so all fit the database's integers
        shifted = "CAST(CAST(total AS BIGINT) + ? AS TEXT)"
        sql.defer(f"UPDATE pe_limits SET total = {shifted} WHERE {_LATER}", change, *position)
        return
    for at, seq, _, total in sql(f"{_COLUMNS} WHERE {_LATER}", *position):
        sql.defer(f"UPDATE pe_limits SET total = ? WHERE {_THIS}", str(int(total) + change), position[0], at, seq)
