"""The base model and field types that the deployment file's sections share."""

from __future__ import annotations

import ast
import inspect
from datetime import timedelta
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from policyengine.policy import parse_duration


def describe_fields(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """Add each field's docstring to a model's JSON Schema.

    Pydantic's `use_attribute_docstrings` would read and parse the source at every import, and not only for a schema.
    """
    for each in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        [definition] = ast.parse(inspect.getsource(each)).body
        for field, following in pairwise(ast.iter_child_nodes(definition)):
            match field, following:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                    schema["properties"][name]["description"] = inspect.cleandoc(docstring)


class Section(BaseModel):
    """An immutable group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, json_schema_extra=describe_fields, defer_build=True)


def _duration(value: Any) -> timedelta:
    return value if isinstance(value, timedelta) else parse_duration(str(value))


Duration = Annotated[
    timedelta,
    BeforeValidator(_duration),
    Field(gt=timedelta(0)),
    WithJsonSchema({"type": "string", "pattern": r"^([0-9.]+[dhms])+$"}),
]
