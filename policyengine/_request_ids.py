"""Derives a request id from a conversation, for hosts that do not call `Session.new_request`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from policyengine._json import digest

# Without a history, only time tells a retry from the same order given again. Sized for a job queue's retries.
RETRY_WINDOW = timedelta(hours=1)


class ImpliedRequest(NamedTuple):
    """The arguments for `Session.imply_request`."""

    id: str
    window: timedelta | None


def implied_request(conversation: Sequence[tuple[str, Any]]) -> ImpliedRequest:
    """Identify the request that the last message starts, from each message's role and JSON content.

    The content must leave out anything that differs when the conversation is run again, such as timestamps.
    """
    has_history = any(role == "assistant" for role, _ in conversation)
    request = digest([list(message) for message in conversation])[:24]
    return ImpliedRequest(request, None if has_history else RETRY_WINDOW)
