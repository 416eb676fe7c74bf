"""Deletes idle sessions and settled records. `retention` decides when.

Unknown outcomes, live keys, amounts inside a limit's window and sessions' flags and labels are never pruned.
"""

from __future__ import annotations

from collections.abc import Sequence

from policyengine.store.base import PRUNED_WITH_SESSION, Sql, Store
from policyengine.store.clauses import batches, placeholders

# The concatenation stops the planner from using an index on `policy`, which would scan every record for each range.
_IN_RANGE = "id >= ? AND id < ? AND policy || '' = ?"
# A flag is unkeyed boolean state. An entry whose first write is in doubt has no type yet, so it counts as one.
_IS_FLAG = (
    "slot = '' AND (replace(entry, ' ', '') IN ('[null,true]', '[null,false]') "
    "OR replace(entry, ' ', '') = '[null,null]' AND doubt IS NOT NULL)"
)


def prune_range(sql: Sql, policy: str, id_range: tuple[str, str], now: int, before: int) -> None:
    """Prune the policy's records in one range of ids that have been idle or settled since `before`."""
    scope = (*id_range, policy, before)
    # The update locks each session's row. It also spares one that stays for its flags another visit in every sweep.
    idle = sql(
        f"UPDATE pe_sessions SET touched = ? WHERE {_IN_RANGE} AND touched < ? AND NOT EXISTS "
        "(SELECT 1 FROM pe_limits WHERE session = pe_sessions.id AND (at >= ? OR expires > ?)) RETURNING id",
        *(now, *scope, before, now),
    )
    for sessions in batches([session for (session,) in idle]):
        _prune_sessions(sql, sessions)
    # An operator's command reports under no policy name.
    sql("DELETE FROM pe_workers WHERE id >= ? AND id < ? AND policy IN (?, '') AND seen < ?", *scope)
    sql(f"DELETE FROM pe_keys WHERE {_IN_RANGE} AND updated < ? AND status = 'done' AND until <= ?", *scope, now)
    sql(f"DELETE FROM pe_calls WHERE {_IN_RANGE} AND updated < ? AND until <= ?", *scope, now)
    sql(f"DELETE FROM pe_approvals WHERE {_IN_RANGE} AND updated < ? AND expires <= ?", *scope, now)
    # Without a window, the newest entry holds the whole sum, and only an unknown outcome's entry can still be refunded.
    sql(
        "DELETE FROM pe_limits WHERE bucket >= ? AND bucket < ? AND policy = ? AND at < ? AND (expires <= ? "
        "OR expires IS NULL AND at < (SELECT max(at) FROM pe_limits AS other WHERE other.bucket = pe_limits.bucket) "
        "AND owner NOT IN (SELECT owner FROM pe_keys WHERE policy = ? AND status <> 'done'))",
        *(*scope, now, policy),
    )


def _prune_sessions(sql: Sql, sessions: Sequence[str]) -> None:
    """Remove what these sessions hold, except flags and labels: forgetting "has read private data" would fail open.

    A session with either keeps its own row, and so its owner. A flag keeps its epoch row, which may put it in doubt.
    """
    listed = f"IN ({placeholders(sessions)})"
    for statement in (
        *(f"DELETE FROM {table} WHERE session {listed}" for table in PRUNED_WITH_SESSION),
        # By bucket, because entries that release 0.1.0 wrote name no session.
        f"DELETE FROM pe_limits WHERE bucket IN (SELECT bucket FROM pe_limits WHERE session {listed})",
        f"DELETE FROM pe_state WHERE session {listed} AND slot <> '*' AND NOT ({_IS_FLAG})",
        f"DELETE FROM pe_state WHERE session {listed} AND slot = '*' AND NOT EXISTS (SELECT 1 FROM pe_state AS flag "
        "WHERE flag.session = pe_state.session AND flag.name = pe_state.name AND flag.slot = '')",
        f"DELETE FROM pe_sessions WHERE id {listed} "
        "AND NOT EXISTS (SELECT 1 FROM pe_state WHERE session = pe_sessions.id) "
        "AND NOT EXISTS (SELECT 1 FROM pe_labels WHERE session = pe_sessions.id)",
    ):
        sql(statement, *sessions)


def finish_sweep(store: Store, policy: str, before: int) -> None:
    """Remove unused offers and dead workers' locks, then erase what was deleted from the store's files."""
    unused = "NOT EXISTS (SELECT 1 FROM pe_views WHERE offer = pe_offers.id)"
    for (offer,) in store(f"SELECT id FROM pe_offers WHERE {unused}"):
        with store.transaction(offer, durable=False) as sql:
            sql(f"DELETE FROM pe_offers WHERE id = ? AND {unused}", offer)
    with store.transaction(durable=False) as sql:
        sql(  # a lock's id starts with its session's
            "DELETE FROM pe_locks WHERE lease < ? AND NOT EXISTS "
            "(SELECT 1 FROM pe_sessions WHERE id = substr(pe_locks.id, 1, 32) AND policy <> ?)",
            *(before, policy),
        )
    store.scrub()
