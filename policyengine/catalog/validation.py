"""Explain why arguments are invalid, so that a model can correct them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

from jsonschema_rs import Draft202012Validator, ValidationError, ValidationErrorKind

from policyengine._json import dumps
from policyengine.catalog.schema import Schema

# To explain a failure, the validator tries every branch at every level of a recursive schema, which takes exponential
# time. Deeper arguments are still validated, and are refused without the details.
_MAX_EXPLAINED_DEPTH = 6
_MAX_REASONS = 5


def explain(check: Draft202012Validator, schema: Schema, declared: Iterable[str], args: Any) -> str:
    """Return the first few reasons why arguments are invalid, or "" if they are valid."""
    if _is_recursive(schema) and _is_deeper(args, _MAX_EXPLAINED_DEPTH):
        return "" if check.is_valid(args) else "they do not fit the schema, and are nested too deep to say where"
    errors = islice(check.iter_errors(args), _MAX_REASONS)
    return "; ".join(dict.fromkeys(_reason(error, declared) for error in errors))


def _reason(error: ValidationError, declared: Iterable[str]) -> str:
    match error.kind:
        case ValidationErrorKind.PropertyNames(inner) if not error.instance_path:
            return _undeclared(str(inner.instance), declared)
        case ValidationErrorKind.PropertyNames(inner) if isinstance(inner.kind, ValidationErrorKind.Enum):
            fields = _shortened(dumps(inner.kind.options))
            return _placed(error, f"`{_shortened(str(inner.instance))}` is not a field here (fields: {fields})")
        case ValidationErrorKind.AdditionalProperties(names) if not error.instance_path:
            return _undeclared(names[0], declared)
        case ValidationErrorKind.AnyOf(forms) | ValidationErrorKind.OneOfNotValid(forms):
            reasons = (_placed(errors[0], _shortened(errors[0].message)) for errors in forms[:_MAX_REASONS] if errors)
            return _placed(error, f"none of the allowed forms fits ({', or '.join(reasons)})")
    return _placed(error, _shortened(error.message))


def _undeclared(name: str, declared: Iterable[str]) -> str:
    return f"`{_shortened(name)}` is not an argument here (arguments: {_shortened(', '.join(declared) or 'none')})"


def _placed(error: ValidationError, message: str) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    return f"`{_shortened(path.removeprefix('.'))}`: {message}" if path else message


def _shortened(text: str) -> str:
    """Cut out the middle of a long message, which quotes the value first and gives the reason last."""
    return text if len(text) <= 300 else f"{text[:100]}…{text[-199:]}"


def _is_recursive(schema: Schema) -> bool:
    uses = {name: re.findall(r'"#/\$defs/([\w.-]+)"', dumps(part)) for name, part in schema.get("$defs", {}).items()}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False


def _is_deeper(value: Any, levels: int) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(levels == 0 or _is_deeper(item, levels - 1) for item in items)
