"""The keys that verify bearer tokens, from `proxy.auth`."""

from __future__ import annotations

from contextlib import suppress
from urllib.parse import urlsplit

import jwt
from anyio.to_thread import run_sync
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from policyengine.integrations.proxy.checks import LOCAL_HOSTS
from policyengine.settings import Settings
from policyengine.settings.proxy import TokenSettings

# The two kinds are never accepted together, so a public key cannot be used as a shared secret.
_PUBLIC_KEY_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_SECRET_ALGORITHMS = ["HS256", "HS384", "HS512"]
MIN_SECRET_BYTES = 32


class Keys:
    """An issuer's key set, a public key or a shared secret. Raises `PolicyError` if it is unusable or unsafe."""

    def __init__(self, settings: Settings, auth: TokenSettings) -> None:
        self._keys: jwt.PyJWKClient | dict[str, jwt.Key]
        if auth.jwks_url:
            self._keys = _key_set_client(settings, auth.jwks_url)
        elif auth.key:
            self._keys = _public_keys(settings, auth.key)
        else:
            self._keys = _secret_keys(settings, auth.secret or "")

    async def for_token(self, token: str) -> tuple[jwt.PyJWK | jwt.Key, list[str]]:
        """Return the key that must have signed a token, and its algorithms. Raises `jwt.PyJWTError`."""
        if isinstance(self._keys, jwt.PyJWKClient):
            try:
                return await run_sync(self._keys.get_signing_key_from_jwt, token), _PUBLIC_KEY_ALGORITHMS
            except ValueError as error:  # the reply is not JSON
                raise jwt.PyJWKSetError from error
        algorithm = str(jwt.get_unverified_header(token).get("alg"))
        if algorithm not in self._keys:
            raise jwt.InvalidAlgorithmError
        return self._keys[algorithm], [algorithm]


def _key_set_client(settings: Settings, url: str) -> jwt.PyJWKClient:
    address = urlsplit(url)
    if address.scheme != "https" and not (address.scheme == "http" and address.hostname in LOCAL_HOSTS):
        raise settings.error("proxy", "auth", "jwks_url", message="it must begin with https://")
    return jwt.PyJWKClient(url, timeout=5)


def _public_keys(settings: Settings, pem_or_path: str) -> dict[str, jwt.Key]:
    """Bind the key to each algorithm that can use it."""
    try:
        is_pem = "-----" in pem_or_path
        pem = pem_or_path.encode() if is_pem else (settings.folder / pem_or_path).read_bytes()
        load_pem_public_key(pem)  # PyJWT would also take a private key
    except (OSError, ValueError):
        message = "it is neither a public key in PEM form nor a file with one"
        raise settings.error("proxy", "auth", "key", message=message, hint="for HS256, use `secret`") from None
    keys = {}
    for algorithm in _PUBLIC_KEY_ALGORITHMS:
        with suppress(jwt.InvalidKeyError):
            keys[algorithm] = jwt.Key.load(pem, algorithm)
    if not keys:
        hint = "use an RSA, P-256, P-384, P-521 or EdDSA key"
        raise settings.error("proxy", "auth", "key", message="no supported algorithm can use it", hint=hint)
    return keys


def _secret_keys(settings: Settings, secret: str) -> dict[str, jwt.Key]:
    if len(secret.encode()) < MIN_SECRET_BYTES:
        message = f"it must be at least {MIN_SECRET_BYTES} bytes"
        hint = "make one with `openssl rand -hex 32`"
        raise settings.error("proxy", "auth", "secret", message=message, hint=hint)
    try:
        return {algorithm: jwt.Key.load(secret, algorithm) for algorithm in _SECRET_ALGORITHMS}
    except jwt.InvalidKeyError:
        message = "it is a key or a certificate, not a shared secret"
        hint = "give a public key as `key`"
        raise settings.error("proxy", "auth", "secret", message=message, hint=hint) from None
