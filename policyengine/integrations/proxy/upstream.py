"""Keeps one server behind the proxy connected, and its tool list current."""

from __future__ import annotations

import math
from collections.abc import Callable

import anyio
from mcp import MCPError

from policyengine.audit import warn
from policyengine.integrations.proxy.compat import Json
from policyengine.integrations.proxy.connection import Connection
from policyengine.integrations.proxy.discovery import read_tools
from policyengine.integrations.proxy.failures import (
    has_ended,
    is_rate_limit,
    may_be_caused_by_probe,
    session_may_be_lost,
    why_down,
)
from policyengine.integrations.proxy.toolfilter import ToolFilter
from policyengine.integrations.proxy.transports import RemoteServer, field, transport
from policyengine.settings import Settings

# Seconds of exponential backoff between attempts to reconnect.
MIN_BACKOFF = 0.25
MAX_BACKOFF = 30.0
# Seconds of backoff that remain if a call is waiting for the server.
URGENT_BACKOFF = 1.0
# Seconds that a call waits for a server to come back. Sized for a restart; after it the call fails, having run nothing.
RECONNECT_WAIT = 3.0
# Seconds between listings. The minimum throttles a noisy server; the maximum finds one that hangs or changes silently.
MIN_LIST_INTERVAL = 0.1
MAX_LIST_INTERVAL = 60.0
# Distinct warnings that are remembered, so that each listing or retry does not repeat them.
MAX_WARNINGS = 1000


class Upstream:
    """One server. `on_change` is called when it goes up or down, and when its tools change."""

    def __init__(self, settings: Settings, name: str, on_change: Callable[[], None]) -> None:
        self.name = name
        self.tools: list[Json] = []  # as last listed; kept while the server is down, so that tools[] is stable
        self.problem: str | None = "it has not answered yet"  # None while it is up
        self.tried = anyio.Event()  # set when the first attempt to connect is over
        self.call_timeout = settings.proxy.call_timeout.total_seconds()
        self._server = transport(settings, name)
        self._filter = ToolFilter(name, field(settings, name, "includeTools"), field(settings, name, "excludeTools"))
        self._connect_timeout = settings.proxy.connect_timeout.total_seconds()
        self._on_change = on_change
        self._connection: Connection | None = None
        self._up = anyio.Event()
        self._stale = anyio.Event()  # set to ask for a listing
        self._checked = anyio.Event()  # set, and replaced, when a listing succeeds or the server goes down
        self._wanted = anyio.Event()  # set when a call waits for the server
        self._backoff = MIN_BACKOFF
        self._skips_probe = False  # it last came up without `server/discover`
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
            with anyio.move_on_after(self._backoff):
                await anyio.sleep(URGENT_BACKOFF)
                await self._wanted.wait()
            self._wanted = anyio.Event()
            self._backoff = min(self._backoff * 2, MAX_BACKOFF)

    def refresh(self) -> None:
        """Ask for a new listing. This never waits, so a change in the middle of a call cannot deadlock."""
        self._stale.set()

    def suspect_hang(self) -> None:
        """Check on the server after a call has timed out. It is restarted unless it answers."""
        self._call_timed_out = True
        self.refresh()

    async def next_check(self) -> None:
        """Wait a short time for the next listing to succeed, or for the server to go down."""
        with anyio.move_on_after(RECONNECT_WAIT):
            await self._checked.wait()

    async def connection(self) -> Connection | None:
        """Return the connection, or None if the server is down and does not come back in a short time."""
        if self._connection is None:
            self._wanted.set()
            with anyio.move_on_after(RECONNECT_WAIT):
                await self._up.wait()
        return self._connection

    async def _connect(self) -> None:
        """Run one connection. Some older servers crash on `server/discover`, so they get a second one without it."""
        is_sse = isinstance(self._server, RemoteServer) and self._server.sse  # that transport predates discovery
        if not (is_sse or self._skips_probe):
            try:
                await self._run_connection(probe=True)
                return
            except Exception as error:
                if not may_be_caused_by_probe(error):
                    raise
            self._warn("did not connect; trying again without `server/discover`, on which some older servers crash")
        self._skips_probe = False  # if this fails, the server may have been upgraded
        await self._run_connection(probe=False)
        self._skips_probe = True

    async def _run_connection(self, *, probe: bool) -> None:
        """Connect and follow the tool list until the server goes down. Raises if it never came up."""

        def on_end() -> None:
            self._stop_calls()
            self.refresh()

        connection = Connection(self.refresh, on_end, one_stream=self._server.one_stream)
        with anyio.fail_after(self._connect_timeout) as connecting:
            async with connection.open(self._server.connect(self._warn), probe=probe):
                self._stale = anyio.Event()
                await self._list(connection)
                connecting.deadline = math.inf
                try:
                    await self._follow(connection)
                except Exception as error:
                    self._mark_down(error)  # now, since stopping a hung process takes seconds

    async def _follow(self, connection: Connection) -> None:
        """List the tools on request and at intervals. Raises when the server should be reconnected."""
        spared: set[int] | None = None  # the calls that were running when listings began to fail
        while True:
            await anyio.sleep(MIN_LIST_INTERVAL)
            with anyio.move_on_after(MAX_LIST_INTERVAL):
                await self._stale.wait()
            self._stale = anyio.Event()
            try:
                with anyio.fail_after(self._connect_timeout):
                    await self._list(connection)
                spared = None
            except TimeoutError:
                if self._call_timed_out or not connection.running:  # otherwise a long call may be holding it up
                    raise
            except MCPError as error:
                if session_may_be_lost(error):
                    self._backoff = MIN_BACKOFF
                    raise
                if is_rate_limit(error):
                    continue
                if spared is None:
                    spared = connection.running
                if has_ended(error) or not spared & connection.running:  # reconnecting would end those calls
                    raise

    async def _list(self, connection: Connection) -> None:
        self._mark_up(connection, await read_tools(connection, self._filter, self._warn))

    def _mark_up(self, connection: Connection, tools: list[Json]) -> None:
        if self.problem and self.tried.is_set():
            warn(f"the server `{self.name}` is available")
        if self.problem or tools != self.tools:
            self._on_change()
        self._connection = connection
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
        self.problem = why_down(error)
        self._warn(f"is unavailable: {self.problem}")
        self._finish_check()

    def _finish_check(self) -> None:
        self.tried.set()
        self._checked.set()
        self._checked = anyio.Event()

    def _stop_calls(self) -> None:
        """Make new calls wait for the next connection."""
        if self._connection:
            self._connection = None
            self._up = anyio.Event()

    def _warn(self, problem: str) -> None:
        """Log a problem once, until the server next goes down."""
        if problem in self._warned:
            return
        if len(self._warned) >= MAX_WARNINGS:
            self._warned.clear()
        self._warned.add(problem)
        warn(f"the server `{self.name}` {problem}")
