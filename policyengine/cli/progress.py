"""Shows a long command's progress on stderr."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable


class Progress:
    """A status line. A terminal shows it in place; a log gets a new one now and then."""

    def __init__(self, status: Callable[[], str]) -> None:
        self._status = status
        self._terminal = sys.stderr.isatty()
        self._due = time.monotonic() + 2
        self._showing = False

    def update(self) -> None:
        """Show the status, if it is time to."""
        if (now := time.monotonic()) >= self._due:
            self._due = now + (0.2 if self._terminal else 10)
            self._showing = self._terminal
            print(self._status(), end="\r" if self._terminal else "\n", file=sys.stderr, flush=True)

    def erase(self) -> None:
        """Clear the line, so that other output can take its place."""
        if self._showing:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
            self._showing = False
