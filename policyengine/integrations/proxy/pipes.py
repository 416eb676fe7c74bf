"""POSIX pipes on the event loop, to the stdio client and to the servers that the proxy starts."""

from __future__ import annotations

import asyncio
import os
import sys
from contextlib import suppress
from typing import IO

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

# Bytes that a pipe holds and that one read takes. A large message costs a turn of the event loop for each such part.
# Linux shrinks a user's new pipes once they hold 64 MiB in all, so this leaves room for hundreds of servers.
PIPE_SIZE = 2**18


def enlarge(descriptor: int) -> None:
    """Raise a pipe's capacity from Linux's default of 64 KiB, if the system allows it."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIPE_SIZE)


class PipeReader(ByteReceiveStream):
    """Owns a pipe, and reads it as data arrives."""

    def __init__(self, reader: asyncio.StreamReader, transport: asyncio.ReadTransport) -> None:
        self.readline = reader.readline
        self._reader = reader
        self._transport = transport

    @classmethod
    async def open(cls, pipe: IO[bytes], max_line: int = PIPE_SIZE) -> PipeReader:
        """Start reading. `readline` raises `ValueError` for a line of more than `max_line` bytes."""
        reader = asyncio.StreamReader(max_line)
        loop = asyncio.get_running_loop()
        transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
        return cls(reader, transport)

    async def receive(self, max_bytes: int = PIPE_SIZE) -> bytes:
        if data := await self._reader.read(max_bytes):
            return data
        raise anyio.EndOfStream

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
