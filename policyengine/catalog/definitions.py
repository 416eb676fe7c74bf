"""Read tool definitions, and lists of them, as each API writes them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from policyengine._json import NotJson, copies, dumps
from policyengine.catalog.builtin import builtin_definition
from policyengine.catalog.schema import UnusableTool, is_keyword

# MCP's annotations, with the value that each has when it is left out.
HINTS = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True}

# MCP and Bedrock; Anthropic; OpenAI and Gemini; Gemini; Gemini and Pydantic AI.
_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters", "parametersJsonSchema", "parameters_json_schema")
_SCHEMA_LIKE_KEY = re.compile(r"(?!.*(out|response|return|result)).*(schema|param|arg|input|properties)", re.IGNORECASE)
_OPTIONAL_FIELDS = {"description": str, "title": str, "outputSchema": dict, "annotations": dict, "_meta": dict}
_GEMINI_LISTS = ("functionDeclarations", "function_declarations")
# The engine decides these for each request.
_REQUEST_OPTIONS = ("defer_loading", "cache_control")


def as_mapping(value: Any) -> Any:
    """Return an SDK's Pydantic object as JSON, and any other value unchanged."""
    if hasattr(type(value), "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    return value


def listed(value: Any) -> list[Any] | None:
    """Return the definitions in a list or in an API's wrapper around one, or None for anything else."""
    value = as_mapping(value)
    if isinstance(value, Mapping):
        key = _wrapper_key(value)
        return None if key is None else listed(value[key])
    if not isinstance(value, Iterable) or isinstance(value, str | bytes):
        return None
    definitions: list[Any] = []
    for item in map(as_mapping, value):
        groups = [item[key] for key in _GEMINI_LISTS if isinstance(item, Mapping) and isinstance(item.get(key), list)]
        definitions += groups[0] if groups else [item]
    return definitions


def _wrapper_key(value: Mapping[Any, Any]) -> str | None:
    """Return the key under which an API's wrapper holds its tools, or None for what may be a map of servers."""
    if "result" in value and ("jsonrpc" in value or value.keys() <= {"id", "result"}):
        return "result" if isinstance(value["result"], Mapping) else None
    if "toolConfig" in value:
        return "toolConfig"
    for key in ("tools", "functions", *_GEMINI_LISTS):
        if not isinstance(value.get(key), list) or any(
            listed(value[other]) is not None for other in value.keys() - {key}
        ):
            continue
        # A server may be named `functions`. Its tools are then in MCP's shape, or are Python functions.
        if key != "functions" or any(isinstance(item, Mapping) and "inputSchema" not in item for item in value[key]):
            return key
    return None


def unwrap(definition: Any) -> Mapping[str, Any]:
    """Return the object that holds the tool's name."""
    definition = as_mapping(definition)
    if not isinstance(definition, Mapping):
        raise UnusableTool("a definition must be an object with a `name`")
    inner = definition.get("function") or definition.get("toolSpec") or definition
    if isinstance(inner, Mapping) and isinstance(inner.get("name"), str) and inner["name"]:
        return inner
    if isinstance(definition.get("type"), str) and definition["type"] not in ("custom", "function"):
        raise UnusableTool(f"the type {definition['type'][:64]!a} has no `name`; give each tool its own definition")
    raise UnusableTool("a definition must be an object with a `name`")


def in_mcp_shape(definition: Any) -> dict[str, Any]:
    """Return a private copy of a definition in MCP's shape, without optional fields of the wrong type.

    For a tool that Anthropic defines, `anthropic` holds the typed form in which that API takes it.
    """
    given = unwrap(definition)
    shaped = {"name": given["name"], "description": ""}
    if builtin := builtin_definition(given.get("type")):
        shaped |= builtin
        shaped["anthropic"] = {key: value for key, value in given.items() if key not in _REQUEST_OPTIONS}
    else:
        shaped["inputSchema"] = _input_schema(given)
    shaped |= {key: given[key] for key, kind in _OPTIONAL_FIELDS.items() if isinstance(given.get(key), kind)}
    if "annotations" in shaped:
        kinds = {**dict.fromkeys(HINTS, bool), "title": str}
        annotations = shaped["annotations"].items()
        shaped["annotations"] = {key: value for key, value in annotations if isinstance(value, kinds.get(key, object))}
    return _checked_copy(shaped)


def _input_schema(given: Mapping[str, Any]) -> Mapping[str, Any]:
    schema = next((as_mapping(given[key]) for key in _SCHEMA_KEYS if given.get(key) is not None), None)
    if schema is None:
        _check_takes_no_arguments(given)
        return {}
    if schema == []:  # PHP's and Lua's empty object
        return {}
    if isinstance(schema, Mapping) and schema.keys() == {"json"}:  # Bedrock
        schema = schema["json"]
    if not isinstance(schema, Mapping):
        raise UnusableTool("its schema must be an object")
    if schema and all(isinstance(part, Mapping) for part in schema.values()) and not any(map(is_keyword, schema)):
        raise UnusableTool('its schema is a map of arguments; wrap it in {"type": "object", "properties": ...}')
    return schema


def _check_takes_no_arguments(given: Mapping[str, Any]) -> None:
    """Refuse a definition that has no schema only because it is in a shape that is not understood."""
    if given.get("type") not in (None, "custom", "function"):
        raise UnusableTool("the provider runs this tool, so no policy can govern it; send it in the request yourself")
    for key, value in given.items():
        if value and isinstance(value, Mapping | list) and _SCHEMA_LIKE_KEY.match(str(key)):
            raise UnusableTool(f"its arguments seem to be under {key[:64]!a}; put a JSON Schema under `inputSchema`")


def _checked_copy(shaped: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(copies(shaped)[0])
    except NotJson as error:
        problem = UnusableTool(f"its definition cannot be sent as JSON: {error}")
    # A JavaScript server that truncates a description may leave half an emoji, which becomes U+FFFD.
    try:
        repaired = json.loads(dumps(shaped).encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
        return dict(copies(repaired | {"name": shaped["name"]})[0])
    except (TypeError, ValueError, RecursionError):
        raise problem from None
