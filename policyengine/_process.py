"""Helpers for state and threads that must not be carried across a fork."""

from __future__ import annotations

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar

T = TypeVar("T")

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        """A cached property as Python 3.12 has it. In 3.11 all instances share a lock, which a fork can leave held."""

        def __init__(self, func: Callable[[Any], Any]) -> None:
            super().__init__(func)
            self.lock = nullcontext()


class PerProcess(Generic[T]):
    """A value that each process creates for itself, such as a lock that the parent may have held when it forked."""

    def __init__(self, create: Callable[[], T]) -> None:
        self._create = create
        self._values: dict[int, T] = {}

    def get(self) -> T:
        """Return this process's value."""
        pid = os.getpid()
        value = self._values.get(pid)
        if value is None:
            value = self._values.setdefault(pid, self._create())
            self._values = {pid: value}  # a descendant could be given an ancestor's id
        return value


class Ticker:
    """Calls a method at an interval from a daemon thread, until it is stopped or the method's object is collected."""

    def __init__(self, name: str, interval: float, method: Callable[[], None]) -> None:
        self._name = name
        self._interval = interval
        self._method = weakref.WeakMethod(method)
        self._stopped = PerProcess(threading.Event)
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Start the thread, unless this process has it already."""
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
            with suppress(RuntimeError):  # the interpreter is exiting
                self._thread.start()

    def stop(self) -> None:
        """End the thread after its current call."""
        self._stopped.get().set()

    def _run(self) -> None:
        stopped = self._stopped.get()
        while not stopped.wait(self._interval):
            method = self._method()
            if method is None:
                return
            method()
            del method
