"""The interface that both databases implement."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from policyengine.errors import StoreError
from policyengine.store import migrations

T = TypeVar("T")
Deferred = Callable[[], T]  # returns a result, and first waits for the database if it must

# Every table that holds records. The only other one is pe_meta.
TABLES = (
    "pe_sessions",
    "pe_locks",
    "pe_offers",
    "pe_views",
    "pe_warm",
    "pe_state",
    "pe_keys",
    "pe_limits",
    "pe_approvals",
    "pe_blocks",
    "pe_workers",
    "pe_labels",
    "pe_sources",
    "pe_texts",
    "pe_words",
    "pe_calls",
)
# The tables whose rows go when their session is idle, whatever they hold.
PRUNED_WITH_SESSION = ("pe_views", "pe_warm", "pe_sources", "pe_texts", "pe_words")


class Sql(ABC):
    """A store, or an open transaction on one."""

    @abstractmethod
    def __call__(self, statement: str, /, *values: Any) -> Sequence[Any]:
        """Run one statement, with `?` for each value, and return its rows."""

    def defer(self, statement: str, /, *values: Any) -> Deferred[Sequence[Any]]:
        """Like a call, but the statement may wait to share the round trip of a later one, or of the commit.

        Statements run in order. If a deferred one fails, whatever sends it raises, and the transaction is rolled back.
        """
        rows = self(statement, *values)
        return lambda: rows

    def defer_check(self, statement: str, /, *values: Any) -> Deferred[bool]:
        """Defer a statement whose result is whether it returned any row."""
        rows = self.defer(statement, *values)
        return lambda: bool(rows())

    def flush(self) -> None:  # noqa: B027
        """Run the deferred statements. Call it before anything that a rollback cannot undo, such as logging them."""


def unavailable(cause: object) -> StoreError:
    """Return the error for a failure of the database."""
    reason = str(cause).partition("\n")[0]
    return StoreError(f"the store is unavailable: {reason}")


class Store(Sql):
    """A database. Calling it reads outside any transaction.

    Every failure raises `StoreError`, and the next use tries again.
    """

    list_tables = "SELECT name FROM sqlite_master"  # a query for the names of the existing tables

    @abstractmethod
    def transaction(self, *locks: str, durable: bool = True) -> AbstractContextManager[Sql]:
        """Write atomically, excluding any other transaction that names one of the same locks.

        The locks are held from the first statement that is sent. A durable commit survives power loss; leases and
        timestamps do not need one.
        """

    def write_idempotent(self, write: Callable[[Sql], T], *locks: str, durable: bool = True) -> T:
        """Run a transaction that is safe to apply twice. It takes one round trip if every statement is deferred."""
        with self.transaction(*locks, durable=durable) as sql:
            return write(sql)

    @abstractmethod
    def close(self) -> None:
        """Close this process's connections."""

    def scrub(self) -> None:
        """Erase the copies of deleted records that remain in the store's files, if the database allows it."""

    def compact(self) -> None:
        """Rewrite the store's files from its live records, if the database allows it. This is a thorough `scrub`."""

    def is_reachable(self) -> bool:
        """Return whether the store answers a query."""
        try:
            self("SELECT 1 FROM pe_meta LIMIT 1")
        except StoreError:
            return False
        return True

    def has_history(self) -> bool:
        """Return whether the store holds any record, of any policy, that can affect a decision."""
        tables = ("pe_sessions", "pe_keys", "pe_limits", "pe_approvals")
        return bool(self(" UNION ALL ".join(f"SELECT 1 FROM {table}" for table in tables) + " LIMIT 1"))

    def prepare(self) -> None:
        """Apply any pending migrations, atomically. If several workers start at once, one applies them.

        An up-to-date store is only read, so opening it takes no lock and no right to change the schema.
        """
        if not migrations.pending(self, self.list_tables):
            return
        try:
            with self.transaction("schema") as sql:
                for statement in migrations.pending(sql, self.list_tables):
                    sql(statement)
        except StoreError as error:
            raise StoreError(
                f"the store's tables could not be created or migrated ({error}): start this release once as their "
                "owner, with the right to create tables, and with a longer `store_timeout` if it timed out; then grant "
                "this role access to any new tables"
            ) from error
