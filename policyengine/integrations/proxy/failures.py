"""What an error from a server's connection means: whether a call may have run, and why a server is down."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import httpx2
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError

from policyengine.errors import ToolError
from policyengine.integrations.proxy.messages import UNREADABLE, excerpt

# The code of an error that the proxy puts in the place of an HTTP failure. Its data is an `HttpFailure`.
HTTP_FAILED = -39002
# The codes of those that it puts in the place of a network error over SSE: before a request was sent, and after.
_NOT_CONNECTED = -39003
_INTERRUPTED = -39004
_CONNECT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout)
# Statuses that refuse a request before it is handled. A gateway may send 408, 409 or any 5xx after it has been.
_REFUSALS = {400, 401, 402, 403, 404, 405, 406, 407, 410, 411, 413, 414, 415, 421, 426, 428, 429, 431}
# The specification says 404 for a session that the server does not know. Many servers answer 400 or 401.
_UNKNOWN_SESSION = {400, 401, 404, 410}


class NoAnswer(Exception):
    """The call may have reached the server, and no usable result came back."""


class SessionRefused(ToolError):
    """The server refused a call, perhaps because it has restarted and no longer knows the session."""


@dataclass(frozen=True)
class HttpFailure:
    """An HTTP error status in answer to a request."""

    status: int
    retry_after: str
    detail: str  # the message of any JSON-RPC error in the body
    had_session: bool

    @classmethod
    def of(cls, error: BaseException) -> HttpFailure | None:
        """Return the failure that an SDK error stands for, if any."""
        if isinstance(error, MCPError) and error.code == HTTP_FAILED:
            with suppress(TypeError):  # a server that uses the same code
                return cls(**error.data)
        return None

    @property
    def is_refusal(self) -> bool:
        """Whether the server certainly did not handle the request."""
        return self.status in _REFUSALS

    @property
    def session_may_be_lost(self) -> bool:
        return self.had_session and self.status in _UNKNOWN_SESSION

    def __str__(self) -> str:
        text = f"HTTP {self.status} {httpx2.codes.get_reason_phrase(self.status)}".strip()
        if self.retry_after:
            text += f", Retry-After: {self.retry_after}"
        return f"{text} ({self.detail})" if self.detail else text


def network_failure(error: httpx2.TransportError) -> types.ErrorData:
    """Return the error that stands for a POST's network error."""
    code = _NOT_CONNECTED if isinstance(error, _CONNECT_ERRORS) else _INTERRUPTED
    return types.ErrorData(code=code, message=f"HTTP request failed: {type(error).__name__}")


def is_network_failure(error: MCPError) -> bool:
    """Return whether a request failed because a connection could not be made, or was lost."""
    return isinstance(error, ConnectionClosedError) or error.code in (_NOT_CONNECTED, _INTERRUPTED)


def unavailable(server: str) -> ToolError:
    """Return the error for a call that never reached its server."""
    return ToolError(f"The server `{server}` is unavailable, so nothing was run. Try again later.")


def call_failure(server: str, error: MCPError, *, started: bool) -> Exception | None:
    """Return the exception for a call that failed in transport, or None for the server's own error response.

    Once an earlier round of the call has `started` it, no refusal proves that nothing ran.
    """
    if is_network_failure(error):
        if _never_arrived(error) and not started:
            return unavailable(server)
        return NoAnswer(f"The connection to the server `{server}` was lost.")
    if error.code == UNREADABLE:
        return NoAnswer(f"The server `{server}` answered, but {error.message}.")
    http = HttpFailure.of(error)
    if http is None:
        return None
    if started or not http.is_refusal:
        return NoAnswer(f"The server `{server}` answered {http}.")
    refusal = SessionRefused if http.session_may_be_lost else ToolError
    return refusal(f"The server `{server}` refused the call, so nothing was run: {http}.")


def session_may_be_lost(error: BaseException) -> bool:
    """Return whether an HTTP server may have restarted, and forgotten the session."""
    http = HttpFailure.of(error)
    return http is not None and http.session_may_be_lost


def has_ended(error: BaseException) -> bool:
    """Return whether the connection itself is closed. The network error of a single request has a cause."""
    return isinstance(error, ConnectionClosedError) and error.__cause__ is None


def is_rate_limit(error: BaseException) -> bool:
    """Return whether the server answered HTTP 429."""
    http = HttpFailure.of(error)
    return http is not None and http.status == httpx2.codes.TOO_MANY_REQUESTS


def may_be_caused_by_probe(error: BaseException) -> bool:
    """Return whether the server was reached, and then exited, hung or refused the handshake."""
    error = first_error(error)
    return isinstance(error, TimeoutError | MCPError) and not _never_arrived(error) and not HttpFailure.of(error)


def why_down(error: BaseException) -> str:
    """Describe why a server is down. Unknown errors are only named: their text may hold a secret URL or header."""
    error = first_error(error)
    if isinstance(error, httpx2.HTTPStatusError):
        return _with_advice(f"HTTP {error.response.status_code}", error.response.status_code)
    if http := HttpFailure.of(error):
        return _with_advice(str(http), http.status)
    match error:
        case TimeoutError():
            return "it did not answer in time (`proxy.connect_timeout`)"
        case OSError(strerror=str(reason), filename=file) if file:
            return f"{reason}: {file}"
        case MCPError(message=message):
            return excerpt(message)
    return type(error).__name__


def first_error(error: BaseException) -> BaseException:
    """Return the first exception inside nested exception groups."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _never_arrived(error: BaseException) -> bool:
    """Return whether a request failed to connect. A GET only resumes a stream, so its POST had arrived."""
    if isinstance(error, MCPError) and error.code == _NOT_CONNECTED:
        return True
    cause = error.__cause__
    return isinstance(cause, _CONNECT_ERRORS) and cause.request.method == "POST"


def _with_advice(answer: str, status: int) -> str:
    return f"it answered {answer}" + ("; check its `headers`" if status in (401, 403) else "")
