"""Shared by the framework adapters, which show the model a session's tools and send its calls through the session."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import takewhile
from typing import Any, Literal, NamedTuple, get_type_hints

from pydantic_core import to_jsonable_python

from policyengine import Outcome
from policyengine._results import jsonable
from policyengine.assembly import BUILT_IN
from policyengine.policy import Policy
from policyengine.policy.sections import ResultRule
from policyengine.session import Session

Schema = dict[str, Any]

_NOTES = {"image": "[An image is left out.]", "file": "[A file is left out.]"}


class VisibleTool(NamedTuple):
    """A tool as the model sees it."""

    schema: Schema  # without injected arguments
    deferred: bool


class VisibleTools:
    """A session's `tools[]`, looked up by the names that a framework uses."""

    def __init__(self, session: Session, tools: list[dict[str, Any]]) -> None:
        self._policy = session.policy
        self._by_wire_name = {
            tool["name"]: VisibleTool(tool.get("input_schema", {}), "defer_loading" in tool)
            for tool in tools
            if tool["name"] not in BUILT_IN
        }

    def get(self, name: str, own_schema: Schema) -> VisibleTool | None:
        """Return how to show a framework's tool, whose schema is now `own_schema`, or None to hide it."""
        tool = self._policy.tools.get(name)
        if tool is None:
            why = self._policy.quarantined.get(name, "it is not in the catalog: add it to `tools=` of `Engine.load`")
            warnings.warn(f"policyengine hides the agent's tool {name!r}, because {why}", stacklevel=1)
            return self._by_wire_name.get(name) if name in self._policy.quarantined else None
        visible = self._by_wire_name.get(tool.wire_name)
        if visible is None or own_schema == tool.schema:
            return visible
        return visible._replace(schema=_narrowed(visible.schema, own_schema))


def _narrowed(catalog: Schema, own: Schema) -> Schema:
    """Keep the arguments that both schemas accept, each with the constraints of both.

    A framework can narrow a schema for one step, as Pydantic AI's `prepare` does. Where both set a keyword, the
    framework's is shown; calls are still validated against the catalog's.
    """
    if "properties" not in own or "properties" not in catalog:
        return catalog
    properties = {}
    for name, schema in catalog["properties"].items():
        if name in own["properties"]:
            own_property = own["properties"][name]
            if _as_number(own_property) == schema:
                own_property = schema
            is_mergeable = isinstance(schema, dict) and isinstance(own_property, dict)
            properties[name] = schema | own_property if is_mergeable else own_property
        elif own.get("additionalProperties"):
            properties[name] = schema
    required = {*catalog.get("required", ()), *own.get("required", ())}
    narrowed = catalog | {"properties": properties}
    if required:
        narrowed["required"] = [name for name in properties if name in required]
    for keyword in own.keys() & {"$defs", "definitions"}:
        narrowed[keyword] = catalog.get(keyword, {}) | own[keyword]
    return narrowed


def with_numeric_decimals(schema: Schema, source: Any) -> Schema:
    """Offer the `Decimal` arguments of a function or a model as numbers only. A rule cannot compare their text form."""
    try:
        hints = get_type_hints(source)
    except (NameError, TypeError):  # a hint that only the framework can resolve
        return schema
    properties = schema.get("properties", {})
    decimals = [name for name, hint in hints.items() if hint in (Decimal, Decimal | None)]
    numeric = {name: _as_number(properties[name]) for name in decimals if name in properties}
    return schema | {"properties": properties | numeric} if numeric else schema


def _as_number(schema: Any) -> Any:
    """Remove the string form from Pydantic's schema for a decimal."""
    forms = schema.get("anyOf", []) if isinstance(schema, dict) else []
    kinds = [form.get("type") for form in forms if isinstance(form, dict)]
    if kinds not in (["number", "string"], ["number", "string", "null"]):
        return schema
    number = {key: value for key, value in schema.items() if key != "anyOf"} | forms[0]
    if "null" in kinds:
        number["type"] = ["number", "null"]
    if isinstance(number.get("default"), str):
        with suppress(ValueError):
            number["default"] = float(number["default"])
    return number


def filters_results(policy: Policy, tool: str) -> bool:
    """Whether a `results` rule covers a tool. The model may then read only images and what the rules inspected."""
    name = policy.aliases.get(tool, tool)
    return name in policy.tools and any(not rule.observe for rule in policy.rules[name].of(ResultRule))


def is_unchanged(outcome: Outcome, result: Any) -> bool:
    """Whether a call succeeded, and the `results` rules removed nothing from what its handler returned."""
    return outcome.status == "ok" and bool(outcome.data == jsonable(result))


class Part(NamedTuple):
    """A tool's result, or one item of it, as its framework would send it to the model."""

    kind: Literal["text", "image", "file", "data"]
    value: Any = None  # a text block's text, or the image or the data itself


class Content:
    """The result of a tool that `results` rules cover: what the rules read of it, and what the model may then read.

    Rules cannot read an image or a file. An image reaches the model if they change nothing, and a file never does.
    """

    def __init__(self, result: Any, as_part: Callable[[Any], Part]) -> None:
        self._is_list = isinstance(result, list | tuple)
        self._parts = [as_part(item) for item in (result if self._is_list else [result])]
        self._result = result
        self.kinds = {part.kind for part in self._parts}
        self._is_text = "text" in self.kinds and "data" not in self.kinds

    def for_rules(self) -> Any:
        """Return the result for the engine. Text blocks become an MCP result, so that rules parse JSON in them."""
        if self._is_text:
            return {"content": [text_block(part.value) for part in self._parts if part.kind == "text"]}
        return self._rebuilt(lambda part: _NOTES.get(part.kind, part.value))

    def for_model(self, as_block: Callable[[str], Any]) -> Any:
        """Return an unchanged result with a note in place of each file. `as_block` makes the framework's text block."""

        def item(part: Part) -> Any:
            if part.kind == "file":
                return as_block(_NOTES["file"])
            return as_block(part.value) if part.kind == "text" else part.value

        return self._rebuilt(item)

    def filtered_text(self, outcome: Outcome) -> str:
        """Return the outcome's text, followed by the notes that `for_rules` did not include."""
        notes = [_NOTES[part.kind] for part in self._parts if self._is_text and part.kind in _NOTES]
        return "\n".join([outcome.text, *notes])

    def _rebuilt(self, item: Callable[[Part], Any]) -> Any:
        if self.kinds <= {"data"}:  # a named tuple keeps its names
            return self._result
        items = [item(part) for part in self._parts]
        return items if self._is_list else items[0]


def text_block(text: str) -> dict[str, Any]:
    """Return a text block in the form that MCP and LangChain share."""
    return {"type": "text", "text": text}


def error_result(text: str) -> dict[str, Any]:
    """Return a framework's error message as a failed result, so that rules read it and filter it."""
    return {"content": [text_block(text)], "isError": True}


def text_parts(content: Any, kind: str = "text") -> list[str]:
    """Return the text in a message's content, which is a string or a list of parts. Attachments are left out."""
    parts = [content] if isinstance(content, str) else content or ()
    return [
        part if isinstance(part, str) else part["text"]
        for part in parts
        if isinstance(part, str) or (isinstance(part, Mapping) and part.get("type") == kind)
    ]


def needs_approval(outcome: Outcome) -> bool:
    """Whether the call waits for a person, and not for another call."""
    return outcome.status == "pending" and outcome.approval is not None


def approval_request(outcome: Outcome, tool: str, args: Mapping[str, Any]) -> dict[str, Any]:
    """Describe a paused call to the host. `approval` is the id that `engine.approvals` takes."""
    return {"approval": outcome.approval, "tool": tool, "args": dict(args), "rule": outcome.rule}


def steps_taken(roles: Sequence[str]) -> int:
    """Count the model's turns since the user last wrote, given the role of each message."""
    return list(takewhile(lambda role: role != "user", reversed(roles))).count("assistant")


def as_json(content: Any) -> Any:
    """Return a message's content as plain JSON, from which a request's id can be derived."""
    return to_jsonable_python(content, bytes_mode="base64", serialize_unknown=True)


def steps_exceeded(session: Session, taken: int) -> str | None:
    """Return the message that ends a run, if the model has had all the turns that `budgets.steps` allows."""
    if session.policy.budgets.steps is None:  # the framework's own limit applies
        return None
    limit = session.steps
    if taken < limit:
        return None
    return f"The policy allows {limit} model turns for one user message (budgets.steps). Send a message to continue."
