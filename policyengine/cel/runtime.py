"""CEL's values as plain Python, and the operations on which the two disagree: in Python, `True == 1`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from enum import Enum
from functools import lru_cache
from typing import Any, Protocol

from policyengine.cel import times
from policyengine.cel.cost import Meter
from policyengine.cel.errors import CelError, CostError


class Names(Protocol):
    """Where a program looks up its names, such as a dict."""

    def __getitem__(self, name: str, /) -> Any: ...

    def __iter__(self) -> Iterator[str]: ...


class UInt(int):
    """CEL's unsigned integer."""

    __slots__ = ()


class TypeValue(Enum):
    """What `type(x)` returns. A member is named for its kind; its value is how CEL spells it."""

    null = "null_type"
    bool = "bool"
    int = "int"
    uint = "uint"
    double = "double"
    string = "string"
    bytes = "bytes"
    list = "list"
    map = "map"
    timestamp = "google.protobuf.Timestamp"
    duration = "google.protobuf.Duration"
    type = "type"


TYPE_NAMES = {each.value: each for each in TypeValue}
NUMERIC = frozenset({"int", "uint", "double"})

# A subclass comes before its base.
_KINDS: dict[type, str] = {
    type(None): "null",
    bool: "bool",
    UInt: "uint",
    int: "int",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    tuple: "list",
    dict: "map",
    Mapping: "map",
    datetime: "timestamp",
    timedelta: "duration",
    TypeValue: "type",
}


def kind_of(value: Any) -> str:
    """Return the name of a value's CEL type."""
    return _KINDS.get(type(value)) or _kind_of_subclass(value.__class__)


@lru_cache(maxsize=256)  # a host has a handful of such classes; past it, the oldest is looked up again
def _kind_of_subclass(cls: type) -> str:
    for base, kind in _KINDS.items():
        if issubclass(cls, base):
            return kind
    raise CelError(f"a Python {cls.__name__} is not a CEL value")


def as_int(value: int) -> int:
    """Return `value` if it fits in 64 signed bits."""
    if -(2**63) <= value < 2**63:
        return value
    raise CelError("integer overflow")


def as_uint(value: int) -> UInt:
    """Return `value` as a uint if it fits in 64 bits."""
    if 0 <= value < 2**64:
        return UInt(value)
    raise CelError("unsigned integer overflow")


def as_bool(value: Any) -> bool:
    """Return `value` if it is a bool."""
    if value is True or value is False:
        return value
    raise CelError(f"expected a bool, not {kind_of(value)}")


def orderable(value: Any) -> Any:
    """Return `value` unless it is NaN. Every ordering of NaN is false, which would let a call past any bound."""
    if value != value:
        raise CelError("NaN cannot be compared with `<`, `<=`, `>` or `>=`")
    return value


def equal(left: Any, right: Any) -> bool:
    """Evaluate `left == right`."""
    if type(left) is str:
        return left == right  # type: ignore[no-any-return]
    kind, other = kind_of(left), kind_of(right)
    if kind != other:
        return kind in NUMERIC and other in NUMERIC and left == right
    if kind == "list":
        return len(left) == len(right) and all(map(equal, left, right))
    if kind == "map":
        return len(left) == len(right) and all(_has_key(right, key) and equal(left[key], right[key]) for key in left)
    if kind in ("timestamp", "duration"):
        return times.nanos(left) == times.nanos(right)
    return bool(left == right)


def _has_key(mapping: Mapping[Any, Any], key: Any) -> bool:
    if type(key) is str:
        return key in mapping
    if kind_of(key) in ("list", "map") or key not in mapping:
        return False
    # A dict finds `true` under 1. Any other map may be lazy, so it is never iterated.
    return key not in (0, 1) or not isinstance(mapping, dict) or any(equal(key, other) for other in mapping)


def contains(item: Any, container: Any) -> bool:
    """Evaluate `item in container`."""
    kind = kind_of(container)
    if kind == "map":
        if type(item) is not str and kind_of(item) in ("list", "map"):
            raise CelError(f"a map key cannot be {kind_of(item)}; test each item with `exists` or `all`")
        return _has_key(container, item)
    if kind != "list":
        raise CelError(f"`in` needs a list or a map, not {kind}")
    return item in container if type(item) is str else any(equal(item, other) for other in container)


def contains_metered(item: Any, container: Any, meter: Meter) -> bool:
    """Evaluate `item in container`, charging for a scan of a list."""
    if type(item) is str and type(container) is dict:
        return item in container
    return contains(item, meter.charge_size(container) if kind_of(container) == "list" else container)


class Members:
    """A container that is searched many times: a list's strings and numbers are hashed once."""

    def __init__(self, container: Any) -> None:
        self.container = container
        self.hashed: set[Any] | None = None
        if kind_of(container) != "list":
            return
        if set(map(type, container)) <= {str}:
            self.hashed = set(container)
        elif not any(type(item) is int and item.bit_length() > 64 for item in container):  # their hashes can collide
            self.hashed = {item for item in container if isinstance(item, (str, int, float)) and _is_plain(item)}

    def has(self, item: Any, meter: Meter | None = None) -> bool:
        if self.hashed is not None and type(item) in (str, int, float):
            return item in self.hashed
        return contains_metered(item, self.container, meter) if meter else contains(item, self.container)


def _is_plain(scalar: Any) -> bool:
    """Whether a Python set finds it as CEL would. That is not so for a bool, which is also a number, or for NaN."""
    return type(scalar) is not bool and scalar == scalar


def lookup(names: Names, name: str) -> Any:
    """Return the value of a name."""
    try:
        return names[name]
    except KeyError:
        if under := _under({given: names[given] for given in names}, name):
            return under
        raise CelError(f"no value for `{name}`") from None


def _under(names: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """CEL lets a name hold dots: given `a.b`, `a` is a map with the field `b`. The longest name wins."""
    fields = {name.removeprefix(f"{prefix}.").partition(".")[0] for name in names if name.startswith(f"{prefix}.")}
    found = {}
    for field in fields:
        value, deeper = names.get(f"{prefix}.{field}", {}), _under(names, f"{prefix}.{field}")
        found[field] = {**value, **deeper} if deeper and isinstance(value, Mapping) else value
    return found


def has(value: Any, field: str) -> bool:
    """Evaluate `has(value.field)`."""
    if kind_of(value) != "map":
        raise CelError(f"cannot look for `{field}` in {kind_of(value)}")
    return field in value


def index(container: Any, key: Any) -> Any:
    """Evaluate `container[key]` or `container.key`."""
    kind = kind_of(container)
    if kind == "map":
        if type(key) is str or _has_key(container, key):
            try:
                return container[key]
            except KeyError:
                pass
        raise CelError(f"no such key: {_brief(key)}")
    if kind != "list" or kind_of(key) not in NUMERIC:
        raise CelError(f"cannot read `{_brief(key)}` from {kind}")
    if not 0 <= key < len(container) or key != int(key):
        raise CelError(f"no item {_brief(key)} in a list of {len(container)}")
    return container[int(key)]


def index_or_null(container: Any, key: Any, null_defaults: frozenset[str]) -> Any:
    """Evaluate `container[key]`, where the keys in `null_defaults` read as null when they are absent."""
    if type(key) is str and key in null_defaults and not has(container, key):
        return None
    return index(container, key)


def _brief(key: Any) -> str:
    return kind_of(key) if kind_of(key) in ("list", "map") else to_text(key)[:80]


def make_map(*flat: Any) -> dict[Any, Any]:
    """Build a map from alternating keys and values."""
    return _from_entries(zip(flat[::2], flat[1::2], strict=True))


def merge_maps(maps: Iterable[Any]) -> dict[Any, Any]:
    """Merge maps that share no key."""
    return _from_entries(entry for each in maps for entry in _as_map(each).items())


def _as_map(value: Any) -> Any:
    if kind_of(value) != "map":
        raise CelError(f"expected a map, not {kind_of(value)}")
    return value


def _from_entries(entries: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    result = {}
    for key, value in entries:
        if kind_of(key) not in ("string", "int", "uint", "bool"):
            raise CelError(f"a map key cannot be {kind_of(key)}")
        if key in result:
            raise CelError(f"repeated map key: {_brief(key)}")
        result[key] = value
    return result


def iterate(meter: Meter, container: Any, steps: int, pairs: bool) -> Iterable[Any]:
    """Return what a comprehension iterates over, charged in advance at `steps` an item."""
    kind = "list" if type(container) is list else kind_of(container)
    if kind not in ("list", "map"):
        raise CelError(f"cannot loop over {kind}")
    meter.spend(len(container) * steps)
    if not pairs:
        return container  # type: ignore[no-any-return]
    return enumerate(container) if kind == "list" else container.items()


def combine(decisive: bool, operands: Iterable[Callable[[], Any]]) -> bool:
    """Evaluate `||` or `exists` (`decisive` is true), or `&&` or `all` (false). A decisive operand absorbs errors."""
    first_error = None
    for operand in operands:
        try:
            if as_bool(operand()) is decisive:
                return decisive
        except CostError:
            raise
        except Exception as error:
            first_error = first_error or error
    if first_error:
        raise first_error
    return not decisive


def to_text(value: Any) -> str:
    """Format a value for a message: text as it is, lists and maps as JSON."""
    match kind_of(value):
        case "string":
            return str(value)
        case "double":
            return repr(value).removesuffix(".0")
        case "bytes":
            return str(value, "utf-8", "replace")
        case "timestamp":
            return times.timestamp_text(value)
        case "duration":
            return times.duration_text(value)
        case "type":
            return str(value.value)
    return json.dumps(value, ensure_ascii=False, default=_for_json)


def _for_json(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else to_text(value)
