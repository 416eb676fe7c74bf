"""Pydantic AI: `agent.run(prompt, capabilities=[Governed(session)])`."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import Agent, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
from pydantic_ai.messages import ModelResponse, ToolReturn
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset
from pydantic_core import SchemaValidator, core_schema

from policyengine._json import dumps
from policyengine.errors import ToolError
from policyengine.integrations.adapter import Offered, question, waits
from policyengine.session import Session

__all__ = ["Governed", "definitions"]

# The policy judges the arguments as the model sent them. The tool's own validation comes after it.
_AS_SENT = SchemaValidator(core_schema.dict_schema())


def definitions(agent: Agent[Any, Any]) -> list[dict[str, Any]]:
    """The agent's function tools, for `Engine.load(tools=...)`."""
    toolsets = [toolset for toolset in agent.toolsets if isinstance(toolset, FunctionToolset)]
    found = [tool.tool_def for toolset in toolsets for tool in toolset.tools.values()]
    return [{"name": it.name, "description": it.description, "input_schema": it.parameters_json_schema} for it in found]


@dataclass
class Governed(AbstractCapability[Any]):
    """Sends the tool calls of a run through a session. A call that needs approval ends the run with a request."""

    session: Session

    @classmethod
    def get_serialization_name(cls) -> None:
        """A session cannot be written in an agent spec."""

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Toolset(toolset, self.session)


@dataclass(kw_only=True)
class _Tool(ToolsetTool[Any]):
    source: ToolsetTool[Any]


@dataclass
class _Toolset(WrapperToolset[Any]):
    session: Session
    offered: Offered | None = None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        self.offered = self.offered or Offered(self.session, await self.session.atools())
        tools: dict[str, ToolsetTool[Any]] = {}
        for name, tool in (await super().get_tools(ctx)).items():
            if shown := self.offered.get(name):
                deferred = shown.deferred or tool.tool_def.defer_loading
                seen = replace(tool.tool_def, parameters_json_schema=shown.schema, defer_loading=deferred)
                retries = tool.max_retries
                tools[name] = _Tool(
                    toolset=tool.toolset, tool_def=seen, max_retries=retries, args_validator=_AS_SENT, source=tool
                )
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        assert isinstance(tool, _Tool)
        returned = None

        async def run(**args: Any) -> Any:
            nonlocal returned
            try:
                valid = await _validated(tool.source, args, ctx)
                returned = await self.wrapped.call_tool(name, valid, ctx, tool.source)
            except ApprovalRequired as own:  # it is raised before any effect, so the key must stay free
                raise ToolError from own
            return returned.return_value if isinstance(returned, ToolReturn) else returned

        outcome = await self.session.acall(name, tool_args, handler=run, ticket=_ticket(ctx))
        if waits(outcome):
            raise ApprovalRequired(question(outcome, name, tool_args))
        error = outcome.error.__cause__ if isinstance(outcome.error, ToolError) else outcome.error
        if isinstance(error, ApprovalRequired | CallDeferred):
            raise error
        if (
            isinstance(error, ModelRetry | ToolFailed) and outcome.status == "failed"
        ):  # never invite a retry of `unknown`
            raise error
        if outcome.is_error:
            raise ToolFailed(outcome.text)  # unlike ModelRetry, it does not end the run when it happens often
        return returned if outcome.status == "ok" else outcome.text


async def _validated(tool: ToolsetTool[Any], args: dict[str, Any], ctx: RunContext[Any]) -> dict[str, Any]:
    """The tool's own checks. It has not run yet, so a refusal here is a definite failure."""
    try:
        valid: dict[str, Any] = tool.args_validator.validate_json(dumps(args), context=ctx.validation_context)
        if tool.args_validator_func and inspect.isawaitable(check := tool.args_validator_func(ctx, **valid)):
            await check
    except ValidationError as error:
        raise ToolError(error.json(include_url=False, include_input=False, include_context=False)) from error
    except (ModelRetry, ToolFailed) as error:
        raise ToolError(error.message) from error
    return valid


def _ticket(ctx: RunContext[Any]) -> str:
    """Some providers reuse call ids, so the turn is part of a call's name."""
    turn = next((message.timestamp for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), None)
    return f"{turn and turn.timestamp()} {ctx.tool_call_id}"
