"""From an `mcpServers` entry to a way of reaching that server."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from policyengine.audit import warn
from policyengine.settings import Settings
from policyengine.settings.proxy import expanded

Connect = Callable[[], AbstractAsyncContextManager[Any]]

# Sized for a result that holds several screenshots. A longer message is dropped.
MAX_MESSAGE = 64 * 2**20
# Only connecting is timed here: a call has `call_timeout`, and a stream of notifications may rightly be silent.
_HTTP_TIMEOUT = httpx2.Timeout(None, connect=10)


def transport(settings: Settings, name: str) -> Connect:
    """Raises `PolicyError` for an entry that could never work."""
    server = settings.mcpServers[name]
    if not name.strip():
        raise settings.error("mcpServers", name, message="a server needs a name")
    if server.model_extra:
        warn(f"mcpServers.{name}: these keys mean nothing to the proxy: {', '.join(server.model_extra)}")
    entry = expanded(
        settings, server.model_dump(include={"command", "args", "env", "cwd", "url", "headers"}), "mcpServers", name
    )
    if server.command:
        command, cwd = os.path.expanduser(entry["command"]), settings.folder / os.path.expanduser(entry["cwd"])
        return partial(
            stdio_client, StdioServerParameters(command=command, args=entry["args"], env=entry["env"], cwd=cwd)
        )
    url, headers = entry["url"], entry["headers"]
    if not url.startswith(("http://", "https://")):
        raise settings.error("mcpServers", name, "url", message="it must begin with http:// or https://")
    if server.type == "sse" or (server.type is None and urlsplit(url).path.rstrip("/").endswith("/sse")):
        return partial(sse_client, url, headers, max_sse_event_size=MAX_MESSAGE)
    return partial(_streamable_http, name, url, headers)


@asynccontextmanager
async def _streamable_http(name: str, url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    async def tell_of_refusal(response: httpx2.Response) -> None:  # the SDK's error leaves the status out
        if response.status_code in (401, 403) and not refusals:
            refusals.append(response.status_code)
            warn(f"the server `{name}` answered HTTP {response.status_code}: check its `headers`")

    refusals: list[int] = []
    hooks = {"response": [tell_of_refusal]}
    unlimited = httpx2.Limits(max_connections=None)  # each running call holds a connection
    async with (
        httpx2.AsyncClient(headers=headers, timeout=_HTTP_TIMEOUT, limits=unlimited, event_hooks=hooks) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=MAX_MESSAGE, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def watched(connect: Connect, on_item: Callable[[Any], None], on_end: Callable[[], None]) -> AsyncIterator[Any]:
    """Look over the SDK's shoulder. It tells nobody when an idle server exits, and its middleware slows every call."""
    async with connect() as (read, write):
        yield _Watched(read, on_item, on_end), write


@dataclass
class _Watched:
    stream: Any
    on_item: Callable[[Any], None]
    on_end: Callable[[], None]

    def __aiter__(self) -> _Watched:
        return self

    async def __anext__(self) -> Any:
        self.on_item(item := await anext(self.stream))
        return item

    async def __aenter__(self) -> _Watched:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.on_end()
        await self.stream.aclose()
