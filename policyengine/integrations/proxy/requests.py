"""Parses what a stdio client sends. An invalid or oversized request is refused, so its client does not wait."""

from __future__ import annotations

import json
from collections.abc import AsyncIterable, AsyncIterator
from typing import NamedTuple

from mcp import types
from mcp.shared.dispatcher import as_request_id

from policyengine.integrations.proxy.framing import OVER_LIMIT, MessageBuffer
from policyengine.integrations.proxy.messages import parse_strictly

_INVALID = "is not JSON-RPC, is nested too deeply, or holds half of a surrogate pair"


class Refusal(NamedTuple):
    """The answer to a request that cannot be served."""

    reply: types.JSONRPCError


async def read_requests(chunks: AsyncIterable[bytes]) -> AsyncIterator[types.JSONRPCMessage | Refusal]:
    """Yield each line's message or refusal. A line that resembles no request is skipped."""
    buffer = MessageBuffer(_refuse_oversized)
    async for chunk in chunks:
        for line in buffer.lines(chunk):
            if message := _parse(line):
                yield message
    if message := _parse(buffer.take()):  # the last line needs no ending
        yield message


def _parse(line: bytes | Refusal | None) -> types.JSONRPCMessage | Refusal | None:
    if not isinstance(line, bytes):
        return line
    text = line.decode(errors="replace")
    try:
        message = parse_strictly(text.encode())
    except ValueError:
        return _refuse_invalid(text)
    if isinstance(message, types.JSONRPCNotification) and not message.method.startswith("notifications/"):
        return _refuse_invalid(text)  # a request with an invalid id, such as null, parses as a notification
    return message


def _refuse_invalid(text: str) -> Refusal | None:
    """Python's parser takes more than the SDK's does, so it can often find the id."""
    try:
        return _refuse(json.loads(text), _INVALID)
    except json.JSONDecodeError:
        return None
    except (ValueError, RecursionError):  # past its limits too, so it may be a request
        return _refusal(None, _INVALID)


def _refuse_oversized(ends: bytes) -> Refusal | None:
    """Find the id in a line's two ends, by parsing what comes before and after its `params` object."""
    before, _, rest = ends.partition(b'"params"')
    _, _, after = rest.rstrip().removesuffix(b"}").rpartition(b"}")
    try:
        return _refuse(json.loads(before + b'"params":{}' + after + b"}"), OVER_LIMIT)
    except ValueError:
        return _refusal(None, OVER_LIMIT)


def _refuse(sent: object, problem: str) -> Refusal | None:
    """Return the refusal of a parsed line, unless it is not a request."""
    if not isinstance(sent, dict) or not sent.keys() >= {"method", "id"}:
        return None
    return _refusal(as_request_id(sent["id"]) if str(sent["id"]).isprintable() else None, problem)


def _refusal(request_id: types.RequestId | None, problem: str) -> Refusal:
    error = types.ErrorData(code=types.INVALID_REQUEST, message=f"Invalid request: it {problem}. Nothing was run.")
    return Refusal(types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error))
