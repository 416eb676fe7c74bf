"""The columns by which approvals are searched: what is written to them, and how a query matches them."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from policyengine._json import digest, leaves
from policyengine.store.clauses import LIKE, containing

if TYPE_CHECKING:
    from policyengine.store.approvals import ApprovalRecord

# How much of each value, and of a whole record, a search covers. A PostgreSQL index entry holds about 2,700 bytes.
_SEARCHED_CHARACTERS = 300
_SEARCHED_BYTES = 1500


class Query(NamedTuple):
    """Which records to list. Each word of `text` must appear, in any case."""

    settled: bool = False
    text: str = ""
    tool: str | None = None
    user: str | None = None
    after: tuple[int, str] | None = None  # `created` and `id` of the last record on the previous page


def matching(policy: str, query: Query) -> tuple[str, list[Any]]:
    """Return the condition that a query puts on the columns, and its values."""
    conditions = ["policy = ?"]
    values: list[Any] = [policy]
    if query.tool is not None:
        conditions.append("tool = ?")
        values.append(_storable(query.tool))
    if query.user is not None:
        conditions.append("owner = ?")
        values.append(_owner(query.user))
    for word in _storable(query.text).casefold().split():
        conditions.append(f"search {LIKE}")
        values.append(containing(word))
    if query.after:
        conditions.append(f"(created, id) {'<' if query.settled else '>'} (?, ?)")
        values += query.after
    return " AND ".join(conditions), values


def index_columns(record: ApprovalRecord) -> dict[str, Any]:
    """Return the value of each column for a record."""
    parts = [record.id, record.tool, record.user, record.session, record.used_by or "", record.resolved_by or ""]
    parts += [text for answer in record.answers for text in (answer["by"], answer["comment"])]
    values = [*map(str, islice(leaves(record.args), _SEARCHED_BYTES)), record.message]
    parts += sorted(values, key=len)  # so that a long text cannot crowd out an order number
    text = _storable(" ".join(part[:_SEARCHED_CHARACTERS] for part in parts if part)).casefold()
    search = text.encode()[:_SEARCHED_BYTES].decode(errors="ignore")
    return {"created": record.created, "tool": _storable(record.tool), "owner": _owner(record.user), "search": search}


def _owner(user: str) -> str:
    """Hash a user's name, which may be too long for an index."""
    return digest(_storable(user))[:20]


def _storable(text: str) -> str:
    return text.replace("\0", " ").encode(errors="replace").decode()
