"""Serving one client on standard input and output."""

from __future__ import annotations

import math
import os
import stat
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import suppress
from typing import Any, BinaryIO, Literal

import anyio
from anyio.abc import ByteSendStream
from anyio.streams.file import FileReadStream
from mcp import types
from mcp.server.stdio import stdio_server
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.jsonrpc_dispatcher import cancelled_request_id_from_params
from mcp.shared.message import SessionMessage

from policyengine.integrations.proxy.framing import MessageWriter
from policyengine.integrations.proxy.pipes import PipeReader, PipeWriter, enlarge
from policyengine.integrations.proxy.requests import Refusal, read_requests
from policyengine.integrations.proxy.running import RunningCalls
from policyengine.integrations.proxy.server import Front

# Seconds that requests get to finish when a pipe ends, as after `echo`. Clients send SIGTERM two seconds after that.
END_GRACE = 1.0
# Seconds in which the calls that a signal has stopped are answered.
REPLY_GRACE = 1.0


async def serve_stdio(front: Front) -> None:
    """Serve one client until standard input ends. If cancelled, stop the running calls and answer them.

    Pipes are used on the event loop: the SDK waits for each line in a thread, which is slow and cannot be cancelled.
    """
    options = front.create_initialization_options()
    if os.name != "posix":
        async with stdio_server() as (read, write):
            await front.run(read, write, options)
        return
    enlarge(1)
    serving = anyio.CancelScope(shield=True)
    exited = anyio.Event()

    async def run(replies: _Replies) -> None:
        messages: Any = _read_messages(front.running, replies)
        with serving:
            await front.run(messages, replies, options)
        exited.set()

    async with PipeWriter(_claim(1, "wb", 2)) as sink, anyio.create_task_group() as tasks:
        replies = _Replies(sink)
        tasks.start_soon(run, replies)
        try:
            await exited.wait()
        finally:
            front.running.stop()
            with anyio.move_on_after(REPLY_GRACE, shield=True):
                await replies.all_sent()
            serving.cancel()


class _Replies(MessageWriter):
    """Writes to the client, and tracks which of its requests still wait for an answer."""

    def __init__(self, pipe: ByteSendStream) -> None:
        super().__init__(pipe)
        self._unanswered: set[types.RequestId] = set()

    def expect(self, message: types.JSONRPCMessage) -> None:
        """Note a message from the client. A subscription never ends, and a cancelled request gets no answer."""
        if isinstance(message, types.JSONRPCRequest) and message.method != "subscriptions/listen":
            self._unanswered.add(coerce_request_id(message.id))
        elif isinstance(message, types.JSONRPCNotification) and message.method == "notifications/cancelled":
            self._settle(cancelled_request_id_from_params(message.params))

    async def send(self, item: SessionMessage, /) -> None:
        try:
            await super().send(item)
        finally:
            if isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError):
                self._settle(item.message.id)

    async def all_sent(self) -> None:
        """Wait until every request has been answered."""
        while self._unanswered:
            await anyio.sleep(0.01)

    def _settle(self, request_id: types.RequestId | None) -> None:
        if request_id is not None:
            self._unanswered.discard(coerce_request_id(request_id))


async def _read_messages(running: RunningCalls, replies: _Replies) -> AsyncGenerator[SessionMessage]:
    """Yield the client's messages. They end only once its requests are answered, or the SDK would drop those."""
    chunks, end_grace = await _open_input()
    with suppress(anyio.BrokenResourceError):  # the client has gone
        async for message in read_requests(chunks):
            if isinstance(message, Refusal):
                await replies.send(SessionMessage(message.reply))
            else:
                replies.expect(message)
                yield SessionMessage(message)
    with anyio.move_on_after(end_grace):
        await replies.all_sent()
    running.client_left()
    await replies.all_sent()


async def _open_input() -> tuple[AsyncIterable[bytes], float]:
    """Return a reader of standard input, and the seconds that requests get after its end."""
    stdin = _claim(0, "rb", os.open(os.devnull, os.O_RDONLY))
    mode = os.fstat(stdin.fileno()).st_mode
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or stdin.isatty():
        return await PipeReader.open(stdin), END_GRACE
    return FileReadStream(stdin), math.inf  # the end of a file does not mean that a client has left


def _claim(descriptor: int, mode: Literal["rb", "wb"], replacement: int) -> BinaryIO:
    """Return a private copy of a standard stream for the protocol. A stray `print` then goes to `replacement`."""
    private = os.dup(descriptor)
    os.dup2(replacement, descriptor)
    return os.fdopen(private, mode)
