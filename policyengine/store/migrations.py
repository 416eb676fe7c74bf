"""The store's schema, as an ordered list of migrations.

`pe_meta` holds two numbers. `migrations` counts the steps that have been applied; a release ignores any beyond its own,
so workers of two releases can share a store. `version` changes only when older releases must refuse the store.

Times are microseconds since 1970. Ids are hexadecimal hashes, so they can stand for text of any length or content.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from policyengine.errors import StoreError

VERSION = 1

# Append only: a released step never changes. Each statement must be valid in both SQLite and PostgreSQL.
# Release 0.1.0 inserts without column names into every table but pe_keys, pe_limits and pe_approvals, so a new column
# in any other would break its workers.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    # The schema of release 0.1.0.
    (
        "CREATE TABLE pe_meta (name TEXT PRIMARY KEY, value BIGINT NOT NULL)",
        """CREATE TABLE pe_sessions (id TEXT PRIMARY KEY, policy TEXT NOT NULL, owner TEXT NOT NULL,
            request TEXT NOT NULL, seq BIGINT NOT NULL, touched BIGINT NOT NULL)""",
        "CREATE TABLE pe_locks (id TEXT PRIMARY KEY, owner TEXT NOT NULL, lease BIGINT NOT NULL)",
        "CREATE TABLE pe_offers (id TEXT PRIMARY KEY, body TEXT NOT NULL)",
        """CREATE TABLE pe_views (session TEXT, view TEXT, form TEXT, offer TEXT NOT NULL, position BIGINT NOT NULL,
            PRIMARY KEY (session, view, form))""",
        """CREATE TABLE pe_warm (session TEXT, view TEXT, tool TEXT, fingerprint TEXT NOT NULL,
            position BIGINT NOT NULL, PRIMARY KEY (session, view, tool))""",
        """CREATE TABLE pe_state (session TEXT, name TEXT, slot TEXT, entry TEXT NOT NULL, doubt TEXT,
            epoch BIGINT NOT NULL, PRIMARY KEY (session, name, slot))""",
        """CREATE TABLE pe_keys (id TEXT PRIMARY KEY, policy TEXT NOT NULL, status TEXT NOT NULL, owner TEXT NOT NULL,
            until BIGINT NOT NULL, updated BIGINT NOT NULL, body TEXT NOT NULL)""",
        """CREATE TABLE pe_limits (bucket TEXT, at BIGINT, seq BIGINT, policy TEXT NOT NULL, owner TEXT NOT NULL,
            amount TEXT NOT NULL, total TEXT NOT NULL, expires BIGINT, PRIMARY KEY (bucket, at, seq))""",
        """CREATE TABLE pe_approvals (id TEXT PRIMARY KEY, policy TEXT NOT NULL, topic TEXT NOT NULL,
            status TEXT NOT NULL, expires BIGINT NOT NULL, updated BIGINT NOT NULL, body TEXT NOT NULL)""",
        "CREATE INDEX pe_views_offer ON pe_views (offer)",
        "CREATE INDEX pe_keys_open ON pe_keys (policy) WHERE status <> 'done'",
        "CREATE INDEX pe_approvals_topic ON pe_approvals (topic, status)",
        "CREATE INDEX pe_approvals_status ON pe_approvals (policy, status, updated)",
        "INSERT INTO pe_meta VALUES ('version', 1)",
    ),
    # The entries of a per-session limit name their session, so that they can be pruned with it.
    (
        "ALTER TABLE pe_limits ADD COLUMN session TEXT",
        "CREATE INDEX pe_limits_session ON pe_limits (session) WHERE session IS NOT NULL",
    ),
    # Columns by which the approval queue is sorted and filtered.
    (
        "ALTER TABLE pe_approvals ADD COLUMN created BIGINT",
        "ALTER TABLE pe_approvals ADD COLUMN tool TEXT",
        "ALTER TABLE pe_approvals ADD COLUMN owner TEXT",
        "ALTER TABLE pe_approvals ADD COLUMN search TEXT",
        "CREATE INDEX pe_approvals_list ON pe_approvals (policy, status, created, id, expires, tool, owner, search)",
        "CREATE INDEX pe_approvals_unindexed ON pe_approvals (policy) WHERE created IS NULL",
    ),
    # Operators' blocks, workers' reports and the sessions of erased users. Then a session's labels, the values of its
    # sources, and the user's messages with an index of their words.
    (
        """CREATE TABLE pe_blocks (id TEXT PRIMARY KEY, policy TEXT, tool TEXT, owner TEXT, created BIGINT NOT NULL,
            until BIGINT, author TEXT NOT NULL, reason TEXT NOT NULL)""",
        """CREATE TABLE pe_workers (id TEXT PRIMARY KEY, policy TEXT NOT NULL, running BIGINT NOT NULL,
            seen BIGINT NOT NULL, body TEXT NOT NULL)""",
        "CREATE INDEX pe_workers_running ON pe_workers (policy) WHERE running = 1",
        "CREATE INDEX pe_sessions_erased ON pe_sessions (seq) WHERE owner = ' '",
        "CREATE TABLE pe_labels (session TEXT, name TEXT, PRIMARY KEY (session, name))",
        "CREATE TABLE pe_sources (session TEXT, name TEXT, value TEXT, PRIMARY KEY (session, name, value))",
        "CREATE TABLE pe_texts (session TEXT, id TEXT, body TEXT NOT NULL, PRIMARY KEY (session, id))",
        "CREATE TABLE pe_words (session TEXT, word TEXT, text_id TEXT, PRIMARY KEY (session, word, text_id))",
    ),
    # Calls that the host runs itself, between `begin` and `finish`.
    (
        """CREATE TABLE pe_calls (id TEXT PRIMARY KEY, policy TEXT NOT NULL, session TEXT NOT NULL, ticket TEXT UNIQUE,
            status TEXT NOT NULL, until BIGINT NOT NULL, updated BIGINT NOT NULL, body TEXT NOT NULL)""",
        "CREATE INDEX pe_calls_session ON pe_calls (session)",
    ),
)


def pending(sql: Callable[..., Sequence[Any]], list_tables: str) -> list[str]:
    """Return the statements that bring the store up to date. It only reads, and refuses a store that is too new."""
    applied = 0
    if ("pe_meta",) in sql(list_tables):
        meta = dict(sql("SELECT name, value FROM pe_meta WHERE name IN ('version', 'migrations')"))
        version = meta.get("version", VERSION)
        if version > VERSION:
            raise StoreError(
                f"the store has format version {version}, newer than this release's {VERSION}: "
                "upgrade agent-policyengine"
            )
        applied = meta.get("migrations", 1)  # release 0.1.0 kept no count
    statements = [statement for step in MIGRATIONS[applied:] for statement in step]
    if statements:
        statements.append(
            f"INSERT INTO pe_meta VALUES ('migrations', {len(MIGRATIONS)}) "
            "ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        )
    return statements
