"""Blocks: an operator's kill switch for a tool or a user, on every worker that shares the store."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from policyengine.dispatch.caller import checked_name
from policyengine.dispatch.runtime import micros, moment
from policyengine.errors import PolicyEngineError
from policyengine.policy import parse_duration
from policyengine.store import Store, blocks
from policyengine.store.blocks import BlockRecord

Log = Callable[[str, dict[str, Any]], None]  # takes an event's name and its fields

MAX_DURATION = timedelta(days=3650)


@dataclass(frozen=True)
class Block:
    """Denies the calls that match all of its filters. A filter that is None matches every call."""

    id: str
    tool: str | None  # a tool's name or a glob
    user: str | None
    name: str | None  # a policy's name
    reason: str
    by: str
    created: datetime
    until: datetime | None


class Blocks:
    """The blocks in a store. A change applies to this engine at once, and to other workers within two seconds."""

    def __init__(self, store: Store, now: Callable[[], int], log: Log, on_change: Callable[[], None]) -> None:
        self._store = store
        self._now = now
        self._log = log
        self._on_change = on_change

    def add(
        self,
        *,
        tool: str | None = None,
        user: str | None = None,
        name: str | None = None,
        duration: str | timedelta | None = None,
        reason: str = "",
        by: str,
    ) -> Block:
        """Block a tool, a user or one user's use of a tool, under the policy `name` or under every policy."""
        if tool is None and user is None:
            raise PolicyEngineError("a block needs a tool or a user; to stop every call, give the tool '*'")
        for field, value in {"tool": tool, "user": user, "name": name, "reason": reason or None}.items():
            if value is not None:
                checked_name(field, value)
        now = self._now()
        until = None if duration is None else now + micros(_checked_duration(duration))
        record = BlockRecord(os.urandom(6).hex(), name, tool, user, now, until, checked_name("by", by), reason)
        with self._store.transaction(blocks.LOCK) as sql:
            blocks.add(sql, record)
        return self._announce(record, "added", by)

    def remove(self, id: str, *, by: str) -> Block:
        """Remove a block. Raises `PolicyEngineError` if there is none with this id."""
        checked_name("by", by)
        with self._store.transaction(blocks.LOCK) as sql:
            record = blocks.remove(sql, id)
        if record is None:
            raise PolicyEngineError(f"there is no block {id!r} in this store: `policyengine status` lists them")
        return self._announce(record, "removed", by)

    def active(self) -> list[Block]:
        """List the blocks in force, oldest first."""
        return [_public(record) for record in blocks.active(self._store, self._now())]

    def _announce(self, record: BlockRecord, status: str, by: str) -> Block:
        block = _public(record)
        self._on_change()
        details = {field: getattr(block, field) for field in ("tool", "user", "name", "until", "reason")}
        given = {field: value for field, value in details.items() if value}
        self._log("block", {"block": block.id, "status": status, "by": by, **given})
        return block


def _checked_duration(duration: str | timedelta) -> timedelta:
    try:
        span = duration if isinstance(duration, timedelta) else parse_duration(duration)
    except ValueError as error:
        raise PolicyEngineError(f"the block's duration is invalid: {error}") from None
    if not timedelta(0) < span <= MAX_DURATION:
        raise PolicyEngineError("a block's duration must be above zero and at most 3650d; leave it out for no end")
    return span


def _public(record: BlockRecord) -> Block:
    until = None if record.until is None else moment(record.until)
    created = moment(record.created)
    return Block(record.id, record.tool, record.user, record.policy, record.reason, record.by, created, until)
