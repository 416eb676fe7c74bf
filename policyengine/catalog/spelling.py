"""Rewrite argument values that have several spellings in a single one, so that rules and keys agree with the tool.

Only formats whose standard makes the spellings equal are rewritten. Dates, URLs and paths are not: servers differ
in which spellings they accept and in what they mean.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from ipaddress import IPv6Address
from typing import Any, NamedTuple, Protocol
from uuid import UUID

from policyengine._json import dumps
from policyengine._process import cached_property
from policyengine.catalog.location import Location, Walker
from policyengine.catalog.schema import COMBINATORS, Schema, validator


def _uuid(text: str) -> str:
    match = re.fullmatch(r"(?:urn:uuid:)?\{?([0-9a-f-]{32,36})\}?", text.lower())
    return str(UUID(match[1])) if match else text


def _ipv6(text: str) -> str:
    address = IPv6Address(text)
    if address.ipv4_mapped and not address.scope_id:  # Python releases print these differently
        return f"::ffff:{address.ipv4_mapped}"
    return str(address)


def _hostname(text: str) -> str:
    return text.lower() if text.isascii() else text


def _email(text: str) -> str:
    """Lower-case the domain. The part before it may be case-sensitive."""
    match = re.fullmatch(r"([^@\s]+@)([A-Za-z0-9.-]+)", text)
    return match[1] + match[2].lower() if match else text


# Each raises ValueError for, or returns unchanged, text that is not in its format.
_FORMATS: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(["uuid", "guid", *(f"uuid{version}" for version in range(1, 9))], _uuid),
    **dict.fromkeys(["ipv6", "ipvanyaddress"], _ipv6),
    "hostname": _hostname,
    "email": _email,
}
_TEXT_LIMITS = ("pattern", "minLength", "maxLength")


class Spelling(NamedTuple):
    """One value in the arguments that has a format."""

    given: str
    canonical: str
    rewrite: Callable[[str], str]


class Canonicalizer(Protocol):
    def __call__(self, value: Any, found: list[Spelling] | None = None) -> Any:
        """Return a copy of valid arguments in canonical form, and add each value that has a format to `found`."""


def canonicalizer(schema: Schema) -> Canonicalizer | None:
    """Return a function that rewrites valid arguments of a normalized schema, or None if none can need it."""
    if _FORMATS.keys().isdisjoint(re.findall(r'"format":"(\w+)"', dumps(schema))):
        return None
    return _Rewriter(Location.root(schema), {}).rewrite


class _Rewriter(Walker):
    def rewrite(self, value: Any, found: list[Spelling] | None = None) -> Any:
        if not self.location.parts:
            return value
        if isinstance(value, str):
            return self._rewrite_text(value, found)
        if isinstance(value, list):
            return [self.item(index).rewrite(item, found) for index, item in enumerate(value)]
        if isinstance(value, dict):
            rewritten = {}
            for key, item in value.items():
                name = key if key in self.location.names else self._keys.rewrite(key, found)
                rewritten[name] = self.field(key).rewrite(item, found)
            return rewritten
        return value

    def _rewrite_text(self, text: str, found: list[Spelling] | None) -> str:
        if self._format is None or text in self._listed:
            return text
        try:
            rewritten = self._format(text)
        except ValueError:
            return text
        if rewritten != text and not self._within_limits(rewritten):
            return text
        if found is not None:
            found.append(Spelling(text, rewritten, self._format))
        return rewritten

    @cached_property
    def _format(self) -> Callable[[str], str] | None:
        """The format that all free text here has. With `UUID | str`, 32 hex digits may be something else."""
        formats = {_FORMATS.get(str(part.get("format"))) for part in self.location.parts if _describes_text(part)}
        return formats.pop() if len(formats) == 1 else None

    @cached_property
    def _listed(self) -> list[Any]:
        """The values that the schema spells out itself."""
        return [value for part in self.location.parts for value in (part.get("const"), *part.get("enum", ()))]

    @cached_property
    def _within_limits(self) -> Callable[[Any], bool]:
        """Whether the schema accepts a spelling. A pattern may demand another, such as upper case."""
        limits = [{key: part[key] for key in _TEXT_LIMITS if key in part} for part in self.location.parts]
        return validator({"allOf": limits}).is_valid

    @cached_property
    def _keys(self) -> _Rewriter:
        return self.at(self.location.key())


def _describes_text(part: Schema) -> bool:
    if "enum" in part or "const" in part or "string" not in part.get("type", "string"):
        return False
    return "format" in part or part.keys().isdisjoint({"$ref", *COMBINATORS})
