"""Maps each MCP request to its user's session."""

from __future__ import annotations

import secrets
from collections import OrderedDict
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.context import ServerRequestContext

from policyengine.audit import warn
from policyengine.engine import Engine
from policyengine.errors import SessionError, StoreError
from policyengine.integrations.terminal import login_name
from policyengine.session import Session
from policyengine.settings.proxy import expanded

Context = ServerRequestContext[Any, Any]

# Keys in a request's `_meta`.
SESSION_KEY = "policyengine/session"
REQUEST_KEY = "policyengine/request"
TEXT_KEY = "policyengine/text"  # what the user wrote

IDENTITY_KEY = "policyengine/identity"  # in an `AccessToken`'s claims
# Sized for the users who are active at once. Past it the idlest is dropped, and read from the store when it returns.
MAX_CACHED = 1024


class Identity(NamedTuple):
    """What a bearer token's claims say of its user, beyond their name and scopes."""

    session: str | None
    facts: dict[str, Any]
    groups: list[str]


_NO_IDENTITY = Identity(None, {}, [])


def identity_of(context: Context) -> Identity:
    """Return the identity in a request's token. It is empty if there is no token."""
    token = _token(context)
    claims = token.claims if token else None
    identity: Identity = (claims or {}).get(IDENTITY_KEY, _NO_IDENTITY)
    return identity


def _token(context: Context) -> AccessToken | None:
    user = None if context.request is None else context.request.scope.get("user")
    return user.access_token if isinstance(user, AuthenticatedUser) else None


class Sessions:
    """Opens and caches the proxy's sessions."""

    def __init__(self, engine: Engine) -> None:
        stated = expanded(engine.settings, engine.settings.session.model_dump(exclude={"facts"}), "session")
        self._engine = engine
        self._user = stated["user"]
        self._scopes = frozenset(stated["scopes"])
        self._name = stated["id"]
        self._nameless = secrets.token_hex(12)  # the id of the stdio client's session, if nothing names it
        self._cached: OrderedDict[tuple[str, frozenset[str], str], Session] = OrderedDict()

    async def of(self, context: Context) -> Session:
        """Return the session that the token or `_meta` names, else the user's default, or the stdio process's."""
        user, scopes = self._caller(_token(context))
        identity = identity_of(context)
        default = self._name if context.request is None else "default"
        name = identity.session or meta_text(context, SESSION_KEY) or default
        id = f"{quote(user, safe='@')}/{name}" if name else self._nameless  # so no id can be another user's
        session = await self.open(id, user, scopes, identity.facts)
        request = meta_text(context, REQUEST_KEY)
        return await session.afor_request(request, continuing=True) if request else session

    def _caller(self, token: AccessToken | None) -> tuple[str, frozenset[str]]:
        if token:
            return str(token.subject), frozenset(token.scopes)
        self._user = self._user or login_name()
        return self._user, self._scopes

    async def open(self, id: str, user: str, scopes: frozenset[str], claimed: dict[str, Any] | None = None) -> Session:
        """Return a session, from the cache if it was opened with the same scopes and the same facts from claims."""
        key = id, scopes, repr(claimed)
        if key not in self._cached:
            facts = self._engine.settings.session.facts | (claimed or {})
            session = await self._engine.asession(id, user=user, scopes=scopes, facts=facts, marks_requests=False)
            self._cached.setdefault(key, session)
        self._cached.move_to_end(key)
        if len(self._cached) > MAX_CACHED:
            self._cached.popitem(last=False)
        return self._cached[key]

    def close(self) -> None:
        """Withdraw the approvals of a session that has no id. It ends with the process, so they could never be used."""
        if not any(id == self._nameless for id, _, _ in self._cached):
            return
        with suppress(StoreError):  # they expire instead
            for record in self._engine.approvals.pending():
                if record.session == self._nameless:
                    self._engine.approvals.withdraw(record.id)
                    warn(f"approval {record.id} is withdrawn, as its session has ended; `session.id` would keep it")


def meta_text(context: Context, key: str) -> str | None:
    """Return a key's value in a request's `_meta`. Raises `SessionError` if it is not text."""
    value = context.meta.get(key) if context.meta else None
    if value is None or isinstance(value, str):
        return value
    raise SessionError(f"`{key}` in `_meta` must be a string")
