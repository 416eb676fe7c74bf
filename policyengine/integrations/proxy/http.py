"""Serving many clients over streamable HTTP, each known by a bearer token."""

from __future__ import annotations

import socket
import time
from contextlib import nullcontext
from typing import Any
from urllib.parse import urlsplit

import anyio
import jwt
import uvicorn
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from mcp.server import Server
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.transport_security import TransportSecuritySettings
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from policyengine._json import MAX_SIZE
from policyengine.audit import warn
from policyengine.settings import Settings
from policyengine.settings.proxy import expanded

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
# A public key must never pass for a shared secret, so the two kinds of algorithm are never offered together.
_PUBLIC = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_SHARED = ["HS256", "HS384", "HS512"]
# Seconds that running calls get to finish at shutdown. After that their outcomes are unknown.
GRACE = 5
# A good token is checked again after this many seconds, in case its key has been withdrawn, or after this many others.
RECHECK, MAX_VERIFIED = 60, 4096


class Tokens:
    """Checks a JWT's signature, issuer, audience and expiry."""

    def __init__(self, settings: Settings) -> None:
        assert settings.proxy.auth
        self._settings = settings
        self._verified: dict[str, AccessToken] = {}
        self._auth = auth = settings.proxy.auth.model_copy(
            update=expanded(settings, settings.proxy.auth.model_dump(), "proxy", "auth")
        )
        self._key = self._jwks(auth.jwks_url) if auth.jwks_url else self._pem(auth.key) if auth.key else self._secret()

    def discovery(self) -> AuthSettings:
        """What tells a client where to get a token (RFC 9728), if the issuer and the proxy both have addresses."""
        issuer = self._auth.issuer
        url = expanded(self._settings, self._settings.proxy.url, "proxy", "url") or self._auth.audience
        public = all(it.startswith(("http://", "https://")) for it in (issuer, url))
        addresses = {
            "issuer_url": issuer if public else "http://localhost",
            "resource_server_url": url if public else None,
        }
        return AuthSettings.model_validate({**addresses, "validate_token_resource": False})  # `verify_token` does that

    async def verify_token(self, token: str) -> AccessToken | None:
        known = self._verified.get(token)
        if known and time.time() < (known.expires_at or 0):
            return known
        if len(self._verified) >= MAX_VERIFIED:
            self._verified.clear()
        if caller := await self._verify(token):
            self._verified[token] = caller
        return caller

    async def _verify(self, token: str) -> AccessToken | None:
        auth, key = self._auth, self._key
        try:
            if isinstance(key, jwt.PyJWKClient):
                key = await anyio.to_thread.run_sync(key.get_signing_key_from_jwt, token)
            algorithms = _SHARED if auth.secret else _PUBLIC
            claims = jwt.decode(
                token,
                key,
                algorithms,
                {"require": ["exp"], "verify_iat": False},
                audience=auth.audience,
                issuer=auth.issuer,
            )
        except jwt.PyJWKClientConnectionError:
            warn("a token was refused, because `proxy.auth.jwks_url` cannot be fetched")
            return None
        except (jwt.PyJWTError, TypeError, ValueError):  # the last two: an algorithm for another kind of key
            return None
        user = claims.get(auth.user_claim)
        scopes = claims.get(auth.scopes_claim) if auth.scopes_claim else claims.get("scope", claims.get("scp"))
        if not isinstance(user, str) or not user.strip():
            warn(f"a token was refused, because it has no `{auth.user_claim}` to name the user")
            return None
        words = scopes.split() if isinstance(scopes, str) else scopes if isinstance(scopes, list) else []
        held = [word for word in words if isinstance(word, str)]
        until = min(int(claims["exp"]), int(time.time()) + RECHECK)
        return AccessToken(token="", client_id=user, subject=user, scopes=held, expires_at=until)  # calls never see it

    def _jwks(self, url: str) -> Any:
        address = urlsplit(url)
        if address.scheme != "https" and not (address.scheme == "http" and address.hostname in _LOOPBACK):
            raise self._settings.error("proxy", "auth", "jwks_url", message="it must begin with https://")
        return jwt.PyJWKClient(url, timeout=5)

    def _pem(self, key: str) -> Any:
        try:
            return load_pem_public_key(key.encode() if "-----" in key else (self._settings.folder / key).read_bytes())
        except (OSError, ValueError):
            message, hint = "it is neither a public key in PEM form nor a file with one", "for HS256, use `secret`"
            raise self._settings.error("proxy", "auth", "key", message=message, hint=hint) from None

    def _secret(self) -> Any:
        if len((self._auth.secret or "").encode()) < 32:
            message, hint = "it must be at least 32 bytes", "make one with `openssl rand -hex 32`"
            raise self._settings.error("proxy", "auth", "secret", message=message, hint=hint)
        return self._auth.secret


class Listener:
    """Takes the port at once, so that a mistake is reported before any upstream is started."""

    def __init__(self, settings: Settings) -> None:
        proxy = self._proxy = settings.proxy
        if not (proxy.auth or proxy.anonymous):
            hint = "give `issuer`, `audience` and `jwks_url`; or, on this machine alone, set `proxy.anonymous: true`"
            raise settings.error("proxy", "auth", message="HTTP needs it, to know who is calling", hint=hint)
        if proxy.anonymous and (proxy.auth or proxy.host not in _LOOPBACK):
            raise settings.error("proxy", "anonymous", message="it is only for a loopback `host` with no `auth`")
        self._tokens = Tokens(settings) if proxy.auth else None
        try:
            family = socket.AF_INET6 if ":" in proxy.host else socket.AF_INET
            self._socket = socket.create_server((proxy.host, proxy.port), family=family)
        except OSError as error:
            raise settings.error("proxy", "port", message=f"cannot listen: {error.strerror}") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # else each small reply waits 40 ms

    async def serve(self, server: Server[Any]) -> None:
        """Runs until it is cancelled, and then lets running calls finish."""
        web = _Web(
            uvicorn.Config(self._app(server), log_config=None, access_log=False, timeout_graceful_shutdown=GRACE)
        )

        async def run() -> None:
            with anyio.CancelScope(shield=True):
                await web.serve([self._socket])

        host, port = self._socket.getsockname()[:2]
        warn(f"listening on http://{f'[{host}]' if ':' in host else host}:{port}/mcp")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run)
            try:
                await anyio.sleep_forever()
            finally:
                web.should_exit = True

    def _app(self, server: Server[Any]) -> ASGIApp:
        origins = [origin.rstrip("/") for origin in self._proxy.origins]
        # A page that rebinds its name to this address has no token, so `Host` matters only without them.
        hosts = ["127.0.0.1:*", "localhost:*", "[::1]:*"]
        security = TransportSecuritySettings(
            allowed_origins=origins, allowed_hosts=hosts, validate_host=not self._tokens
        )
        app = server.streamable_http_app(
            auth=self._tokens.discovery() if self._tokens else None,
            token_verifier=self._tokens,
            transport_security=security,
            max_request_body_size=MAX_SIZE,
        )
        exposed = ["Mcp-Session-Id", "WWW-Authenticate"]
        return CORSMiddleware(app, origins, ["*"], ["*"], expose_headers=exposed) if origins else app


class _Web(uvicorn.Server):
    def capture_signals(self) -> Any:
        """The proxy has its own handlers, which also stop the upstreams."""
        return nullcontext()
