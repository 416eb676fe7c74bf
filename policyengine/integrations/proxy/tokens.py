"""Authentication of HTTP clients by their bearer tokens, which are JWTs."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import jwt
from anyio.to_thread import run_sync
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from mcp.server.auth.provider import AccessToken

from policyengine.audit import warn
from policyengine.integrations.proxy.sessions import IDENTITY_KEY, Identity
from policyengine.settings import Settings
from policyengine.settings.proxy import expanded

LOOPBACK = ("127.0.0.1", "localhost", "::1")
# The two kinds are never accepted together, so a public key cannot be used as a shared secret.
_PUBLIC_KEY_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_SECRET_ALGORITHMS = ["HS256", "HS384", "HS512"]
MIN_SECRET_BYTES = 32
# Seconds after which a cached token is verified again, in case its key was revoked.
RECHECK_AFTER = 60
# Sized for the users who are active at once. A full cache is emptied.
MAX_CACHED = 4096
# Seconds between two warnings with the same cause, so that a client cannot flood the log.
WARN_EVERY = 60

# Why a token is refused. The texts are fixed, since PyJWT's own may quote the token. The first match is used.
_CAUSES: dict[type[jwt.PyJWTError], str] = {
    jwt.PyJWKClientConnectionError: "`proxy.auth.jwks_url` cannot be fetched",
    jwt.PyJWKSetError: "`proxy.auth.jwks_url` holds no usable key",
    jwt.PyJWKClientError: "`proxy.auth.jwks_url` holds no signing key with its `kid`",
    jwt.InvalidAlgorithmError: "its algorithm does not fit the key in `proxy.auth`",
    jwt.InvalidSignatureError: "its signature does not match the key in `proxy.auth`",
    jwt.InvalidAudienceError: "its `aud` is not `proxy.auth.audience`",
    jwt.InvalidIssuerError: "its `iss` is not `proxy.auth.issuer`",
    jwt.MissingRequiredClaimError: "it lacks `exp`, `iss` or `aud`",
    jwt.ImmatureSignatureError: "its `nbf` is in the future; check the clocks",
}


class Tokens:
    """Verifies a JWT's signature, issuer, audience and expiry, and reads the caller's identity from its claims."""

    def __init__(self, settings: Settings) -> None:
        assert settings.proxy.auth
        self._settings = settings
        self._verified: dict[str, AccessToken] = {}
        self._warned_at: dict[str, float] = {}
        filled_in = expanded(settings, settings.proxy.auth.model_dump(), "proxy", "auth")
        self.auth = settings.proxy.auth.model_copy(update=filled_in)
        for name in sorted(self.auth.facts.keys() & settings.session.facts.keys()):
            message = "`session.facts` gives it too, and would stand in for a missing claim"
            raise settings.error("proxy", "auth", "facts", name, message=message, hint="remove one of them")
        self._keys: jwt.PyJWKClient | dict[str, jwt.Key]
        if self.auth.jwks_url:
            self._keys = self._key_set_client(self.auth.jwks_url)
        elif self.auth.key:
            self._keys = self._public_keys(self.auth.key)
        else:
            self._keys = self._secret_keys(self.auth.secret or "")

    async def verify_token(self, token: str) -> AccessToken | None:
        """Return the token's caller, or None if the token is refused. Any other error is raised."""
        cached = self._verified.get(token)
        if cached and time.time() < (cached.expires_at or 0):
            return cached
        try:
            caller = self._caller(await self._claims(token))
        except jwt.ExpiredSignatureError:  # routine: the client refreshes it
            return None
        except jwt.PyJWTError as error:
            causes = (cause for kind, cause in _CAUSES.items() if isinstance(error, kind))
            self._warn(next(causes, f"it cannot be verified ({type(error).__name__})"))
            return None
        if caller:
            if len(self._verified) >= MAX_CACHED:
                self._verified.clear()
            self._verified[token] = caller
        return caller

    async def _claims(self, token: str) -> dict[str, Any]:
        key: jwt.PyJWK | jwt.Key
        if isinstance(self._keys, jwt.PyJWKClient):
            try:
                key = await run_sync(self._keys.get_signing_key_from_jwt, token)
            except ValueError as error:  # the reply is not JSON
                raise jwt.PyJWKSetError from error
            algorithms = _PUBLIC_KEY_ALGORITHMS
        else:
            algorithm = str(jwt.get_unverified_header(token).get("alg"))
            if algorithm not in self._keys:
                raise jwt.InvalidAlgorithmError
            key = self._keys[algorithm]
            algorithms = [algorithm]
        return jwt.decode(
            token,
            key,
            algorithms,
            {"require": ["exp"], "verify_iat": False},
            audience=self.auth.audience,
            issuer=self.auth.issuer,
        )

    def _caller(self, claims: dict[str, Any]) -> AccessToken | None:
        user = _claim(claims, self.auth.user_claim)
        if not isinstance(user, str) or not user.strip():
            self._warn(f"it has no `{self.auth.user_claim}` claim to name the user; see `proxy.auth.user_claim`")
            return None
        session = _claim(claims, self.auth.session_claim)
        if self.auth.session_claim and not (isinstance(session, str) and session.strip()):
            self._warn(
                f"it has no `{self.auth.session_claim}` claim to name the session; see `proxy.auth.session_claim`"
            )
            return None
        facts = {name: _claim(claims, claim) for name, claim in self.auth.facts.items()}
        groups = _claim(claims, self.auth.groups_claim)
        identity = Identity(
            session=session,
            facts={name: value for name, value in facts.items() if value is not None},
            groups=[groups] if isinstance(groups, str) else _scope_list(groups),  # a group's name may have spaces
        )
        if self.auth.scopes_claim:
            scopes = _claim(claims, self.auth.scopes_claim)
        else:
            scopes = claims.get("scope", claims.get("scp"))
        cached_until = min(int(claims["exp"]), int(time.time()) + RECHECK_AFTER)
        # The token's text is left out, so no call can forward it.
        return AccessToken(
            token="",
            client_id=user,
            subject=user,
            scopes=_scope_list(scopes),
            expires_at=cached_until,
            claims={IDENTITY_KEY: identity},
        )

    def _warn(self, cause: str) -> None:
        now = time.monotonic()
        if cause not in self._warned_at or now - self._warned_at[cause] > WARN_EVERY:
            self._warned_at[cause] = now
            warn(f"a token was refused, because {cause}")

    def _key_set_client(self, url: str) -> jwt.PyJWKClient:
        address = urlsplit(url)
        if address.scheme != "https" and not (address.scheme == "http" and address.hostname in LOOPBACK):
            raise self._settings.error("proxy", "auth", "jwks_url", message="it must begin with https://")
        return jwt.PyJWKClient(url, timeout=5)

    def _public_keys(self, pem_or_path: str) -> dict[str, jwt.Key]:
        """Bind the key to each algorithm that can use it."""
        try:
            is_pem = "-----" in pem_or_path
            pem = pem_or_path.encode() if is_pem else (self._settings.folder / pem_or_path).read_bytes()
            load_pem_public_key(pem)  # PyJWT would also take a private key
        except (OSError, ValueError):
            message = "it is neither a public key in PEM form nor a file with one"
            raise self._settings.error(
                "proxy", "auth", "key", message=message, hint="for HS256, use `secret`"
            ) from None
        keys = {}
        for algorithm in _PUBLIC_KEY_ALGORITHMS:
            with suppress(jwt.InvalidKeyError):
                keys[algorithm] = jwt.Key.load(pem, algorithm)
        if not keys:
            hint = "use an RSA, P-256, P-384, P-521 or EdDSA key"
            raise self._settings.error("proxy", "auth", "key", message="no supported algorithm can use it", hint=hint)
        return keys

    def _secret_keys(self, secret: str) -> dict[str, jwt.Key]:
        if len(secret.encode()) < MIN_SECRET_BYTES:
            message = f"it must be at least {MIN_SECRET_BYTES} bytes"
            hint = "make one with `openssl rand -hex 32`"
            raise self._settings.error("proxy", "auth", "secret", message=message, hint=hint)
        try:
            return {algorithm: jwt.Key.load(secret, algorithm) for algorithm in _SECRET_ALGORITHMS}
        except jwt.InvalidKeyError:
            message = "it is a key or a certificate, not a shared secret"
            hint = "give a public key as `key`"
            raise self._settings.error("proxy", "auth", "secret", message=message, hint=hint) from None


def _claim(claims: dict[str, Any], name: str | None) -> Any:
    """Return the claim with this exact name, which may be a URL, or else the one at this dotted path."""
    if name is None:
        return None
    if name in claims:
        return claims[name]
    value: Any = claims
    for step in name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _scope_list(claim: object) -> list[str]:
    if isinstance(claim, str):
        return claim.split()
    if isinstance(claim, list):
        return [scope for scope in claim if isinstance(scope, str)]
    return []
