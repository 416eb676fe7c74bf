"""The deployment file's section for the HTTP API. Only the process that serves it expands its variables."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from pydantic import Field

from policyengine.settings.section import Section
from policyengine.settings.serve import filled

if TYPE_CHECKING:
    from policyengine.settings import Settings

MAKE_A_TOKEN = 'python3 -c "import secrets; print(secrets.token_urlsafe())"'
MAX_HOST_NAME = 63
# A host's name prefixes its session ids, so it has no `:`, and no `/` as the proxy's ids do.
_HOST_NAME = re.compile(rf"[A-Za-z0-9_.-]{{1,{MAX_HOST_NAME}}}")
# Authentication is not rate-limited, so a token must be too long to guess. It must also fit in a header.
_TOKEN = re.compile(r"[!-~]{20,}")


class ApiSettings(Section):
    """The HTTP API."""

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(8760, ge=0, le=65535)
    tokens: dict[str, str] = Field({}, repr=False)
    """Each host's bearer token, of 20 characters or more, keyed by the host's name. Usually `${VAR}`."""


def host_tokens(settings: Settings) -> dict[str, str]:
    """Return each host's token, expanded. Raises `PolicyError` if there is none, or one is weak or shared."""
    hint = f"make one with: {MAKE_A_TOKEN}"
    if not settings.api.tokens:
        message = "the HTTP API needs a bearer token for each host"
        raise settings.error(
            "api", "tokens", message=message, hint=f"write `api: {{tokens: {{web: '${{WEB_TOKEN}}'}}}}`, and {hint}"
        )
    tokens: dict[str, str] = {}
    for host, written in settings.api.tokens.items():
        path = ("api", "tokens", host)
        if not _HOST_NAME.fullmatch(host):
            message = f"a host's name is up to {MAX_HOST_NAME} letters, digits, `_`, `.` and `-`"
            raise settings.error(*path, message=message, hint="rename it")
        token = filled(settings, written, *path)
        if not _TOKEN.fullmatch(token):
            raise settings.error(*path, message="a token is 20 or more ASCII characters, with no spaces", hint=hint)
        if token in tokens.values():
            raise settings.error(*path, message="another host has the same token", hint=hint)
        tokens[host] = token
    return tokens
