"""Reads the lines of an audit log, and tells events from the unfinished lines that a crash leaves."""

from __future__ import annotations

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from policyengine._chain import Link
from policyengine.errors import PolicyEngineError

_EVENT_START = re.compile(rb'\{"event":')
# JSON's tokens, as leniently as any reader takes them.
_TOKEN = re.compile(
    rb'"(?:[^"\\]++|\\.)*+"|[{}]|[][\x00-\x20\xef\xbb\xbf,:0-9.+e-]+|true|false|null|nan|inf(?:inity)?', re.I
)
_MAX_TORN = 8  # lines that crashes may have left unfinished in front of a whole one


def read_lines(file: str) -> Iterator[tuple[int, bytes]]:
    """Yield each line that is not blank, with its number. A name that ends in `.gz` is decompressed."""
    try:
        with gzip.open(file) if file.endswith(".gz") else open(file, "rb") as stream:
            for number, line in enumerate(stream, 1):
                if text := line.strip():
                    yield number, text
    except (OSError, EOFError, zlib.error) as error:
        raise PolicyEngineError(f"{file} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def is_fragment(text: bytes) -> bool:
    """Return whether no JSON reader could take an event from this text."""
    return _event(text) is None and not _ends_an_object(text)


def after_torn_lines(covered: bytes) -> Iterator[bytes]:
    """Yield what a line would be without the unfinished lines that killed writers left in front of it."""
    for start in islice(_EVENT_START.finditer(covered, 1), _MAX_TORN):
        if is_fragment(covered[: start.start()]):
            yield covered[start.start() :]


def time_of(link: Link) -> datetime | None:
    """Return the time of a line's event, if it can be read."""
    event = _event(link.covered + b"}") or {}
    try:
        return datetime.fromisoformat(str(event.get("time"))).astimezone()
    except (ValueError, OverflowError):
        return None


def _ends_an_object(text: bytes) -> bool:
    """Return whether the text closes an outermost object, which an unfinished line never does.

    Parsing the line is not enough: `jq` also reads two objects on one line, and one object on several.
    """
    for line in text.splitlines():
        depth = 0
        position = 0
        while token := _TOKEN.match(line, position):
            position = token.end()
            depth += token[0] == b"{"
            if token[0] == b"}":
                depth -= 1
                if depth <= 0:
                    return True
    return False


def _event(text: bytes) -> dict[str, object] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
