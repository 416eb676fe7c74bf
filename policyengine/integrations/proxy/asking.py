"""Human-in-the-loop approval for the proxy: by MCP elicitation if `by` lets the user answer, else through the queue.

A handshake client is prompted while its call stays open. A stateless client gets the prompt as the call's result, and
repeats the call with the answer.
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
from policyengine.integrations.proxy.sessions import Context, identity_of
from policyengine.session import Session
from policyengine.settings.proxy import ProxySettings

Channel = Callable[[Approval], Awaitable[None]]  # posts an approval request, and waits a while for its answer

# Characters of arguments in a prompt, sized for a dialog. The prompt says how much it leaves out.
MAX_PROMPT_ARGUMENTS = 4000
# Seconds between polls of the queue.
POLL_INTERVAL = 0.2

_QUESTION = "approval"
_FORM = {"type": "object", "properties": {"comment": {"type": "string", "title": "Comment (optional)"}}}
_UNASKED = "Nothing was run: this answer was not asked for, or belongs to another call."
# A client resends its answer when the stream breaks, and by then the call may have run.
_REPEATED = "This answer came twice, and nothing was run again. The first may have taken effect: tell the user."


@dataclass
class _Exchange:
    """The state of the elicitation in one `tools/call` request."""

    context: Context
    asked: bool = False
    deadline: float = math.inf  # once the user is prompted, all waiting ends here, before the client times out
    question: Approval | None = None  # to be returned as the call's result


_EXCHANGE: ContextVar[_Exchange] = ContextVar("exchange")


class Asker:
    """The approver that the proxy gives its engine. Set `queue` once the engine exists."""

    queue: Approvals

    def __init__(self, settings: ProxySettings, channel: Channel | None) -> None:
        self._settings = settings
        self._channel = channel

    async def call(
        self, session: Session, context: Context, params: types.CallToolRequestParams
    ) -> Outcome | types.InputRequiredResult:
        """Dispatch a new call, or resume one that carries the user's answer."""
        exchange = _Exchange(context)
        _EXCHANGE.set(exchange)  # each request has a context of its own
        if params.request_state is None and not params.input_responses:
            outcome = await session.acall(params.name, params.arguments or {})
        elif refusal := await run_sync(self._take_answer, session, params, context):
            return Outcome("denied", message=refusal)
        else:
            exchange.asked = True
            outcome = await session.aresume(_record_id(params))
        if exchange.question and outcome.status == "pending":
            return await run_sync(self._input_required, session, params, exchange.question)
        return outcome

    async def consult(self, record: Approval) -> None:
        """Ask for an approval and wait for it. The answer is written to the queue, where the engine reads it."""
        exchange = _EXCHANGE.get()
        if not exchange.asked and await self._user_may_answer(exchange.context, record):
            if exchange.context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                exchange.question = record
                return
            await self._elicit(exchange, record)
            if not await self._is_pending(record):
                return
        with anyio.CancelScope(deadline=exchange.deadline):  # the channel posts the request even after the deadline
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
            await run_sync(self._record_reply, reply, record, context)

    def _record_reply(self, reply: types.ElicitResult, record: Approval, context: Context) -> None:
        if reply.action == "cancel":  # dismissing the dialog is not an answer
            return
        comment = str((reply.content or {}).get("comment") or "")
        try:
            self.queue.answer(
                record.id, Answer(reply.action == "accept", record.user, identity_of(context).groups, comment)
            )
        except ApprovalError:  # it expired, or someone else answered first; resuming the call reports which
            if reply.action == "decline":  # the user's refusal of their own call overrides another's approval
                self.queue.withdraw(record.id)

    async def _user_may_answer(self, context: Context, record: Approval) -> bool:
        forms = types.ElicitationCapability(form=types.FormElicitationCapability())
        wanted = types.ClientCapabilities(elicitation=forms)
        elicits = self._settings.elicitation and context.session.check_client_capability(wanted)
        return elicits and await run_sync(self.queue.may_answer, record.id, record.user, identity_of(context).groups)

    async def _wait(self, record: Approval) -> None:
        with anyio.move_on_after(self._settings.approval_wait.total_seconds()):
            while await self._is_pending(record):
                await anyio.sleep(POLL_INTERVAL)

    async def _is_pending(self, record: Approval) -> bool:
        return (await run_sync(self.queue.get, record.id)).status == "pending"

    def _input_required(
        self, session: Session, params: types.CallToolRequestParams, record: Approval
    ) -> types.InputRequiredResult:
        """Build the prompt for a stateless client. Its ticket is stored, so any replica can accept one answer."""
        state = f"{record.id}.{secrets.token_hex(16)}"
        self.queue.note(record.id, _ticket(state, session, params), True)
        form = types.ElicitRequestFormParams(message=_prompt(record), requested_schema=_FORM)
        return types.InputRequiredResult(
            input_requests={_QUESTION: types.ElicitRequest(params=form)}, request_state=state
        )

    def _take_answer(self, session: Session, params: types.CallToolRequestParams, context: Context) -> str | None:
        """Record the first answer that comes with the call that was asked about. Otherwise return the refusal."""
        id = _record_id(params)
        ticket = _ticket(params.request_state or "", session, params)
        try:
            record = self.queue.get(id)
        except ApprovalError:
            return _UNASKED
        if ticket not in record.notes:
            return _UNASKED
        if not self.queue.note(id, ticket, False):
            return _REPEATED
        if isinstance(reply := (params.input_responses or {}).get(_QUESTION), types.ElicitResult):
            self._record_reply(reply, record, context)
        return None


def _record_id(params: types.CallToolRequestParams) -> str:
    return (params.request_state or "").partition(".")[0]


def _ticket(state: str, session: Session, params: types.CallToolRequestParams) -> str:
    return "asked " + digest([state, session.id, params.name, params.arguments or {}])[:32]


def _prompt(record: Approval) -> str:
    """Describe the call in a code block that its text cannot close, since some clients render Markdown."""
    details = describe(record, MAX_PROMPT_ARGUMENTS).replace("`", escape("`"))
    return f"Accept to run this call, or decline to refuse it.\n```\n{details}\n```"
