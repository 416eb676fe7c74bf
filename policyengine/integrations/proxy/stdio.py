"""Serving one client on standard input and output."""

from __future__ import annotations

import asyncio
import os
import stat
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import Any

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server

from policyengine.audit import warn
from policyengine.integrations.proxy.messages import MAX_MESSAGE


async def serve_stdio(server: Server[Any]) -> None:
    """Serve one client until it closes standard input.

    Pipes are read on the event loop: the SDK waits for each line in a thread, which is slow and cannot be cancelled.
    """
    with ExitStack() as stack:
        streams: Any = ()
        if os.name == "posix" and _can_poll(0) and _can_poll(1):
            source = _claim(0, os.open(os.devnull, os.O_RDONLY))
            sink = _claim(1, 2)
            stack.callback(os.set_blocking, sink, True)  # a terminal is shared with the shell
            streams = _lines(source), _Output(sink)
        async with stdio_server(*streams) as (read, write):
            await server.run(read, write, server.create_initialization_options())


def _can_poll(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)


def _claim(descriptor: int, replacement: int) -> int:
    """Return a private copy of a standard stream for the protocol. A stray `print` then goes to `replacement`."""
    private = os.dup(descriptor)
    os.dup2(replacement, descriptor)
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
            warn(f"dropped a message from the client: it is over the limit of {MAX_MESSAGE >> 20} MiB")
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
            except ConnectionError:  # the client has gone, and calls in progress must still finish
                return

    async def flush(self) -> None:
        """Nothing is buffered."""
