"""The blocks and erasures that one worker knows of, so that checking a call takes no round trip."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase

from policyengine.store import Store, blocks, erasure
from policyengine.store.blocks import BlockRecord


class Blocklist:
    """One engine's copy of its policy's blocks, and of the sessions that were erased since it loaded."""

    def __init__(self, store: Store, policy: str, now: Callable[[], int]) -> None:
        self.is_empty = True
        self._store = store
        self._policy = policy
        self._now = now
        self._revision: int | None = None
        self._by_user: dict[str | None, list[BlockRecord]] = {}
        self._erased: set[str] = set()

    def refresh(self) -> None:
        """Read any changes, in one query if there are none. Raises `StoreError`, and then keeps what it knew."""
        revision = blocks.revision(self._store)
        if revision == self._revision:
            return
        by_user: dict[str | None, list[BlockRecord]] = {}
        for record in blocks.active(self._store, self._now()):
            if record.policy in (None, self._policy):
                by_user.setdefault(record.user, []).append(record)
        if self._revision is not None:  # a session that was erased earlier cannot be opened
            self._erased.update(erasure.ended_since(self._store, self._revision))
        self._by_user = by_user
        self.is_empty = not by_user and not self._erased
        self._revision = revision

    def count(self) -> int:
        """Count the known blocks that are in force."""
        return sum(self._is_in_force(record) for records in self._by_user.values() for record in records)

    def refusal(self, session: str, user: str, tool: str) -> str | None:
        """Return the message for a call that is blocked. It leaves out the reason, which is for operators."""
        if session in self._erased:
            return "This session was erased, and can make no more calls."
        by_user = self._by_user
        for record in (*by_user.get(None, ()), *by_user.get(user, ())):
            covers_tool = record.tool is None or fnmatchcase(tool, record.tool)
            if covers_tool and self._is_in_force(record):
                return f"An operator has blocked this call (block {record.id}). Do not retry it: tell the user."
        return None

    def _is_in_force(self, record: BlockRecord) -> bool:
        return record.until is None or self._now() < record.until
