"""Splits a byte stream into messages of limited size, and writes messages to one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Generic, Self, TypeVar

import anyio
from anyio.abc import ByteSendStream
from mcp.shared.message import SessionMessage

from policyengine.integrations.proxy.messages import encode, ends, unreadable_text

# Sized for a result that holds several screenshots. The rest of a longer message is discarded as it arrives.
MAX_MESSAGE = 64 * 2**20
OVER_LIMIT = f"is over the limit of {MAX_MESSAGE >> 20} MiB"

T = TypeVar("T")


class MessageBuffer(Generic[T]):
    """Collects one message from chunks.

    Past `MAX_MESSAGE` it keeps only the two ends, so memory stays bounded. What `on_oversized` makes of those then
    stands for the message.
    """

    def __init__(self, on_oversized: Callable[[bytes], T]) -> None:
        self._on_oversized = on_oversized
        self._chunks: list[bytes] = []
        self._size = 0
        self._after_return = False  # the last chunk may have ended in the middle of a CRLF

    def add(self, chunk: bytes) -> None:
        """Add a part of the message."""
        self._chunks.append(chunk)
        self._size += len(chunk)
        if self._size > MAX_MESSAGE:
            self._chunks = [ends(b"".join(self._chunks))]

    def take(self) -> bytes | T:
        """Return the message and start the next."""
        data = b"".join(self._chunks)
        is_oversized = self._size > MAX_MESSAGE
        self._chunks = []
        self._size = 0
        return self._on_oversized(data) if is_oversized else data

    def lines(self, chunk: bytes) -> Iterator[bytes | T]:
        """Add a chunk of a line-oriented stream, and yield the lines that it completes, without their endings."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:  # many times quicker than `splitlines` on a long line
            self.add(chunk[start:end])
            yield self.take()
            start = end + 1
        self.add(chunk[start:])


def response_buffer() -> MessageBuffer[bytes]:
    """Return a buffer for a server's output. An oversized response becomes an error, and anything else nothing."""

    def as_error(data: bytes) -> bytes:
        field, brace, rest = data.partition(b"{")  # in an event stream, `data:` comes first
        error = unreadable_text(brace + rest, OVER_LIMIT)
        return field + encode(error) if error else b""

    return MessageBuffer(as_error)


class MessageWriter:
    """The SDK's write stream, on a pipe. The pipe's owner closes it."""

    def __init__(self, pipe: ByteSendStream) -> None:
        self._pipe = pipe

    async def send(self, item: SessionMessage, /) -> None:
        """Write one message on a line."""
        try:
            await self._pipe.send(encode(item.message) + b"\n")
        except OSError as error:
            raise anyio.BrokenResourceError from error

    async def aclose(self) -> None:
        """Leave the pipe open."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        return None
