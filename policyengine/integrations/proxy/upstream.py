"""One server behind the proxy: its connection, its tool list and calls to it."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from policyengine._text import printable
from policyengine.audit import warn
from policyengine.errors import ToolError
from policyengine.filtering.masking import masked
from policyengine.integrations.proxy.compat import Compatibility, definitions, tool_result
from policyengine.integrations.proxy.messages import UNREADABLE
from policyengine.integrations.proxy.remote import HttpFailure
from policyengine.integrations.proxy.running import mark_started
from policyengine.integrations.proxy.toolfilter import ToolFilter
from policyengine.integrations.proxy.transports import RemoteServer, field, transport, watched
from policyengine.settings import Settings

Json = dict[str, Any]

# The calling client's progress callback, if it asked for progress.
PROGRESS: ContextVar[ProgressFnT | None] = ContextVar("progress", default=None)

# Seconds of exponential backoff between attempts to reconnect.
MIN_BACKOFF = 0.25
MAX_BACKOFF = 30.0
# Seconds that a call waits for a server to come back. Sized for a restart; after it the call fails, having run nothing.
RECONNECT_WAIT = 3.0
# Seconds between listings. The minimum throttles a noisy server; the maximum finds one that hangs or changes silently.
MIN_LIST_INTERVAL = 0.1
MAX_LIST_INTERVAL = 60.0
# Seconds of exponential backoff while a server answers a call with only a `requestState`.
MIN_POLL = 0.05
MAX_POLL = 1.0
# Sized for the largest public catalogs at a few tools a page. A longer list is cut, with a warning.
MAX_PAGES = 1000
MAX_TOOLS = 20_000
# Distinct warnings that are remembered, so that each listing or retry does not repeat them.
MAX_WARNINGS = 1000


class NoAnswer(Exception):
    """The call may have reached the server, and no usable result came back."""


class _SessionRefused(ToolError):
    """The server refused a call, perhaps because it has restarted and no longer knows the session."""


class Upstream:
    """Keeps a server connected and its tool list current. `on_change` is called when either changes."""

    def __init__(self, settings: Settings, name: str, on_change: Callable[[], None]) -> None:
        self.name = name
        self.tools: list[Json] = []  # as last listed; kept while the server is down, so that tools[] is stable
        self.problem: str | None = "it has not answered yet"  # None while it is up
        self.tried = anyio.Event()  # set when the first attempt to connect is over
        self._server = transport(settings, name)
        self._filter = ToolFilter(name, field(settings, name, "includeTools"), field(settings, name, "excludeTools"))
        self._connect_timeout = settings.proxy.connect_timeout.total_seconds()
        self._call_timeout = settings.proxy.call_timeout.total_seconds()
        self._on_change = on_change
        self._client: Client | None = None
        self._up = anyio.Event()
        self._stale = anyio.Event()  # set to ask for a listing
        self._checked = anyio.Event()  # set, and replaced, when a listing succeeds or the server goes down
        self._backoff = MIN_BACKOFF
        self._running = 0
        self._call_timed_out = False  # since the last listing
        self._warned: set[str] = set()

    async def keep_connected(self) -> None:
        """Connect, and reconnect with backoff, until cancelled."""
        while True:
            began = anyio.current_time()
            try:
                await self._connect()
            except Exception as error:
                self._mark_down(error)
            if anyio.current_time() - began > MAX_BACKOFF:
                self._backoff = MIN_BACKOFF
            await anyio.sleep(self._backoff)
            self._backoff = min(self._backoff * 2, MAX_BACKOFF)

    def refresh(self) -> None:
        """Ask for a new listing. This never waits, so a change in the middle of a call cannot deadlock."""
        self._stale.set()

    async def call(self, tool: str, /, **arguments: Any) -> Json:
        """Call a tool. Raises `ToolError` only if the call certainly did not run, and `NoAnswer` if it may have."""
        mark_started()
        client = await self._connected_client()
        tools = self.tools
        try:
            return await self._call(client, tool, arguments)
        except _SessionRefused:
            with anyio.move_on_after(RECONNECT_WAIT):
                await self._checked.wait()
            if self._client is client:  # the session still works, so the refusal was of this call
                raise
            with suppress(ToolError):
                await self._connected_client()
            if self._client is None or self.tools != tools:  # the policy checked the call against the old definitions
                raise
            return await self._call(self._client, tool, arguments)

    async def _call(self, client: Client, tool: str, arguments: Json) -> Json:
        """Send a call, and repeat it with the server's `requestState` for as long as the server asks."""
        state = None
        pause = MIN_POLL
        self._running += 1
        try:
            # The SDK's own timeout does not cover a server that has stopped reading.
            with anyio.fail_after(self._call_timeout):
                while True:
                    result = await client.session.call_tool(
                        tool,
                        arguments,
                        progress_callback=PROGRESS.get(),
                        request_state=state,
                        allow_input_required=True,
                    )
                    if isinstance(result, types.CallToolResult):
                        return tool_result(result)
                    if result.input_requests or result.request_state is None:
                        return self._error_result("asked the client for input, which the proxy does not relay.")
                    state = result.request_state
                    await anyio.sleep(pause)
                    pause = min(pause * 2, MAX_POLL)
        except TimeoutError:
            self._call_timed_out = True
            self.refresh()
            raise NoAnswer(f"The server `{self.name}` gave no answer in {self._call_timeout:g} seconds.") from None
        except MCPError as error:
            if failure := self._failure(error, started=state is not None):
                raise failure from None
            return self._error_result(f"answered with error {error.code}: {error.message}")
        except ValueError:
            raise NoAnswer(f"The server `{self.name}` sent a result that is not valid MCP.") from None
        finally:
            self._running -= 1

    def _failure(self, error: MCPError, started: bool) -> Exception | None:
        """Return the exception for a call that failed in transport, or None for the server's own error response.

        Once an earlier round of the call has `started` it, no refusal proves that nothing ran.
        """
        if isinstance(error, ConnectionClosedError):
            self.refresh()
            if _never_arrived(error) and not started:
                return self._unavailable()
            return NoAnswer(f"The connection to the server `{self.name}` was lost.")
        if error.code == UNREADABLE:
            return NoAnswer(f"The server `{self.name}` answered, but {error.message}.")
        http = HttpFailure.of(error)
        if http is None:
            return None
        if http.session_may_be_lost:
            self.refresh()
        if started or not http.is_refusal:
            return NoAnswer(f"The server `{self.name}` answered {http}.")
        refusal = _SessionRefused if http.session_may_be_lost else ToolError
        return refusal(f"The server `{self.name}` refused the call, so nothing was run: {http}.")

    def _error_result(self, problem: str) -> Json:
        return {"content": [{"type": "text", "text": f"The server `{self.name}` {problem}"}], "isError": True}

    async def _connected_client(self) -> Client:
        if self._client is None:
            with anyio.move_on_after(RECONNECT_WAIT):
                await self._up.wait()
        if self._client is None:
            raise self._unavailable()
        return self._client

    def _unavailable(self) -> ToolError:
        return ToolError(f"The server `{self.name}` is unavailable, so nothing was run. Try again later.")

    async def _connect(self) -> None:
        """Run one connection. Some older servers crash on `server/discover`, so they get a second one without it."""
        if isinstance(self._server, RemoteServer) and self._server.sse:  # that transport predates discovery
            await self._run_connection("legacy")
            return
        try:
            await self._run_connection("auto")
        except Exception as error:
            if not _may_be_caused_by_probe(first_error(error)):
                raise
            self._warn("did not connect; trying again without `server/discover`, on which some older servers crash")
            await self._run_connection("legacy")

    async def _run_connection(self, mode: str) -> None:
        """Connect and follow the tool list until the server goes down. Raises if it never came up."""

        def on_end() -> None:
            self._stop_calls()
            self.refresh()

        client = Client(
            watched(self._server.connect(self._warn), on_end),
            mode=mode,
            middleware=[Compatibility()],
            message_handler=self._on_notification,
            validate_tool_results=False,
            cache=None,
        )
        with anyio.fail_after(self._connect_timeout) as connecting:
            async with client, anyio.create_task_group() as tasks:
                self._stale = anyio.Event()
                self._mark_up(client, await self._list(client))
                connecting.deadline = math.inf
                tasks.start_soon(self._subscribe, client)
                try:
                    await self._follow(client)
                except Exception as error:
                    self._mark_down(error)  # now, since stopping a hung process takes seconds
                    tasks.cancel_scope.cancel()

    async def _follow(self, client: Client) -> None:
        """List the tools on request and at intervals. Raises when the server should be reconnected."""
        while True:
            await anyio.sleep(MIN_LIST_INTERVAL)
            with anyio.move_on_after(MAX_LIST_INTERVAL):
                await self._stale.wait()
            self._stale = anyio.Event()
            try:
                with anyio.fail_after(self._connect_timeout):
                    tools = await self._list(client)
                self._mark_up(client, tools)
            except TimeoutError:
                if self._call_timed_out or not self._running:  # otherwise it may just be busy with a long call
                    raise
            except MCPError as error:
                http = HttpFailure.of(error)
                if http and http.session_may_be_lost:
                    self._backoff = MIN_BACKOFF
                if not http or http.status != httpx2.codes.TOO_MANY_REQUESTS:  # a rate limit must not end running calls
                    raise

    async def _list(self, client: Client) -> list[Json]:
        """Return the definitions that pass the entry's filter, sorted by name."""
        tools = {tool["name"]: tool for tool in await self._list_pages(client)}
        selected, warnings = self._filter.select(tools)
        for warning in warnings:
            self._warn(printable(warning))
        return [tools[name] for name in sorted(selected)]

    async def _list_pages(self, client: Client) -> list[Json]:
        listed: list[Json] = []
        cursor = None
        seen: set[str | None] = set()
        while cursor not in seen and len(seen) < MAX_PAGES and len(listed) < MAX_TOOLS:
            seen.add(cursor)
            try:
                page = await client.list_tools(cursor=cursor)
            except MCPError as error:
                # Some servers with tools do not declare the capability, so every server is asked.
                if error.code == types.METHOD_NOT_FOUND and cursor is None:
                    return []
                raise
            tools, unnamed = definitions(page)
            if unnamed:
                self._warn("lists a tool that has no name; it is left out")
            listed += tools
            cursor = page.next_cursor
            if cursor is None:
                return listed
        self._warn("repeats a cursor or lists too many pages; only the tools before that are used")
        return listed

    async def _subscribe(self, client: Client) -> None:
        """Follow list changes on a server of the stateless revision, which notifies only its subscribers."""
        tools = client.server_capabilities.tools
        while client.protocol_version in MODERN_PROTOCOL_VERSIONS and tools and tools.list_changed:
            with suppress(MCPError, SubscriptionLost):
                async with client.listen(tools_list_changed=True) as changes:
                    self.refresh()  # for a change between the last listing and now
                    async for _ in changes:
                        self.refresh()
            self.refresh()
            await anyio.sleep(RECONNECT_WAIT)

    async def _on_notification(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.refresh()

    def _mark_up(self, client: Client, tools: list[Json]) -> None:
        if self.problem and self.tried.is_set():
            warn(f"the server `{self.name}` is available")
        if self.problem or tools != self.tools:
            self._on_change()
        self._client = client
        self.tools = tools
        self.problem = None
        self._call_timed_out = False
        self._up.set()
        self._finish_check()

    def _mark_down(self, error: BaseException) -> None:
        self._stop_calls()
        if self.problem is None:
            self._warned.clear()
            self._on_change()
        self.problem = _cause(error)
        self._warn(f"is unavailable: {self.problem}")
        self._finish_check()

    def _finish_check(self) -> None:
        self.tried.set()
        self._checked.set()
        self._checked = anyio.Event()

    def _stop_calls(self) -> None:
        """Make new calls wait for the next connection."""
        if self._client:
            self._client = None
            self._up = anyio.Event()

    def _warn(self, problem: str) -> None:
        """Log a problem once, until the server next goes down."""
        if problem in self._warned:
            return
        if len(self._warned) >= MAX_WARNINGS:
            self._warned.clear()
        self._warned.add(problem)
        warn(f"the server `{self.name}` {problem}")


def first_error(error: BaseException) -> BaseException:
    """Return the first exception inside nested exception groups."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _never_arrived(error: BaseException) -> bool:
    """Return whether a request failed to connect. A GET only resumes a stream, so its POST had arrived."""
    cause = error.__cause__
    return isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST"


def _may_be_caused_by_probe(error: BaseException) -> bool:
    """Return whether the server was reached, and then exited, hung or refused the handshake."""
    return isinstance(error, TimeoutError | MCPError) and not _never_arrived(error) and not HttpFailure.of(error)


def _cause(error: BaseException) -> str:
    """Describe why a server is down. Unknown errors are only named: their text may hold a secret URL or header."""
    error = first_error(error)
    if isinstance(error, httpx2.HTTPStatusError):
        return _with_advice(f"HTTP {error.response.status_code}", error.response.status_code)
    if http := HttpFailure.of(error):
        return _with_advice(str(http), http.status)
    match error:
        case TimeoutError():
            return "it did not answer in time (`proxy.connect_timeout`)"
        case OSError(strerror=str(reason), filename=file) if file:
            return f"{reason}: {file}"
        case MCPError(message=message):
            return printable(masked(message)[:200])
    return type(error).__name__


def _with_advice(answer: str, status: int) -> str:
    return f"it answered {answer}" + ("; check its `headers`" if status in (401, 403) else "")
