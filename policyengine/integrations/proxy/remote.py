"""The SDK's HTTP transports, with each failure's status kept and each message repaired and limited in size."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from typing import Any

import anyio
import httpx2
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import SessionMessage

from policyengine._text import printable
from policyengine.integrations.proxy.failures import HTTP_FAILED, HttpFailure, network_failure
from policyengine.integrations.proxy.framing import MAX_MESSAGE, response_buffer
from policyengine.integrations.proxy.messages import (
    UNREADABLE,
    encode,
    excerpt,
    parse_message,
    unreadable,
)

# The codes with which servers' transports refuse a request, as opposed to errors that a tool's handler may raise.
_TRANSPORT_CODES = {-32000, -32001, types.INVALID_REQUEST}
# Only connecting is timed here: a call has `call_timeout`, and a stream of notifications may rightly be silent.
_TIMEOUT = httpx2.Timeout(None, connect=10)
_MAX_EVENT = MAX_MESSAGE + 2**16  # the message, and the event's other fields


@asynccontextmanager
async def http_transport(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    """Yield the message streams of a streamable HTTP server."""
    async with (
        _Client(headers) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=_MAX_EVENT, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def sse_transport(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    """Yield the message streams of a server that uses the HTTP+SSE transport of 2024.

    The SDK reads no answer from a POST there, so a failed one's error is merged into the event stream's messages.
    """
    merged, messages = anyio.create_memory_object_stream[Any]()

    async def forward(events: Any) -> None:
        with merged, suppress(anyio.BrokenResourceError):
            async for item in events:
                await merged.send(item)

    def client(*_: Any, **__: Any) -> httpx2.AsyncClient:
        return _Client(headers, deliver=merged.send)

    with merged, messages:
        async with (
            sse_client(url, httpx_client_factory=client, max_sse_event_size=_MAX_EVENT) as (read, write),
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(forward, read)
            yield messages, write
            tasks.cancel_scope.cancel()


class _Client(httpx2.AsyncClient):
    """Rewrites responses before the SDK reads them. `deliver` takes errors that cannot go in a POST's response."""

    def __init__(
        self, headers: dict[str, str], deliver: Callable[[SessionMessage], Awaitable[None]] | None = None
    ) -> None:
        unlimited = httpx2.Limits(max_connections=None)  # each running call holds a connection
        super().__init__(headers=headers, timeout=_TIMEOUT, limits=unlimited)
        self._deliver = deliver

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            return await self._send(request, options)
        except httpx2.TransportError as error:
            if self._deliver is None or request.method != "POST":
                raise
            request_id = _request_id(request)
            if request_id is not None:  # over SSE, the SDK sends nothing more once a POST has raised
                reply = types.JSONRPCError(jsonrpc="2.0", id=request_id, error=network_failure(error))
                await self._deliver(SessionMessage(reply))
            return httpx2.Response(202, request=request)

    async def _send(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        original = await super().send(request, **options)
        if original.is_redirect:
            return original
        headers = original.headers.copy()
        for name in ("content-encoding", "content-length"):  # the body is decoded here, and may change
            headers.pop(name, None)
        response = httpx2.Response(original.status_code, headers=headers, stream=_Body(original), request=request)
        if request.method == "POST" and response.is_error:
            return await self._report(request, response)
        return response

    async def _report(self, request: httpx2.Request, response: httpx2.Response) -> httpx2.Response:
        """Replace an error status, which the SDK would discard, with a JSON-RPC error that holds it."""
        request_id = _request_id(request)
        if request_id is None:  # nothing waits for an answer
            await response.aclose()
            return httpx2.Response(202, request=request)
        reply = parse_message(await response.aread())
        if not _is_protocol_error(reply, request_id, response.status_code):
            failure = HttpFailure(
                status=response.status_code,
                retry_after=printable(response.headers.get("retry-after", "")[:40]),
                detail=_detail(reply),
                had_session=MCP_SESSION_ID in request.headers or self._deliver is not None,
            )
            error = types.ErrorData(code=HTTP_FAILED, message=str(failure), data=asdict(failure))
            reply = types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)
        assert reply
        if self._deliver:
            await self._deliver(SessionMessage(reply))
        return httpx2.Response(
            200, headers={"content-type": "application/json"}, content=encode(reply), request=request
        )


def _request_id(request: httpx2.Request) -> types.RequestId | None:
    """Return the id of the JSON-RPC request in an HTTP request's body, if there is one."""
    sent = json.loads(request.content or b"{}")
    return sent.get("id") if "method" in sent else None


def _detail(reply: types.JSONRPCMessage | None) -> str:
    if isinstance(reply, types.JSONRPCError) and reply.error.code != UNREADABLE:
        return excerpt(reply.error.message)
    return ""


def _is_protocol_error(reply: types.JSONRPCMessage | None, request_id: types.RequestId, status: int) -> bool:
    """Return whether the body is the server's own answer. The stateless revision sends those with 400 and 404."""
    if not isinstance(reply, types.JSONRPCError) or status not in (400, 404):
        return False
    if reply.error.code == types.UNSUPPORTED_PROTOCOL_VERSION:
        return True
    return reply.id == request_id and reply.error.code not in _TRANSPORT_CODES


class _Body(httpx2.AsyncByteStream):
    """A response's decoded body, with each message in it repaired and limited in size."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = self._response.aiter_bytes()
        if self._response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            async for part in _repaired_events(chunks):
                yield part
            return
        body = response_buffer()
        async for chunk in chunks:
            body.add(chunk)
        yield encode(self._answer(body.take()))

    def _answer(self, body: bytes) -> types.JSONRPCMessage:
        """Return the message in a whole body. It must answer the request, since nothing else will."""
        message = parse_message(body) or unreadable("is not valid JSON-RPC")
        if isinstance(message, types.JSONRPCError):  # the SDK gives it the request's id
            return message
        if isinstance(message, types.JSONRPCResponse) and str(message.id) == str(_request_id(self._response.request)):
            return message
        return unreadable("does not have the request's id")

    async def aclose(self) -> None:
        await self._response.aclose()


async def _repaired_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Pass an event stream on. An event's data, which may take several lines, is held until the event ends."""
    stream = response_buffer()
    data = response_buffer()
    async for chunk in chunks:
        for line in stream.lines(chunk):
            if line.startswith(b"data:"):
                data.add(line.removeprefix(b"data:") + b"\n")
            elif line:
                yield line + b"\n"
            else:
                yield _data_lines(data.take()) + b"\n"


def _data_lines(data: bytes) -> bytes:
    message = parse_message(data)
    lines = [encode(message)] if message else data.splitlines()
    return b"".join(b"data:" + line + b"\n" for line in lines)
