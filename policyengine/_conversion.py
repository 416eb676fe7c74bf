"""Converts whatever a handler returns, such as a model, a data frame or a file, to dicts, lists and scalars."""

from __future__ import annotations

import base64
import dataclasses
import io
import math
import numbers
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from itertools import count, repeat
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

from pydantic_core import to_jsonable_python

from policyengine._json import dumps, leaves

_UNCHANGED = {str, bool, type(None)}
_CONTAINERS = (dict, list)
_MAX_INT_BITS = 14_000  # Python refuses to print an integer of more than 4,300 digits


class Converted(NamedTuple):
    """A value as dicts, lists and scalars. It is not JSON if it still holds a `Decimal`, NaN or the like."""

    tree: Any
    is_json: bool


def convert(value: Any) -> Converted:
    """Convert a value. This never raises: one that cannot be read becomes a notice for the model."""
    converter = _Converter()
    try:
        tree = converter.convert(value)
    except Exception as error:
        cause = f"reading it failed with {type(error).__name__}"
    else:
        if not isinstance(tree, _Unsendable):
            return Converted(tree, converter.is_json)
        cause = f"a {type(value).__name__} has no JSON form"
    return Converted(_Unsendable(f"The call ran, but its result cannot be sent: {cause}."), False)


class _Unsendable:
    """Stands for a value that has no JSON form. The model reads `text`, and a rule that reads it is an error."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError(self.text)


class _Converter:
    """Copies a value into dicts, lists and scalars. Decimals, NaN and the like are kept, and clear `is_json`."""

    is_json = True

    def convert(self, value: Any) -> Any:
        kind = type(value)
        if kind in _UNCHANGED:
            return value
        if kind is dict:
            converted = {}
            for key, item in value.items():
                name = key if type(key) is str and key.isascii() else self._key(key)
                converted[name] = item if type(item) in _UNCHANGED else self.convert(item)
            return converted
        if kind is list:
            return [self.convert(item) for item in value]
        if kind is int:
            return value if value.bit_length() < _MAX_INT_BITS else self.convert(Decimal(value))
        if kind is float and math.isfinite(value):
            return value
        if kind is float or isinstance(value, Decimal | _Unsendable):
            self.is_json = False
            return value
        return self.convert(self._simplify(value))

    def _key(self, key: Any) -> str:
        plain = as_json(self.convert(key))
        return encodable(plain if isinstance(plain, str) else dumps(plain))

    def _simplify(self, value: Any) -> Any:
        """Return a value one step closer to JSON. This asks the type, since some objects answer for any attribute."""
        kind = type(value)
        if hasattr(kind, "__pydantic_serializer__"):
            return self._dump_model(value)
        if dataclasses.is_dataclass(kind):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
        if isinstance(value, Enum):
            return value.value
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        if isinstance(value, bytes | bytearray | memoryview):
            return _decode(bytes(value))
        if isinstance(value, Mapping | sqlite3.Row):
            return dict(value)
        if isinstance(value, SimpleNamespace):
            return vars(value)
        for method in ("_asdict", "to_dict", "tolist", "getvalue"):  # named tuples, pandas, numpy, files in memory
            if hasattr(kind, method):
                return getattr(value, method)()
        if isinstance(value, io.IOBase):
            return value.read()
        if isinstance(value, Collection | Iterator):
            return list(value)
        if not any("__str__" in vars(base) for base in kind.__mro__[:-1]):  # `str` would give only a repr
            return _Unsendable(f"<a {kind.__name__}, which has no JSON form>")
        return to_jsonable_python(value, serialize_unknown=True)

    def _dump_model(self, model: Any) -> Any:
        """Return a Pydantic model's own JSON form, with its numbers and named tuples restored."""
        dump = type(model).__pydantic_serializer__.to_python
        options = {"by_alias": True, "exclude_none": type(model).__name__ == "CallToolResult", "warnings": False}
        sent = dump(model, mode="json", fallback=lambda value: as_json(self.convert(value)), **options)
        return _restored(sent, dump(model, **options), model)


def _restored(sent: Any, dumped: Any, source: Any) -> Any:
    """Put back what Pydantic's JSON form loses: numbers from its Python form, and named tuples from the `source`.

    A named tuple becomes an object, so that `mask` and `drop` can find a field.
    """
    if isinstance(dumped, Decimal):
        return dumped if sent == str(dumped) else sent
    if isinstance(dumped, float) and not math.isfinite(dumped):
        return dumped
    if not isinstance(sent, _CONTAINERS):
        return sent
    while getattr(type(source), "__pydantic_root_model__", False):
        source = source.root
    unknown = repeat(None)
    dumped_items = _matching_items(sent, dumped) or unknown
    source_items = _matching_items(sent, source)
    if isinstance(sent, dict):
        items = map(_restored, sent.values(), dumped_items, source_items or _attributes(sent, source))
        return dict(zip(sent, items, strict=True))
    items = map(_restored, sent, dumped_items, source_items or unknown)
    is_named = source_items and hasattr(type(source), "_fields")
    return dict(zip(source._fields, items, strict=True)) if is_named else list(items)


def _matching_items(sent: dict[str, Any] | list[Any], other: Any) -> Iterator[Any] | None:
    """Return the items of `other` that stand where those of `sent` do, or None if a serializer changed its shape."""
    if isinstance(sent, dict):
        return iter(other.values()) if isinstance(other, Mapping) and len(sent) == len(other) else None
    return iter(other) if isinstance(other, Collection) and len(sent) == len(other) else None


def _attributes(sent: dict[str, Any], source: Any) -> Iterator[Any]:
    """Yield the attribute behind each item of `sent` that may hold a named tuple, and None for the others."""
    fields = getattr(type(source), "__pydantic_fields__", {})
    names = {field.serialization_alias: name for name, field in fields.items()}
    for key, item in sent.items():
        yield getattr(source, names.get(key, key), None) if isinstance(item, _CONTAINERS) else None


def _decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return base64.urlsafe_b64encode(data).decode()


def as_json(tree: Any) -> Any:
    """Return a converted tree as plain JSON, with text for what JSON cannot hold."""
    if isinstance(tree, dict):
        return {key: as_json(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [as_json(item) for item in tree]
    if isinstance(tree, _Unsendable):
        return tree.text
    return str(Decimal(tree)) if _is_sent_as_text(tree) else tree


def carried_over(data: Any, tree: Any) -> Any:
    """Return JSON that a filter has made from a tree, with the tree's own values where their text is unchanged."""
    if isinstance(data, dict) and isinstance(tree, dict):
        by_position = tree.values() if len(data) == len(tree) else [None] * len(data)  # for a key that was masked
        pairs = zip(data.items(), by_position, strict=True)
        return {key: carried_over(item, tree.get(key, other)) for (key, item), other in pairs}
    if isinstance(data, list) and isinstance(tree, list) and len(data) == len(tree):
        return list(map(carried_over, data, tree))
    return tree if isinstance(tree, Decimal | float | _Unsendable) and as_json(tree) == data else data


def decimal_positions(tree: Any) -> list[int]:
    """Return which of a tree's leaves are numbers that JSON holds as text."""
    return [position for position, leaf in enumerate(leaves(tree)) if _is_sent_as_text(leaf)]


def with_decimals(data: Any, positions: Collection[int]) -> Any:
    """Return the tree that JSON was made from, given its `decimal_positions`."""
    wanted = set(positions)
    counter = count()

    def restore(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: restore(item) for key, item in value.items()}
        if isinstance(value, list):
            return [restore(item) for item in value]
        return Decimal(value) if next(counter) in wanted else value

    return restore(data) if wanted else data


def _is_sent_as_text(value: Any) -> bool:
    return isinstance(value, Decimal) or (isinstance(value, float) and not math.isfinite(value))


def encodable(text: str) -> str:
    """Replace half a surrogate pair, which would make the next request to the model invalid."""
    return text.encode(errors="replace").decode()
