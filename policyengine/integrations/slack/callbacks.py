"""The answering side: clicks from Slack, and answers given elsewhere that Slack's messages should show."""

from __future__ import annotations

import json
import random
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qs

from slack_sdk.signature import SignatureVerifier
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import request_response
from starlette.types import Receive, Scope, Send

from policyengine import Answer, Approval
from policyengine.engine import Engine
from policyengine.errors import ApprovalError, PolicyEngineError
from policyengine.integrations.slack.channel import Channel, in_step, was_asked
from policyengine.integrations.slack.message import read_comment
from policyengine.settings.serve import filled

# A click carries its whole message, of some tens of kilobytes at most. A larger body gets 413 unread.
MAX_BODY = 2**20
# Seconds between passes over the queue. A long queue stretches this, so that passes take a tenth of the time at most.
_PASS_EVERY = 2.0
# Records read at once, which bounds memory; and how many of the latest answers a pass looks back over.
_BATCH = 100


@dataclass(frozen=True)
class Click:
    approval: str
    approved: bool
    member: str
    comment: str
    channel: str
    ts: str


class SlackCallbacks:
    """An ASGI app for the Slack app's request URL: `app.add_route("/slack", SlackCallbacks(engine))`.

    Until `close`, it also updates messages whose record was answered elsewhere or expired, and posts those that Slack
    was down for.
    """

    def __init__(self, engine: Engine) -> None:
        self._channel = channel = Channel(engine)
        secret = filled(engine.settings, channel.settings.signing_secret, "slack", "signing_secret")
        self._verifier = SignatureVerifier(secret)
        self._names = _names_by_member(engine, channel)
        self._app = RequestBodyLimitMiddleware(request_response(self._receive), MAX_BODY)
        self._closed = threading.Event()
        self._follower = self._start_following()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._follower.is_alive():  # a thread does not survive a fork
            self._follower = self._start_following()
        await self._app(scope, receive, send)

    def close(self) -> None:
        self._closed.set()

    async def _receive(self, request: Request) -> Response:
        body = await request.body()
        if not self._verifier.is_valid_request(body, request.headers):
            return PlainTextResponse("The signature is wrong or too old.", 401)
        if (click := _read_click(body)) is None:
            return Response()  # Slack sends other interactions to the same address
        refusal = await run_in_threadpool(self._answer, click)
        # Slack wants its reply within three seconds, so calls to Slack come after it.
        return Response(background=BackgroundTask(self._acknowledge, click, refusal))

    def _answer(self, click: Click) -> str | None:
        """Record the answer, or say why not."""
        if (name := self._names.get(click.member)) is None:
            return f"You are not one of the approvers. Your member ID, for `slack.approvers`, is {click.member}."
        groups = self._channel.settings.approvers[name].groups
        try:
            self._channel.queue.answer(click.approval, Answer(click.approved, name, groups, click.comment))
        except PolicyEngineError as error:
            return f"Your answer was not recorded: {error}."
        return None

    def _acknowledge(self, click: Click, refusal: str | None) -> None:
        if refusal:
            self._channel.whisper(click.channel, click.member, refusal)
        with suppress(PolicyEngineError):
            self._channel.adopt(click.approval, click.channel, click.ts)
            self._channel.sync(click.approval)

    def _start_following(self) -> threading.Thread:
        thread = threading.Thread(target=self._follow, name="policyengine-slack", daemon=True)
        thread.start()
        return thread

    def _follow(self) -> None:
        followed: set[str] = set()
        pause = 0.0
        while not self._closed.wait(pause):
            started, stale = time.monotonic(), []
            with suppress(PolicyEngineError):  # the store is down; the next pass tries again
                asked = {it.id: (it.status, in_step(it)) for it in self._records(followed) if was_asked(it)}
                stale = [id for id, (_, current) in asked.items() if not current]
                followed = {id for id, (status, _) in asked.items() if status == "pending"}.union(stale)
            pause = max(_PASS_EVERY, 9 * (time.monotonic() - started))
            random.shuffle(stale)  # so that one which Slack always refuses cannot block the rest
            for id in stale:
                if self._closed.is_set() or not self._channel.sync(id):
                    break

    def _records(self, followed: set[str]) -> Iterator[Approval]:
        """Those that wait, those just answered, and those that have left the queue since the last pass."""
        queue, unseen = self._channel.queue, set(followed)
        for offset in range(0, queue.count(), _BATCH):
            for record in queue.pending(_BATCH, offset):
                unseen.discard(record.id)
                yield record
        yield from queue.recent(_BATCH)
        for id in unseen:
            with suppress(ApprovalError):  # retention has removed it
                yield queue.get(id)


def _read_click(body: bytes) -> Click | None:
    try:
        payload = json.loads(parse_qs(body.decode())["payload"][0])
        action, place = payload["actions"][0], payload["container"]
        approved = {"approve": True, "reject": False}[action["action_id"]]
        member, comment = payload["user"]["id"], read_comment(payload)
        return Click(action["value"], approved, member, comment, place["channel_id"], place["message_ts"])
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
