"""The audit log: JSON Lines through a structlog logger of its own, so the host's logging set-up is never touched."""

from __future__ import annotations

import errno
import json
import logging
import os
import sys
import time
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson
import re2
import structlog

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
    """Hide values under secret-looking keys, at any depth, and well-known shapes of credential in text."""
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
    """Tell the operator of trouble that no caller will see and the audit log cannot hold."""
    logging.getLogger("policyengine").warning("policyengine: %s", message)


class AuditLog(structlog.BoundLoggerBase):
    """Writes events. `target` is a path, `stderr` or `off`."""

    def __init__(self, target: str, clock: Callable[[], datetime]) -> None:
        self.enabled, self._clock = target != "off", clock
        sink = _Stderr() if target in ("stderr", "off") else _File(Path(target))
        super().__init__(sink, [_render], dict.fromkeys(["event", "time", "policy"]))  # these lead each line

    def write(self, event: str, policy: str, fields: dict[str, Any]) -> None:
        """Log an event that something depends on. Raises `StoreError` if it cannot."""
        if self.enabled:
            fields["time"], fields["policy"] = self._clock(), policy
            try:
                self._logger.append(self._process_event("info", event, fields)[0][0], event == "outcome")
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or type(error).__name__
                raise StoreError(f"the audit log cannot be written: {cause}") from error

    def note(self, event: str, policy: str, fields: dict[str, Any]) -> None:
        """Log an event that has happened whether or not it can be logged."""
        try:
            self.write(event, policy, fields)
        except StoreError as error:
            warn(f"an event ({event}) was lost: {error}")

    def close(self) -> None:
        self._logger.close()


def _render(_logger: Any, _method: str, event: Any) -> bytes:
    try:
        return orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)
    except TypeError:  # orjson stops at 64 bits, and an id must keep every digit
        return json.dumps(event, default=datetime.isoformat, separators=(",", ":")).encode() + b"\n"


class _Stderr:
    def append(self, line: bytes, follows: bool) -> None:
        sys.stderr.write(line.decode())
        sys.stderr.flush()

    def close(self) -> None:
        pass


class _File:
    """Appends each line in one write, so several writers never interleave, and follows the name when it is rotated."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._name = os.fsencode(path)
        self._open: tuple[Any, int] | None = None  # the file and its inode, swapped as one
        self._fresh_until = 0.0

    def append(self, line: bytes, follows: bool) -> None:
        """A line that `follows` another within a millisecond goes to the same file, without a look at the name."""
        current, now = self._open, time.monotonic()
        if current and not (follows and now < self._fresh_until):
            self._fresh_until = now + 0.001
            try:
                current = current if os.stat(self._name).st_ino == current[1] else None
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
        """The old file is left to close itself, since another thread may be writing to it."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = open(self._path, "a+b", 0, opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115
        # A crash may have cut the last line short, and it must not swallow the next. Or a writer may be partway
        # through it: an append waits for that one, and a space harms no line.
        if _cut_short(file, file.tell()) and file.write(b" ") and _cut_short(file, file.tell() - 1):
            file.write(b"\n")
        self._open = file, os.fstat(file.fileno()).st_ino
        return self._open


def _cut_short(file: Any, end: int) -> bool:
    if not end:
        return False
    file.seek(end - 1)
    return file.read(1) not in b"\n "
