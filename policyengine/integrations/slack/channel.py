"""Keeps one Slack message in step with each record, from any number of processes.

Two notes on the record hold all the state: `slack`, where the message is and what it shows, and `slack-claim`, when
some worker last set out to post it.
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

# Seconds for a request to Slack. Past it the request counts as failed, and is tried again later.
TIMEOUT = 10
# Seconds after which a worker that set out to post is taken for dead, and another may.
CLAIM_LASTS = 60
_MESSAGE, _CLAIM, _RELEASED = "slack", "slack-claim", 0.0
_GONE = ("message_not_found", "cant_update_message", "edit_window_closed", "is_inactive")
_FIXES = {
    "channel_not_found": "check `slack.channel`, and invite the app to it",
    "not_in_channel": "invite the app to the channel",
    "invalid_auth": "check `slack.token`",
    "missing_scope": "give the app the chat:write scope",
}


class Unreachable(Exception):
    """Slack is down, or refused. The text holds no secret and none of the message."""


class Channel:
    def __init__(self, engine: Engine) -> None:
        settings = engine.settings
        if settings.slack is None:
            raise settings.error("slack", message="there is no such section", hint="see docs/approvals.md")
        self.settings, self.queue = settings.slack, engine.approvals
        token = filled(settings, self.settings.token, "slack", "token")
        if not (token.isascii() and token.isprintable()):
            raise settings.error("slack", "token", message="it is not a token", hint="a bot token begins with xoxb-")
        api = web_address(settings, self.settings.api_url, "slack", "api_url")
        self._client = WebClient(token, api, TIMEOUT, retry_handlers=[])  # a blind retry could post twice
        self._channel = filled(settings, self.settings.channel, "slack", "channel")
        self._page = page_url(settings)
        self._quiet_until = 0.0
        self._last_trouble = ""

    def sync(self, id: str) -> bool:
        """Post the record's message or bring it up to date, and say whether that went well. Never raises."""
        try:
            self._post(self.queue.get(id))
            self._update(self.queue.get(id))
        except (Unreachable, PolicyEngineError) as error:
            self._report(f"{error}; approval {id} stays in the queue")
            return False
        self._last_trouble = ""
        return True

    def whisper(self, channel: str, member: str, text: str) -> None:
        """Tell one person why their click did nothing."""
        try:
            self._send(self._client.chat_postEphemeral, channel=channel, user=member, text=escaped(display.inert(text)))
        except Unreachable as error:
            self._report(str(error))

    def adopt(self, id: str, channel: str, ts: str) -> None:
        """Follow the message that was clicked: Slack may have posted it and lost the reply that says where."""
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
        """Of the workers that read the same claim, only the first to replace it gets that value back."""
        seen = record.notes.get(_CLAIM)
        if seen and time.time() - seen < CLAIM_LASTS:
            return False
        return bool(self.queue.note(record.id, _CLAIM, time.time()) == seen)

    def _update(self, record: Approval) -> None:
        """Reads the record again after each update, since a slow one may have landed on top of a newer one."""
        message = record.notes.get(_MESSAGE)
        while message and message["shows"] != _state(record):
            message = message | {"shows": _state(record)}
            content = render(record, self._page)
            self._send(self._client.chat_update, channel=message["channel"], ts=message["ts"], **content)
            self.queue.note(record.id, _MESSAGE, message)
            record = self.queue.get(record.id)

    def _send(self, method: Callable[..., SlackResponse], **content: Any) -> SlackResponse:
        if time.monotonic() < self._quiet_until:
            raise Unreachable("Slack asked for a pause")
        try:
            return method(**content)
        except SlackApiError as error:
            reply = error.response
            if not isinstance(reply, SlackResponse):
                raise Unreachable("Slack's reply could not be read") from None
            if reply.get("error") in _GONE:  # someone deleted the message, so there is nothing to keep in step
                return reply
            if reply.status_code == 429:
                pause = str(reply.headers.get("Retry-After") or reply.headers.get("retry-after"))
                self._quiet_until = time.monotonic() + (int(pause) if pause.isdecimal() else 1)
            code = display.label(str(reply.get("error") or reply.status_code))
            raise Unreachable(f"Slack answered `{code}`" + (f" ({_FIXES[code]})" if code in _FIXES else "")) from None
        except (SlackClientError, OSError, HTTPException, ValueError) as error:
            raise Unreachable(f"Slack could not be reached ({type(error).__name__})") from None

    def _report(self, trouble: str) -> None:
        if trouble != self._last_trouble:  # retries would repeat it every few seconds
            warn(trouble)
        self._last_trouble = trouble


def was_asked(record: Approval) -> bool:
    """Whether a `SlackApprover` has had this record. Those put to another channel stay out of Slack."""
    return _CLAIM in record.notes


def in_step(record: Approval) -> bool:
    message = record.notes.get(_MESSAGE)
    return bool(message["shows"] == _state(record)) if message else record.status != "pending"


def _state(record: Approval) -> str:
    return f"{display.standing(record)} {len(record.answers)}"
