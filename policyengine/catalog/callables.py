"""Recognize the Python functions in a list of tools. Describing them needs Pydantic, and is left to `functions`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Struct

from policyengine.errors import Finding, PolicyError


class FunctionTool(Struct, frozen=True):
    """A function's JSON definition, and the handler that calls it with JSON arguments."""

    source: Any
    definition: dict[str, Any]
    handler: Callable[..., Any]


def is_function(value: Any) -> bool:
    """Whether an entry of a tool list is Python code rather than a definition."""
    return is_sdk_tool(value) or callable(value)


def function_error(source: Any, message: str, hint: str) -> PolicyError:
    """Return an error that points at a function's source."""
    code = getattr(underlying(getattr(source, "func", source)), "__code__", None)
    file, line = (code.co_filename, code.co_firstlineno) if code else ("<tools>", 1)
    return PolicyError([Finding(file, line, 1, "error", "bad-catalog", message, hint)])


def is_sdk_tool(value: Any) -> bool:
    """Recognize `@beta_tool` objects and the SDK's memory tools without importing the SDK, which takes seconds."""
    return hasattr(type(value), "to_dict") and hasattr(type(value), "call")


def underlying(function: Any) -> Any:
    """Return the function inside any partials and decorators."""
    function = inspect.unwrap(function)
    return underlying(function.func) if isinstance(function, partial) else function
