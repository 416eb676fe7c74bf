"""What a session's model has been shown: its fixed `tools[]`, stored once by hash, and its warm set."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from policyengine.store.base import Sql


def offers(sql: Sql, session: str, view: str) -> dict[str, str]:
    """The hash of the fixed `tools[]` for each wire form, oldest first."""
    return dict(sql("SELECT form, offer FROM pe_views WHERE session = ? AND view = ? ORDER BY position", session, view))


def offer(sql: Sql, digest: str) -> str | None:
    return next((body for (body,) in sql("SELECT body FROM pe_offers WHERE id = ?", digest)), None)


def fix(sql: Sql, session: str, view: str, form: str, digest: str, body: Callable[[], str]) -> str:
    """Fix `tools[]` unless another worker was first. Returns the hash that holds."""
    fixed = offers(sql, session, view)
    if form in fixed:
        return fixed[form]
    if not sql("SELECT 1 FROM pe_offers WHERE id = ?", digest):
        sql("INSERT INTO pe_offers VALUES (?, ?)", digest, body())
    sql("INSERT INTO pe_views VALUES (?, ?, ?, ?, ?)", session, view, form, digest, len(fixed))
    return digest


def warm(sql: Sql, session: str, view: str) -> dict[str, str]:
    """Each found tool's fingerprint, in the order of finding."""
    return dict(
        sql("SELECT tool, fingerprint FROM pe_warm WHERE session = ? AND view = ? ORDER BY position", session, view)
    )


def add_warm(sql: Sql, session: str, view: str, fingerprints: Mapping[str, str]) -> None:
    last = sql("SELECT coalesce(max(position), 0) FROM pe_warm WHERE session = ? AND view = ?", session, view)[0][0]
    for position, (tool, fingerprint) in enumerate(fingerprints.items(), last + 1):
        sql(
            "INSERT INTO pe_warm VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (session, view, tool) DO UPDATE SET fingerprint = excluded.fingerprint",
            *(session, view, tool, fingerprint, position),
        )
