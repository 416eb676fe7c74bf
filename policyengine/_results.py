"""A handler's result in its three forms: JSON data to store, a value for rules, and text for the model."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from policyengine._conversion import Converted, as_json, convert, decimal_positions, encodable
from policyengine._json import WRAPPER, NotJson, dumps, integral, loads
from policyengine._process import cached_property

_MCP_FIELDS = {"content", "structuredContent", "isError", "resultType", "_meta"}
_PLAIN = {str, int, float, bool, list, type(None)}


class Result:
    """What a handler returned. It is converted at most once, since an iterator inside it can be read only once."""

    filtered_by: Sequence[str] = ()  # the `results` rules that have changed it

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def is_error(self) -> bool:
        """Whether MCP's `isError` is set, on a mapping or on an object such as the SDK's."""
        value = self.value
        kind = type(value)
        if kind is dict:
            return value.get("isError") is True
        if kind in _PLAIN:
            return False
        is_record = isinstance(value, Mapping) or dataclasses.is_dataclass(kind)
        # Not getattr, which may run the result's own code.
        fields = self.data if is_record else vars(value) if kind.__dictoffset__ else None
        if not isinstance(fields, dict):
            return False
        return fields.get("isError") is True or (fields.get("is_error") is True and not isinstance(value, Mapping))

    @cached_property
    def data(self) -> Any:
        """The result as plain JSON. The call has run by now, so this never raises."""
        tree, is_json = self.converted
        return tree if is_json else as_json(tree)

    @property
    def decimal_positions(self) -> list[int]:
        """Which leaves of `data` stand for numbers. It is stored with `data`, so that rules can read them again."""
        tree, is_json = self.converted
        return [] if is_json else decimal_positions(tree)

    @cached_property
    def for_rules(self) -> Any:
        """CEL's `result`. Numbers of any class are numbers, and JSON text is parsed."""
        return integral(_payload(self.converted.tree))

    @cached_property
    def unwrapped(self) -> Result:
        """What the result holds under `WRAPPER`, or else the result itself, as when it is an error's text."""
        tree = self.converted.tree
        structure = tree.get("structuredContent") if is_mcp(tree) else tree
        return Result(structure[WRAPPER]) if isinstance(structure, dict) and WRAPPER in structure else self

    def conformed(self, fits_schema: Callable[[Any], bool]) -> Any:
        """Return `for_rules`, unless the output schema calls for a `Decimal`'s text, as Pydantic's does."""
        if self.converted.is_json or _fits(fits_schema, self.for_rules):
            return self.for_rules
        as_text = _payload(self.data)
        return integral(as_text) if _fits(fits_schema, as_text) else self.for_rules

    @property
    def text(self) -> str:
        """What the model reads."""
        value = self.data
        if is_mcp(value):
            value = _mcp_text(value) or value.get("structuredContent", "")
        return encodable(value if isinstance(value, str) else dumps(value))

    @cached_property
    def converted(self) -> Converted:
        """The result as dicts, lists and scalars, in which a `Decimal` is still one."""
        return convert(self.value)


def _payload(value: Any) -> Any:
    """Return what a result says: MCP's structured content or else its text, and JSON text parsed."""
    if is_mcp(value):
        value = _mcp_text(value) if value.get("structuredContent") is None else value["structuredContent"]
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(NotJson):
            return loads(value)
    return value


def _fits(fits_schema: Callable[[Any], bool], value: Any) -> bool:
    """A value that cannot be validated counts as fitting, so that a rule sees it as it is, and fails on it."""
    try:
        return fits_schema(value)
    except ValueError:
        return True


def jsonable(value: Any) -> Any:
    """Return any value as plain JSON."""
    return Result(value).data


def is_mcp(value: Any) -> bool:
    """Return whether a JSON value is an MCP `CallToolResult`."""
    return (
        isinstance(value, dict)
        and value.keys() <= _MCP_FIELDS
        and isinstance(value.get("content"), list)
        and all(isinstance(block, dict) and "type" in block for block in value["content"])
    )


def _mcp_text(value: dict[str, Any]) -> str:
    """Join the text of text blocks and embedded resources, and the address of other resources."""
    holders = (block["resource"] if isinstance(block.get("resource"), dict) else block for block in value["content"])
    return "\n".join(str(text) for holder in holders if (text := holder.get("text", holder.get("uri"))) is not None)
