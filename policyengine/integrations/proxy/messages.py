"""JSON-RPC messages as bytes. A server's are parsed as tolerantly as JavaScript does, and within stated limits."""

from __future__ import annotations

import json
import re
from typing import Any

import jiter
import msgspec
from mcp import types
from mcp.shared.dispatcher import as_request_id
from pydantic import BaseModel

from policyengine._text import printable
from policyengine.filtering.masking import masked

# The SDK's parser stops at 200 levels. A tool definition is cut here, and the catalog then quarantines it by name.
MAX_DEPTH = 190

# The code of an error that the proxy puts in the place of a response that it cannot pass on. If that may instead
# be a line of the server's log, the error has no id, and its data is any id that the line holds.
UNREADABLE = -39001

# Bytes kept from each end of an unreadable message, to find its id.
EDGE = 256
# Encoders write `id` either before the result or last. In both places it can only be a top-level key.
_VERSION = rb'(?:\s*,?\s*"jsonrpc"\s*:\s*"2\.0"\s*,?)?\s*'
_ID = rb'"id"\s*:\s*"?(\d{1,18})"?\s*'
_RESPONSE_START = re.compile(rb"\{" + _VERSION + rb"(?:" + _ID + rb",?)?" + _VERSION + rb'"(?:result|error)"')
_ID_AT_END = re.compile(_ID + _VERSION + rb"\}\s*\Z")
_CUT_RESPONSE = re.compile(rb'\{\s*(?:"jsonrpc"|"result"\s*:\s*\{)')
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_message(data: bytes) -> types.JSONRPCMessage | None:
    """Parse one message, or return None if the data does not resemble one.

    Invalid UTF-8 and half of a surrogate pair become U+FFFD. A malformed response becomes an `UNREADABLE` error.
    """
    try:
        return parse_strictly(data)
    except ValueError:
        return _parse_leniently(data)


def parse_strictly(data: bytes) -> types.JSONRPCMessage:
    """Parse one message as the SDK would. Raises `ValueError`."""
    return types.jsonrpc_message_adapter.validate_python(jiter.from_json(data), by_name=False)


def encode(message: types.JSONRPCMessage) -> bytes:
    """Serialize a message on one line."""
    return msgspec.json.encode(message, enc_hook=_given_fields)


def _given_fields(model: BaseModel) -> dict[str, Any]:
    return {name: value for name, value in vars(model).items() if name in model.model_fields_set}


def ends(data: bytes) -> bytes:
    """Return data without its middle. A message's id is in what remains."""
    return data[:EDGE] + data[EDGE:][-EDGE:]


def excerpt(text: str) -> str:
    """Return the start of a server's own text, safe to put in a log or a message."""
    return printable(masked(text)[:200])


def unreadable(
    problem: str, request_id: types.RequestId | None = None, *, suspected_id: int | None = None
) -> types.JSONRPCError:
    """Return the error that stands for a response, so that its request does not wait for a timeout."""
    error = types.ErrorData(code=UNREADABLE, message=f"its response {problem}", data=suspected_id)
    return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)


def unreadable_text(data: bytes, problem: str) -> types.JSONRPCError | None:
    """Return the error for data that cannot be parsed, if it resembles a response. Only its two ends are read."""
    data = data.lstrip()
    start = _RESPONSE_START.search(data[:EDGE])
    if start is None:
        return None
    found = start if start[1] else _ID_AT_END.search(data[-EDGE:])
    if start.start():  # after other text, as when a server prints without a line break
        return unreadable(problem, suspected_id=int(found[1])) if found else None
    if found:
        return unreadable(problem, int(found[1]))
    return unreadable(problem) if _CUT_RESPONSE.match(data) else None


class SkippedLines:
    """Finds a response that is spread over several lines, among the lines of a stream that are not messages."""

    _text = b""

    def add(self, line: bytes) -> types.JSONRPCError | None:
        """Add a line. Returns an error if it may end a response, which could also be a copy in the server's log."""
        self._text = ends(line if line.startswith(b"{") else self._text + line)
        problem = "is spread over several lines"
        error = unreadable_text(self._text, problem) if line.rstrip().endswith(b"}") else None
        return unreadable(problem, suspected_id=error.id) if error and isinstance(error.id, int) else None


def _unreadable_value(value: dict[str, Any]) -> types.JSONRPCError | None:
    """Return the error for an object that is not JSON-RPC, unless it is more like a line of a structured log."""
    if "method" in value or not ("jsonrpc" in value or value.keys() in ({"id", "result"}, {"id", "error"})):
        return None
    return unreadable("is not valid JSON-RPC", as_request_id(value.get("id")))


def _parse_leniently(data: bytes) -> types.JSONRPCMessage | None:
    too_deep = f"is nested more than {MAX_DEPTH} levels deep"
    try:
        value = json.loads(data.decode(errors="replace"))
    except RecursionError:
        return unreadable_text(data, too_deep)
    except ValueError:
        return unreadable_text(data, "is not valid JSON")
    if not isinstance(value, dict):
        return unreadable_text(data, "is not valid JSON-RPC")
    cleaner = _Cleaner()
    value = cleaner.clean(value)
    try:
        message = types.jsonrpc_message_adapter.validate_python(value, by_name=False)
    except ValueError:
        return _unreadable_value(value)
    if cleaner.was_cut and isinstance(message, types.JSONRPCResponse) and "tools" not in message.result:
        return unreadable(too_deep, message.id)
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
