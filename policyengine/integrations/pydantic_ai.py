"""The Pydantic AI adapter: `agent.run(prompt, capabilities=[Governed(session)])`."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError
from pydantic_core import SchemaValidator, core_schema

from policyengine import Outcome
from policyengine._extras import needs_extra
from policyengine._json import dumps
from policyengine._request_ids import implied_request
from policyengine.errors import SessionError, ToolError
from policyengine.integrations.adapter import (
    Content,
    Part,
    VisibleTools,
    approval_request,
    as_json,
    error_result,
    filters_results,
    is_unchanged,
    needs_approval,
    steps_exceeded,
    steps_taken,
    text_parts,
    with_numeric_decimals,
)
from policyengine.session import Session
from policyengine.tracing import tool_call

with needs_extra("pydantic-ai"):
    from pydantic_ai import Agent, RunContext, Tool
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed, UsageLimitExceeded
    from pydantic_ai.messages import (
        BinaryContent,
        ImageUrl,
        ModelMessage,
        ModelResponse,
        TextPart,
        ToolCallPart,
        ToolReturn,
        UserPromptPart,
        is_multi_modal_content,
    )
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.output import OutputContext
    from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset


__all__ = ["Governed", "definitions"]

# The policy checks the arguments as the model sent them. The tool's own validation comes after it.
_AS_SENT = SchemaValidator(core_schema.dict_schema())


def definitions(agent: Agent[Any, Any], *output_functions: Callable[..., Any]) -> list[dict[str, Any]]:
    """List the agent's function tools, and these output functions, for `Engine.load(tools=...)`."""
    toolsets = [toolset for toolset in agent.toolsets if isinstance(toolset, FunctionToolset)]
    tools = [tool for toolset in toolsets for tool in toolset.tools.values()]
    tools += [Tool(function) for function in output_functions]
    return [
        {
            "name": tool.name,
            "description": tool.description,
            "input_schema": with_numeric_decimals(tool.tool_def.parameters_json_schema, tool.function),
        }
        for tool in tools
    ]


@dataclass
class Governed(AbstractCapability[Any]):
    """Sends a run's tool calls through a session. A call that needs approval ends the run with a deferred request.

    Output functions are governed as tools. Pass `govern_outputs=False` only if they have no side effects.
    """

    session: Session
    govern_outputs: bool = True

    @classmethod
    def get_serialization_name(cls) -> None:
        """Opt out of agent specs, which cannot hold a session."""

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """Wrap the agent's tools."""
        return _GovernedToolset(toolset, self.session)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Start a request for a new user message, and enforce `budgets.steps`."""
        taken = ctx.run_step - 1
        if ctx.prompt is None:  # a resumed run
            taken = max(taken, steps_taken([_role(message) for message in ctx.messages]))
        elif taken == 0:
            request = implied_request(list(_conversation(ctx.messages)))
            await self.session.aimply_request(request.id, window=request.window, text=text_parts(ctx.prompt))
        if message := steps_exceeded(self.session, taken):
            raise UsageLimitExceeded(message)
        return request_context

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        """Run an output function only if the policy allows it. Otherwise the model is asked to try again."""
        if not (output_context.has_function and self.govern_outputs):
            return await handler(output)
        name, call = self._output_call(output_context)
        if ctx.partial_output:
            raise ModelRetry("The output is incomplete.")  # makes the framework skip this streamed chunk

        function = _Function(lambda _: handler(output), filters_results(self.session.policy, name))
        with tool_call(call.tool_call_id):
            outcome = await self.session.acall(name, call.args or {}, handler=function.run)
        if outcome.status == "ok":
            return function.returned  # unfiltered, since it goes to the host and not to the model
        if outcome.status == "failed" and outcome.error and not isinstance(outcome.error, ToolError):
            raise outcome.error
        raise ModelRetry(outcome.text)

    def _output_call(self, context: OutputContext) -> tuple[str, ToolCallPart]:
        """Return an output function's name and the model's call. Raises `SessionError` if it cannot be governed."""
        name = context.function_name or "(one of several)"
        tool = self.session.policy.tools.get(name)
        if context.tool_call is None or context.function_name is None:
            fix = "pass it as `ToolOutput(function)`"
        elif tool is None:
            fix = "add it to the catalog with `definitions(agent, function)`"
        elif tool.hidden:
            fix = "take `inject` off its idempotency rule"
        else:
            return name, context.tool_call
        raise SessionError(
            f"the output function {name} would get past the policy, so it was not run: {fix}, "
            "or use `Governed(session, govern_outputs=False)` if it has no side effects"
        )


@dataclass(kw_only=True)
class _GovernedTool(ToolsetTool[Any]):
    source: ToolsetTool[Any]


@dataclass
class _GovernedToolset(WrapperToolset[Any]):
    session: Session
    visible: VisibleTools | None = None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        if self.visible is None:
            self.visible = VisibleTools(self.session, await self.session.atools())
        tools: dict[str, ToolsetTool[Any]] = {}
        for name, tool in (await super().get_tools(ctx)).items():
            if visible := self.visible.get(name, tool.tool_def.parameters_json_schema):
                deferred = visible.deferred or tool.tool_def.defer_loading
                tools[name] = _GovernedTool(
                    toolset=tool.toolset,
                    tool_def=replace(tool.tool_def, parameters_json_schema=visible.schema, defer_loading=deferred),
                    max_retries=tool.max_retries,
                    args_validator=_AS_SENT,
                    source=tool,
                )
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        assert isinstance(tool, _GovernedTool)

        async def run(args: dict[str, Any]) -> Any:
            try:
                valid = await _validated(tool.source, args, ctx)
                return await self.wrapped.call_tool(name, valid, ctx, tool.source)
            except ApprovalRequired as own:  # raised before any effect, so the idempotency key must be released
                raise ToolError from own

        function = _Function(run, filters_results(self.session.policy, name))
        with tool_call(ctx.tool_call_id):
            outcome = await self.session.acall(name, tool_args, handler=function.run, ticket=_ticket(ctx))
        if needs_approval(outcome):
            raise ApprovalRequired(approval_request(outcome, name, tool_args))
        error = outcome.error.__cause__ if isinstance(outcome.error, ToolError) else outcome.error
        if isinstance(error, ApprovalRequired | CallDeferred):
            raise error
        if isinstance(error, ModelRetry | ToolFailed) and outcome.status == "failed":  # `unknown` must not be retried
            raise error
        if function.asked_to_retry and outcome.status == "failed":
            raise ModelRetry(outcome.text)
        if outcome.is_error:
            raise ToolFailed(outcome.text)  # unlike ModelRetry, it does not count against the tool's retries
        return function.reply(outcome) if outcome.status == "ok" else outcome.text


class _Function:
    """Runs a tool or an output function as the engine's handler, and keeps what it returned."""

    def __init__(self, call: Callable[[dict[str, Any]], Awaitable[Any]], is_filtered: bool) -> None:
        self._call = call
        self._is_filtered = is_filtered
        self.returned: Any = None
        self.asked_to_retry = False

    async def run(self, /, **args: Any) -> Any:
        try:
            self.returned = await self._call(args)
        except (ModelRetry, ToolFailed) as error:
            if not self._is_filtered:
                raise
            self.asked_to_retry = isinstance(error, ModelRetry)
            return error_result(error.message)  # the model reads it, so the rules must
        return Content(self._result, _as_part).for_rules() if self._is_filtered else self._result

    @property
    def _result(self) -> Any:
        return self.returned.return_value if isinstance(self.returned, ToolReturn) else self.returned

    def reply(self, outcome: Outcome) -> Any:
        """Return a success for the model. Of a `ToolReturn`'s extra content, which no rule reads, only images stay."""
        if not self._is_filtered:
            return self.returned
        content = Content(self._result, _as_part)
        unchanged = is_unchanged(outcome, content.for_rules())
        result = content.for_model(str) if unchanged else outcome.result
        if not isinstance(self.returned, ToolReturn):
            return result
        images = [part for part in self.returned.content or () if _is_image(part)] if unchanged else []
        return replace(self.returned, return_value=result, content=images or None)


def _as_part(item: Any) -> Part:
    if _is_image(item):
        return Part("image", item)
    return Part("file") if is_multi_modal_content(item) else Part("data", item)


def _is_image(part: Any) -> bool:
    return isinstance(part, ImageUrl) or (isinstance(part, BinaryContent) and part.is_image)


async def _validated(tool: ToolsetTool[Any], args: dict[str, Any], ctx: RunContext[Any]) -> dict[str, Any]:
    """Apply the tool's own validation. The tool has not run yet, so a refusal is a definite failure."""
    try:
        valid: dict[str, Any] = tool.args_validator.validate_json(dumps(args), context=ctx.validation_context)
        if tool.args_validator_func:
            check = tool.args_validator_func(ctx, **valid)
            if inspect.isawaitable(check):
                await check
    except ValidationError as error:
        raise ToolError(error.json(include_url=False, include_input=False, include_context=False)) from error
    except (ModelRetry, ToolFailed) as error:
        raise ToolError(error.message) from error
    return valid


def _ticket(ctx: RunContext[Any]) -> str:
    """Name a call by its turn and its id, since some providers reuse ids. Stored approvals depend on this form."""
    turn = next((message.timestamp for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), None)
    return f"{turn and turn.timestamp()} {ctx.tool_call_id}"


def _role(message: ModelMessage) -> str:
    if isinstance(message, ModelResponse):
        return "assistant"
    kinds = {part.part_kind for part in message.parts}  # a tool's extra content is a `UserPromptPart` too
    return "user" if "user-prompt" in kinds and "tool-return" not in kinds else "tool"


def _conversation(messages: list[ModelMessage]) -> Iterator[tuple[str, Any]]:
    """Yield what the user and the model said, without timestamps and run ids."""
    for message in messages:
        for part in message.parts:
            if isinstance(part, UserPromptPart):
                yield "user", as_json(part.content)
            elif isinstance(part, TextPart):
                yield "assistant", part.content
            elif isinstance(part, ToolCallPart):
                yield "assistant", [part.tool_name, part.tool_call_id]
