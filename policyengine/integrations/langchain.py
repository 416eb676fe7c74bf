"""The LangChain adapter: `create_agent(model, tools, middleware=govern(session))`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, NotRequired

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
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolInvocationError
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt
from pydantic_core import to_jsonable_python

from policyengine import Outcome
from policyengine._request_ids import ImpliedRequest, implied_request
from policyengine.assembly import BUILT_IN
from policyengine.integrations.adapter import (
    VisibleTools,
    approval_request,
    error_result,
    filters_results,
    is_unchanged,
    needs_approval,
    steps_exceeded,
    text_parts,
    with_numeric_decimals,
    without_images,
)
from policyengine.session import Session
from policyengine.tracing import tool_call

__all__ = ["definitions", "govern"]

Handler = Callable[[Any], Any]

# The session would check the tool that `tool_call` names, and LangChain would then run the agent's own `tool_call`.
_RESERVED_NAME = Outcome("denied", rule="unknown_tool", message="There is no such tool.")
_UNREADABLE_UPDATE = "The call ran, but its result is withheld: a filtered tool's `Command` must update with a dict."
# The blocks of a message that `results` rules read, and those that hold no text.
_READ_OR_MEDIA = ("text", "image", "image_url", "audio")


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
        call = _Call(request, session)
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
        call = _Call(request, session)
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


class _Call:
    """One tool call, translated between LangChain's messages and the engine's plain values."""

    def __init__(self, request: ToolCallRequest, session: Session) -> None:
        self.id = request.tool_call["id"]
        self.name = request.tool_call["name"]
        self.args = request.tool_call["args"]
        replies = (message for message in reversed(request.state["messages"]) if isinstance(message, AIMessage))
        turn = next((reply.id for reply in replies), None)
        self.ticket = f"{turn} {self.id}"  # some providers reuse call ids; stored approvals depend on this form
        self._request = request
        self._session = session
        self._returned: Any = None
        self._result: Any = None
        self._injected: list[str] = []

    @property
    def _is_filtered(self) -> bool:
        return filters_results(self._session.policy, self.name)

    def with_args(self, args: dict[str, Any]) -> ToolCallRequest:
        """Return the request with the arguments that the engine has checked and filled in."""
        self._injected = [value for name, value in args.items() if name not in self.args]
        return self._request.override(tool_call={**self._request.tool_call, "args": args})

    def result_of(self, returned: Any) -> Any:
        """Extract the result that rules see and the store keeps: the tool's message, even inside a `Command`."""
        self._returned = returned
        messages: list[Any] = []
        for item in returned if isinstance(returned, list) else [returned]:
            update = item.update if isinstance(item, Command) else {"messages": [item]}
            if isinstance(update, dict):
                messages += update.get("messages", [])
        message = next(filter(self._is_own, messages), None)
        if message is None:
            return None
        text = str(message.text)
        if message.status != "error":
            self._result = text or message.content
            if self._is_filtered:
                self._result = without_images(self._result, _is_image)
            return self._result
        for key in self._injected:  # LangChain's validation errors quote the arguments
            text = text.replace(key, "***")
        return error_result(text)

    def reply(self, outcome: Outcome) -> Any:
        """Return what LangChain expects for an outcome, or raise a failure that is safe to retry."""
        if isinstance(outcome.error, GraphBubbleUp):  # the tool's own interrupt, or a jump to a parent graph
            raise outcome.error
        if outcome.status == "ok":
            return self._filtered(self._returned, outcome) if self._is_filtered else self._returned
        if outcome.status == "failed" and isinstance(outcome.error, Exception):
            raise _retryable(outcome.error, outcome.text) from outcome.error
        status = "error" if outcome.is_error else "success"
        return ToolMessage(outcome.text, tool_call_id=self.id, name=self.name, status=status)

    def _is_own(self, message: Any) -> bool:
        return isinstance(message, ToolMessage) and message.tool_call_id == self.id

    def _filtered(self, returned: Any, outcome: Outcome) -> Any:
        """Put the filtered result in the tool's message. Any other message that the tool adds is left out."""
        if isinstance(returned, list):
            return [self._filtered(item, outcome) for item in returned]
        if not isinstance(returned, Command):
            return self._filtered_message(returned, outcome)
        if not isinstance(returned.update, dict | None):  # it may hold messages, which no rule has read
            return ToolMessage(_UNREADABLE_UPDATE, tool_call_id=self.id, name=self.name)
        if not returned.update or "messages" not in returned.update:
            return returned
        earlier = self._request.state["messages"]  # a handoff passes these on
        known = set(map(id, earlier))
        messages = [
            self._filtered_message(message, outcome) if self._is_own(message) else message
            for message in returned.update["messages"]
            if self._is_own(message) or id(message) in known or message in earlier
        ]
        return replace(returned, update=returned.update | {"messages": messages})

    def _filtered_message(self, message: ToolMessage, outcome: Outcome) -> ToolMessage:
        if not is_unchanged(outcome, self._result):
            return ToolMessage(outcome.text, tool_call_id=self.id, name=self.name)
        if isinstance(message.content, str) or not message.text:  # the rules have read all of it
            return message
        blocks = [block for block in message.content if isinstance(block, str) or block.get("type") in _READ_OR_MEDIA]
        return message.model_copy(update={"content": blocks})


def _is_image(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in ("image", "image_url")


def _retryable(error: Exception, text: str) -> Exception:
    """Copy a tool's exception, so that outer middleware can retry it and the model still reads only `text`.

    `ToolRetryMiddleware` matches the original class and attributes. If nothing handles the copy, the tool node turns it
    into an error message, as it does with any `ToolInvocationError`.
    """
    members = {"message": text, "__str__": lambda _: text, "__init__": Exception.__init__}
    try:
        copied: Exception = type(type(error).__name__, (type(error), ToolInvocationError), members)(text)
    except TypeError:  # a final class, or one with its own `__new__`
        copied = type(type(error).__name__, (ToolInvocationError,), members)(text)
    vars(copied).update(vars(error), message=text)
    if isinstance(error, OSError) and isinstance(copied, OSError):
        copied.errno = error.errno
    return copied


def _new_request(messages: list[AnyMessage]) -> ImpliedRequest | None:
    """Identify the request that the last message starts, if the user wrote it. Message ids are random, so unused."""
    turns = [message for message in messages if not isinstance(message, SystemMessage)]
    if not turns or not isinstance(turns[-1], HumanMessage):
        return None
    conversation: list[tuple[str, Any]] = []
    for turn in turns:
        content = to_jsonable_python(turn.content, bytes_mode="base64", serialize_unknown=True)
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
    """Count the model's turns since the user last wrote."""
    steps = 0
    for message in reversed(messages):
        if isinstance(message, HumanMessage):
            break
        steps += isinstance(message, AIMessage)
    return steps


def _steps_taken(state: Mapping[str, Any]) -> int:
    if "policyengine_steps" in state:
        return int(state["policyengine_steps"])
    return _steps_in(state["messages"])


def _out_of_steps(session: Session, state: Mapping[str, Any]) -> AIMessage | None:
    """Return the message that ends the run, if `budgets.steps` is used up."""
    text = steps_exceeded(session, _steps_taken(state))
    return AIMessage(text, response_metadata={"finish_reason": "out_of_steps"}) if text else None


def _counted(response: ModelResponse[Any], state: Mapping[str, Any]) -> ExtendedModelResponse[Any]:
    return ExtendedModelResponse(response, Command(update={"policyengine_steps": _steps_taken(state) + 1}))
