"""What every part of the deployment file is built from."""

from __future__ import annotations

import os
import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from policyengine.policy import parse_duration

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)


def _duration(value: Any) -> timedelta:
    return value if isinstance(value, timedelta) else parse_duration(str(value))


Duration = Annotated[
    timedelta,
    BeforeValidator(_duration),
    Field(gt=timedelta(0)),
    WithJsonSchema({"type": "string", "pattern": r"^([0-9.]+[dhms])+$"}),
]


def expand(text: str) -> str:
    """Fill in `${NAME}` and `${NAME:-default}` from the environment. A name that is unset is a ValueError."""

    def fill(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is None and name not in os.environ:
            raise ValueError(f"the environment variable {name} is not set: set it, or write ${{{name}:-default}}")
        return os.environ[name] if default is None else os.environ.get(name) or default

    return _VARIABLE.sub(fill, text)
