"""The deployment file's sections for `policyengine proxy`."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from policyengine.settings.section import Duration, Section
from policyengine.settings.variables import expand

if TYPE_CHECKING:
    from policyengine.settings import Settings


def _split_words(value: Any) -> Any:
    return value.split() if isinstance(value, str) else value


Words = Annotated[list[str], BeforeValidator(_split_words, json_schema_input_type=str | list[str])]


class StdioSession(Section):
    """The caller's identity when there is no bearer token."""

    id: str | None = None
    """The stdio session's id, so that the session survives a restart. By default, each process has a new one."""
    user: str | None = None
    """By default, the account that runs the proxy."""
    scopes: Words = []
    facts: dict[str, Any] = {}
    """Facts for every caller, including callers over HTTP."""


class TokenSettings(Section):
    """Bearer token authentication over HTTP. Give one of `jwks_url`, `key` and `secret`."""

    issuer: str = Field(min_length=1)
    """The token's `iss`."""
    audience: str = Field(min_length=1)
    """The token's `aud`: usually the proxy's public URL."""
    jwks_url: str | None = None
    """Where the issuer publishes its keys."""
    key: str | None = None
    """The issuer's public key in PEM form, or the file that holds it."""
    secret: str | None = Field(None, repr=False)
    """A shared secret of at least 32 bytes, for HS256."""
    user_claim: str = "sub"
    scopes_claim: str | None = None
    """The claim with the scopes, as a list or a space-separated string. By default `scope`, else `scp`."""
    facts: dict[str, str] = {}
    """The claim that supplies each of these facts, as in `tenant: org_id`."""
    groups_claim: str | None = None
    """The claim with the user's groups, which `by` sees when they approve in their client."""
    session_claim: str | None = None
    """The claim that names the session. A token must then have it, and a client cannot choose another session."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(map(bool, (self.jwks_url, self.key, self.secret))) != 1:
            raise ValueError("give exactly one of `jwks_url`, `key` and `secret`")
        return self


class ProxySettings(Section):
    """The proxy's listener, authentication and timeouts."""

    host: str = "127.0.0.1"
    port: int = Field(8750, ge=0, le=65535)
    url: str | None = None
    """The address that clients use, for OAuth discovery. By default the audience, if that is a URL."""
    auth: TokenSettings | None = None
    anonymous: bool = False
    """Serve HTTP without authentication, on loopback only. Every caller is then `session.user`."""
    origins: Words = []
    """The web origins that may call. A request with any other `Origin` is refused."""
    elicitation: bool = True
    """Ask the user through the client if `by` lets them approve. Turn it off if no person is behind the client."""
    elicitation_wait: Duration = timedelta(seconds=50)
    """The total time that a call stays open once the user is asked. Clients commonly time out at 60 seconds."""
    approval_wait: Duration = timedelta(seconds=20)
    """How long a call waits for an answer in the queue before it returns `pending`."""
    startup_wait: Duration = timedelta(seconds=8)
    """How long the proxy waits for its servers before it starts without the slow ones."""
    connect_timeout: Duration = timedelta(seconds=60)
    """How long a server may take to start and list its tools."""
    call_timeout: Duration = timedelta(minutes=5)
    """How long a server may take over one call. After that the outcome is unknown."""


def expanded(settings: Settings, value: Any, *path: str | int, shell_script: bool = False) -> Any:
    """Return a setting's text, list or map with its variables expanded. Raises `PolicyError` with its place."""
    if isinstance(value, list):
        return [expanded(settings, item, *path, index) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: expanded(settings, item, *path, key) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    try:
        return expand(value, settings.folder, shell_script=shell_script)
    except ValueError as error:
        raise settings.error(*path, message=str(error)) from None
