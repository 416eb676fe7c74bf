"""Getting a call approved: by the user through their client where `by` lets them, else by whoever answers the queue.

A client of the handshake era is asked while its call stays open. One of the stateless era gets the question as the
call's result, and repeats the call with the answer.
"""

from __future__ import annotations

import math
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass

import anyio
from anyio.to_thread import run_sync
from mcp import MCPError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from policyengine import Answer, Approval, Approvals, Outcome
from policyengine._json import digest
from policyengine._text import escape
from policyengine.errors import ApprovalError
from policyengine.integrations.display import describe
from policyengine.integrations.proxy.sessions import Context
from policyengine.session import Session
from policyengine.settings.proxy import ProxySettings

Channel = Callable[[Approval], Awaitable[None]]  # announces a record, and waits a while for its answer

# Characters of arguments in a prompt, sized for a dialog. The prompt says how much it leaves out.
ROOM = 4000
# Seconds between looks at the queue.
POLL = 0.2

_QUESTION = "approval"
_FORM = {"type": "object", "properties": {"comment": {"type": "string", "title": "Comment (optional)"}}}
_UNASKED = "Nothing was run: this answer was not asked for, or belongs to another call."
# A client sends the answer again when its stream breaks, by when the call may have run.
_REPEATED = "This answer came twice, and nothing was run again. The first may have taken effect: tell the user."


@dataclass
class _Exchange:
    """What has passed between the proxy and the client in one call."""

    context: Context
    asked: bool = False
    deadline: float = math.inf  # once the user is asked, all waiting ends by this, before the client gives up
    question: Approval | None = None  # to be returned as the call's result


_EXCHANGE: ContextVar[_Exchange] = ContextVar("exchange")


class Asker:
    """The engine's approver. `queue` is set once there is an engine."""

    queue: Approvals

    def __init__(self, settings: ProxySettings, channel: Channel | None) -> None:
        self._settings, self._channel = settings, channel

    async def call(
        self, session: Session, context: Context, params: types.CallToolRequestParams
    ) -> Outcome | types.InputRequiredResult:
        """Dispatch a call, or go on with one that brings an answer."""
        exchange = _Exchange(context)
        _EXCHANGE.set(exchange)  # each request has a context of its own
        if params.request_state is None and not params.input_responses:
            outcome = await session.acall(params.name, params.arguments or {})
        elif refusal := await run_sync(self._take_answer, session, params):
            return Outcome("denied", message=refusal)
        else:
            exchange.asked = True
            outcome = await session.aresume(_record_id(params))
        if exchange.question and outcome.status == "pending":
            return await run_sync(self._pose, session, params, exchange.question)
        return outcome

    async def consult(self, record: Approval) -> None:
        """Answers go straight to the queue, where the engine finds them."""
        exchange = _EXCHANGE.get()
        if not exchange.asked and await self._user_may_answer(exchange.context, record):
            if exchange.context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                exchange.question = record
                return
            await self._elicit(exchange, record)
            if not await self._is_pending(record):
                return
        with anyio.CancelScope(deadline=exchange.deadline):  # even when it has passed, the channel announces the record
            if self._channel:
                await self._channel(record)
            elif not exchange.asked:
                await self._wait(record)

    async def _elicit(self, exchange: _Exchange, record: Approval) -> None:
        context = exchange.context
        exchange.deadline = anyio.current_time() + self._settings.elicitation_wait.total_seconds()
        with anyio.CancelScope(deadline=exchange.deadline), suppress(MCPError, ValueError):
            reply = await context.session.elicit_form(_prompt(record), _FORM, context.request_id)
            exchange.asked = True
            await run_sync(self._hear, reply, record)

    def _hear(self, reply: types.ElicitResult, record: Approval) -> None:
        if reply.action == "cancel":  # a dialog that is dismissed answers nothing
            return
        comment = str((reply.content or {}).get("comment") or "")
        try:
            self.queue.answer(record.id, Answer(reply.action == "accept", record.user, comment=comment))
        except ApprovalError:  # it has expired, or another person was first: going on with the call says which
            if reply.action == "decline":  # it is the user's own call, so even another's yes must not run it now
                self.queue.withdraw(record.id)

    async def _user_may_answer(self, context: Context, record: Approval) -> bool:
        forms = types.ElicitationCapability(form=types.FormElicitationCapability())
        wanted = types.ClientCapabilities(elicitation=forms)
        elicits = self._settings.elicitation and context.session.check_client_capability(wanted)
        return elicits and await run_sync(self.queue.may_answer, record.id, record.user)

    async def _wait(self, record: Approval) -> None:
        with anyio.move_on_after(self._settings.approval_wait.total_seconds()):
            while await self._is_pending(record):
                await anyio.sleep(POLL)

    async def _is_pending(self, record: Approval) -> bool:
        return (await run_sync(self.queue.get, record.id)).status == "pending"

    def _pose(
        self, session: Session, params: types.CallToolRequestParams, record: Approval
    ) -> types.InputRequiredResult:
        """The ticket is kept with the record, so any replica can take the answer, and only one can."""
        state = f"{record.id}.{secrets.token_hex(16)}"
        self.queue.note(record.id, _ticket(state, session, params), True)
        form = types.ElicitRequestFormParams(message=_prompt(record), requested_schema=_FORM)
        return types.InputRequiredResult(
            input_requests={_QUESTION: types.ElicitRequest(params=form)}, request_state=state
        )

    def _take_answer(self, session: Session, params: types.CallToolRequestParams) -> str | None:
        """Take the first answer from the very call that was asked. For any other, say why not."""
        id, ticket = _record_id(params), _ticket(params.request_state or "", session, params)
        try:
            record = self.queue.get(id)
        except ApprovalError:
            return _UNASKED
        if ticket not in record.notes:
            return _UNASKED
        if not self.queue.note(id, ticket, False):
            return _REPEATED
        if isinstance(reply := (params.input_responses or {}).get(_QUESTION), types.ElicitResult):
            self._hear(reply, record)
        return None


def _record_id(params: types.CallToolRequestParams) -> str:
    return (params.request_state or "").partition(".")[0]


def _ticket(state: str, session: Session, params: types.CallToolRequestParams) -> str:
    return "asked " + digest([state, session.id, params.name, params.arguments or {}])[:32]


def _prompt(record: Approval) -> str:
    """Some clients render Markdown, so the record goes in a code block that nothing in it can close."""
    details = describe(record, ROOM).replace("`", escape("`"))
    return f"Accept to run this call, or decline to refuse it.\n```\n{details}\n```"
