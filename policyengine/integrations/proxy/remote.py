"""The SDK's HTTP transports, with each failure's status kept and each message repaired and limited in size."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

import anyio
import httpx2
from mcp import MCPError, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import SessionMessage

from policyengine._text import printable
from policyengine.filtering.masking import masked
from policyengine.integrations.proxy.messages import MAX_MESSAGE, MessageBuffer, encode, parse_message, repaired

# The code of an error that the proxy puts in the place of an HTTP failure. Its data is an `HttpFailure`.
_HTTP_FAILED = -39002
# Statuses that refuse a request before it is handled. A gateway may send 408, 409 or any 5xx after it has been.
_REFUSALS = {400, 401, 402, 403, 404, 405, 406, 407, 410, 411, 413, 414, 415, 421, 426, 428, 429, 431}
# The specification says 404 for a session that the server does not know. Many servers answer 400 or 401.
_UNKNOWN_SESSION = {400, 401, 404, 410}
# The codes with which servers' transports refuse a request, as opposed to errors that a tool's handler may raise.
_TRANSPORT_CODES = {-32000, -32001, types.INVALID_REQUEST}
# Only connecting is timed here: a call has `call_timeout`, and a stream of notifications may rightly be silent.
_TIMEOUT = httpx2.Timeout(None, connect=10)
_MAX_EVENT = MAX_MESSAGE + 2**16  # the message, and the event's other fields


@dataclass(frozen=True)
class HttpFailure:
    """An HTTP error status in answer to a request."""

    status: int
    retry_after: str
    detail: str  # the message of any JSON-RPC error in the body
    had_session: bool

    @classmethod
    def of(cls, error: BaseException) -> HttpFailure | None:
        """Return the failure that an SDK error stands for, if any."""
        if isinstance(error, MCPError) and error.code == _HTTP_FAILED:
            with suppress(TypeError):  # a server that uses the same code
                return cls(**error.data)
        return None

    @property
    def is_refusal(self) -> bool:
        """Whether the server certainly did not handle the request."""
        return self.status in _REFUSALS

    @property
    def session_may_be_lost(self) -> bool:
        return self.had_session and self.status in _UNKNOWN_SESSION

    def __str__(self) -> str:
        text = f"HTTP {self.status} {httpx2.codes.get_reason_phrase(self.status)}".strip()
        if self.retry_after:
            text += f", Retry-After: {self.retry_after}"
        return f"{text} ({self.detail})" if self.detail else text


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
        sent = json.loads(request.content)
        if "id" not in sent or "method" not in sent:  # nothing waits for an answer
            await response.aclose()
            return httpx2.Response(202, request=request)
        reply = parse_message(await response.aread())
        if not _is_protocol_error(reply, sent, response.status_code):
            failure = HttpFailure(
                status=response.status_code,
                retry_after=printable(response.headers.get("retry-after", "")[:40]),
                detail=printable(masked(reply.error.message)[:200]) if isinstance(reply, types.JSONRPCError) else "",
                had_session=MCP_SESSION_ID in request.headers or self._deliver is not None,
            )
            error = types.ErrorData(code=_HTTP_FAILED, message=str(failure), data=asdict(failure))
            reply = types.JSONRPCError(jsonrpc="2.0", id=sent["id"], error=error)
        assert reply
        if self._deliver:
            await self._deliver(SessionMessage(reply))
        return httpx2.Response(
            200, headers={"content-type": "application/json"}, content=encode(reply), request=request
        )


def _is_protocol_error(reply: types.JSONRPCMessage | None, sent: dict[str, Any], status: int) -> bool:
    """Return whether the body is the server's own answer. The stateless revision sends those with 400 and 404."""
    if not isinstance(reply, types.JSONRPCError) or status not in (400, 404):
        return False
    if reply.error.code == types.UNSUPPORTED_PROTOCOL_VERSION:
        return True
    return reply.id == sent["id"] and reply.error.code not in _TRANSPORT_CODES


class _Body(httpx2.AsyncByteStream):
    """A response's decoded body, with each message in it repaired and limited in size."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        buffer = MessageBuffer()
        is_event_stream = self._response.headers.get("content-type", "").lower().startswith("text/event-stream")
        async for chunk in self._response.aiter_bytes():
            if is_event_stream:
                yield b"".join(map(_repaired_line, buffer.lines(chunk)))
            else:
                buffer.add(chunk)
        rest = buffer.take()
        yield _repaired_line(rest) if is_event_stream else repaired(rest)

    async def aclose(self) -> None:
        await self._response.aclose()


def _repaired_line(line: bytes) -> bytes:
    if not line.startswith(b"data:"):
        return line
    text = line.rstrip(b"\r\n")
    return b"data:" + repaired(text.removeprefix(b"data:")) + line[len(text) :]
