"""A session's labels, its sources' values, and the user's messages.

Values and words are stored as hashes, so a row's size and a lookup's cost depend on neither. Rows are only ever added.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator

from policyengine.store.base import Sql
from policyengine.store.clauses import batches, placeholders
from policyengine.store.sessions import ERASED

# Messages in one query. The first that holds a word usually settles the lookup.
_PAGE = 8
# An erased session keeps its row, with this owner. A call that was running then must not write to it.
_IS_NOT_ERASED = f"NOT EXISTS (SELECT 1 FROM pe_sessions WHERE id = ? AND owner = '{ERASED}')"


def labels(sql: Sql, session: str) -> list[str]:
    """Return a session's labels."""
    return sorted(name for (name,) in sql("SELECT name FROM pe_labels WHERE session = ?", session))


def add_label(sql: Sql, session: str, name: str) -> None:
    """Label a session."""
    sql("INSERT INTO pe_labels (session, name) VALUES (?, ?) ON CONFLICT DO NOTHING", session, name)


def add_values(sql: Sql, session: str, name: str, values: Iterable[str]) -> None:
    """Add values to a source."""
    _insert(sql, "pe_sources (session, name, value)", session, name, values)


def values_among(sql: Sql, session: str, name: str, values: Collection[str]) -> set[str]:
    """Return those of `values` that are in a source."""
    by_hash = {_hash(value): value for value in values}
    found: set[str] = set()
    for batch in batches(list(by_hash)):
        listed = placeholders(batch)
        query = f"SELECT value FROM pe_sources WHERE session = ? AND name = ? AND value IN ({listed})"
        found.update(by_hash[hashed] for (hashed,) in sql(query, session, name, *batch))
    return found


def has_text(sql: Sql, session: str, text: str) -> bool:
    """Return whether a message has been recorded."""
    return bool(sql("SELECT 1 FROM pe_texts WHERE session = ? AND id = ?", session, _hash(text)))


def add_text(sql: Sql, session: str, text: str, words: Iterable[str]) -> None:
    """Record a message, under each of its words."""
    text_id = _hash(text)
    sql(
        f"INSERT INTO pe_texts (session, id, body) SELECT ?, ?, ? WHERE {_IS_NOT_ERASED} ON CONFLICT DO NOTHING",
        *(session, text_id, json.dumps(text), session),
    )
    _insert(sql, "pe_words (session, text_id, word)", session, text_id, words)


def texts_with(sql: Sql, session: str, word: str) -> Iterator[str]:
    """Yield the messages that hold a word."""
    after = ""
    while True:
        rows = sql(
            "SELECT text_id, (SELECT body FROM pe_texts WHERE session = pe_words.session AND id = text_id) "
            f"FROM pe_words WHERE session = ? AND word = ? AND text_id > ? ORDER BY text_id LIMIT {_PAGE}",
            *(session, _hash(word), after),
        )
        yield from (json.loads(body) for _, body in rows if body)
        if len(rows) < _PAGE:
            return
        after = rows[-1][0]


def _insert(sql: Sql, target: str, session: str, group: str, values: Iterable[str]) -> None:
    """Insert a row for each value. They are sorted, so that two transactions lock their rows in the same order."""
    for batch in batches(sorted(set(map(_hash, values)))):
        rows = ", ".join(["(?)"] * len(batch))
        sql(
            f"INSERT INTO {target} SELECT ?, ?, column1 FROM (VALUES {rows}) AS added WHERE {_IS_NOT_ERASED} "
            "ON CONFLICT DO NOTHING",
            *(session, group, *batch, session),
        )


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
