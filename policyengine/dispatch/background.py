"""Store writes that happen in the background: renewing leases, and retrying outcomes that could not be recorded."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

from policyengine._process import PerProcess
from policyengine.audit import warn
from policyengine.errors import StoreError


@dataclass(slots=True)
class _Task:
    run: Callable[[], object]
    interval: float | None  # None for a task that ends with its first success
    due: float


class BackgroundTasks:
    """Named tasks. One that fails is tried again. A forked worker has none of its parent's, and so renews no lease."""

    def __init__(self, tick: float) -> None:
        self._scheduler = PerProcess(partial(_Scheduler, tick))

    def repeat(self, name: Hashable, run: Callable[[], object], interval: float) -> None:
        """Run a task every `interval` seconds until it is cancelled."""
        self._scheduler.get().add(name, _Task(run, interval, time.monotonic() + interval))

    def retry(self, run: Callable[[], object]) -> None:
        """Run a task until it succeeds."""
        self._scheduler.get().add(run, _Task(run, None, 0))

    def cancel(self, name: Hashable) -> None:
        """Remove a task, if it is there."""
        self._scheduler.get().remove(name)

    def flush(self) -> None:
        """Try each task once more, as the engine closes."""
        self._scheduler.get().try_all()


class _Scheduler:
    """Runs one process's tasks in a thread that lives only while there are any."""

    def __init__(self, tick: float) -> None:
        self._tick = tick
        self._lock = threading.Lock()
        self._tasks: dict[Hashable, _Task] = {}
        self._thread: threading.Thread | None = None

    def add(self, name: Hashable, task: _Task) -> None:
        with self._lock:
            self._tasks[name] = task
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._work, name="policyengine-background", daemon=True)
                self._thread.start()

    def remove(self, name: Hashable) -> None:
        self._tasks.pop(name, None)

    def try_all(self) -> None:
        for name, task in self._tasks.copy().items():
            self._try(name, task)

    def _work(self) -> None:
        while True:
            time.sleep(self._tick)
            with self._lock:
                tasks = self._tasks.copy()
                if not tasks:
                    self._thread = None
                    return
            for name, task in tasks.items():
                if time.monotonic() >= task.due:
                    self._try(name, task)

    def _try(self, name: Hashable, task: _Task) -> None:
        try:
            task.run()
        except StoreError:
            return  # the task stays due
        except Exception as error:  # one task must not stop the others, on which healthy calls' leases depend
            warn(f"a background task failed with {type(error).__name__}")
        if task.interval is None:
            self.remove(name)
        else:
            task.due = time.monotonic() + task.interval
