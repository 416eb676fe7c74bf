"""OpenTelemetry spans by the GenAI conventions. Arguments and results are never put in one."""

from __future__ import annotations

import sys
from collections.abc import Awaitable
from typing import Any

from policyengine.dispatch.types import Outcome


def find_tracer() -> Any:
    """The host's tracer, or None if it has set none up. OpenTelemetry is never imported on its behalf."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None:
        return None
    provider = trace.get_tracer_provider()
    idle = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if idle else provider.get_tracer("policyengine")


async def traced(tracer: Any, tool: str, session: str, work: Awaitable[Outcome]) -> Outcome:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.type": "function",
        "gen_ai.conversation.id": session,
    }
    quiet = {"record_exception": False, "set_status_on_exception": False}  # both would copy the exception's text
    with tracer.start_as_current_span(f"execute_tool {tool}", attributes=attributes, **quiet) as span:
        try:
            outcome = await work
        except BaseException as interruption:
            _fail(span, type(interruption).__name__)
            raise
        span.set_attribute("policyengine.status", outcome.status)
        if outcome.rule:
            span.set_attribute("policyengine.rule", outcome.rule)
        if outcome.approval:
            span.set_attribute("policyengine.approval", outcome.approval)
        if outcome.is_error and outcome.status != "pending":
            _fail(span, type(outcome.error).__name__ if outcome.error else outcome.status)
        return outcome


def _fail(span: Any, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(sys.modules["opentelemetry.trace"].StatusCode.ERROR)
