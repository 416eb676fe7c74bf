"""Keeps one Slack message up to date for each approval record, from any number of processes.

All state is in two notes on the record. `slack` holds the message's location and what it shows. `slack-claim` holds the
time at which a worker last started to post it.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from http.client import HTTPException
from typing import Any

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.web import SlackResponse

from policyengine import Approval
from policyengine.audit import warn
from policyengine.engine import Engine
from policyengine.errors import PolicyEngineError
from policyengine.integrations import display
from policyengine.integrations.slack.message import escaped, render
from policyengine.settings.serve import filled, page_url, web_address

# Timeout of a request to Slack, in seconds. A request that times out is retried later.
TIMEOUT = 10
# Seconds after which a worker that started to post is presumed dead, and another may post.
CLAIM_TIMEOUT = 60
_MESSAGE = "slack"
_CLAIM = "slack-claim"
_RELEASED = 0.0
_GONE = ("message_not_found", "cant_update_message", "edit_window_closed", "is_inactive")
_FIXES = {
    "channel_not_found": "check `slack.channel`, and invite the app to it",
    "not_in_channel": "invite the app to the channel",
    "invalid_auth": "check `slack.token`",
    "missing_scope": "give the app the chat:write scope",
}


class Unreachable(Exception):
    """Slack is down or rejected the request. The error's text holds no secret and no message content."""


class Channel:
    """The Slack channel that holds the approval messages."""

    def __init__(self, engine: Engine) -> None:
        settings = engine.settings
        if settings.slack is None:
            raise settings.error("slack", message="there is no such section", hint="see docs/approval-channels.md")
        self.settings = settings.slack
        self.queue = engine.approvals
        token = filled(settings, self.settings.token, "slack", "token")
        if not (token.isascii() and token.isprintable()):
            raise settings.error("slack", "token", message="it is not a token", hint="a bot token begins with xoxb-")
        api = web_address(settings, self.settings.api_url, "slack", "api_url")
        self._client = WebClient(token, api, TIMEOUT, retry_handlers=[])  # a blind retry could post twice
        self._channel = filled(settings, self.settings.channel, "slack", "channel")
        self._page = page_url(settings)
        self._rate_limited_until = 0.0
        self._last_warning = ""

    def sync(self, id: str) -> bool:
        """Post or update the record's message, and return whether that succeeded. Never raises."""
        try:
            self._post(self.queue.get(id))
            self._update(self.queue.get(id))
        except (Unreachable, PolicyEngineError) as error:
            self._report(f"{error}; approval {id} stays in the queue")
            return False
        self._last_warning = ""
        return True

    def send_ephemeral(self, channel: str, member: str, text: str) -> None:
        """Send a message that only one member sees."""
        try:
            self._send(self._client.chat_postEphemeral, channel=channel, user=member, text=escaped(display.inert(text)))
        except Unreachable as error:
            self._report(str(error))

    def adopt(self, id: str, channel: str, ts: str) -> None:
        """Track the message that was clicked. Its location is unknown if the reply to posting it was lost."""
        message = self.queue.get(id).notes.get(_MESSAGE)
        if not message or message["ts"] != ts:
            self.queue.note(id, _MESSAGE, {"channel": channel, "ts": ts, "shows": None})

    def _post(self, record: Approval) -> None:
        if _MESSAGE in record.notes or record.status != "pending" or not self._claim(record):
            return
        try:
            content = render(record, self._page) | {"unfurl_links": False, "unfurl_media": False}
            reply = self._send(self._client.chat_postMessage, channel=self._channel, **content)
        except Unreachable:
            self.queue.note(record.id, _CLAIM, _RELEASED)
            raise
        self.queue.note(record.id, _MESSAGE, {"channel": reply["channel"], "ts": reply["ts"], "shows": _state(record)})

    def _claim(self, record: Approval) -> bool:
        """Claim the right to post. Of the workers that read the same claim, only the first to replace it wins."""
        seen = record.notes.get(_CLAIM)
        if seen and time.time() - seen < CLAIM_TIMEOUT:
            return False
        return bool(self.queue.note(record.id, _CLAIM, time.time()) == seen)

    def _update(self, record: Approval) -> None:
        """Update the message until it matches the record, since a slow update may overwrite a newer one."""
        message = record.notes.get(_MESSAGE)
        while message and message["shows"] != _state(record):
            message = message | {"shows": _state(record)}
            content = render(record, self._page)
            self._send(self._client.chat_update, channel=message["channel"], ts=message["ts"], **content)
            self.queue.note(record.id, _MESSAGE, message)
            record = self.queue.get(record.id)

    def _send(self, method: Callable[..., SlackResponse], **content: Any) -> SlackResponse:
        if time.monotonic() < self._rate_limited_until:
            raise Unreachable("Slack's rate limit was reached")
        try:
            return method(**content)
        except SlackApiError as error:
            reply = error.response
            if not isinstance(reply, SlackResponse):
                raise Unreachable("Slack's reply could not be read") from None
            if reply.get("error") in _GONE:  # someone deleted the message, so there is nothing to update
                return reply
            if reply.status_code == 429:
                pause = str(reply.headers.get("Retry-After") or reply.headers.get("retry-after"))
                self._rate_limited_until = time.monotonic() + (int(pause) if pause.isdecimal() else 1)
            code = display.label(str(reply.get("error") or reply.status_code))
            raise Unreachable(f"Slack answered `{code}`" + (f" ({_FIXES[code]})" if code in _FIXES else "")) from None
        except (SlackClientError, OSError, HTTPException, ValueError) as error:
            raise Unreachable(f"Slack could not be reached ({type(error).__name__})") from None

    def _report(self, warning: str) -> None:
        if warning != self._last_warning:  # retries would repeat it every few seconds
            warn(warning)
        self._last_warning = warning


def was_asked(record: Approval) -> bool:
    """Whether a `SlackApprover` handled this record. Requests made through other channels are not posted."""
    return _CLAIM in record.notes


def is_up_to_date(record: Approval) -> bool:
    """Whether Slack needs neither a new message nor an update for this record."""
    message = record.notes.get(_MESSAGE)
    return bool(message["shows"] == _state(record)) if message else record.status != "pending"


def _state(record: Approval) -> str:
    return f"{display.standing(record)} {len(record.answers)}"
