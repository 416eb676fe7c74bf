"""Serving one client on standard input and output."""

from __future__ import annotations

import asyncio
import os
import stat
from collections.abc import AsyncIterator
from typing import Any

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server

from policyengine.audit import warn
from policyengine.integrations.proxy.transports import MAX_MESSAGE


async def serve_stdio(server: Server[Any]) -> None:
    """The SDK waits for each line in a thread, which is slow and cannot be stopped, so pipes are read on the loop."""
    streams: Any = (_lines(_claim(0, os.open(os.devnull, os.O_RDONLY))), _Output(_claim(1, 2))) if _piped() else ()
    async with stdio_server(*streams) as (read, write):
        await server.run(read, write, server.create_initialization_options())


def _piped() -> bool:
    modes = [os.fstat(descriptor).st_mode for descriptor in (0, 1)]
    return os.name == "posix" and all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes)


def _claim(descriptor: int, stand_in: int) -> int:
    """Keep a standard stream for the protocol alone: a stray `print` goes to the stand-in."""
    private = os.dup(descriptor)
    os.dup2(stand_in, descriptor)
    os.set_blocking(private, False)
    return private


async def _lines(descriptor: int) -> AsyncIterator[str]:
    reader = asyncio.StreamReader(MAX_MESSAGE)
    pipe = os.fdopen(descriptor, "rb", 0)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
    while not reader.at_eof():
        try:
            yield (await reader.readline()).decode(errors="replace")
        except ValueError:
            warn(f"a message from the client passed {MAX_MESSAGE >> 20} MiB, and was dropped")
        except ConnectionError:
            return


class _Output:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    async def write(self, text: str) -> None:
        rest = memoryview(text.encode())
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:
                await anyio.wait_writable(self._descriptor)

    async def flush(self) -> None:
        """Nothing is buffered."""
