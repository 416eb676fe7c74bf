"""Where audit lines go: a file that several workers share, or standard error."""

from __future__ import annotations

import errno
import os
import select
import stat
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

# Seconds that a line may wait for room on standard error. A store transaction may be open meanwhile, so it is short.
STDERR_TIMEOUT = 1.0


class StderrSink:
    """Writes to standard error from a thread, so that a pipe that nobody reads blocks that thread and no call."""

    def __init__(self) -> None:
        self._pid = 0
        self._stalled: Future[None] | None = None  # a write that timed out and still blocks

    def append(self, line: bytes) -> None:
        if self._pid != os.getpid():  # threads do not survive a fork
            self._start()
        if self._stalled and not self._stalled.done():
            raise OSError(errno.EAGAIN, "nothing is reading standard error")
        written: Future[None] = Future()
        self._lines.put((line, written))
        try:
            written.result(STDERR_TIMEOUT)
        except TimeoutError:
            if not written.cancel():
                self._stalled = written
            raise OSError(errno.EAGAIN, "nothing is reading standard error") from None

    def close(self) -> None:
        if self._pid == os.getpid():
            self._lines.put(None)
            self._pid = 0

    def _start(self) -> None:
        lines: SimpleQueue[tuple[bytes, Future[None]] | None] = SimpleQueue()
        threading.Thread(target=_write_lines, args=[lines], name="policyengine-audit", daemon=True).start()
        self._lines = lines
        self._stalled = None
        self._pid = os.getpid()


def _write_lines(lines: SimpleQueue[tuple[bytes, Future[None]] | None]) -> None:
    for line, written in iter(lines.get, None):
        if written.set_running_or_notify_cancel():
            try:
                write_stderr(line)
                written.set_result(None)
            except OSError as error:
                written.set_exception(error)


def write_stderr(line: bytes) -> None:
    """Write a whole line to the descriptor. A thread that is blocked in `sys.stderr` would hold its lock at exit."""
    while line:
        try:
            line = line[os.write(2, line) :]
        except BlockingIOError:  # the parent process made the pipe non-blocking
            select.select([], [2], [])


class FileSink:
    """Appends each line in one write, so several writers never interleave, and follows the name when it is rotated."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._name = os.fsencode(path)
        self._open: tuple[Any, int] | None = None  # the file and its inode, swapped as one

    def append(self, line: bytes) -> None:
        current = self._open
        try:
            if current and os.stat(self._name).st_ino != current[1]:
                current = None
        except FileNotFoundError:
            current = None
        current = current or self._reopen()
        written = current[0].write(line)
        if written < len(line):
            self._blank(line[:written])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def close(self) -> None:
        current, self._open = self._open, None
        if current:
            current[0].close()

    def _blank(self, fragment: bytes) -> None:
        """Turn half a line into spaces, so that the next line, from any writer, is still JSON."""
        with self._path.open("r+b") as file:
            start = file.seek(-len(fragment), os.SEEK_END)
            if file.read() == fragment:
                file.seek(start)
                file.write(b" " * len(fragment))

    def _reopen(self) -> tuple[Any, int]:
        """Open the file by its name. The old one is left to close itself, since a thread may be writing to it."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = open(self._path, "a+b", 0, opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115
        # A crash may have cut the last line short, and it must not swallow the next. Or a writer may be partway
        # through it: an append waits for that one, and a space harms no line.
        if _cut_short(file, file.tell()) and file.write(b" ") and _cut_short(file, file.tell() - 1):
            file.write(b"\n")
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IRWXO:  # sharing with a group alone is deliberate
            with suppress(PermissionError):  # another user's file
                self._path.chmod(0o600)
        self._open = file, status.st_ino
        return self._open


def _cut_short(file: Any, end: int) -> bool:
    if not end:
        return False
    file.seek(end - 1)
    return file.read(1) not in b"\n "
