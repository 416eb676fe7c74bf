"""Receives button clicks from Slack, and records them as answers."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qs

from slack_sdk.signature import SignatureVerifier
from starlette.background import BackgroundTask
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import request_response
from starlette.types import Receive, Scope, Send

from policyengine import Answer
from policyengine.engine import Engine
from policyengine.errors import PolicyEngineError
from policyengine.integrations import display
from policyengine.integrations.slack.channel import Channel
from policyengine.integrations.slack.message import read_comment
from policyengine.integrations.slack.updater import Updater
from policyengine.settings.serve import filled

# A click includes its whole message, which is tens of kilobytes at most. A larger body gets 413 and is not read.
MAX_BODY = 2**20


@dataclass(frozen=True)
class Click:
    """A press of one of a message's buttons."""

    approval: str
    approved: bool
    remember: bool
    member: str
    comment: str
    channel: str
    ts: str


class SlackCallbacks:
    """An ASGI app for the Slack app's request URL: `app.add_route("/slack", SlackCallbacks(engine))`.

    Until `close`, a background thread also updates the messages of requests that expired or were answered elsewhere,
    and posts those that could not be posted while Slack was down.
    """

    def __init__(self, engine: Engine) -> None:
        self._channel = channel = Channel(engine)
        secret = filled(engine.settings, channel.settings.signing_secret, "slack", "signing_secret")
        self._verifier = SignatureVerifier(secret)
        self._names = _names_by_member(engine, channel)
        self._app = RequestBodyLimitMiddleware(request_response(self._receive), MAX_BODY)
        self._updater = Updater(channel)
        self._updater.ensure_running()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._updater.ensure_running()
        await self._app(scope, receive, send)

    def close(self) -> None:
        """Stop the background thread."""
        self._updater.close()

    async def _receive(self, request: Request) -> Response:
        body = await request.body()
        if not self._verifier.is_valid_request(body, request.headers):
            return PlainTextResponse("The request signature is invalid or too old.", 401)
        if (click := _read_click(body)) is None:
            return Response()  # Slack sends other interactions to the same address
        # Slack needs the acknowledgement within three seconds, so all use of the store and of Slack's API follows it.
        return Response(background=BackgroundTask(self._handle, click))

    def _answer(self, click: Click) -> str | None:
        """Record the answer. Return the reason if it is refused."""
        if (name := self._names.get(click.member)) is None:
            return f"You are not one of the approvers. Your member ID, for `slack.approvers`, is {click.member}."
        groups = self._channel.settings.approvers[name].groups
        queue = self._channel.queue
        try:
            queue.answer(click.approval, Answer(click.approved, name, groups, click.comment, click.remember))
        except PolicyEngineError as error:
            refusal = f"Your answer was not recorded: {error}."
            with suppress(PolicyEngineError):
                refusal += f" {display.summary(queue.get(click.approval))}"
            return refusal
        return None

    def _handle(self, click: Click) -> None:
        if refusal := self._answer(click):
            self._channel.send_ephemeral(click.channel, click.member, refusal)
        with suppress(PolicyEngineError):
            self._channel.adopt(click.approval, click.channel, click.ts)
            self._channel.sync(click.approval)


def _read_click(body: bytes) -> Click | None:
    try:
        payload = json.loads(parse_qs(body.decode())["payload"][0])
        action = payload["actions"][0]
        place = payload["container"]
        approved = {"approve": True, "remember": True, "reject": False}[action["action_id"]]
        remember = action["action_id"] == "remember"
        member = payload["user"]["id"]
        comment = read_comment(payload)
        return Click(action["value"], approved, remember, member, comment, place["channel_id"], place["message_ts"])
    except (LookupError, TypeError, AttributeError, ValueError):
        return None


def _names_by_member(engine: Engine, channel: Channel) -> dict[str, str]:
    names: dict[str, str] = {}
    for name, member in channel.settings.approvers.items():
        path = ("slack", "approvers", name, "id")
        id = filled(engine.settings, member.id, *path)
        if not re.fullmatch("[UW][A-Z0-9]+", id):
            hint = "in their Slack profile, choose Copy member ID"
            raise engine.settings.error(*path, message="it is not a member ID such as U0123456789", hint=hint)
        if names.setdefault(id, name) != name:
            raise engine.settings.error(*path, message=f"`{names[id]}` has the same ID", hint="list each person once")
    return names
