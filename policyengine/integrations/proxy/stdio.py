"""Serving one client on standard input and output."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import IO, Any

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.dispatcher import as_request_id
from mcp.shared.message import SessionMessage

from policyengine.audit import warn
from policyengine.integrations.proxy.framing import MAX_MESSAGE, MessageWriter
from policyengine.integrations.proxy.messages import parse_strictly
from policyengine.integrations.proxy.pipes import PipeReader, PipeWriter, enlarge


async def serve_stdio(server: Server[Any]) -> None:
    """Serve one client until it closes standard input.

    Pipes are used on the event loop: the SDK waits for each line in a thread, which is slow and cannot be cancelled.
    """
    options = server.create_initialization_options()
    if os.name != "posix" or not (_can_poll(0) and _can_poll(1)):
        async with stdio_server() as (read, write):
            await server.run(read, write, options)
        return
    enlarge(1)
    source = await PipeReader.open(_claim(0, "rb", os.open(os.devnull, os.O_RDONLY)), MAX_MESSAGE)
    async with PipeWriter(_claim(1, "wb", 2)) as sink:
        output = MessageWriter(sink)
        messages: Any = _read_messages(source, output)
        await server.run(messages, output, options)
        with suppress(anyio.BrokenResourceError):
            await sink.send(b"")  # the rest of an answer that was being written when the input ended


def _can_poll(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)


def _claim(descriptor: int, mode: str, replacement: int) -> IO[bytes]:
    """Return a private copy of a standard stream for the protocol. A stray `print` then goes to `replacement`."""
    private = os.dup(descriptor)
    os.dup2(replacement, descriptor)
    return os.fdopen(private, mode)


async def _read_messages(source: PipeReader, output: MessageWriter) -> AsyncGenerator[SessionMessage]:
    with suppress(ConnectionError, anyio.BrokenResourceError):  # the client has gone
        while line := await _read_line(source):
            if message := _parse(line):
                yield SessionMessage(message)
            elif refusal := _refusal(line):
                await output.send(SessionMessage(refusal))


async def _read_line(source: PipeReader) -> str:
    while True:
        try:
            return (await source.readline()).decode(errors="replace")
        except ValueError:
            warn(f"dropped a message from the client: it is over the limit of {MAX_MESSAGE >> 20} MiB")


def _parse(line: str) -> types.JSONRPCMessage | None:
    try:
        message = parse_strictly(line.encode())
    except ValueError:
        return None
    if isinstance(message, types.JSONRPCNotification) and not message.method.startswith("notifications/"):
        return None  # a request with an invalid id, such as null, parses as a notification
    return message


def _refusal(line: str) -> types.JSONRPCError | None:
    """Return the answer to an invalid line, if it is a request. Python's parser takes more than the SDK's does."""
    try:
        sent = json.loads(line)
    except json.JSONDecodeError:
        return None
    except (ValueError, RecursionError):  # past its limits too, so it may be a request
        sent = {"method": None, "id": None}
    if not isinstance(sent, dict) or not sent.keys() >= {"method", "id"}:
        return None
    request_id = as_request_id(sent["id"]) if str(sent["id"]).isprintable() else None
    problem = "Invalid request: it is not JSON-RPC, is nested too deeply, or holds half of a surrogate pair"
    error = types.ErrorData(code=types.INVALID_REQUEST, message=problem)
    return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)
