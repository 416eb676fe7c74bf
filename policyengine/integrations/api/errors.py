"""The API's error codes."""

from __future__ import annotations

from typing import NamedTuple

from policyengine._json import MAX_SIZE

MAX_BODY = MAX_SIZE  # the engine's own limit on a call's arguments
_LONGEST_MESSAGE = 1000  # a message may quote a field's name, which can be as long as the body


class ErrorCode(NamedTuple):
    """A code's HTTP status, and what it means."""

    status: int
    meaning: str


CODES = {
    "invalid_json": ErrorCode(400, "The body is not JSON, repeats a key, or has NaN or half a surrogate pair."),
    "unauthorized": ErrorCode(401, "The bearer token is missing, or is not in `api.tokens`."),
    "not_found": ErrorCode(404, "There is no such route."),
    "unknown_call": ErrorCode(404, "This session did not start the call."),
    "method_not_allowed": ErrorCode(405, "The route takes another method."),
    "too_large": ErrorCode(413, f"The body is over {MAX_BODY // 2**20} MiB."),
    "invalid_field": ErrorCode(422, "A field is missing, unknown or of the wrong type."),
    "invalid_session": ErrorCode(422, "The session is another user's or was erased, or it can have no `tools[]`."),
    "store_unavailable": ErrorCode(503, "The store is down. Send the same request again."),
}


class Refusal(Exception):
    """Ends a request with one of `CODES`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message[:_LONGEST_MESSAGE]
