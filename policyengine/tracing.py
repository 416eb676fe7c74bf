"""OpenTelemetry spans for tool calls, by the GenAI semantic conventions. Spans never hold arguments or results."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from policyengine.dispatch.types import Outcome

_call_id: ContextVar[str | None] = ContextVar("policyengine_tool_call_id", default=None)

# Two spans that agree on these describe the same call.
_IDENTITY = ("gen_ai.operation.name", "gen_ai.tool.name", "gen_ai.tool.call.id")


def find_tracer() -> Any:
    """Return a tracer from the host's provider, or None if there is none. Never imports OpenTelemetry."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None:
        return None
    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    return provider.get_tracer("policyengine")


@contextmanager
def tool_call(call_id: str | None) -> Iterator[None]:
    """Set the model's tool call id on the span of the call that is made inside this block."""
    token = _call_id.set(call_id)
    try:
        yield
    finally:
        _call_id.reset(token)


async def traced(
    tracer: Any, tool: str, session: str, work: Awaitable[Outcome], description: str | None = None
) -> Outcome:
    """Await a tool call inside its `execute_tool` span, and record the outcome on the span."""
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.type": "function",
        "gen_ai.conversation.id": session,
    }
    if call_id := _call_id.get():
        attributes["gen_ai.tool.call.id"] = call_id
    if description:
        attributes["gen_ai.tool.description"] = description
    with _span(tracer, tool, attributes) as span, tool_call(None):  # a handler's own calls must not inherit the id
        try:
            outcome = await work
        except BaseException as interruption:
            _set_error(span, type(interruption).__name__)
            raise
        span.set_attribute("policyengine.status", outcome.status)
        if outcome.rule:
            span.set_attribute("policyengine.rule", outcome.rule)
        if outcome.approval:
            span.set_attribute("policyengine.approval", outcome.approval)
        if outcome.is_error and outcome.status != "pending":
            _set_error(span, type(outcome.error).__name__ if outcome.error else outcome.status)
        return outcome


def _span(tracer: Any, tool: str, attributes: dict[str, str]) -> AbstractContextManager[Any]:
    """Start a span, or reuse the one that an instrumented framework has started for the same call."""
    current = sys.modules["opentelemetry.trace"].get_current_span()
    existing = getattr(current, "attributes", None) or {}  # only recording spans have them
    if all(name in existing and existing[name] == attributes.get(name) for name in _IDENTITY):
        current.set_attributes({name: value for name, value in attributes.items() if name not in existing})
        return nullcontext(current)
    # Both options would copy an exception's text into the span.
    started: AbstractContextManager[Any] = tracer.start_as_current_span(
        f"execute_tool {tool}", attributes=attributes, record_exception=False, set_status_on_exception=False
    )
    return started


def _set_error(span: Any, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(sys.modules["opentelemetry.trace"].StatusCode.ERROR)
