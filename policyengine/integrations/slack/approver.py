"""Posts approval requests to Slack and waits for their answers."""

from __future__ import annotations

import asyncio
import time
from threading import Thread

from policyengine import Approval
from policyengine.engine import Engine
from policyengine.integrations.slack.channel import Channel

# Seconds between polls of the queue, which is the longest that an answer goes unnoticed.
_POLL_INTERVAL = 0.2
# Seconds between attempts to post while Slack is down and the call is still waiting.
_RETRY_INTERVAL = 5.0


class SlackApprover:
    """An approver for `Engine.load(approver=...)` that asks in Slack, set up by the deployment file's `slack` section.

    It posts the request, and waits up to `slack.wait` for an answer from Slack or any other channel. Answers are
    written to the queue, so it returns none. It works with both `call` and `acall`.
    """

    _channel: Channel

    def attach(self, engine: Engine) -> None:
        """Read the `slack` section as the engine loads. Raises `PolicyError` if it is missing or invalid."""
        self._channel = Channel(engine)

    async def __call__(self, record: Approval) -> None:
        channel = self._channel
        deadline = time.monotonic() + channel.settings.wait.total_seconds()
        sender = self._send(record)
        next_try = time.monotonic() + _RETRY_INTERVAL
        while record.status == "pending" and (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(_POLL_INTERVAL, left))
            record = await asyncio.to_thread(channel.queue.get, record.id)
            if time.monotonic() > next_try and not sender.is_alive():
                sender = self._send(record)
                next_try = time.monotonic() + _RETRY_INTERVAL
        if record.status != "pending":
            self._send(record)

    def _send(self, record: Approval) -> Thread:
        """Post or update the message in a new thread, so a slow Slack blocks neither the call nor a thread pool."""
        thread = Thread(target=self._channel.sync, args=[record.id], name="policyengine-slack")
        thread.start()
        return thread
