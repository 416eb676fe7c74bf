"""The audit log: JSON Lines, separate from the host's own logging."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from policyengine._chain import Chain
from policyengine._process import PerProcess
from policyengine._sinks import FileSink, StderrSink
from policyengine.errors import StoreError

if TYPE_CHECKING:
    from structlog.typing import Processor

Observer = Callable[[str, dict[str, Any]], None]  # takes an event's name and its fields


def warn(message: str) -> None:
    """Log a warning about a problem that no caller will see and the audit log cannot hold."""
    logging.getLogger("policyengine").warning("policyengine: %s", message)


class AuditLog:
    """Writes events, each sealed into its process's hash chain. `target` is a path, `stderr` or `off`."""

    def __init__(
        self, target: str, clock: Callable[[], datetime], key: str | None = None, processors: Iterable[Processor] = ()
    ) -> None:
        self._sink = StderrSink() if target in ("stderr", "off") else FileSink(Path(target))
        self._processors = None
        if given := list(processors):
            from policyengine._processors import Processors

            self._processors = Processors(self._sink, given)
        self.target = target
        self.enabled = target != "off" or bool(given)  # whether anything reads the events
        self.chain = PerProcess(partial(Chain, self._sink.append, key))
        self._clock = clock
        self._observers: list[Observer] = []

    def observe(self, observer: Observer) -> None:
        """Pass each later event to a function, even if the log is off. It must neither change the event nor raise."""
        self._observers.append(observer)
        self.enabled = True

    def write(self, event: str, policy: str, fields: dict[str, Any]) -> None:
        """Log an event that something depends on. Raises `StoreError` if it cannot."""
        if not self.enabled:
            return
        record = {"event": event, "time": self._clock(), "policy": policy, **fields}
        processed = self._processors.run(record) if self._processors else record
        if processed and self.target != "off":
            try:
                self.chain.get().append(_render(processed))
            except (OSError, ValueError, TypeError) as error:
                cause = getattr(error, "strerror", None) or type(error).__name__
                raise StoreError(f"the audit log cannot be written: {cause}") from error
        for observer in self._observers:
            observer(event, fields)

    def note(self, event: str, policy: str, fields: dict[str, Any]) -> None:
        """Log an event that has happened whether or not it can be logged."""
        try:
            self.write(event, policy, fields)
        except StoreError as error:
            for observer in self._observers:
                observer(event, fields)
            if self.target != "stderr":  # where a warning would block as the event did
                warn(f"an event ({event}) was lost: {error}")

    def close(self) -> None:
        """Close the file."""
        self._sink.close()


def _render(event: dict[str, Any]) -> bytes:
    try:
        return orjson.dumps(event)
    except TypeError:  # orjson stops at 64 bits, and an id must keep every digit
        return json.dumps(event, default=datetime.isoformat, separators=(",", ":")).encode()
