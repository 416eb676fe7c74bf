"""Forgetting idle sessions and settled records. Unknown outcomes and live limits always stay."""

from __future__ import annotations

from itertools import pairwise

from policyengine.store.base import Store

# Ids are hexadecimal hashes, so 256 ranges split any table evenly. That keeps each transaction short without an index
# on time, which every call would pay for.
_RANGES = list(pairwise([f"{n:02x}" for n in range(256)] + ["g"]))


def claim_turn(store: Store, policy: str, now: int, interval: int) -> bool:
    """Let one worker sweep in each interval. A new store starts its first interval now."""
    name = f"swept {policy}"
    with store.transaction(name, durable=False) as sql:
        sql("INSERT INTO pe_meta VALUES (?, ?) ON CONFLICT (name) DO NOTHING", name, now)
        turn = "UPDATE pe_meta SET value = ? WHERE name = ? AND value <= ? RETURNING name"
        return bool(sql(turn, now, name, now - interval))


def sweep(store: Store, policy: str, now: int, before: int) -> None:
    for low, high in _RANGES:
        mine = (low, high, policy, before)
        with store.transaction("retention", durable=False) as sql:
            idle = "DELETE FROM pe_sessions WHERE id >= ? AND id < ? AND policy = ? AND touched < ? RETURNING id"
            for (session,) in sql(idle, *mine):
                for table in ("pe_views", "pe_warm", "pe_state"):
                    sql(f"DELETE FROM {table} WHERE session = ?", session)
            settled = "id >= ? AND id < ? AND policy = ? AND updated < ?"
            sql(f"DELETE FROM pe_keys WHERE {settled} AND status = 'done' AND until <= ?", *mine, now)
            sql(f"DELETE FROM pe_approvals WHERE {settled} AND expires <= ?", *mine, now)
            # Without a window, the newest entry holds the whole sum, and only an unknown outcome's may be given back.
            sql(
                "DELETE FROM pe_limits WHERE bucket >= ? AND bucket < ? AND policy = ? AND at < ? AND (expires <= ? "
                "OR expires IS NULL AND at < (SELECT max(at) FROM pe_limits AS it WHERE it.bucket = pe_limits.bucket) "
                "AND owner NOT IN (SELECT owner FROM pe_keys WHERE policy = ? AND status <> 'done'))",
                *(*mine, now, policy),
            )
    unused = "NOT EXISTS (SELECT 1 FROM pe_views WHERE offer = pe_offers.id)"
    for (offer,) in store(f"SELECT id FROM pe_offers WHERE {unused}"):
        with store.transaction(offer, durable=False) as sql:
            sql(f"DELETE FROM pe_offers WHERE id = ? AND {unused}", offer)
    with store.transaction(durable=False) as sql:
        sql("DELETE FROM pe_locks WHERE lease < ?", before)
