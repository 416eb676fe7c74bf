"""How an admitted call ended, as the store records it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

Ending = Literal["succeeded", "nothing happened", "unknown", "never ran"]


class Endings(NamedTuple):
    """A call's ending in each layer. They can differ, since a `failures` rule speaks only for its own layer."""

    usual: Ending
    by_layer: Mapping[str, Ending] = MappingProxyType({})
    unreadable: Collection[str] = ()  # the layers in which a `failures` rule could not be evaluated

    def of(self, layer: str) -> Ending:
        """Return the ending for a base, or for the policy's own layer, ""."""
        return self.by_layer.get(layer, self.usual)
