"""Whose session a request belongs to."""

from __future__ import annotations

import getpass
from collections import OrderedDict
from typing import Any
from urllib.parse import quote

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.context import ServerRequestContext

from policyengine.engine import Engine
from policyengine.errors import SessionError
from policyengine.integrations.proxy.transports import expanded
from policyengine.session import Session

Context = ServerRequestContext[Any, Any]

SESSION_KEY, REQUEST_KEY = "policyengine/session", "policyengine/request"  # in a request's `_meta`
# Sized for the users who are active at once. Past it the idlest is dropped, and read from the store when it returns.
MAX_CACHED = 1024


class Sessions:
    def __init__(self, engine: Engine) -> None:
        stated = expanded(engine.settings, engine.settings.session.model_dump(exclude={"facts"}), "session")
        self._engine, self._user, self._scopes = engine, stated["user"], frozenset(stated["scopes"])
        self._cached: OrderedDict[tuple[str | None, frozenset[str]], Session] = OrderedDict()

    async def of(self, context: Context) -> Session:
        """Over stdio, the process's one session. Over HTTP, the user's, or one of theirs that `_meta` names."""
        if context.request is None:
            session = await self.open(None, *self._caller(None))
        else:
            user, scopes = self._caller(context.request.scope.get("user"))
            id = f"{quote(user, safe='@')}/{_mark(context, SESSION_KEY) or 'default'}"  # so no id can be another's
            session = await self.open(id, user, scopes)
        if (request := _mark(context, REQUEST_KEY)) and request != session.request:
            await session.anew_request(request)
        return session

    def _caller(self, user: object) -> tuple[str, frozenset[str]]:
        if isinstance(user, AuthenticatedUser):
            return str(user.access_token.subject), frozenset(user.scopes)
        self._user = self._user or getpass.getuser()
        return self._user, self._scopes

    async def open(self, id: str | None, user: str, scopes: frozenset[str]) -> Session:
        key = id, scopes
        if key not in self._cached:
            facts = self._engine.settings.session.facts
            session = await self._engine.asession(id, user=user, scopes=scopes, facts=facts, marks_requests=False)
            self._cached.setdefault(key, session)
        self._cached.move_to_end(key)
        if len(self._cached) > MAX_CACHED:
            self._cached.popitem(last=False)
        return self._cached[key]


def _mark(context: Context, key: str) -> str | None:
    value = context.meta.get(key) if context.meta else None
    if value is None or isinstance(value, str):
        return value
    raise SessionError(f"`{key}` in `_meta` must be a string")
