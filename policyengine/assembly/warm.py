"""What one agent's model has been shown: the `tools[]` that is fixed for it, and the tools that it has found since."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from policyengine.assembly import Offer
from policyengine.catalog import Tool
from policyengine.errors import StoreError
from policyengine.store import Store, views

# Sessions mostly share a few offers, and one can be megabytes. Past this many, they are read from the store again.
MAX_CACHED = 32
_cached: dict[str, Offer] = {}


class WarmSet:
    """A copy of the store's record. `shown` maps each tool to the fingerprint of the schema that the model last saw."""

    def __init__(self, store: Store, session: str, view: str) -> None:
        self._store, self._session, self.view = store, session, view
        self._fixed: dict[str, str] = {}
        self.loaded = False
        self.offer: Offer | None = None
        self.found: dict[str, str] = {}
        self.shown: dict[str, str] = {}
        self.expected: dict[str, str] = {}  # the same, with the tools that a provider's own search may have shown

    def load(self) -> None:
        """Read what other workers have stored."""
        self._fixed = views.offers(self._store, self._session, self.view)
        self.found = self.found | views.warm(self._store, self._session, self.view)
        if self.offer is None and self._fixed:
            self.offer = self._read(list(self._fixed.values())[-1])
        self._merge()
        self.loaded = True

    def fixed(self, form: str) -> Offer | None:
        """Return the `tools[]` that is fixed for one format and deferral, if there is one."""
        offer = self._read(self._fixed[form]) if form in self._fixed else None
        return offer and self._show(offer)

    def fix(self, form: str, offer: Offer) -> Offer:
        """Store the session's `tools[]`, which then never changes. If another worker was first, use its offer."""
        with self._store.transaction(self._session, offer.digest) as sql:
            digest = views.fix(sql, self._session, self.view, form, offer.digest, lambda: offer.stored)
        self._fixed[form] = digest
        earlier = self._read(digest) if digest != offer.digest else None
        return self._show(earlier or _remember(offer))

    def follow(self, offer: Offer) -> Offer:
        """Switch to an offer that is not fixed. Its schemas are the newest that the model has seen."""
        self.add((name, fingerprint) for name, fingerprint in offer.loaded.items() if name in self.found)
        return self._show(offer)

    def add(self, fingerprints: Iterable[tuple[str, str]]) -> None:
        """Record that the model has seen these schemas. A store failure is ignored: it has seen them anyway."""
        changed = {name: fingerprint for name, fingerprint in fingerprints if self.found.get(name) != fingerprint}
        if changed:
            self.found = self.found | changed
            self._merge()
            with suppress(StoreError), self._store.transaction(self._session) as sql:
                views.add_warm(sql, self._session, self.view, changed)

    def is_stale(self, tool: Tool) -> bool:
        """Return whether the tool's schema has changed since the model last saw it."""
        return self.expected.get(tool.name, tool.fingerprint) != tool.fingerprint

    def _show(self, offer: Offer) -> Offer:
        if offer is not self.offer:
            self.offer = offer
            self._merge()
        return offer

    def _merge(self) -> None:
        offer = self.offer
        self.shown = offer.loaded | self.found if offer else self.found
        self.expected = offer.deferred | self.shown if offer and offer.deferral == "native" else self.shown

    def _read(self, digest: str) -> Offer | None:
        """Return a stored offer, or None if `retention` has removed it."""
        if offer := _cached.get(digest):
            return offer
        body = views.offer(self._store, digest)
        return _remember(Offer.from_stored(body)) if body else None


def _remember(offer: Offer) -> Offer:
    if len(_cached) >= MAX_CACHED:
        _cached.clear()
    _cached[offer.digest] = offer
    return offer
