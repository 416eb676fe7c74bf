"""The API's HTTP side: authentication, reading a body, and turning errors into responses."""

from __future__ import annotations

import hmac
from collections.abc import Mapping
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from policyengine._json import NotJson, loads
from policyengine.audit import warn
from policyengine.engine import Engine
from policyengine.errors import SessionError, StoreError
from policyengine.integrations import monitoring
from policyengine.integrations.api.bodies import ErrorResponse
from policyengine.integrations.api.errors import CODES, MAX_BODY, Refusal
from policyengine.integrations.api.openapi import openapi_document
from policyengine.integrations.api.operations import OPERATIONS, Operation
from policyengine.integrations.api.sessions import Sessions
from policyengine.settings.api import host_tokens

_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def create_app(engine: Engine) -> Starlette:
    """Return the API as an ASGI app. Raises `PolicyError` unless `api.tokens` is set."""
    tokens = {host: token.encode() for host, token in host_tokens(engine.settings).items()}
    sessions = Sessions(engine)
    document = openapi_document()
    routes = [
        *(Route(each.path, _Endpoint(each, tokens, sessions), methods=["POST"]) for each in OPERATIONS),
        Route("/openapi.json", lambda _: _json(document)),
        *monitoring.routes(engine),
    ]
    app = Starlette(routes=routes, exception_handlers={404: _not_found, 405: _method_not_allowed})
    app.router.redirect_slashes = False  # behind a TLS proxy, a redirect would name plain HTTP
    return app


class _Endpoint:
    """Serves one operation. It is plain ASGI because a decision takes less time than Starlette's `Request` does."""

    def __init__(self, operation: Operation, tokens: Mapping[str, bytes], sessions: Sessions) -> None:
        self._operation = operation
        self._tokens = tokens
        self._sessions = sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        try:
            host = self._authenticate(headers.get(b"authorization", b""))
            body = self._parse(await _read_body(receive, int(headers.get(b"content-length", 0))))
            response = _json(await self._operation.run(self._sessions, host, body, **scope["path_params"]))
        except ClientDisconnect:
            return
        except Refusal as refusal:
            response = _refuse(refusal)
        except SessionError as error:
            response = _refuse(Refusal("invalid_session", str(error)))
        except StoreError as error:
            warn(f"{self._operation.path} answered 503: {error}")
            response = _refuse(Refusal("store_unavailable", CODES["store_unavailable"].meaning))
        await response(scope, receive, send)

    def _authenticate(self, authorization: bytes) -> str:
        """Return the name of the host that holds the token. Every token is compared, each in constant time."""
        scheme, _, given = authorization.partition(b" ")
        holder = None
        for host, token in self._tokens.items():
            if hmac.compare_digest(given, token):
                holder = host
        if holder is None or scheme.lower() != b"bearer":
            raise Refusal("unauthorized", "Send `Authorization: Bearer TOKEN`, with a token from `api.tokens`.")
        return holder

    def _parse(self, body: bytes) -> Any:
        try:
            return msgspec.convert(loads(body), self._operation.request)
        except NotJson as error:
            raise Refusal("invalid_json", str(error)) from None
        except msgspec.ValidationError as error:
            raise Refusal("invalid_field", str(error)) from None


async def _read_body(receive: Receive, declared_size: int) -> bytes:
    """Read a body, and stop as soon as its declared or actual size is over the limit."""
    chunks = []
    size = 0
    while max(size, declared_size) <= MAX_BODY:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if not message.get("more_body") and size <= MAX_BODY:
            return b"".join(chunks)
    raise Refusal("too_large", f"{CODES['too_large'].meaning} Send smaller arguments or a shorter result.")


def _not_found(_request: Request, _error: Exception) -> Response:
    paths = ", ".join(operation.path for operation in OPERATIONS)
    return _refuse(Refusal("not_found", f"There is no such route. POST to one of {paths}."))


def _method_not_allowed(_request: Request, error: Any) -> Response:
    response = _refuse(Refusal("method_not_allowed", f"This route takes only {error.headers['Allow']}."))
    response.headers.update(error.headers)
    return response


def _refuse(refusal: Refusal) -> Response:
    status = CODES[refusal.code].status
    return _json(ErrorResponse(refusal.code, refusal.message), status, _ERROR_HEADERS.get(status))


def _json(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, headers, "application/json")
