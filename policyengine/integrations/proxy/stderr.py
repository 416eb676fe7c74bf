"""Writing to standard error without ever blocking the proxy or its servers.

A client may start the proxy and never read its standard error. Once that pipe is full a plain write blocks forever, so
a thread does the writing, and lines are dropped while it is too far behind.
"""

from __future__ import annotations

import logging
import threading
from collections import deque
from contextlib import suppress

from policyengine._sinks import write_stderr

# Bytes that may wait to be written. Sized for a burst of about 10,000 log lines.
MAX_BACKLOG = 2**20
# Seconds to wait for the backlog at exit.
FLUSH_TIMEOUT = 1.0


class _BackgroundWriter:
    def __init__(self) -> None:
        self._lines: deque[bytes] = deque()
        self._backlog = 0
        self._dropped = 0
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def write(self, line: bytes) -> None:
        """Queue a whole line, or drop it if the backlog is full."""
        with self._changed:
            if self._backlog > MAX_BACKLOG:
                self._dropped += 1
                return
            self._append(line)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="policyengine-stderr", daemon=True)
                self._thread.start()
            self._changed.notify_all()

    def flush(self) -> None:
        """Wait a short time for the queued lines to be written."""
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, FLUSH_TIMEOUT)

    def _append(self, line: bytes) -> None:
        self._lines.append(line)
        self._backlog += len(line)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
                line = self._lines.popleft()
            with suppress(OSError):  # standard error is closed
                write_stderr(line)
            with self._changed:
                self._backlog -= len(line)
                if self._dropped and not self._lines:
                    self._append(b"policyengine: dropped %d log lines: stderr was not being read\n" % self._dropped)
                    self._dropped = 0
                self._changed.notify_all()


STDERR = _BackgroundWriter()


class StderrHandler(logging.Handler):
    """Logs each record's message without blocking. Tracebacks are left out: they could quote arguments or results."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = record.exc_info[0] if record.exc_info else None
        suffix = f" ({cause.__name__})" if cause else ""
        STDERR.write(f"{record.getMessage()}{suffix}\n".encode(errors="backslashreplace"))

    def flush(self) -> None:
        STDERR.flush()
