"""Replaces what detectors find in a JSON value: in its strings, keys and numbers, and in JSON that it holds as text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import re2
from pydantic_core import to_json

from policyengine._json import NotJson, loads
from policyengine.filtering.detectors import DETECTORS, Detector, is_secret_flag, is_secret_key

MASK = "***"

# A value's strings are joined by this byte and searched at once. It is not UTF-8, so no pattern matches it.
_SEPARATOR = b"\xff"
# A pattern that tests for the ends of the text, or matches any byte, must be given each string alone.
_ANCHOR = re.compile(r"(?<!\[)\^|\\\[\^|\$|\\[ACz]")
# A longer key is a value used as a key, and only its end can name a secret.
_KEY_LENGTH = 100
_LEAST_CARD_NUMBER = 10**12
# Environments and headers are often listed as records such as `{"name": "DB_PASSWORD", "value": "..."}`.
_NAME_KEYS = ("name", "Name", "key", "Key")
_VALUE_KEYS = frozenset(("value", "Value"))
_MAY_BEGIN_JSON = frozenset("{[ \t\r\n")


class _Search:
    """A compiled detector."""

    def __init__(self, detector: Detector) -> None:
        options = re2.Options()
        options.never_capture = True
        options.log_errors = False
        self._pattern = re2.compile(detector.pattern.encode(), options)
        self._confirm = detector.confirm
        self.literal = detector.literal
        self._is_anchored = _ANCHOR.search(detector.pattern) is not None

    def spans(self, joined: bytes) -> Iterator[tuple[int, int]]:
        offset = 0
        for data in joined.split(_SEPARATOR) if self._is_anchored else (joined,):
            for match in self._pattern.finditer(data):
                start, end = match.span()
                if start < end and (self._confirm is None or self._confirm(data[start:end])):
                    yield offset + start, offset + end
            offset += len(data) + 1


class Masker:
    """Masks what some built-in detectors and RE2 patterns match."""

    def __init__(self, kinds: Iterable[str], patterns: Iterable[str] = ()) -> None:
        kinds = set(kinds)
        self._custom = [_Search(Detector(pattern)) for pattern in patterns]
        self._searches = [_Search(detector) for kind in kinds for detector in DETECTORS[kind]] + self._custom
        self._masks_secret_keys = "secrets" in kinds
        self._least_number = 0 if self._custom else _LEAST_CARD_NUMBER if "card" in kinds else math.inf

    def mask(self, value: Any) -> Any:
        """Return a masked copy of a JSON value, or the value itself if it holds nothing to mask."""
        keys, texts, numbers = _contents(value)
        digits = {str(number): number for number in numbers if abs(number) >= self._least_number}
        changed = self._replacements(texts.union(keys, digits))
        hidden = _suspect_keys(keys) | _secret_flags(texts) if self._masks_secret_keys else set()
        if not changed and not hidden:
            return value
        replacements: dict[Any, str] = {digits[text]: changed[text] for text in digits.keys() & changed}
        copy = _replaced(value, replacements | changed, hidden, renames=not changed.keys().isdisjoint(keys))
        return copy if changed or copy != value else value

    def _replacements(self, texts: set[str]) -> dict[str, str]:
        """Return the masked form of each text that changes."""
        documents = {text: parsed for text in texts if text[:1] in _MAY_BEGIN_JSON and (parsed := structure_in(text))}
        replacements = _substitute(self._searches, list(texts.difference(documents) if documents else texts))
        for text, parsed in documents.items():
            masked = self.mask(parsed)
            rewritten = text if masked is parsed else to_json(masked).decode()
            rewritten = _substitute(self._custom, [rewritten]).get(rewritten, rewritten)  # a pattern may span fields
            if rewritten != text:
                replacements[text] = rewritten
        return replacements


def _contents(value: Any) -> tuple[set[str], set[str], set[float]]:
    """Return the keys, the strings and the numbers in a JSON value."""
    keys: set[str] = set()
    texts: set[str] = set()
    numbers: set[float] = set()
    pending = [value]
    for item in pending:  # the list grows as the loop runs
        kind = type(item)
        if kind is str:
            texts.add(item)
        elif kind is dict:
            keys.update(item)
            pending += item.values()
        elif kind is list:
            pending += item
        elif kind is int or kind is float:
            numbers.add(item)
    return keys, texts, numbers


def _suspect_keys(keys: set[str]) -> set[str]:
    """Return the keys whose values are secrets, or may be if another field of the record says so."""
    suspect = {key for key in keys if is_secret_key(key[-_KEY_LENGTH:])}
    return suspect if keys.isdisjoint(_NAME_KEYS) else suspect | (keys & _VALUE_KEYS)


def _secret_flags(texts: set[str]) -> set[str]:
    """Return the options, such as `--password`, after which a list of arguments holds a secret."""
    return {text for text in texts if text[:1] == "-" and len(text) <= _KEY_LENGTH and is_secret_flag(text)}


def _holds_secret(record: dict[str, Any], key: str) -> bool:
    """Whether the value under one of the suspect keys must be masked."""
    if isinstance(record[key], bool | None):
        return False
    if key not in _VALUE_KEYS:
        return True
    names = (record.get(name_key) for name_key in _NAME_KEYS)
    return any(isinstance(name, str) and " " not in name and is_secret_key(name[-_KEY_LENGTH:]) for name in names)


def structure_in(text: str) -> dict[str, Any] | list[Any] | None:
    """Return the object or list that a text holds as JSON, if it does."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        parsed: dict[str, Any] | list[Any] = loads(text)
    except NotJson:
        return None
    return parsed


def _substitute(searches: list[_Search], texts: list[str]) -> dict[str, str]:
    """Mask every match in the texts, and return those that changed. Matches that overlap become one mask."""
    if not searches:
        return {}
    originals = [text.encode("utf-8", "replace") for text in texts]
    joined = _SEPARATOR.join(originals)
    spans = sorted([span for search in searches if search.literal in joined for span in search.spans(joined)])
    if not spans:
        return {}
    kept = []
    position = 0
    for start, end in spans:
        if start >= position:
            kept.append(joined[position:start])
        position = max(position, end)
    kept.append(joined[position:])
    masked = MASK.encode().join(kept).split(_SEPARATOR)
    return {
        text: after.decode(errors="replace")
        for text, before, after in zip(texts, originals, masked, strict=True)
        if before != after
    }


def with_texts_replaced(value: Any, replacements: dict[str, str]) -> Any:
    """Return a JSON value in which these whole strings are replaced."""
    return _replaced(value, replacements, set(), renames=False) if replacements else value


def _replaced(value: Any, replacements: dict[Any, str], hidden: set[str], renames: bool) -> Any:
    """Copy a value with its strings and numbers replaced, and with the secrets after `hidden` keys and flags masked."""
    replaceable = (str, int, float)
    replace = replacements.get
    has_flags = any(name.startswith("-") for name in hidden)

    def copy(item: Any) -> Any:
        if type(item) is list:
            items = [replace(each, each) if type(each) in replaceable else copy(each) for each in item]
            return _with_options_masked(items, hidden) if has_flags else items
        if type(item) is not dict:
            return item
        fields = {key: replace(each, each) if type(each) in replaceable else copy(each) for key, each in item.items()}
        if hidden:
            fields |= {key: MASK for key in hidden & item.keys() if _holds_secret(item, key)}
        return _renamed(fields, replacements) if renames else fields

    return copy([value])[0]


def _with_options_masked(words: list[Any], hidden: set[str]) -> list[Any]:
    for position, (flag, value) in enumerate(pairwise(words), 1):
        if isinstance(flag, str) and flag.startswith("-") and flag in hidden and not str(value).startswith("--"):
            words[position] = MASK
    return words


def _renamed(fields: dict[str, Any], replacements: dict[Any, str]) -> dict[str, Any]:
    """Mask an object's keys. One that would then repeat another gets its position, so that no entry is lost."""
    renamed: dict[str, Any] = {}
    for position, (key, value) in enumerate(fields.items(), 1):
        name = replacements.get(key, key)
        renamed[f"{name} ({position})" if name in renamed else name] = value
    return renamed


@lru_cache(maxsize=1024)  # more `results` rules than a large policy has
def masker_for(kinds: tuple[str, ...], patterns: tuple[str, ...] = ()) -> Masker:
    """Return a shared `Masker`."""
    return Masker(kinds, patterns)


def masked(value: Any) -> Any:
    """Mask the secrets in a JSON value: values under secret-looking keys, and well-known shapes of credential."""
    return masker_for(("secrets",)).mask(value)
