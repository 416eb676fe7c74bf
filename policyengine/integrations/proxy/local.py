"""The stdio transport to a server that the proxy starts.

The SDK's own has no limit on a message's size, drops what its strict parser refuses, and lets the server block on the
proxy's standard error.
"""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process
from mcp.client.stdio import get_default_environment
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.shared.message import SessionMessage

from policyengine.integrations.proxy.messages import MessageBuffer, encode, parse_message, unreadable
from policyengine.integrations.proxy.stderr import STDERR

# Seconds that a server gets to exit after its input is closed, and again after SIGTERM.
EXIT_TIMEOUT = 2.0
# A longer line of a server's log is split.
MAX_LOG_LINE = 64 * 1024

_PIPE_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


@asynccontextmanager
async def stdio_transport(
    command: list[str], env: dict[str, str], cwd: Path, warn: Callable[[str], None]
) -> AsyncIterator[Any]:
    """Start a server and yield its message streams. On exit, stop it, with its process group if it lingers."""
    process = await _start(command, get_default_environment() | env, cwd)
    assert process.stdin and process.stdout and process.stderr
    async with anyio.create_task_group() as tasks:
        log_scope = anyio.CancelScope(shield=True)  # what a server logs as it fails is what explains the failure
        tasks.start_soon(_relay_log, process.stderr, log_scope)
        try:
            yield _read_messages(process.stdout, warn), _MessageWriter(process.stdin)
        finally:
            with anyio.CancelScope(shield=True):
                await _stop(process)
            log_scope.cancel()


async def _start(command: list[str], env: dict[str, str], cwd: Path) -> Process:
    if sys.platform == "win32":
        from mcp.os.win32.utilities import create_windows_process, get_windows_executable_command

        return await create_windows_process(get_windows_executable_command(command[0]), command[1:], env, PIPE, cwd)
    return await anyio.open_process(command, env=env, cwd=cwd, stderr=PIPE, start_new_session=True)


async def _stop(process: Process) -> None:
    assert process.stdin and process.stdout
    with anyio.move_on_after(EXIT_TIMEOUT):
        with suppress(*_PIPE_CLOSED):
            await process.stdin.aclose()
        while process.returncode is None:  # `wait` would also wait for any grandchild that holds a pipe
            await anyio.sleep(0.01)
    if process.returncode is None:
        await _terminate(process)
    with anyio.move_on_after(EXIT_TIMEOUT), suppress(*_PIPE_CLOSED):
        await process.aclose()


async def _terminate(process: Process) -> None:
    if os.name == "posix":
        await terminate_posix_process_tree(process, EXIT_TIMEOUT)
    else:
        from mcp.os.win32.utilities import terminate_windows_process_tree

        await terminate_windows_process_tree(process)


async def _read_messages(stdout: ByteReceiveStream, warn: Callable[[str], None]) -> AsyncGenerator[SessionMessage]:
    buffer = MessageBuffer()
    with suppress(*_PIPE_CLOSED):
        async for chunk in stdout:
            for line in buffer.lines(chunk):
                if line.isspace():
                    continue
                message = parse_message(line) or unreadable(line, "its response is not valid JSON")
                if message:
                    yield SessionMessage(message)
                else:
                    warn("writes lines that are not MCP messages to stdout; they are ignored")


async def _relay_log(stderr: ByteReceiveStream, scope: anyio.CancelScope) -> None:
    """Copy a server's log in whole lines, so that it cannot split a line of the proxy's log or the audit log."""
    unfinished = b""
    with scope, suppress(*_PIPE_CLOSED):
        async for chunk in stderr:
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            if len(unfinished) > MAX_LOG_LINE:
                lines.append(unfinished)
                unfinished = b""
            for line in lines:
                STDERR.write(line + b"\n")
    if unfinished:
        STDERR.write(unfinished + b"\n")


class _MessageWriter:
    """The SDK's write stream, on a server's standard input. `stdio_transport` closes the pipe."""

    def __init__(self, stdin: ByteSendStream) -> None:
        self._stdin = stdin

    async def send(self, item: SessionMessage) -> None:
        try:
            await self._stdin.send(encode(item.message) + b"\n")
        except OSError as error:
            raise anyio.BrokenResourceError from error

    async def __aenter__(self) -> _MessageWriter:
        return self

    async def __aexit__(self, *_: object) -> None:
        return None
