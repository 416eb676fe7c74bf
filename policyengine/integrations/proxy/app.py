"""The proxy's ASGI application: the SDK's, and the middleware around it."""

from __future__ import annotations

from mcp import types
from mcp.server.auth.settings import AuthSettings
from mcp.server.transport_security import TransportSecuritySettings
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from policyengine._json import MAX_SIZE, TOO_LARGE
from policyengine.engine import Engine
from policyengine.integrations import monitoring
from policyengine.integrations.proxy.checks import LOCAL_HOSTS
from policyengine.integrations.proxy.oauth import ScopeChallenges
from policyengine.integrations.proxy.server import Front
from policyengine.integrations.proxy.tokens import Tokens
from policyengine.integrations.sockets import url_host
from policyengine.settings import Settings
from policyengine.settings.proxy import expanded

PATH = "/mcp"


def create_app(front: Front, engine: Engine, tokens: Tokens | None, auth: AuthSettings | None) -> ASGIApp:
    """Return the application. Without `tokens` and `auth`, it serves anonymous callers on this machine."""
    origins = [origin.rstrip("/") for origin in engine.settings.proxy.origins]
    # A page that uses DNS rebinding has no token, so `Host` is checked only where no token is required.
    security = TransportSecuritySettings(
        allowed_origins=origins,
        allowed_hosts=[f"{url_host(host)}:*" for host in LOCAL_HOSTS],
        validate_host=tokens is None,
    )
    app: ASGIApp = front.streamable_http_app(
        streamable_http_path=PATH,
        auth=auth,
        token_verifier=tokens,
        transport_security=security,
        max_request_body_size=MAX_SIZE,
    )
    app = _explain_size_limit(app)
    if auth and auth.resource_server_url:
        app = ScopeChallenges(app, auth, lambda: front.policy)
    if origins:
        app = CORSMiddleware(app, origins, ["*"], ["*"], expose_headers=["Mcp-Session-Id", "WWW-Authenticate"])
    return _with_monitoring(_accept_trailing_slash(app), engine)


def auth_settings(settings: Settings, tokens: Tokens) -> AuthSettings:
    """Build the SDK's settings. They publish OAuth metadata (RFC 9728) only if the issuer and the proxy have URLs."""
    issuer = tokens.auth.issuer
    url = expanded(settings, settings.proxy.url, "proxy", "url") or tokens.auth.audience
    discoverable = all(address.startswith(("http://", "https://")) for address in (issuer, url))
    return AuthSettings.model_validate(
        {
            "issuer_url": issuer if discoverable else "http://localhost",
            "resource_server_url": url if discoverable else None,
            "validate_token_resource": False,  # `Tokens` checks the audience
        }
    )


def _with_monitoring(app: ASGIApp, engine: Engine) -> ASGIApp:
    """Serve `/healthz` and `/metrics` in front of the MCP app, since a probe has no token."""
    routes = {route.path: route for route in monitoring.routes(engine)}

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        route = routes.get(scope["path"]) if scope["type"] == "http" else None
        await (route.handle if route else app)(scope, receive, send)

    return serve


def _explain_size_limit(app: ASGIApp) -> ASGIApp:
    """Give the SDK's 413 a JSON-RPC error that names the limit. Some clients show no other kind of body."""
    error = {"code": types.INVALID_REQUEST, "message": f"The request is too large, so nothing was run: {TOO_LARGE}."}
    body = {"jsonrpc": "2.0", "id": None, "error": error}

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        replaced = False

        async def send_or_replace(message: Message) -> None:
            nonlocal replaced
            if message.get("status") == 413:
                replaced = True
                await JSONResponse(body, 413)(scope, receive, send)
            elif not replaced:
                await send(message)

        await app(scope, receive, send_or_replace)

    return serve


def _accept_trailing_slash(app: ASGIApp) -> ASGIApp:
    """Serve `/mcp/` as `/mcp`. Many clients do not follow a redirect, and behind TLS it would point at `http://`."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") == f"{PATH}/":
            scope = {**scope, "path": PATH}
        await app(scope, receive, send)

    return serve
