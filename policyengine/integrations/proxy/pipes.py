"""POSIX pipes on the event loop, to the stdio client and to the servers that the proxy starts."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import IO, cast

import anyio
from anyio.abc import ByteSendStream

# Bytes that a pipe holds and that one read takes. A large message costs a turn of the event loop for each such part.
# Linux shrinks a user's new pipes once they hold 64 MiB in all, so this leaves room for hundreds of servers.
PIPE_SIZE = 2**18
# Reads that may wait for their consumer. Past it the pipe fills, which makes its writer wait.
MAX_UNREAD = 8


def enlarge(descriptor: int) -> None:
    """Raise a pipe's capacity from Linux's default of 64 KiB, if the system allows it."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIPE_SIZE)


class PipeReader(asyncio.Protocol):
    """Owns a pipe, and yields its data as it arrives. `asyncio.StreamReader` would copy each byte twice more."""

    _transport: asyncio.ReadTransport

    def __init__(self) -> None:
        self._unread: asyncio.Queue[bytes] = asyncio.Queue()

    @classmethod
    async def open(cls, pipe: IO[bytes]) -> PipeReader:
        """Start reading."""
        _, reader = await asyncio.get_running_loop().connect_read_pipe(cls, pipe)
        return reader

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.ReadTransport, transport)

    def data_received(self, data: bytes) -> None:
        self._unread.put_nowait(data)
        if self._unread.qsize() >= MAX_UNREAD:
            self._transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unread.put_nowait(b"")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self._unread.get():
            if not self._transport.is_closing():
                self._transport.resume_reading()
            yield data

    async def aclose(self) -> None:
        self._transport.close()


class PipeWriter(ByteSendStream):
    """Owns a pipe. What a cancelled `send` leaves unwritten goes before the next, so no message is torn."""

    def __init__(self, pipe: IO[bytes]) -> None:
        os.set_blocking(pipe.fileno(), False)
        self._pipe = pipe
        self._unsent = bytearray()
        self._lock = anyio.Lock(fast_acquire=True)

    async def send(self, item: bytes) -> None:
        async with self._lock:
            if self._pipe.closed:
                raise anyio.ClosedResourceError
            self._unsent += item
            while self._unsent:
                try:
                    del self._unsent[: os.write(self._pipe.fileno(), self._unsent)]
                except BlockingIOError:
                    await anyio.wait_writable(self._pipe)
                except OSError as error:
                    self._unsent.clear()
                    raise anyio.BrokenResourceError from error

    async def aclose(self) -> None:
        if not self._pipe.closed:
            anyio.notify_closing(self._pipe)
            os.set_blocking(self._pipe.fileno(), True)  # a terminal is shared with the shell
            self._pipe.close()
