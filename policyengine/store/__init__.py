"""Durable records. SQLite and PostgreSQL differ only in how they connect and lock; the SQL is written once."""

from __future__ import annotations

from pathlib import Path

from policyengine._extras import install_command
from policyengine.errors import StoreError
from policyengine.store.base import Deferred, Sql, Store
from policyengine.store.sqlite import SqliteStore

__all__ = ["Deferred", "Sql", "Store", "open_store"]


def open_store(url: str, timeout: float, pool_size: int) -> Store:
    """Connect to the store that the `store` setting names, and create or migrate its tables."""
    store: Store
    if url == "memory":
        store = SqliteStore(None, timeout)
    elif url.startswith("sqlite:///"):
        store = SqliteStore(Path(url.removeprefix("sqlite:///")), timeout)
    else:
        try:
            from policyengine.store.postgres import PostgresStore
        except ImportError as error:
            raise StoreError(f"a PostgreSQL store needs the `postgres` extra: {install_command('postgres')}") from error
        store = PostgresStore(url, timeout, pool_size)
    try:
        store.prepare()
    except StoreError:
        store.close()
        raise
    return store
