"""Check that converting JSON arguments to Python values changed their types only.

Rules and idempotency keys see the JSON. Pydantic also reads a field under its other names, a number of seconds as a
date, and `http://0x7f.1` as `http://127.0.0.1/`, and validators may trim or lower-case text. Each of those would hand
the function a value that no rule saw.
"""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping, Set
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import AliasChoices, AliasPath, AnyUrl, BaseModel, RootModel, Secret, SecretStr
from pydantic.fields import FieldInfo

_WRITTEN_ONE_WAY = (UUID, IPv4Address, IPv4Network, IPv6Address, IPv6Network, date)


def changes(sent: Any, value: Any, path: str) -> Iterator[str]:
    """Describe, for the model, each place where `value` is not what the JSON `sent` says."""
    if isinstance(value, RootModel):
        yield from changes(sent, value.root, path)
    elif isinstance(value, Enum):
        yield from changes(sent, value.value, path)
    elif isinstance(value, SecretStr | Secret):
        if any(changes(sent, value.get_secret_value(), path)):
            yield f"`{path}` is not in its normal form"
    elif isinstance(sent, dict):
        yield from _object_changes(sent, value, path)
    elif isinstance(sent, list):
        yield from _list_changes(sent, value, path)
    elif not _is_same(sent, value):
        yield f"`{path}` would be read as `{str(value)[:200]}`; send that if you mean it"


def _object_changes(sent: dict[str, Any], value: Any, path: str) -> Iterator[str]:
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        fields = _fields(value)
        own_keys = {keys[0] for keys in fields.values()}
        for name, (key, *other_keys) in fields.items():
            for other in other_keys:
                if other in sent and other not in own_keys:
                    yield f"`{path}.{other}` must be sent as `{key}`"
            if key in sent:
                yield from changes(sent[key], getattr(value, name), f"{path}.{key}")
    elif isinstance(value, Mapping):
        by_text = {_key_text(key): item for key, item in value.items()}
        for key, item in sent.items():
            if key in by_text:
                yield from changes(item, by_text[key], f"{path}.{key}")
            else:
                yield f"the key `{key[:200]}` of `{path}` is undeclared or not in its normal form"


def _list_changes(sent: list[Any], value: Any, path: str) -> Iterator[str]:
    if isinstance(value, Set):
        texts = {item for item in sent if isinstance(item, str)}
        for item in value:
            if isinstance(item, (str, AnyUrl, *_WRITTEN_ONE_WAY)) and not isinstance(item, datetime):
                text = _key_text(item)
                if text not in texts:
                    yield f"an item of `{path}` would be read as `{text[:200]}`; send that if you mean it"
    elif isinstance(value, list | tuple | deque):
        if len(value) != len(sent):
            yield f"`{path}` would be read as {len(value)} items, not {len(sent)}"
        for index, (item, converted) in enumerate(zip(sent, value, strict=False)):
            yield from changes(item, converted, f"{path}[{index}]")


def _is_same(sent: Any, value: Any) -> bool:
    if isinstance(value, Decimal):
        return str(value) == sent if isinstance(sent, str) else value == Decimal(str(sent))
    if isinstance(value, datetime | time):
        try:
            return type(value).fromisoformat(sent) == value
        except (TypeError, ValueError):
            return False
    if isinstance(value, _WRITTEN_ONE_WAY):
        return bool(str(value) == sent)
    if isinstance(value, AnyUrl):
        return str(value) in (sent, f"{sent}/")
    if isinstance(value, PurePath):
        return PurePath(sent) == value
    if value is None or isinstance(value, str | int | float | list | dict):
        return bool(value == sent)
    return True  # a duration, bytes or the host's own class, which has no text to compare


def _key_text(key: Any) -> str:
    key = key.value if isinstance(key, Enum) else key
    if isinstance(key, bool):
        return str(key).lower()
    return key.isoformat() if isinstance(key, date | time) else str(key)


def _fields(value: Any) -> dict[str, list[str]]:
    """Return the keys that can set each field of a model or dataclass, with the one in its schema first."""
    fields: dict[str, FieldInfo] | None = getattr(type(value), "__pydantic_fields__", None)
    if fields is None:
        return {field.name: [field.name] for field in dataclasses.fields(value)}
    if not getattr(value, "model_config", {}).get("validate_by_alias", True):
        return {name: [name] for name in fields}
    return {name: [*aliases(field), name] for name, field in fields.items()}


def aliases(field: FieldInfo) -> list[str]:
    """Return the keys, other than its name, from which Pydantic reads a field."""
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [str(choice.path[0]) if isinstance(choice, AliasPath) else choice for choice in choices if choice]
