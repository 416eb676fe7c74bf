"""Finds the value of each parameter: in the `parameters` setting, or else under `extends`, or else its default."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from policyengine._json import NotJson, loads, plain
from policyengine._text import listing, suggest
from policyengine.errors import Finding
from policyengine.policy.parse import Definition
from policyengine.policy.reader import BROKEN
from policyengine.policy.source import Node


def parameter_values(
    declared: Mapping[str, Definition],
    setting: Mapping[str, Any],
    passed: Mapping[str, Node],
    findings: list[Finding],
) -> dict[str, Any]:
    """Return the parameters that have a valid value. `passed` holds the values that an extender gives."""
    values = {}
    for name, definition in declared.items():
        if definition.value is BROKEN:
            continue
        schema = definition.value.fact
        if schema.has_default:
            values[name] = schema.default
        if name in passed:  # checked even if the setting replaces it, since another environment may use it
            values[name] = _passed_value(name, definition, passed[name], findings)
        if name in setting:
            values[name] = _set_value(name, definition, setting[name], findings)
    return {name: value for name, value in values.items() if value is not BROKEN}


def missing_parameters(
    declared: Mapping[str, Definition], given: set[str], extends: Node | None = None
) -> Iterator[Finding]:
    """Report each parameter that has neither a default nor a given value. `extends` is where a base is named."""
    for name, definition in declared.items():
        if definition.value is BROKEN or definition.value.fact.has_default or name in given:
            continue
        if extends:
            message = (
                f"the parameter `{name}` of `{extends.value}` has no value; it is declared at {definition.key.place}"
            )
            yield extends.finding("missing-parameter", message, f"add `parameters: {{{name}: VALUE}}` here")
        else:
            hint = f"give it a `default`, or a value in the `parameters` setting (--set {name}=VALUE)"
            yield definition.key.finding("missing-parameter", f"the parameter `{name}` has no value", hint)


def unknown_parameter(place: Node, message: str, name: str, declared: list[str]) -> Finding:
    """Return the error for a value whose name is not declared."""
    otherwise = f"the parameters are {listing(declared)}" if declared else "remove the value, or declare the parameter"
    return place.finding("bad-parameter", message, suggest(name, declared, otherwise))


def _passed_value(name: str, definition: Definition, node: Node, findings: list[Finding]) -> Any:
    if node.contains(BROKEN):
        return BROKEN
    value, problem = _validated(definition, node.plain())
    if problem:
        hint = f"stay within the schema at {definition.key.place}, or ask its owners to widen it"
        findings.append(node.finding("bad-parameter", f"this value does not fit `{name}`: {problem}", hint))
    return value


def _set_value(name: str, definition: Definition, given: Any, findings: list[Finding]) -> Any:
    value, problem = _validated(definition, given)
    if problem and isinstance(given, str):  # the environment and the command line give only text
        with suppress(NotJson):
            value, problem = _validated(definition, loads(given))
    if problem:
        message = f"the value of `{name}` in the `parameters` setting does not fit: {problem}"
        hint = "correct it in the deployment file, the environment or --set"
        findings.append(definition.key.finding("bad-parameter", message, hint))
    return value


def _validated(definition: Definition, given: Any) -> tuple[Any, str | None]:
    """Return a copy of the value as rules see it, or BROKEN and the reason."""
    try:
        value = plain(given)
    except NotJson as error:
        return BROKEN, f"it is not JSON: {error}"
    problem = definition.value.fact.problem(value)
    return (BROKEN if problem else value), problem
