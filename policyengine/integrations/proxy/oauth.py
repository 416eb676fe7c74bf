"""Tells OAuth clients which scopes to request: in the metadata, in a 401, and in a 403 that starts a step-up."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from mcp import types
from mcp.server.auth.routes import build_resource_metadata_url, create_protected_resource_routes
from mcp.server.auth.settings import AuthSettings
from starlette.datastructures import MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from policyengine.integrations.proxy.sessions import Context
from policyengine.policy import Policy, sections

_STEP_UP = "policyengine.step_up"  # the key of a `_StepUp` in the ASGI scope
_SCOPE_TOKEN = re.compile(r"[\x21\x23-\x5b\x5d-\x7e]+")  # RFC 6749, section 3.3


@dataclass
class _StepUp:
    """Carries a request handler's 403 out to the middleware."""

    metadata_url: str
    response: Response | None = None


def token_scopes(policy: Policy, tools: Iterable[str]) -> set[str]:
    """Return these tools' scopes that only a token can supply. The issuer need not know one that has `granted`."""
    rules = (rule for tool in tools for rule in policy.rules[tool].of(sections.Scope))
    return {rule.id for rule in rules if rule.granted is None}


def request_step_up(context: Context, scopes: set[str], denial: str) -> None:
    """Answer the request with a 403 that asks for `scopes`, if it came from an OAuth client that lacks any of them."""
    if context.request is None or _STEP_UP not in context.request.scope:
        return
    step_up: _StepUp = context.request.scope[_STEP_UP]
    held = set(context.request.user.scopes)
    if scopes <= held:
        return
    wanted = " ".join(_scope_tokens(held | scopes))  # some clients request exactly these, and would lose the rest
    challenge = f'Bearer error="insufficient_scope", scope="{wanted}", resource_metadata="{step_up.metadata_url}"'
    error = {"code": types.INVALID_REQUEST, "message": denial}  # shown by a client that cannot get a new token
    body = {"jsonrpc": "2.0", "id": context.request_id, "error": error}
    step_up.response = JSONResponse(body, 403, {"WWW-Authenticate": challenge})


class ScopeChallenges:
    """ASGI middleware that advertises the current policy's scopes. The SDK's own list is fixed at startup."""

    def __init__(self, app: ASGIApp, auth: AuthSettings, current_policy: Callable[[], Policy]) -> None:
        assert auth.resource_server_url
        self._app = app
        self._issuer = auth.issuer_url
        self._resource = auth.resource_server_url
        self._metadata_url = str(build_resource_metadata_url(self._resource))
        self._metadata_path = urlsplit(self._metadata_url).path
        self._current_policy = current_policy
        self._advertised: tuple[Policy, list[str]] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif scope["path"] == self._metadata_path:
            [route] = create_protected_resource_routes(self._resource, [self._issuer], self._scopes() or None)
            await route.handle(scope, receive, send)
        else:
            await self._serve(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Hold back a POST's status until its first bytes, since the SDK starts a stream before the handler runs."""
        step_up = scope[_STEP_UP] = _StepUp(self._metadata_url)
        held_start: Message | None = None
        replaced = False

        async def send_or_replace(message: Message) -> None:
            nonlocal held_start, replaced
            if message["type"] == "http.response.start":
                self._add_scopes(message)
                if scope["method"] == "POST":
                    held_start = message
                    return
            elif held_start:
                start, held_start = held_start, None
                if step_up.response:
                    replaced = True
                    await step_up.response(scope, receive, send)
                else:
                    await send(start)
            if not replaced:
                await send(message)

        await self._app(scope, receive, send_or_replace)
        if held_start:  # the client left before there was anything to send
            await send(held_start)

    def _add_scopes(self, start: Message) -> None:
        if start["status"] == 401 and (scopes := self._scopes()):
            headers = MutableHeaders(scope=start)
            headers["WWW-Authenticate"] += f', scope="{" ".join(scopes)}"'

    def _scopes(self) -> list[str]:
        policy = self._current_policy()
        if self._advertised is None or self._advertised[0] is not policy:
            self._advertised = policy, _scope_tokens(token_scopes(policy, policy.tools))
        return self._advertised[1]


def _scope_tokens(scopes: Iterable[str]) -> list[str]:
    """Sort the scopes, and drop any that OAuth's syntax cannot carry."""
    return sorted(scope for scope in scopes if _SCOPE_TOKEN.fullmatch(scope))
