"""Parsing a server's bytes into JSON-RPC messages, as tolerantly as JavaScript does and within stated limits."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from mcp import types

# Sized for a result that holds several screenshots. The rest of a longer message is discarded as it arrives.
MAX_MESSAGE = 64 * 2**20
# The SDK's parser stops at 200 levels. A tool definition is cut here, and the catalog then quarantines it by name.
MAX_DEPTH = 190

# The code of an error that the proxy puts in the place of a response that it cannot pass on.
UNREADABLE = -39001

# Bytes kept from each end of an oversized message, to find its id.
_EDGE = 256
# Encoders write `id` either before the result or last. In both places it can only be a top-level key.
_VERSION = rb'(?:\s*,?\s*"jsonrpc"\s*:\s*"2\.0"\s*,?)?\s*'
_ID = rb'"id"\s*:\s*"?(\d{1,18})"?\s*'
_RESPONSE_START = re.compile(rb"\s*\{" + _VERSION + rb"(?:" + _ID + rb",?)?" + _VERSION + rb'"(?:result|error)"')
_ID_AT_END = re.compile(_ID + _VERSION + rb"\}\s*\Z")
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_message(data: bytes) -> types.JSONRPCMessage | None:
    """Parse one message, or return None if the data is not one.

    Invalid UTF-8 and half of a surrogate pair become U+FFFD. A response that is nested too deeply becomes an error.
    """
    try:
        return types.jsonrpc_message_adapter.validate_json(data, by_name=False)
    except ValueError:
        return _parse_leniently(data)


def repaired(data: bytes) -> bytes:
    """Return a message in a form that the SDK can parse. Any other data is returned unchanged."""
    try:
        types.jsonrpc_message_adapter.validate_json(data, by_name=False)
    except ValueError:
        if message := _parse_leniently(data):
            return encode(message)
    return data


def encode(message: types.JSONRPCMessage) -> bytes:
    """Serialize a message on one line."""
    return message.model_dump_json(by_alias=True, exclude_unset=True).encode()


def unreadable(data: bytes, problem: str) -> types.JSONRPCError | None:
    """Return an error for the request that `data` answers, so that it does not wait for its timeout.

    Returns None if `data` does not look like a response. Only its two ends are read.
    """
    start = _RESPONSE_START.match(data[:_EDGE])
    if start is None:
        return None
    found = start if start[1] else _ID_AT_END.search(data[-_EDGE:])
    return _error(int(found[1]), problem) if found else None


def _error(request_id: types.RequestId, problem: str) -> types.JSONRPCError:
    return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=types.ErrorData(code=UNREADABLE, message=problem))


def _parse_leniently(data: bytes) -> types.JSONRPCMessage | None:
    too_deep = f"its response is nested more than {MAX_DEPTH} levels deep"
    try:
        value = json.loads(data.decode(errors="replace"))
    except RecursionError:
        return unreadable(data, too_deep)
    except ValueError:
        return None
    cleaner = _Cleaner()
    try:
        message = types.jsonrpc_message_adapter.validate_python(cleaner.clean(value), by_name=False)
    except ValueError:
        return unreadable(data, "its response is not valid JSON-RPC")
    if cleaner.was_cut and isinstance(message, types.JSONRPCResponse) and "tools" not in message.result:
        return _error(message.id, too_deep)
    return message


class _Cleaner:
    """Copies a JSON value, replacing lone surrogates and emptying containers below `MAX_DEPTH`."""

    was_cut = False

    def clean(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, str):
            return _SURROGATE.sub("\ufffd", value)
        if not isinstance(value, dict | list):
            return value
        if depth == MAX_DEPTH:
            self.was_cut = True
            return type(value)()
        if isinstance(value, list):
            return [self.clean(item, depth + 1) for item in value]
        return {self.clean(key): self.clean(item, depth + 1) for key, item in value.items()}


class MessageBuffer:
    """Collects one message from chunks. Past `MAX_MESSAGE` it keeps only the two ends, so memory stays bounded."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._oversized = False

    def add(self, chunk: bytes) -> None:
        self._data += chunk
        if self._oversized or len(self._data) > MAX_MESSAGE:
            self._oversized = True
            del self._data[_EDGE:-_EDGE]

    def take(self) -> bytes:
        """Return the message and start the next. An oversized response becomes an error, and anything else nothing."""
        data = bytes(self._data)
        self._data = bytearray()
        if not self._oversized:
            return data
        self._oversized = False
        field, brace, rest = data.partition(b"{")  # in an event stream, `data:` comes first
        error = unreadable(brace + rest, f"its response is over the limit of {MAX_MESSAGE >> 20} MiB")
        return field + encode(error) if error else b""

    def lines(self, chunk: bytes) -> Iterator[bytes]:
        """Add a chunk of a line-oriented stream, and yield the lines that it completes, with their line endings."""
        for piece in chunk.splitlines(keepends=True):
            text = piece.rstrip(b"\r\n")
            self.add(text)
            if ending := piece[len(text) :]:
                yield self.take() + ending
