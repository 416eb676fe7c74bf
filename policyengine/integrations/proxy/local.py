"""The stdio transport to a server that the proxy starts.

The SDK's own has no limit on a message's size, drops what its strict parser refuses, and lets the server block on the
proxy's standard error.
"""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any, cast

import anyio
from anyio.abc import ByteReceiveStream, Process
from mcp.client.stdio import get_default_environment
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.shared.message import SessionMessage

from policyengine.integrations.proxy.framing import MessageWriter, response_buffer
from policyengine.integrations.proxy.messages import SkippedLines, parse_message
from policyengine.integrations.proxy.pipes import PipeReader, PipeWriter, enlarge
from policyengine.integrations.proxy.stderr import STDERR

# Seconds that a server gets to exit after its input is closed, and again after SIGTERM.
EXIT_TIMEOUT = 2.0
# Seconds that its log is then still read, if a process that it started keeps the pipe open.
LOG_GRACE = 0.1
# Seconds between checks that a server is alive, and for which its output is still read once it is not.
EXIT_POLL = 0.5
# A longer line of a server's log is split.
MAX_LOG_LINE = 64 * 1024

_PIPE_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


@asynccontextmanager
async def stdio_transport(
    command: list[str], env: dict[str, str], cwd: Path, warn: Callable[[str], None]
) -> AsyncIterator[Any]:
    """Start a server and yield its message streams. On exit, stop it and the rest of its process group."""
    with anyio.CancelScope(shield=True):  # cancelled halfway, it would leave a process behind
        process = await _start(command, get_default_environment() | env, cwd)
    assert process.stdin and process.stdout and process.stderr
    async with anyio.create_task_group() as tasks:
        log_scope = anyio.CancelScope(shield=True)  # what a server logs as it fails is what explains the failure
        tasks.start_soon(_relay_log, process.stderr, log_scope)
        tasks.start_soon(_end_output_at_exit, process)
        try:
            yield _read_messages(process.stdout, warn), MessageWriter(process.stdin)
        finally:
            with anyio.CancelScope(shield=True):
                await _stop(process)
            log_scope.deadline = anyio.current_time() + LOG_GRACE
            tasks.cancel_scope.cancel()


async def _start(command: list[str], env: dict[str, str], cwd: Path) -> Process:
    if sys.platform == "win32":
        from mcp.os.win32.utilities import create_windows_process, get_windows_executable_command

        return await create_windows_process(get_windows_executable_command(command[0]), command[1:], env, PIPE, cwd)
    popen = Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, cwd=cwd, start_new_session=True)
    assert popen.stdin and popen.stdout and popen.stderr
    enlarge(popen.stdout.fileno())
    streams = PipeWriter(popen.stdin), await PipeReader.open(popen.stdout), await PipeReader.open(popen.stderr)
    return cast(Process, _PosixProcess(popen, *streams))


@dataclass
class _PosixProcess:
    """The part of anyio's `Process` that is used here.

    uvloop's own gives the server sockets, on which opening `/dev/stderr` fails. It also runs the hooks for `fork`,
    which would stall the event loop until the store is idle.
    """

    popen: Popen[bytes]
    stdin: PipeWriter
    stdout: PipeReader
    stderr: PipeReader

    @property
    def pid(self) -> int:
        return self.popen.pid

    @property
    def returncode(self) -> int | None:
        return self.popen.poll()

    async def aclose(self) -> None:
        await self.stdout.aclose()
        await _exited(self)


async def _exited(process: Process | _PosixProcess, poll: float = 0.01) -> None:
    while process.returncode is None:  # `wait` would also wait for any grandchild that holds a pipe
        await anyio.sleep(poll)


async def _end_output_at_exit(process: Process) -> None:
    """Close the output of a server that has exited. A process that it started may be keeping the pipe open."""
    assert process.stdout
    await _exited(process, EXIT_POLL)
    await anyio.sleep(EXIT_POLL)
    await process.stdout.aclose()


async def _stop(process: Process) -> None:
    assert process.stdin
    with anyio.move_on_after(EXIT_TIMEOUT):
        with suppress(*_PIPE_CLOSED):
            await process.stdin.aclose()
        await _exited(process)
    await _terminate(process)
    with anyio.move_on_after(EXIT_TIMEOUT), suppress(*_PIPE_CLOSED):
        await process.aclose()


async def _terminate(process: Process) -> None:
    if os.name == "posix":
        await terminate_posix_process_tree(process, EXIT_TIMEOUT)
    elif process.returncode is None:
        from mcp.os.win32.utilities import terminate_windows_process_tree

        await terminate_windows_process_tree(process)


async def _read_messages(stdout: ByteReceiveStream, warn: Callable[[str], None]) -> AsyncGenerator[SessionMessage]:
    buffer = response_buffer()
    skipped = SkippedLines()
    with suppress(*_PIPE_CLOSED):
        async for chunk in stdout:
            for line in buffer.lines(chunk):
                if message := parse_message(line):
                    yield SessionMessage(message)
                elif line.strip():
                    warn("writes lines that are not MCP messages to stdout; they are ignored")
                    if error := skipped.add(line):
                        yield SessionMessage(error)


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
    with suppress(*_PIPE_CLOSED):
        await stderr.aclose()
