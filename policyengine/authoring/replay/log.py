"""Reassembles audit events into calls.

A call's events can be hours apart and in different files, so they are gathered in a scratch store and then read back in
order of time.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from policyengine.authoring.replay.records import Assembled, Assumed, Decided, Ended, Event, Recorded
from policyengine.authoring.replay.scratch import Scratch
from policyengine.dispatch.runtime import EPOCH, micros

# In `starts`, beside the ids of sessions. No id is a number.
_EMPTY_STORE = 0  # an engine started on an empty store
_ASSUMED_EMPTY = 1  # an engine of release 0.1.0 started or reloaded, which does not log whether the store was empty
_SCHEMA = (
    "CREATE TABLE events (file, line, body)",
    "CREATE TABLE calls (id PRIMARY KEY, policy, approval, ran, time, event) WITHOUT ROWID",
    "CREATE INDEX by_approval ON calls (approval, ran, time, event) WHERE approval IS NOT NULL",
    "CREATE TABLE endings (id PRIMARY KEY, ending) WITHOUT ROWID",
    "CREATE TABLE policies (digest PRIMARY KEY, name)",
    "CREATE TABLE starts (id, time, PRIMARY KEY (id, time)) WITHOUT ROWID",
)
# A call that waits is decided again when it resumes. Its last decision represents it.
_KEEP_LAST = """
    INSERT INTO calls VALUES (?, ?, ?, ?, ?, last_insert_rowid()) ON CONFLICT (id) DO UPDATE
    SET approval = excluded.approval, ran = excluded.ran, time = excluded.time, event = excluded.event
    WHERE (excluded.ran, excluded.time) >= (ran, time)
"""
_KEEP_AGREED = "INSERT INTO endings VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET ending = NULL WHERE ending IS NOT ?"
# Calls that share an approval are one call, asked again or resumed. The one that ran, or else the last, represents it.
_IN_ORDER = """
    SELECT file, line, body, ending, name FROM calls
    JOIN events ON events.rowid = event LEFT JOIN endings USING (id) LEFT JOIN policies ON digest = policy
    WHERE NOT EXISTS (
        SELECT 1 FROM calls AS other WHERE other.approval = calls.approval
        AND (other.ran, other.time, other.event) > (calls.ran, calls.time, calls.event)
    )
    ORDER BY time, event
"""


class Log:
    """The events of any number of audit log files."""

    def __init__(self, store: Scratch) -> None:
        self._store = store
        self._files: dict[str, int] = {}
        self._begins: datetime | None = None  # the time of the earliest event
        self.other_calls = 0  # those left out because they belong to another policy
        self.history_start: datetime | None = None  # the time of the first call, if earlier calls may be missing
        self.assumes_empty_store = False
        for statement in _SCHEMA:
            store(statement)

    def add(self, event: Event, file: str, line: int, text: str) -> None:
        """Add an event, given its position and its JSON text."""
        if not isinstance(event, Ended):
            self._begins = min(self._begins or event.time, event.time)
        if isinstance(event, Decided):
            file_number = self._files.setdefault(file, len(self._files))
            self._store("INSERT INTO events VALUES (?, ?, ?)", file_number, line, text)
            ran = event.effect == "allow"
            time = micros(event.time - EPOCH)
            self._store(_KEEP_LAST, event.call, event.policy, event.approval, ran, time)
        elif isinstance(event, Ended):
            self._store(_KEEP_AGREED, event.call, event.ending, event.ending)
        elif isinstance(event, Assembled):
            if event.session_created:
                self._add_start(event.session, event.session_created)
        else:
            self._store("INSERT OR REPLACE INTO policies VALUES (?, ?)", event.policy, event.name)
            if not event.history:
                self._add_start(_ASSUMED_EMPTY if event.history is None else _EMPTY_STORE, event.time)

    def calls(self, policy: str, assumed: Assumed) -> Iterator[Recorded]:
        """Yield the calls in order of time. If the log names this policy, other policies' calls are left out."""
        shared = self._store("SELECT 1 FROM policies WHERE name = ?", policy)
        files = list(self._files)
        first = True
        for file, line, text, ending, name in self._store.stream(_IN_ORDER):
            if shared and name not in (policy, None):
                self.other_calls += 1
                continue
            event = Decided.model_validate_json(text)
            if first and not self._has_start(_EMPTY_STORE, event.time):
                self.assumes_empty_store = self._has_start(_ASSUMED_EMPTY, event.time)
                self.history_start = None if self.assumes_empty_store else event.time
            record = event.recorded(files[file], line, assumed, ending)
            record.resets_history = first
            record.history_start = self.history_start
            record.session_predates_log = bool(self.history_start) and not self._has_start(event.session, event.time)
            first = False
            yield record

    def _add_start(self, id: str | int, time: datetime) -> None:
        self._store("INSERT OR IGNORE INTO starts VALUES (?, ?)", id, micros(time - EPOCH))

    def _has_start(self, id: str | int, by: datetime) -> bool:
        """Return whether the log shows a start that is after its own beginning, and no later than `by`."""
        span = micros((self._begins or by) - EPOCH), micros(by - EPOCH)
        return bool(self._store("SELECT 1 FROM starts WHERE id = ? AND time BETWEEN ? AND ? LIMIT 1", id, *span))
