"""Shows rules one spelling of each UUID, host name and the like that a call's arguments hold.

The arguments are rewritten to their canonical form. A fact, a state entry, a result or a user's name that spells the
same value another way is rewritten where a rule compares the two (see `policy.respelling`), or the rule would miss.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from policyengine.catalog.spelling import Spelling
from policyengine.dispatch.state import StateMap


class Respeller:
    """Rewrites other spellings of one call's values, wherever they are in a CEL value."""

    def __init__(self, spellings: list[Spelling]) -> None:
        self._rewrites = list(dict.fromkeys(one.rewrite for one in spellings))
        self._values = {(one.rewrite, one.canonical) for one in spellings}
        self._folded = {_fold(one.canonical) for one in spellings}
        self._variants: dict[str, list[str]] = {}
        for one in spellings:
            self._variants.setdefault(one.canonical, [one.canonical, one.canonical.upper()]).append(one.given)

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._respell_text(value)
        if type(value) is list:
            return [self(item) for item in value]
        if type(value) is dict:
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, Mapping):
            return _LazyMap(value, self, self)
        return partial(self._look_up, value) if callable(value) else value  # a source of `cameFrom`

    def keys(self, container: Any) -> Any:
        """Rewrite a map's keys, and leave its values as they are."""
        if type(container) is dict:
            return {self(key): item for key, item in container.items()}
        return _LazyMap(container, self, lambda item: item) if isinstance(container, Mapping) else container

    def has_format(self, key: Any) -> bool:
        """Return whether a key is one of the call's values that can be spelled in several ways."""
        return isinstance(key, str) and key in self._variants

    def variants(self, key: Any) -> list[Any]:
        """Return the spellings under which a stored map or set may hold a key."""
        return list(dict.fromkeys(self._variants.get(key, [key]))) if isinstance(key, str) else [key]

    def _respell_text(self, text: str) -> str:
        if ":" not in text and _fold(text) not in self._folded:  # this spares parsing each item of a long list
            return text
        for rewrite in self._rewrites:  # all of them, so that a host name cannot claim one spelling of a UUID
            with suppress(ValueError):
                canonical = rewrite(text)
                if (rewrite, canonical) in self._values:
                    text = canonical
        return text

    def _look_up(self, source: Callable[[set[str]], set[str]], values: set[str]) -> set[str]:
        found = source({variant for value in values for variant in self.variants(value)})
        return {value for value in values if not found.isdisjoint(self.variants(value))}


class _LazyMap(Mapping[Any, Any]):
    """A view of a map whose entries are fetched on demand, such as `state`."""

    def __init__(self, entries: Mapping[Any, Any], respell: Respeller, respell_value: Callable[[Any], Any]) -> None:
        self._entries = entries
        self._respell = respell
        self._respell_value = respell_value

    def __getitem__(self, key: Any) -> Any:
        stored = next((spelling for spelling in self._spellings(key) if spelling in self._entries), key)
        return self._respell_value(self._entries[stored])

    def __contains__(self, key: object) -> bool:
        return any(spelling in self._entries for spelling in self._spellings(key))

    def __iter__(self) -> Iterator[Any]:
        return map(self._respell, self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def _spellings(self, key: Any) -> Iterator[Any]:
        """Yield the likely spellings of a key first, since finding the others reads the whole map."""
        yield from self._respell.variants(key)
        if isinstance(self._entries, StateMap) and self._respell.has_format(key):
            yield from (stored for stored in self._entries.stored_keys() if self._respell(stored) == key)


def _fold(text: str) -> str:
    """Return what all spellings of a value share, except those with a colon: IPv6 addresses and `urn:uuid:`."""
    return text.lower().strip("{}").replace("-", "")
