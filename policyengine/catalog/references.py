"""Find the subschema that a `$ref` names. Nothing outside the schema is ever fetched."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT7, DRAFT202012

if TYPE_CHECKING:
    from referencing._core import Resolver


class Scope:
    """A place in a schema, with the base address that any `$id` above it gives to references."""

    def __init__(self, resolver: Resolver[Any]) -> None:
        self._resolver = resolver

    @classmethod
    def of_root(cls, root: dict[str, Any], dialect: str) -> Scope:
        """Return the scope of a whole schema. `dialect` is its `$schema`: drafts differ in how they name places."""
        draft = DRAFT7 if "/draft-0" in dialect else DRAFT202012
        registry: Registry[Any] = Registry().with_resource("", draft.create_resource(root))
        return cls(registry.resolver())

    def inside(self, subschema: dict[str, Any]) -> Scope:
        """Return the scope inside a subschema that has an `$id`."""
        try:
            return Scope(self._resolver.in_subresource(DRAFT202012.create_resource(subschema)))
        except ValueError:  # an `$id` that is no URL names nothing
            return self

    def lookup(self, reference: Any) -> Target | None:
        """Return what a reference names, or None if it names nothing."""
        try:
            found = self._resolver.lookup(reference)
        except (Unresolvable, AttributeError, TypeError, ValueError):  # the last three: a malformed schema
            return None
        return Target(found.contents, Scope(found.resolver))


class Target(NamedTuple):
    """A subschema that a reference names, and the scope of its own references."""

    contents: Any
    scope: Scope
