"""The API's four operations, and the table from which its routes and its OpenAPI document are both made."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from policyengine import Outcome
from policyengine.errors import SessionError, StoreError
from policyengine.integrations.api.bodies import (
    CallRequest,
    CallResponse,
    DecideRequest,
    DecideResponse,
    FinishRequest,
    ToolsRequest,
    ToolsResponse,
)
from policyengine.integrations.api.errors import Refusal
from policyengine.integrations.api.sessions import Sessions


async def tools(sessions: Sessions, host: str, body: ToolsRequest) -> ToolsResponse:
    """List the tools to send to the model."""
    session = await sessions.open(host, body.session)
    return ToolsResponse(await session.atools(body.format, body.deferral))


async def decide(sessions: Sessions, host: str, body: DecideRequest) -> DecideResponse:
    """Judge a call as a dry run, which reserves and logs nothing."""
    session = await sessions.for_dry_run(host, body.session)
    decision = await session.adecide(body.tool, body.args)
    _require_store(decision.rule, decision.message)
    return DecideResponse(*decision)


async def begin(sessions: Sessions, host: str, body: CallRequest) -> CallResponse:
    """Admit a call that the host will run, answer a search, or resume a call by its ticket."""
    session = await sessions.open(host, body.session)
    outcome = await session.abegin(body.tool, body.args, ticket=body.ticket, timeout=body.timeout)
    if outcome.errored:
        _require_store(outcome.rule, outcome.message)
    return _response(outcome)


async def finish(sessions: Sessions, host: str, body: FinishRequest, call: str) -> CallResponse:
    """Report how a started call ended, and get what the model may read."""
    # The call keeps the request that it began in. A late report must not make that one current again.
    session = await sessions.open(host, body.session, join_request=False)
    try:
        outcome = await session.afinish(
            call, result=body.reported_result, error=body.error, nothing_happened=body.nothing_happened
        )
    except SessionError:
        message = "This session has no such call. Use the `call` that /v1/calls gave, with the same token and session."
        raise Refusal("unknown_call", message) from None
    if not outcome.recorded:
        raise StoreError("the outcome is not recorded yet")
    return _response(outcome)


def _require_store(rule: str | None, message: str) -> None:
    """Raise `StoreError` for a denial by an outage. It is no verdict: a call with this ticket may already have run."""
    if rule == "store":
        raise StoreError(message)


def _response(outcome: Outcome) -> CallResponse:
    return CallResponse(
        status=outcome.status,
        call=outcome.call,
        tool=outcome.tool,
        args=outcome.args,
        approval=outcome.approval,
        rule=outcome.rule,
        text=outcome.text,
        result=outcome.data,
        references=outcome.references,
    )


class Operation(NamedTuple):
    """One POST route. `run` also takes the path's parameters, by name."""

    path: str
    run: Callable[..., Awaitable[Any]]
    request: type
    response: type


# Routes are tried in order, so the one that is cheapest to answer comes first.
OPERATIONS = (
    Operation("/v1/decide", decide, DecideRequest, DecideResponse),
    Operation("/v1/calls", begin, CallRequest, CallResponse),
    Operation("/v1/calls/{call}/finish", finish, FinishRequest, CallResponse),
    Operation("/v1/tools", tools, ToolsRequest, ToolsResponse),
)
