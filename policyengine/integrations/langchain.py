"""The LangChain adapter: `create_agent(model, tools, middleware=govern(session))`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, NotRequired

from policyengine import Outcome
from policyengine._extras import needs_extra
from policyengine._request_ids import ImpliedRequest, implied_request
from policyengine.assembly import BUILT_IN
from policyengine.integrations.adapter import (
    VisibleTools,
    approval_request,
    as_json,
    needs_approval,
    steps_exceeded,
    steps_taken,
    text_parts,
    with_numeric_decimals,
)
from policyengine.session import Session
from policyengine.tracing import tool_call

with needs_extra("langchain"):
    from langchain.agents.middleware import (
        AgentMiddleware,
        AgentState,
        ModelRequest,
        ModelResponse,
        ToolCallRequest,
        ToolSearchMiddleware,
    )
    from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
    from langchain_core._api import suppress_langchain_beta_warning
    from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage
    from langchain_core.tools import BaseTool
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.runtime import Runtime
    from langgraph.types import Command, interrupt

    from policyengine.integrations._langchain_call import Call

__all__ = ["definitions", "govern"]

Handler = Callable[[Any], Any]

# The session would check the tool that `tool_call` names, and LangChain would then run the agent's own `tool_call`.
_RESERVED_NAME = Outcome("denied", rule="unknown_tool", message="There is no such tool.")


def definitions(tools: Iterable[Any]) -> list[dict[str, Any]]:
    """List an agent's tools for `Engine.load(tools=...)`."""
    return [_definition(tool) for tool in tools]


def _definition(tool: Any) -> dict[str, Any]:
    definition = convert_to_openai_tool(tool)
    function = definition.get("function", {})
    if "parameters" in function and not isinstance(tool, dict):
        source = tool.args_schema if isinstance(tool, BaseTool) else tool
        function["parameters"] = with_numeric_decimals(function["parameters"], source)
    return definition


def govern(session: Session | Callable[[Any], Session]) -> list[AgentMiddleware[Any, Any]]:
    """Build middleware that sends tool calls through a session. Put it last, so that the policy sees what runs.

    For an agent that serves many sessions, pass a function from the run's `context` to its session.
    """
    with suppress_langchain_beta_warning():
        search: ToolSearchMiddleware[Any, Any] = ToolSearchMiddleware()
    return [_Governed(session if callable(session) else lambda _: session, search.tools[0]), search]


class _State(AgentState[Any]):
    # Model turns since the user last wrote. Kept apart from the messages, which middleware may summarize.
    policyengine_steps: NotRequired[Annotated[int, PrivateStateAttr]]


class _Governed(AgentMiddleware[Any, Any]):
    state_schema = _State

    def __init__(self, session_of: Callable[[Any], Session], search: BaseTool) -> None:
        self._session_of = session_of
        self._search = search

    def before_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any]:
        if request := _new_request(state["messages"]):
            session = self._session_of(runtime.context)
            session.imply_request(request.id, window=request.window, text=_user_text(state["messages"]))
        return {"policyengine_steps": _steps_in(state["messages"])}

    async def abefore_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any]:
        if request := _new_request(state["messages"]):
            session = self._session_of(runtime.context)
            await session.aimply_request(request.id, window=request.window, text=_user_text(state["messages"]))
        return {"policyengine_steps": _steps_in(state["messages"])}

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> Any:
        session = self._session_of(request.runtime.context)
        if ending := _out_of_steps(session, request.state):
            return ending
        tools = self._model_tools(request.tools, VisibleTools(session, session.tools()))
        return _counted(handler(request.override(tools=tools)), request.state)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> Any:
        session = self._session_of(request.runtime.context)
        if ending := _out_of_steps(session, request.state):
            return ending
        tools = self._model_tools(request.tools, VisibleTools(session, await session.atools()))
        return _counted(await handler(request.override(tools=tools)), request.state)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        session = self._session_of(request.runtime.context)
        if request.tool is self._search:
            return handler(self._search_request(request, VisibleTools(session, session.tools())))
        call = Call(request, session)
        if call.name in BUILT_IN:
            return call.reply(_RESERVED_NAME)

        def run(**args: Any) -> Any:
            return call.result_of(handler(call.with_args(args)))

        with tool_call(call.id):
            while needs_approval(outcome := session.call(call.name, call.args, handler=run, ticket=call.ticket)):
                interrupt(approval_request(outcome, call.name, call.args))
        return call.reply(outcome)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        session = self._session_of(request.runtime.context)
        if request.tool is self._search:
            return await handler(self._search_request(request, VisibleTools(session, await session.atools())))
        call = Call(request, session)
        if call.name in BUILT_IN:
            return call.reply(_RESERVED_NAME)

        async def run(**args: Any) -> Any:
            return call.result_of(await handler(call.with_args(args)))

        with tool_call(call.id):
            while needs_approval(outcome := await session.acall(call.name, call.args, handler=run, ticket=call.ticket)):
                interrupt(approval_request(outcome, call.name, call.args))
        return call.reply(outcome)

    def _model_tools(self, tools: Iterable[Any], visible_tools: VisibleTools) -> list[Any]:
        """Copy the tools for the model to see. The originals are what runs."""
        copies = []
        has_deferred = False
        for tool in tools:
            if tool is self._search:
                continue
            if not isinstance(tool, BaseTool):  # it runs at the provider
                copies.append(tool)
                continue
            own_schema = convert_to_openai_tool(tool).get("function", {}).get("parameters", {})
            if visible := visible_tools.get(tool.name, own_schema):
                extras = dict(tool.extras or {})
                if visible.deferred:
                    extras["defer_loading"] = True
                has_deferred |= bool(extras.get("defer_loading"))
                copies.append(tool.model_copy(update={"args_schema": visible.schema, "extras": extras}))
        return [*copies, self._search] if has_deferred else copies

    def _search_request(self, request: ToolCallRequest, visible_tools: VisibleTools) -> ToolCallRequest:
        tools = self._model_tools(request.runtime.tools, visible_tools)
        return replace(request, runtime=replace(request.runtime, tools=tools))


def _new_request(messages: list[AnyMessage]) -> ImpliedRequest | None:
    """Identify the request that the last message starts, if the user wrote it. Message ids are random, so unused."""
    turns = [message for message in messages if not isinstance(message, SystemMessage)]
    if not turns or not isinstance(turns[-1], HumanMessage):
        return None
    conversation: list[tuple[str, Any]] = []
    for turn in turns:
        content = as_json(turn.content)
        if isinstance(turn, AIMessage):
            conversation.append(("assistant", [content, [call["id"] for call in turn.tool_calls]]))
        elif isinstance(turn, HumanMessage):
            conversation.append(("user", content))
    return implied_request(conversation)


def _user_text(messages: list[AnyMessage]) -> list[str]:
    """Return the last message's text, unless it is a summary, or has a name, as another agent's message does."""
    last = next(message for message in reversed(messages) if not isinstance(message, SystemMessage))
    return [] if last.name or "lc_source" in last.additional_kwargs else text_parts(last.content)


def _steps_in(messages: list[AnyMessage]) -> int:
    return steps_taken([_role(message) for message in messages])


def _role(message: AnyMessage) -> str:
    if isinstance(message, HumanMessage):
        return "user"
    return "assistant" if isinstance(message, AIMessage) else "tool"


def _steps_so_far(state: Mapping[str, Any]) -> int:
    if "policyengine_steps" in state:
        return int(state["policyengine_steps"])
    return _steps_in(state["messages"])


def _out_of_steps(session: Session, state: Mapping[str, Any]) -> AIMessage | None:
    """Return the message that ends the run, if `budgets.steps` is used up."""
    text = steps_exceeded(session, _steps_so_far(state))
    return AIMessage(text, response_metadata={"finish_reason": "out_of_steps"}) if text else None


def _counted(response: ModelResponse[Any], state: Mapping[str, Any]) -> ExtendedModelResponse[Any]:
    return ExtendedModelResponse(response, Command(update={"policyengine_steps": _steps_so_far(state) + 1}))
