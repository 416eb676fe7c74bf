"""Serves many clients over streamable HTTP."""

from __future__ import annotations

import socket
from contextlib import nullcontext
from typing import Any

import anyio
import uvicorn
from mcp import types
from mcp.server.auth.settings import AuthSettings
from mcp.server.transport_security import TransportSecuritySettings
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from policyengine._json import MAX_SIZE, TOO_LARGE
from policyengine.audit import warn
from policyengine.engine import Engine
from policyengine.integrations import monitoring
from policyengine.integrations.http_protocol import HttpProtocol
from policyengine.integrations.proxy.checks import check_auth
from policyengine.integrations.proxy.keys import LOOPBACK
from policyengine.integrations.proxy.oauth import ScopeChallenges
from policyengine.integrations.proxy.server import Front
from policyengine.integrations.proxy.tokens import Tokens
from policyengine.settings import Settings
from policyengine.settings.proxy import expanded

PATH = "/mcp"
# Seconds that running calls get to finish at shutdown. After that they are stopped, and their outcomes are unknown.
GRACE = 5
# Further seconds in which the stopped calls' clients are answered, before their connections are closed.
_REPLY_GRACE = 2


class Listener:
    """The HTTP server. It checks its settings and binds the port at once, before any upstream server is started."""

    def __init__(self, settings: Settings) -> None:
        proxy = self._proxy = settings.proxy
        if not (proxy.auth or proxy.anonymous):
            hint = "give `issuer`, `audience` and `jwks_url`; or, for this machine only, set `proxy.anonymous: true`"
            raise settings.error("proxy", "auth", message="HTTP needs it, to authenticate callers", hint=hint)
        if proxy.anonymous and (proxy.auth or proxy.host not in LOOPBACK):
            raise settings.error("proxy", "anonymous", message="it is only for a loopback `host` with no `auth`")
        self._tokens = Tokens(settings) if proxy.auth else None
        self._auth = _auth_settings(settings, self._tokens) if self._tokens else None
        try:
            family = socket.AF_INET6 if ":" in proxy.host else socket.AF_INET
            self._socket = socket.create_server((proxy.host, proxy.port), family=family)
        except OSError as error:
            raise settings.error("proxy", "port", message=f"cannot listen: {error.strerror}") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # else each small reply waits 40 ms

    async def serve(self, front: Front, engine: Engine) -> None:
        """Serve until cancelled, then give running calls `GRACE` seconds to finish."""
        check_auth(engine.settings, engine.policy)
        config = uvicorn.Config(
            _with_monitoring(self._app(front), engine),
            http=HttpProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,  # nothing reads the caller's address
            server_header=False,
            timeout_graceful_shutdown=GRACE + _REPLY_GRACE,
        )
        web = _WebServer(config)
        exited = anyio.Event()

        async def run() -> None:
            with anyio.CancelScope(shield=True):
                try:
                    await web.serve([self._socket])
                finally:
                    exited.set()

        host, port = self._socket.getsockname()[:2]
        warn(f"listening on http://{f'[{host}]' if ':' in host else host}:{port}{PATH}")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run)
            try:
                await anyio.sleep_forever()
            finally:
                web.should_exit = True
                with anyio.move_on_after(GRACE, shield=True):
                    await exited.wait()
                front.running.stop()

    def _app(self, front: Front) -> ASGIApp:
        origins = [origin.rstrip("/") for origin in self._proxy.origins]
        # A page that uses DNS rebinding has no token, so `Host` is checked only where no token is required.
        security = TransportSecuritySettings(
            allowed_origins=origins,
            allowed_hosts=["127.0.0.1:*", "localhost:*", "[::1]:*"],
            validate_host=self._tokens is None,
        )
        app: ASGIApp = front.streamable_http_app(
            streamable_http_path=PATH,
            auth=self._auth,
            token_verifier=self._tokens,
            transport_security=security,
            max_request_body_size=MAX_SIZE,
        )
        app = _explain_size_limit(app)
        if self._auth and self._auth.resource_server_url:
            app = ScopeChallenges(app, self._auth, lambda: front.policy)
        if origins:
            app = CORSMiddleware(app, origins, ["*"], ["*"], expose_headers=["Mcp-Session-Id", "WWW-Authenticate"])
        return _accept_trailing_slash(app)


def _auth_settings(settings: Settings, tokens: Tokens) -> AuthSettings:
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


class _WebServer(uvicorn.Server):
    def capture_signals(self) -> Any:
        """Leave signals to the proxy's own handlers, which also stop the upstream servers."""
        return nullcontext()
