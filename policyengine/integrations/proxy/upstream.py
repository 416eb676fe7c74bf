"""One server behind the proxy: kept connected, listed whenever it changes, and called."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp.types.methods import validate_server_result
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from policyengine._text import printable
from policyengine.audit import masked, warn
from policyengine.errors import ToolError
from policyengine.integrations.proxy.running import mark_started
from policyengine.integrations.proxy.transports import transport, watched
from policyengine.settings import Settings

PROGRESS: ContextVar[ProgressFnT | None] = ContextVar("progress", default=None)  # the calling client's, if it asked

# Seconds between attempts to reconnect: the first, and the most that doubling reaches.
FIRST_RETRY, LAST_RETRY = 0.25, 30.0
# Seconds that a call waits for a server to come back. Sized for a restart; past it the call fails, having run nothing.
PATIENCE = 3.0
# Seconds between listings. The longest finds a server that hangs or changes in silence; the shortest tames a noisy one.
SHORTEST_GAP, LONGEST_GAP = 0.1, 60.0
# Sized for the largest public catalogs at a few tools a page. A list that goes on past either is cut, with a warning.
MAX_PAGES, MAX_TOOLS = 1000, 20_000


class NoAnswer(Exception):
    """The call may have reached the server, and no result came back."""


class Upstream:
    def __init__(self, settings: Settings, name: str, on_change: Callable[[], None]) -> None:
        self.name = name
        self.tools: list[dict[str, Any]] = []  # as last listed: kept while it is down, so that tools[] holds still
        self.problem: str | None = "it has not answered yet"  # None while it is up
        self.tried = anyio.Event()  # the first attempt to connect is over
        self._entry, self._limits = settings.mcpServers[name], settings.proxy
        self._connect, self._on_change = transport(settings, name), on_change
        self._client: Client | None = None
        self._up, self._stale = anyio.Event(), anyio.Event()
        self._running = 0
        self._suspect = False  # a call has timed out since the last listing
        self._warned: deque[str] = deque(maxlen=4)

    async def keep_connected(self) -> None:
        pause = FIRST_RETRY
        while True:
            began = anyio.current_time()
            try:
                await self._stay_connected()
            except Exception as error:
                self._went_down(error)
            pause = FIRST_RETRY if anyio.current_time() - began > LAST_RETRY else pause
            await anyio.sleep(pause)
            pause = min(pause * 2, LAST_RETRY)

    def refresh(self) -> None:
        """List again soon. Whoever asks never waits for it, so a change in the middle of a call cannot deadlock."""
        self._stale.set()

    async def call(self, tool: str, /, **arguments: Any) -> dict[str, Any]:
        """Raises `ToolError` only where the call certainly did not run, and `NoAnswer` where it may have."""
        mark_started()
        client = self._client or await self._reconnected()
        seconds = self._limits.call_timeout.total_seconds()
        self._running += 1
        try:
            with anyio.fail_after(seconds):  # the SDK's own timeout does not cover a server that has stopped reading
                result = await client.session.call_tool(
                    tool, arguments, progress_callback=PROGRESS.get(), allow_input_required=True
                )
        except TimeoutError:
            self._suspect = True
            self.refresh()
            raise NoAnswer(f"The server `{self.name}` gave no answer in {seconds:g} seconds.") from None
        except (ConnectionClosedError, SessionNotFoundError) as error:
            self.refresh()
            if _never_arrived(error):
                raise self._unavailable() from None
            raise NoAnswer(f"The connection to the server `{self.name}` was lost.") from None
        except MCPError as error:
            return _error(f"The server `{self.name}` answered with error {error.code}: {error.message}")
        except ValueError:
            raise NoAnswer(f"The server `{self.name}` sent a result that is not valid MCP.") from None
        finally:
            self._running -= 1
        if isinstance(result, types.InputRequiredResult):
            return _error(f"The server `{self.name}` asked the client for input, which the proxy does not relay.")
        return _as_json(result)

    async def _reconnected(self) -> Client:
        with anyio.move_on_after(PATIENCE):
            await self._up.wait()
        if self._client is None:
            raise self._unavailable()
        return self._client

    def _unavailable(self) -> ToolError:
        return ToolError(f"The server `{self.name}` is unavailable, so nothing was run. Try again later.")

    async def _stay_connected(self) -> None:
        def ended() -> None:
            self._withdraw()
            self.refresh()

        connection = watched(self._connect, self._sift, ended)
        client = Client(connection, message_handler=self._notice, validate_tool_results=False, cache=None)
        with anyio.fail_after(self._limits.connect_timeout.total_seconds()) as starting:
            async with client, anyio.create_task_group() as tasks:
                starting.deadline = float("inf")
                tasks.start_soon(self._listen, client)
                try:
                    await self._follow(client)
                except Exception as error:
                    self._went_down(error)  # now, since stopping a hung process takes seconds
                    tasks.cancel_scope.cancel()

    async def _follow(self, client: Client) -> None:
        while True:
            self._stale = anyio.Event()
            try:
                with anyio.fail_after(self._limits.connect_timeout.total_seconds()):
                    tools = await self._list(client)
                self._came_up(client, tools)
            except TimeoutError:
                if self._suspect or not self._running:  # else it may just be busy with a long call
                    raise
            await anyio.sleep(SHORTEST_GAP)
            with anyio.move_on_after(LONGEST_GAP):
                await self._stale.wait()

    async def _list(self, client: Client) -> list[dict[str, Any]]:
        if client.server_capabilities.tools is None:
            return []
        tools: dict[str, types.Tool] = {}
        cursor, seen = None, set[str | None]()
        while cursor not in seen and len(seen) < MAX_PAGES and len(tools) < MAX_TOOLS:
            seen.add(cursor)
            page = await client.list_tools(cursor=cursor)
            tools |= {tool.name: tool for tool in page.tools}
            if (cursor := page.next_cursor) is None:
                break
        else:
            self._warn("repeats a cursor or lists without end; the tools that came before that are used")
        wanted = tools.keys() if "*" in self._entry.includeTools else tools.keys() & self._entry.includeTools
        names = sorted(wanted - set(self._entry.excludeTools))
        return [tools[name].model_dump(mode="json", by_alias=True, exclude_none=True) for name in names]

    def _sift(self, item: Any) -> None:
        """The SDK refuses a whole page for one malformed tool."""
        match item:
            case SessionMessage(message=types.JSONRPCResponse(result={"tools": list(tools)} as page)):
                page["tools"] = [tool for tool in tools if _is_tool(tool)]
                if len(page["tools"]) < len(tools):
                    self._warn("lists tools that are not valid MCP, which are left out")

    async def _listen(self, client: Client) -> None:
        """A server of the stateless era tells only its subscribers of changes."""
        tools = client.server_capabilities.tools
        while client.protocol_version in MODERN_PROTOCOL_VERSIONS and tools and tools.list_changed:
            with suppress(MCPError, SubscriptionLost):
                async with client.listen(tools_list_changed=True) as changes:
                    self.refresh()  # for a change between the last listing and now
                    async for _ in changes:
                        self.refresh()
            self.refresh()
            await anyio.sleep(PATIENCE)

    async def _notice(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.refresh()

    def _came_up(self, client: Client, tools: list[dict[str, Any]]) -> None:
        if self.problem and self.tried.is_set():
            self._warned.clear()
            warn(f"the server `{self.name}` is available")
        if self.problem or tools != self.tools:
            self._on_change()
        self._client, self.tools, self.problem, self._suspect = client, tools, None, False
        self._up.set()
        self.tried.set()

    def _went_down(self, error: BaseException) -> None:
        self._withdraw()
        if self.problem is None:
            self._on_change()
        self.problem = _cause(error)
        self._warn(f"is unavailable: {self.problem}")
        self.tried.set()

    def _withdraw(self) -> None:
        if self._client:
            self._client, self._up = None, anyio.Event()

    def _warn(self, trouble: str) -> None:
        """Each listing and each retry meets the same few troubles."""
        if trouble not in self._warned:
            self._warned.append(trouble)
            warn(f"the server `{self.name}` {trouble}")


def _error(text: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": text}], "isError": True}


def first_error(error: BaseException) -> BaseException:
    """Task groups wrap what they raise, once for each level."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _is_tool(definition: Any) -> bool:
    page = {"tools": [definition], "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    try:
        validate_server_result("tools/list", MODERN_PROTOCOL_VERSIONS[-1], page)
    except ValueError:
        return False
    return True


def _as_json(result: types.CallToolResult) -> dict[str, Any]:
    """The result less what describes the hop that it came over."""
    fields = result.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"result_type"})
    fields.get("_meta", {}).pop(types.SERVER_INFO_META_KEY, None)
    return fields


def _never_arrived(error: MCPError) -> bool:
    """A failed GET is the attempt to resume a stream, by when the POST had arrived."""
    cause = error.__cause__
    unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST"
    return unsent or isinstance(error, SessionNotFoundError)


def _cause(error: BaseException) -> str:
    """Other errors' texts may hold a URL or a header, and so a secret."""
    match first_error(error):
        case TimeoutError():
            return "it did not answer in time (`proxy.connect_timeout`)"
        case OSError(strerror=str(reason), filename=file) if file:
            return f"{reason}: {file}"
        case MCPError(message=message):
            return printable(masked(message[:200]))
        case other:
            return type(other).__name__
