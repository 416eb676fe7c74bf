"""Every use of the OpenAI Agents SDK's private attributes. It has no public way to do any of these things.

If a release renames one, `govern` or the tool call raises `AttributeError`, and so nothing runs ungoverned.
"""

from __future__ import annotations

import copy
import weakref
from typing import Any, cast

from agents import Agent, FunctionTool, Handoff, ModelBehaviorError, RunContextWrapper
from agents.tool_context import ToolContext
from pydantic import TypeAdapter

from policyengine.errors import SessionError, ToolError


def target_of(handoff: Agent[Any] | Handoff[Any, Any]) -> Agent[Any]:
    """Return the agent that a handoff leads to."""
    if isinstance(handoff, Agent):
        return handoff
    target = handoff._agent_ref() if handoff._agent_ref else None
    if not isinstance(target, Agent):
        raise SessionError(f"the target of the handoff {handoff.tool_name!r} is unknown: make it with `handoff()`")
    return target


def redirected(handoff: Agent[Any] | Handoff[Any, Any], target: Agent[Any]) -> Agent[Any] | Handoff[Any, Any]:
    """Return a copy of a handoff that leads to another agent."""
    if isinstance(handoff, Agent):
        return target

    async def invoke(context: RunContextWrapper[Any], text: str) -> Agent[Any]:
        await handoff.on_invoke_handoff(context, text)
        return target

    copied = copy.copy(handoff)
    copied.on_invoke_handoff = invoke
    copied._agent_ref = weakref.ref(target)  # restoring a stored run follows this
    return copied


def agent_behind(tool: FunctionTool) -> Agent[Any] | None:
    """Return the agent whose `as_tool` made a tool."""
    return cast("Agent[Any] | None", tool._agent_instance)


def validate(tool: FunctionTool, context: ToolContext[Any], text: str) -> None:
    """Run a decorated function's argument validation ahead of its body, so that a refusal is a definite failure.

    The SDK raises the same exception class for both, but can prepare arguments in a separate step and then reuse them.
    Its public `function_schema` would run the tool's validators twice.
    """
    prepared = _prepared(tool, text)
    if prepared is None:
        return
    try:
        context._function_tool_arguments = prepared.owner(text, context.tool_name)
    except ModelBehaviorError as error:
        raise ToolError("The tool's own validation refused the arguments.") from error


def may_alter_arguments(tool: FunctionTool, text: str) -> bool:
    """Return whether a decorated function may get other values than these, through a default or a validator."""
    prepared = _prepared(tool, text)
    return prepared is not None and not prepared.unchanged


def _prepared(tool: FunctionTool, text: str) -> Any:
    """Return the SDK's inspection of a call's arguments, or None if `function_tool` did not make the tool."""
    prepare = getattr(tool.on_invoke_tool, "prepare_arguments", None)
    return prepare(text, tool.name) if prepare else None


def loosen_output_type(tool: FunctionTool, is_filtered: bool) -> None:
    """Let a tool with typed output return an `ErrorOutput`, or anything at all if its result may be filtered."""
    adapter = tool._output_type_adapter
    if is_filtered:
        tool.output_json_schema = None
        tool._output_type_adapter = None
    elif adapter is not None:
        tool._output_type_adapter = cast("TypeAdapter[Any]", _OutputOrError(adapter))


class ErrorOutput(dict[str, str]):
    """`{"error": text}`, the form in which the SDK itself reports a rejected call of a tool with typed output."""


class _OutputOrError:
    """Validates a tool's typed output as its own adapter does, and lets an `ErrorOutput` through."""

    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        self._adapter = adapter

    def validate_python(self, value: Any, **options: Any) -> Any:
        return value if isinstance(value, ErrorOutput) else self._adapter.validate_python(value, **options)

    def dump_python(self, value: Any, **options: Any) -> Any:
        return value if isinstance(value, ErrorOutput) else self._adapter.dump_python(value, **options)

    def validate_json(self, text: str, **options: Any) -> Any:
        return self._adapter.validate_json(text, **options)
