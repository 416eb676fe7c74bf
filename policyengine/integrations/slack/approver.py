"""The asking side."""

from __future__ import annotations

import asyncio
import time
from threading import Thread

from policyengine import Approval
from policyengine.engine import Engine
from policyengine.integrations.slack.channel import Channel

# Seconds between looks at the queue: the most that an answer waits to be noticed.
_GLANCE = 0.2
# Seconds between tries to post while Slack is down and the call is still waiting.
_RETRY = 5.0


class SlackApprover:
    """Pass one to `Engine.load(approver=...)`. It reads the deployment file's `slack` section.

    It posts the question, and waits up to `slack.wait` for an answer from Slack or anywhere else. Answers go straight
    to the queue, so it has none to return. It serves `call` and `acall` alike.
    """

    _channel: Channel

    def attach(self, engine: Engine) -> None:
        """The engine calls this as it loads. Raises `PolicyError` if the `slack` section is missing or wrong."""
        self._channel = Channel(engine)

    async def __call__(self, record: Approval) -> None:
        channel = self._channel
        deadline = time.monotonic() + channel.settings.wait.total_seconds()
        sender, next_try = self._send(record), time.monotonic() + _RETRY
        while record.status == "pending" and (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(_GLANCE, left))
            record = await asyncio.to_thread(channel.queue.get, record.id)
            if time.monotonic() > next_try and not sender.is_alive():
                sender, next_try = self._send(record), time.monotonic() + _RETRY
        if record.status != "pending":
            self._send(record)

    def _send(self, record: Approval) -> Thread:
        """In a thread of its own, so that a slow Slack holds up neither the call nor the loop's shared threads."""
        thread = Thread(target=self._channel.sync, args=[record.id], name="policyengine-slack")
        thread.start()
        return thread
