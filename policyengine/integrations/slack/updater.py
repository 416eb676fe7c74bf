"""Scans the approval queue in the background, for Slack messages that are missing or out of date."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from policyengine import Approval
from policyengine.errors import ApprovalError, PolicyEngineError
from policyengine.integrations.slack.channel import Channel, is_up_to_date, was_asked

# Seconds between scans of the queue. It grows with a long queue, so that scanning takes at most a tenth of the time.
_SCAN_INTERVAL = 2.0
# Records read at once, which bounds memory. Also the number of recent answers that a scan checks.
_BATCH = 100


class Updater:
    """Updates the messages of requests that expired or were answered elsewhere, and posts any that are missing."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def ensure_running(self) -> None:
        """Start the thread unless it is running. A thread does not survive a fork."""
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._run, name="policyengine-slack", daemon=True)
            self._thread.start()

    def close(self) -> None:
        """Stop the thread."""
        self._closed.set()

    def _run(self) -> None:
        followed: set[str] = set()
        pause = 0.0
        while not self._closed.wait(pause):
            started = time.monotonic()
            stale = []
            with suppress(PolicyEngineError):  # the store is down; the next scan tries again
                records = filter(was_asked, self._records(followed))
                asked = {record.id: (record.status, is_up_to_date(record)) for record in records}
                stale = [id for id, (_, current) in asked.items() if not current]
                followed = {id for id, (status, _) in asked.items() if status == "pending"}.union(stale)
            pause = max(_SCAN_INTERVAL, 9 * (time.monotonic() - started))
            random.shuffle(stale)  # so a message that Slack always rejects cannot block the rest
            for id in stale:
                if self._closed.is_set() or not self._channel.sync(id):
                    break

    def _records(self, followed: set[str]) -> Iterator[Approval]:
        """Yield the pending records, the recently answered ones, and any that left the queue since the last scan."""
        queue = self._channel.queue
        unseen = set(followed)
        after = None
        while True:
            records, after = queue.search(after=after, limit=_BATCH)
            unseen -= {record.id for record in records}
            yield from records
            if after is None:
                break
        yield from queue.recent(_BATCH)
        for id in unseen:
            with suppress(ApprovalError):  # retention has removed it
                yield queue.get(id)
