"""The interface that both databases implement, and the tables that they hold."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from policyengine.errors import StoreError

VERSION = 1

# Times are microseconds since 1970. Ids are hashes, so text of any length or content can stand behind them.
TABLES = {
    "pe_sessions": """id TEXT PRIMARY KEY, policy TEXT NOT NULL, owner TEXT NOT NULL, request TEXT NOT NULL,
        seq BIGINT NOT NULL, touched BIGINT NOT NULL""",
    "pe_locks": "id TEXT PRIMARY KEY, owner TEXT NOT NULL, lease BIGINT NOT NULL",
    "pe_offers": "id TEXT PRIMARY KEY, body TEXT NOT NULL",
    "pe_views": """session TEXT, view TEXT, form TEXT, offer TEXT NOT NULL, position BIGINT NOT NULL,
        PRIMARY KEY (session, view, form)""",
    "pe_warm": """session TEXT, view TEXT, tool TEXT, fingerprint TEXT NOT NULL, position BIGINT NOT NULL,
        PRIMARY KEY (session, view, tool)""",
    "pe_state": """session TEXT, name TEXT, slot TEXT, entry TEXT NOT NULL, doubt TEXT, epoch BIGINT NOT NULL,
        PRIMARY KEY (session, name, slot)""",
    "pe_keys": """id TEXT PRIMARY KEY, policy TEXT NOT NULL, status TEXT NOT NULL, owner TEXT NOT NULL,
        until BIGINT NOT NULL, updated BIGINT NOT NULL, body TEXT NOT NULL""",
    "pe_limits": """bucket TEXT, at BIGINT, seq BIGINT, policy TEXT NOT NULL, owner TEXT NOT NULL,
        amount TEXT NOT NULL, total TEXT NOT NULL, expires BIGINT, PRIMARY KEY (bucket, at, seq)""",
    "pe_approvals": """id TEXT PRIMARY KEY, policy TEXT NOT NULL, topic TEXT NOT NULL, status TEXT NOT NULL,
        expires BIGINT NOT NULL, updated BIGINT NOT NULL, body TEXT NOT NULL""",
}
INDEXES = (
    "pe_views_offer ON pe_views (offer)",
    "pe_keys_open ON pe_keys (policy) WHERE status <> 'done'",
    "pe_approvals_topic ON pe_approvals (topic, status)",
    "pe_approvals_status ON pe_approvals (policy, status, updated)",
)


class Sql(Protocol):
    def __call__(self, statement: str, /, *values: Any) -> Sequence[Any]:
        """Run one statement, with `?` for each value, and return its rows."""


def page(limit: int | None, offset: int) -> str:
    """The two databases spell "no limit" differently, and both take a large one."""
    return f"LIMIT {2**62 if limit is None else max(limit, 0):d} OFFSET {min(max(offset, 0), 2**62):d}"


class Store(ABC):
    """Every failure of the database surfaces as `StoreError`, and the next use tries afresh."""

    @abstractmethod
    def __call__(self, statement: str, /, *values: Any) -> Sequence[Any]:
        """Read outside any transaction."""

    @abstractmethod
    def transaction(self, *locks: str, durable: bool = True) -> AbstractContextManager[Sql]:
        """Write atomically, excluding any other transaction that names one of the same locks.

        A durable commit survives power loss. Leases and time stamps can do without.
        """

    @abstractmethod
    def close(self) -> None: ...

    def prepare(self) -> None:
        with self.transaction("schema") as sql:
            sql("CREATE TABLE IF NOT EXISTS pe_meta (name TEXT PRIMARY KEY, value BIGINT NOT NULL)")
            found = sql("SELECT value FROM pe_meta WHERE name = 'version'")
            if not found:
                for table, columns in TABLES.items():
                    sql(f"CREATE TABLE {table} ({columns})")
                for index in INDEXES:
                    sql(f"CREATE INDEX {index}")
                sql("INSERT INTO pe_meta VALUES ('version', ?)", VERSION)
            elif found[0][0] > VERSION:
                raise StoreError(
                    f"the store has format version {found[0][0]}, newer than this release's {VERSION}: "
                    "upgrade agent-policyengine"
                )
