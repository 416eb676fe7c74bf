"""Authentication of HTTP clients by their bearer tokens, which are JWTs."""

from __future__ import annotations

import time
from typing import Any

import jwt
from mcp.server.auth.provider import AccessToken

from policyengine.audit import warn
from policyengine.integrations.proxy.keys import Keys
from policyengine.integrations.proxy.sessions import IDENTITY_KEY, Identity
from policyengine.settings import Settings
from policyengine.settings.proxy import expanded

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
        self._verified: dict[str, AccessToken] = {}
        self._warned_at: dict[str, float] = {}
        filled_in = expanded(settings, settings.proxy.auth.model_dump(), "proxy", "auth")
        self.auth = settings.proxy.auth.model_copy(update=filled_in)
        for name in sorted(self.auth.facts.keys() & settings.session.facts.keys()):
            message = "`session.facts` gives it too, and would stand in for a missing claim"
            raise settings.error("proxy", "auth", "facts", name, message=message, hint="remove one of them")
        self._keys = Keys(settings, self.auth)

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
        key, algorithms = await self._keys.for_token(token)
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
