"""Runs a host's structlog processors on audit events. structlog is slow to import, so this loads only for them."""

from __future__ import annotations

import copy
from typing import Any

import structlog
from structlog.typing import Processor

from policyengine._chain import FIELDS
from policyengine.errors import StoreError


class Processors(structlog.BoundLoggerBase):
    """A processor chain that is separate from the host's own logging."""

    def __init__(self, sink: object, processors: list[Processor]) -> None:
        super().__init__(sink, processors, {})

    def run(self, record: dict[str, Any]) -> dict[str, Any] | None:
        """Process a copy of an event, since it shares values with its session. None drops the event."""
        try:
            _, processed = self._process_event("info", None, copy.deepcopy(record))
        except structlog.DropEvent:
            return None
        except Exception as error:  # its text may hold anything, and the model reads ours
            raise StoreError(f"an audit processor failed with {type(error).__name__}") from error
        if "event" not in processed:
            raise StoreError("an audit processor did not return the event as a dict: leave renderers out of the list")
        return {name: value for name, value in processed.items() if name not in FIELDS}
