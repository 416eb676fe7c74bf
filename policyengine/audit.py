"""The audit log: JSON Lines, written through a structlog logger that is separate from the host's logging."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson
import re2
import structlog

from policyengine._sinks import FileSink, StderrSink
from policyengine.errors import StoreError

MASK = "***"
_SECRET_KEY = re2.compile(
    r"(?i)passw(or)?d|passphrase|passcode|secret|credential|authorization|cookie|(api|access|private|signing)[ _-]?key"
    r"|token($|[^s])|bearer|card[ _-]?number|(^|[^a-z])(pwd|pin|otp|jwt|auth|cvv|cvc|ssn)($|[^a-z])"
)
_SECRET_TEXT = re2.compile(
    r"\b(sk|rk|ghp|gho|ghs|ghu|github_pat|glpat|xox[a-z])[-_][\w-]{10,}|\bAKIA[0-9A-Z]{16}|\beyJ[\w-]+\.[\w-]+\.[\w-]*"
    r"|(?i:(\bbearer|authorization: *basic) +[\w.~+/=-]{8,}"
    r"|(password|passwd|secret|token|api[_-]?key)[\"']? *[=:] *[^\s&]+)"
    r"|://[^\s/:@]+:[^\s/@]+@|-----BEGIN [A-Z ]*PRIVATE KEY(?s:.*)"
)


def masked(value: Any) -> Any:
    """Redact values under secret-looking keys, at any depth, and well-known credential formats in text."""
    if isinstance(value, str):
        return _SECRET_TEXT.sub(MASK, value) if len(value) > 6 and _SECRET_TEXT.search(value.encode()) else value
    if isinstance(value, dict):
        return {key: MASK if _is_secret(key[-100:]) else masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item) for item in value]
    return value


@lru_cache(maxsize=4096)  # sized for the argument names of a large catalog
def _is_secret(key: str) -> bool:
    return _SECRET_KEY.search(re2.sub("([a-z])([A-Z])", r"\1_\2", key)) is not None


def warn(message: str) -> None:
    """Log a warning about a problem that no caller will see and the audit log cannot hold."""
    logging.getLogger("policyengine").warning("policyengine: %s", message)


class AuditLog(structlog.BoundLoggerBase):
    """Writes events. `target` is a path, `stderr` or `off`."""

    def __init__(self, target: str, clock: Callable[[], datetime]) -> None:
        self.enabled, self._clock = target != "off", clock
        sink = StderrSink() if target in ("stderr", "off") else FileSink(Path(target))
        super().__init__(sink, [_render], dict.fromkeys(["event", "time", "policy"]))  # these lead each line

    def write(self, event: str, policy: str, fields: dict[str, Any]) -> None:
        """Log an event that something depends on. Raises `StoreError` if it cannot."""
        if self.enabled:
            fields["time"], fields["policy"] = self._clock(), policy
            try:
                self._logger.append(self._process_event("info", event, fields)[0][0])
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or type(error).__name__
                raise StoreError(f"the audit log cannot be written: {cause}") from error

    def note(self, event: str, policy: str, fields: dict[str, Any]) -> None:
        """Log an event that has happened whether or not it can be logged."""
        try:
            self.write(event, policy, fields)
        except StoreError as error:
            if not isinstance(self._logger, StderrSink):  # where a warning would block as the event did
                warn(f"an event ({event}) was lost: {error}")

    def close(self) -> None:
        """Close the file."""
        self._logger.close()


def _render(_logger: Any, _method: str, event: Any) -> bytes:
    try:
        return orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)
    except TypeError:  # orjson stops at 64 bits, and an id must keep every digit
        return json.dumps(event, default=datetime.isoformat, separators=(",", ":")).encode() + b"\n"
