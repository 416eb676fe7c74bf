"""One connection to a server: the handshake, and requests in either protocol revision.

Requests go to the SDK's dispatcher as plain JSON. Its typed client validates a whole response strictly, so one odd
tool would cost every tool of its server, and one odd field a whole result.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import anyio
from mcp import ClientSession, MCPError, types
from mcp.client.subscriptions import SubscriptionLost, listen
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions, ProgressFnT, coerce_request_id
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp.shared.message import SessionMessage
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from policyengine.fleet.report import release
from policyengine.integrations.proxy.compat import Json, lenient_handshake
from policyengine.integrations.proxy.messages import UNREADABLE, excerpt

# Seconds to wait for `server/discover` before trying the handshake too. The SDK's 10 would outlast `startup_wait`.
PROBE_TIMEOUT = 2.0
# Seconds that a call still waits after a reply that may be its own, in case that was a line of the server's log.
MALFORMED_GRACE = 1.0
# Seconds before a subscription that has ended is opened again.
RESUBSCRIBE_AFTER = 3.0
# Above the ids that the SDK gives its own requests, and unlike those in other JSON-RPC that a server may log.
_FIRST_CALL_ID = 1_000_001


@dataclass
class _Call:
    scope: anyio.CancelScope
    problem: str | None = None  # with the malformed reply that cut its time short


class Connection:
    """Calls `on_change` when the server says that its tools have changed, and `on_end` when its messages end.

    With `one_stream`, all responses arrive on the same stream, so only its id says which request each one answers.
    """

    _dispatcher: JSONRPCDispatcher[Any]
    _session: ClientSession

    def __init__(self, on_change: Callable[[], None], on_end: Callable[[], None], *, one_stream: bool) -> None:
        self._on_change = on_change
        self._on_end = on_end
        self._info = types.Implementation(name="policyengine", version=release())
        self._envelope: Json = {}  # each request's `_meta`, in the stateless revision
        self._header_names: dict[str, dict[tuple[str, ...], str]] = {}  # by tool, for arguments sent as headers too
        self._next_id = _FIRST_CALL_ID
        self._calls: dict[int, _Call] = {}
        self._may_guess = one_stream  # that a response with no id, or a wrong one, answers the only call

    @property
    def running(self) -> set[int]:
        """The ids of the calls that are waiting for their results."""
        return set(self._calls)

    @asynccontextmanager
    async def open(self, transport: AbstractAsyncContextManager[Any], *, probe: bool) -> AsyncIterator[None]:
        """Connect for the length of a block. Without `probe`, the server is not asked for the stateless revision."""
        async with transport as (read, write):
            messages: Any = _WatchedStream(read, self._on_message, self._on_end)
            self._dispatcher = JSONRPCDispatcher(messages, write)
            self._session = ClientSession(
                dispatcher=self._dispatcher,
                client_info=self._info,
                middleware=[lenient_handshake],
                message_handler=self._on_notification,
            )
            async with self._session, anyio.create_task_group() as tasks:
                await self._negotiate(probe)
                if self._session.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    self._envelope = {
                        types.PROTOCOL_VERSION_META_KEY: self._session.protocol_version,
                        types.CLIENT_INFO_META_KEY: self._info.model_dump(exclude_none=True),
                        types.CLIENT_CAPABILITIES_META_KEY: {},
                    }
                    tasks.start_soon(self._subscribe)
                yield
                tasks.cancel_scope.cancel()

    async def list_page(self, cursor: str | None) -> Json:
        """Return one `tools/list` result, unchecked."""
        return await self._request("tools/list", {} if cursor is None else {"cursor": cursor}, {}, {})

    def adopt(self, tool: Json) -> str | None:
        """Note which of a tool's arguments go in headers too. Returns why the tool must be left out, if it must."""
        if not self._envelope:
            return None
        schema = tool.get("inputSchema")
        problem = inbound.find_invalid_x_mcp_header(schema)
        if problem is None:
            self._header_names[tool["name"]] = inbound.x_mcp_header_map(schema)
        return problem

    async def call(self, params: Json, deadline: float, on_progress: ProgressFnT | None) -> Json:
        """Return one `tools/call` result, unchecked. Raises `MCPError`, or `TimeoutError` at the deadline."""
        request_id = self._next_id
        self._next_id += 1
        options: CallOptions = {"request_id": request_id}
        if on_progress:
            options["on_progress"] = on_progress
        # The SDK's own timeout does not cover a server that has stopped reading.
        call = self._calls[request_id] = _Call(anyio.CancelScope(deadline=deadline))
        with call.scope:
            try:
                return await self._request("tools/call", params, self._call_headers(params), options)
            except anyio.get_cancelled_exc_class():
                if call.problem is None:  # the server may yet answer this call, or its cancellation
                    self._may_guess = False
                raise
            finally:
                del self._calls[request_id]
        raise MCPError(UNREADABLE, call.problem) if call.problem else TimeoutError()

    def _call_headers(self, params: Json) -> dict[str, str]:
        if not self._envelope:
            return {}
        headers = inbound.mcp_param_headers(self._header_names.get(params["name"], {}), params["arguments"])
        return headers | {inbound.MCP_NAME_HEADER: inbound.encode_header_value(params["name"])}

    async def _request(self, method: str, params: Json, headers: dict[str, str], options: CallOptions) -> Json:
        headers[inbound.MCP_PROTOCOL_VERSION_HEADER] = str(self._session.protocol_version)
        if self._envelope:
            headers[inbound.MCP_METHOD_HEADER] = method
            params = params | {"_meta": self._envelope}
        options["headers"] = headers
        return await self._dispatcher.send_raw_request(method, params, options)

    async def _negotiate(self, probe: bool) -> None:
        if probe and await self._discover():
            return
        try:
            await self._session.initialize()
        except MCPError as error:
            if not probe or error.code != types.UNSUPPORTED_PROTOCOL_VERSION:
                raise
            await self._session.discover()  # a slow starter took the probe after all, and now refuses the handshake

    async def _discover(self) -> bool:
        """Return whether the server has agreed to the stateless revision. A network error is raised."""
        with anyio.move_on_after(PROBE_TIMEOUT):
            try:
                await self._session.discover()
                return True
            except (MCPError, ValueError, RuntimeError) as error:  # refused, malformed, or only older revisions
                if isinstance(error, ConnectionClosedError) and error.__cause__:
                    raise
        return False

    async def _subscribe(self) -> None:
        """Follow list changes in the stateless revision, in which a server notifies only its subscribers."""
        capabilities = self._session.server_capabilities
        while capabilities and capabilities.tools and capabilities.tools.list_changed:
            with suppress(MCPError, SubscriptionLost):
                async with listen(self._session, tools_list_changed=True) as changes:
                    self._on_change()  # for a change between the last listing and now
                    async for _ in changes:
                        self._on_change()
            self._on_change()
            await anyio.sleep(RESUBSCRIBE_AFTER)

    async def _on_notification(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_change()

    def _on_message(self, message: types.JSONRPCMessage) -> None:
        """Cut short the call that a stray response probably answers: the one it hints at, or the only one."""
        if isinstance(message, types.JSONRPCResponse):
            if "content" in message.result and not self._was_called(message.id):  # only a tool's result has content
                self._cut_short(self._only_call(), "its response does not have the request's id")
        elif isinstance(message, types.JSONRPCError) and message.id is None:
            error = message.error
            if error.code != UNREADABLE:
                self._cut_short(self._only_call(), f"its error has no id ({excerpt(error.message)})")
            elif isinstance(error.data, int):
                self._cut_short(self._calls.get(error.data), error.message)
            else:
                self._cut_short(self._only_call(), error.message)

    def _was_called(self, request_id: types.RequestId) -> bool:
        number = coerce_request_id(request_id)
        return isinstance(number, int) and _FIRST_CALL_ID <= number < self._next_id

    def _only_call(self) -> _Call | None:
        return next(iter(self._calls.values())) if len(self._calls) == 1 and self._may_guess else None

    def _cut_short(self, call: _Call | None, problem: str) -> None:
        if call:
            call.problem = problem
            call.scope.deadline = min(call.scope.deadline, anyio.current_time() + MALFORMED_GRACE)


@dataclass
class _WatchedStream:
    """A transport's read stream, observed. The SDK reports neither a stray response nor that the server has gone."""

    stream: Any
    on_message: Callable[[types.JSONRPCMessage], None]
    on_end: Callable[[], None]

    def __aiter__(self) -> _WatchedStream:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self.stream)
        if isinstance(item, SessionMessage):
            self.on_message(item.message)
        return item

    async def __aenter__(self) -> _WatchedStream:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.on_end()
        await self.stream.aclose()
