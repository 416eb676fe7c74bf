"""What a session's model has been shown: its fixed `tools[]`, stored once by hash, and its warm set.

`session` is a hash of the policy's name and the session's id, so no policy can reach another's rows. An offer is
addressed by the hash of its content, and is shared.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from policyengine.store.base import Sql


def offers(sql: Sql, session: str, view: str) -> dict[str, str]:
    """Return the hash of the fixed `tools[]` for each wire form, oldest first."""
    return dict(sql("SELECT form, offer FROM pe_views WHERE session = ? AND view = ? ORDER BY position", session, view))


def offer(sql: Sql, digest: str) -> str | None:
    """Return the serialized `tools[]` with this hash, or None if it has been pruned."""
    return next((body for (body,) in sql("SELECT body FROM pe_offers WHERE id = ?", digest)), None)


def fix(sql: Sql, session: str, view: str, form: str, digest: str, body: Callable[[], str]) -> str:
    """Store the session's `tools[]` unless another worker already has. Return the hash of the stored one."""
    fixed = offers(sql, session, view)
    if form in fixed:
        return fixed[form]
    if not sql("SELECT 1 FROM pe_offers WHERE id = ?", digest):
        sql("INSERT INTO pe_offers VALUES (?, ?)", digest, body())
    sql("INSERT INTO pe_views VALUES (?, ?, ?, ?, ?)", session, view, form, digest, len(fixed))
    return digest


def warm(sql: Sql, session: str, view: str) -> dict[str, str]:
    """Return the fingerprint of each tool that a search has found, in the order found."""
    return dict(
        sql("SELECT tool, fingerprint FROM pe_warm WHERE session = ? AND view = ? ORDER BY position", session, view)
    )


def add_warm(sql: Sql, session: str, view: str, fingerprints: Mapping[str, str]) -> None:
    """Append tools to the warm set. A tool that is already there keeps its position."""
    last = sql("SELECT coalesce(max(position), 0) FROM pe_warm WHERE session = ? AND view = ?", session, view)[0][0]
    for position, (tool, fingerprint) in enumerate(fingerprints.items(), last + 1):
        sql(
            "INSERT INTO pe_warm VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (session, view, tool) DO UPDATE SET fingerprint = excluded.fingerprint",
            *(session, view, tool, fingerprint, position),
        )
