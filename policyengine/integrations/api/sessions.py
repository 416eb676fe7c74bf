"""Opens the engine's session for each request."""

from __future__ import annotations

import time

from policyengine.engine import Engine
from policyengine.integrations.api.bodies import HostSession
from policyengine.session import Session

# Seconds for which dry runs reuse a session, and so may not know which schemas another worker has shown the model.
CACHE_LIFETIME = 5.0
# Sized for the sessions that are active within one lifetime. Together these two bound the cache's memory.
MAX_CACHED = 4096
MAX_CACHED_CHARACTERS = 8192


class Sessions:
    """Gives each host sessions of its own: a token reaches only the ids that begin with its host's name."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._cached: dict[tuple[str, str], Session] = {}
        self._cached_policy = engine.policy
        self._cache_expires = 0.0

    async def open(self, host: str, stated: HostSession, *, join_request: bool = True) -> Session:
        """Read a session from the store, add the user's text, and start its request unless that is current."""
        id = f"{host}:{stated.id}"
        session = await self._engine.asession(id, user=stated.user, scopes=stated.scopes, facts=stated.facts)
        if stated.request is not None and join_request:
            session = await session.afor_request(stated.request, continuing=True)
        if stated.text is not None:
            await session.aadd_user_text(stated.text)
        return session

    async def for_dry_run(self, host: str, stated: HostSession) -> Session:
        """Return a session that this host has just opened with identical fields, or else open it.

        State, limits, labels and blocks are not part of the cached object, so a dry run always sees the latest.
        """
        now = time.monotonic()
        policy = self._engine.policy
        if now >= self._cache_expires or policy is not self._cached_policy:
            self._cached = {}
            self._cached_policy = policy
            self._cache_expires = now + CACHE_LIFETIME
        cached = self._cached
        fields = repr(stated)  # unlike `==`, this tells `1` from `true`
        session = cached.get((host, fields))
        if session is None:
            session = await self.open(host, stated)
            if len(cached) < MAX_CACHED and len(fields) <= MAX_CACHED_CHARACTERS:
                cached[host, fields] = session
        return session
