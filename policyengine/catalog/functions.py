"""Python functions as tools: a definition from the type hints and docstring, and a handler that converts arguments."""

from __future__ import annotations

import inspect
import math
import typing
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterator
from decimal import Decimal
from functools import partial
from inspect import Parameter
from itertools import islice
from types import GenericAlias, SimpleNamespace
from typing import Annotated, Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError

from policyengine._json import dumps, integral
from policyengine.catalog.callables import FunctionTool, function_error, is_sdk_tool, underlying
from policyengine.catalog.conversion import aliases, changes
from policyengine.catalog.docstrings import split_docstring
from policyengine.catalog.schema import Schema, UnusableTool, normalize, root_parts
from policyengine.errors import PolicyError, ToolError

_MAX_REASONS = 5
_UNSUPPORTED_HINT = (PydanticUserError, PydanticUndefinedAnnotation)


def function_tool(source: Any) -> FunctionTool:
    """Describe a function, bound method, partial or Anthropic SDK tool. Raises `PolicyError` if it cannot be a tool."""
    if not is_sdk_tool(source):
        function = _Function(source)
        return FunctionTool(source, function.definition(), function.handler())
    if hasattr(source, "func"):
        return FunctionTool(source, source.to_dict(), _Function(source.func).handler())
    return FunctionTool(source, source.to_dict(), _handler(source.call, lambda arguments: ([arguments], {})))


def _inherited(function: Any, attribute: str) -> Any:
    """Return a function's name or docstring. A partial has its function's, unless it was given its own."""
    while isinstance(function, partial) and attribute not in vars(function):
        function = function.func
    return inspect.getdoc(function) if attribute == "__doc__" else getattr(function, attribute, None)


def _bound_keywords(function: Any) -> set[str]:
    function = inspect.unwrap(function)
    return {*function.keywords, *_bound_keywords(function.func)} if isinstance(function, partial) else set()


def _handler(function: Any, prepare: Callable[[dict[str, Any]], tuple[Any, dict[str, Any]]]) -> Callable[..., Any]:
    """Return a handler, async if the function is, that calls it with what `prepare` makes of the arguments."""

    def handler(**arguments: Any) -> Any:
        positional, keywords = prepare(arguments)
        return function(*positional, **keywords)

    async def async_handler(**arguments: Any) -> Any:
        return await handler(**arguments)

    return async_handler if inspect.iscoroutinefunction(function) else handler


class _Function:
    """A function's parameters, as the model may supply them."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._name = _inherited(function, "__name__")
        if inspect.isclass(function) or not isinstance(self._name, str):
            raise self._error("it is not a function", "pass a function, a bound method or a partial")
        try:
            self._signature = inspect.signature(function)
        except (TypeError, ValueError, NameError) as error:
            raise self._error(f"its signature cannot be read: {error}", "wrap it in a typed function") from None
        # The host fixed these. The model must not see them, or override them through **kwargs.
        self._bound = _bound_keywords(function)
        supplied = [parameter for name, parameter in self._signature.parameters.items() if name not in self._bound]
        self._parameters = [self._resolved(parameter) for parameter in supplied]
        self._keys = {
            parameter.name: _key(parameter) for parameter in self._parameters if parameter.kind != Parameter.VAR_KEYWORD
        }
        self._adapter = self._make_adapter()

    def definition(self) -> dict[str, Any]:
        if self._name == "<lambda>":
            raise self._error("a lambda has no name or type hints", "define it with `def`")
        try:
            schema = self._adapter.json_schema(schema_generator=_SchemaGenerator)
        except _UNSUPPORTED_HINT as error:
            raise self._unsupported(error) from None
        if any(parameter.kind == Parameter.VAR_KEYWORD for parameter in self._parameters):
            schema.setdefault("additionalProperties", True)  # Pydantic leaves it out for `Any`, which here means closed
        description, documented = split_docstring(_inherited(self._function, "__doc__") or "")
        for name in documented.keys() & self._keys.keys():
            schema["properties"][self._keys[name]].setdefault("description", documented[name])
        definition = {"name": self._name, "description": description, "inputSchema": schema}
        if output_schema := self._output_schema():
            definition["outputSchema"] = output_schema
        return definition

    def handler(self) -> Callable[..., Any]:
        return _handler(self._function, self._convert)

    def _convert(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional and keyword arguments for a call. Raises `ToolError` if they cannot be converted."""
        sent = integral(arguments)
        if reserved := sent.keys() & {*self._bound, *self._keys} - {*self._keys.values()}:
            raise _invalid([f"`{name}` is not an argument here" for name in sorted(reserved)])
        try:
            values = self._adapter.validate_json(dumps(sent))
        except ValidationError as error:
            found = error.errors(include_input=False)
            raise _invalid([f"`{'.'.join(map(str, each['loc']))}`: {each['msg']}" for each in found]) from None
        except Exception as error:  # from one of the host's validators
            raise _invalid([f"converting them raised {type(error).__name__}"]) from error
        for name, value in values.items():
            key = self._keys.get(name, name)
            if key in sent and (reasons := list(islice(changes(sent[key], value, key), _MAX_REASONS))):
                raise _invalid(reasons)
        parameters = self._signature.parameters.values()
        positional = [values.pop(each.name) for each in parameters if each.kind == Parameter.POSITIONAL_ONLY]
        return positional, values

    def _resolved(self, parameter: Parameter) -> Parameter:
        """Return a parameter as a keyword with its hint evaluated."""
        if parameter.kind == Parameter.VAR_POSITIONAL:
            raise self._error(f"`*{parameter.name}` has no names for the model to use", "take a list instead")
        if parameter.name == "self" and parameter.annotation is Parameter.empty:
            raise self._error("the model would have to supply `self`", "pass the method of an instance")
        try:
            hint = self._evaluated(parameter.annotation)
        except Exception as error:  # a hint is any expression
            cause = f"the type hint of `{parameter.name}` cannot be resolved: {error}"
            raise self._error(cause, "import or define the type at the top level of the module") from None
        if getattr(typing.get_origin(hint), "_name", None) == "Unpack":  # from `typing` or `typing_extensions`
            cause = f"Pydantic cannot describe `**{parameter.name}: Unpack[...]`"
            raise self._error(cause, "declare each parameter, or take the TypedDict as one")
        kind = parameter.kind if parameter.kind == Parameter.VAR_KEYWORD else Parameter.KEYWORD_ONLY
        return parameter.replace(annotation=hint, kind=kind)

    def _evaluated(self, hint: Any) -> Any:
        """Evaluate one hint alone, since those of bound parameters may name types that only a type checker imports."""
        if hint is Parameter.empty:
            return Any
        namespace = getattr(underlying(self._function), "__globals__", {})
        holder = SimpleNamespace(__annotations__={"hint": hint})
        return typing.get_type_hints(holder, namespace, include_extras=True)["hint"]

    def _make_adapter(self) -> TypeAdapter[dict[str, Any]]:
        """Have Pydantic validate calls to a stand-in with the same parameters, which returns its arguments."""

        def collect(**values: Any) -> dict[str, Any]:
            return values

        collect.__signature__ = inspect.Signature(self._parameters)  # type: ignore[attr-defined]
        collect.__annotations__ = {parameter.name: parameter.annotation for parameter in self._parameters}
        try:
            adapter: TypeAdapter[dict[str, Any]] = TypeAdapter(collect)  # type: ignore[arg-type]
            adapter.rebuild()  # raises if a model refers to a name that is not defined
        except _UNSUPPORTED_HINT as error:
            raise self._unsupported(error) from None
        return adapter

    def _output_schema(self) -> Schema | None:
        """Return the schema of a return hint that declares fields. Rules parse returned text, so `str` says nothing."""
        try:
            adapter = TypeAdapter(_as_returned(self._evaluated(self._signature.return_annotation)))
            schema = adapter.json_schema(mode="serialization", schema_generator=_SchemaGenerator)
        except Exception:  # the function can be called without it
            return None
        try:
            parts = list(root_parts(normalize(schema)))
        except UnusableTool:
            return None
        if any("structuredContent" in part.get("properties", ()) for part in parts):  # rules see inside MCP results
            return None
        structured = all(part.get("type") in ("object", "array", "null") for part in parts if "type" in part)
        return schema if structured and all(parts) and '"properties":' in dumps(schema) else None

    def _unsupported(self, error: Exception) -> PolicyError:
        cause = f"a type hint has no JSON Schema: {str(error).partition('. ')[0].splitlines()[0]}"
        return self._error(cause, "use a type that Pydantic supports, or bind the parameter with functools.partial")

    def _error(self, cause: str, hint: str) -> PolicyError:
        name = self._name or type(self._function).__name__
        return function_error(self._function, f"`{name}` cannot be a tool: {cause}", hint)


def _as_returned(hint: Any) -> Any:
    """Return a list's hint for a generator's, since the engine reads one to its end."""
    if typing.get_origin(hint) in (Iterator, AsyncIterator, AsyncIterable, AsyncGenerator) and typing.get_args(hint):
        return GenericAlias(list, typing.get_args(hint)[:1])
    return hint


def _key(parameter: Parameter) -> str:
    """Return the name under which the model sends a parameter: its alias, if `Field` gives one."""
    metadata = parameter.annotation.__metadata__ if typing.get_origin(parameter.annotation) is Annotated else ()
    fields = [each for each in (parameter.default, *reversed(metadata)) if isinstance(each, FieldInfo)]
    return next((alias for field in fields for alias in aliases(field)), parameter.name)


def _invalid(reasons: list[str]) -> ToolError:
    return ToolError(f"Invalid arguments, so nothing was run: {'; '.join(reasons[:_MAX_REASONS])}.")


class _SchemaGenerator(GenerateJsonSchema):
    """Pydantic's JSON Schema, without generated titles and with decimals that rules can compare."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: Any) -> Schema:
        if self.mode == "serialization":
            return {}  # rules see a number, but an MCP client would validate the text that the model is sent
        forms: list[Schema] = super().decimal_schema(schema)["anyOf"]
        return next(form for form in forms if form["type"] == "number")

    def named_tuple_schema(self, schema: Any) -> Schema:
        """A result's named tuple is sent with its field names."""
        return {"type": "object"} if self.mode == "serialization" else super().named_tuple_schema(schema)

    def call_schema(self, schema: Any) -> Schema:
        """Older releases of Pydantic describe a named tuple as a call."""
        return {"type": "object"} if self.mode == "serialization" else super().call_schema(schema)

    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, float | Decimal) and not math.isfinite(dft):
            raise PydanticSerializationError("JSON has no infinity or NaN")  # so the schema names no default
        return float(dft) if isinstance(dft, Decimal) else super().encode_default(dft)

    def model_schema(self, schema: Any) -> Schema:
        return self._closed(super().model_schema(schema), schema)

    def dataclass_schema(self, schema: Any) -> Schema:
        return self._closed(super().dataclass_schema(schema), schema)

    def typed_dict_schema(self, schema: Any) -> Schema:
        return self._closed(super().typed_dict_schema(schema), schema)

    def _closed(self, generated: Schema, source: Any) -> Schema:
        """Refuse undeclared fields unless the class sets `extra`. Pydantic would drop a misspelled one silently."""
        sets_extra = source.get("config", {}).get("extra_fields_behavior")
        if self.mode == "validation" and "properties" in generated and not sets_extra:
            generated.setdefault("additionalProperties", False)
        return generated
