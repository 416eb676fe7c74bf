"""LangChain: `create_agent(model, tools, middleware=govern(session))`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest, ToolSearchMiddleware
from langchain_core._api import suppress_langchain_beta_warning
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command, interrupt

from policyengine import Outcome
from policyengine.assembly import BUILT_IN
from policyengine.integrations.adapter import Offered, question, waits
from policyengine.session import Session

__all__ = ["definitions", "govern"]

Handler = Callable[[Any], Any]

# The session would judge the tool that `tool_call` names, and LangChain would then run the agent's own `tool_call`.
_RESERVED = Outcome("denied", rule="unknown_tool", message="There is no such tool.")


def definitions(tools: Iterable[Any]) -> list[dict[str, Any]]:
    """An agent's tools, for `Engine.load(tools=...)`."""
    return [convert_to_openai_tool(tool) for tool in tools]


def govern(session: Session | Callable[[Any], Session]) -> list[AgentMiddleware[Any, Any]]:
    """Middleware that sends tool calls through a session. Put it last, so that the policy sees what really runs.

    For an agent that serves many sessions, give a function from the run's `context` to its session.
    """
    with suppress_langchain_beta_warning():
        search: ToolSearchMiddleware[Any, Any] = ToolSearchMiddleware()
    return [_Governed(session if callable(session) else lambda _: session, search.tools[0]), search]


class _Governed(AgentMiddleware[Any, Any]):
    def __init__(self, session_of: Callable[[Any], Session], search: BaseTool) -> None:
        self._session_of, self._search = session_of, search

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> Any:
        session = self._session_of(request.runtime.context)
        return handler(request.override(tools=self._shown(request.tools, Offered(session, session.tools()))))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> Any:
        session = self._session_of(request.runtime.context)
        return await handler(
            request.override(tools=self._shown(request.tools, Offered(session, await session.atools())))
        )

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        session, call = self._session_of(request.runtime.context), _Call(request)
        if request.tool is self._search:
            return handler(self._searching(request, Offered(session, session.tools())))
        if call.name in BUILT_IN:
            return call.reply(_RESERVED)

        def run(**args: Any) -> Any:
            return call.result_of(handler(call.with_args(args)))

        while waits(outcome := session.call(call.name, call.args, handler=run, ticket=call.ticket)):
            interrupt(question(outcome, call.name, call.args))
        return call.reply(outcome)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        session, call = self._session_of(request.runtime.context), _Call(request)
        if request.tool is self._search:
            return await handler(self._searching(request, Offered(session, await session.atools())))
        if call.name in BUILT_IN:
            return call.reply(_RESERVED)

        async def run(**args: Any) -> Any:
            return call.result_of(await handler(call.with_args(args)))

        while waits(outcome := await session.acall(call.name, call.args, handler=run, ticket=call.ticket)):
            interrupt(question(outcome, call.name, call.args))
        return call.reply(outcome)

    def _shown(self, tools: Iterable[Any], offered: Offered) -> list[Any]:
        """Copies for the model to see. The originals are what runs."""
        shown, searchable = [], False
        for tool in tools:
            if not isinstance(tool, BaseTool):  # it runs at the provider
                shown.append(tool)
            elif tool is not self._search and (offer := offered.get(tool.name)):
                extras = {**(tool.extras or {}), **({"defer_loading": True} if offer.deferred else {})}
                shown.append(tool.model_copy(update={"args_schema": offer.schema, "extras": extras}))
                searchable |= bool(extras.get("defer_loading"))
        return [*shown, self._search] if searchable else shown

    def _searching(self, request: ToolCallRequest, offered: Offered) -> ToolCallRequest:
        return replace(request, runtime=replace(request.runtime, tools=self._shown(request.runtime.tools, offered)))


class _Call:
    """One tool call, translated between LangChain's messages and the engine's plain values."""

    def __init__(self, request: ToolCallRequest) -> None:
        self._request, self._returned, self._injected = request, None, list[str]()
        self.name, self.args, self._id = (request.tool_call["name"], request.tool_call["args"], request.tool_call["id"])
        turn = next((it.id for it in reversed(request.state["messages"]) if isinstance(it, AIMessage)), None)
        self.ticket = f"{turn} {self._id}"  # some providers reuse call ids

    def with_args(self, args: dict[str, Any]) -> ToolCallRequest:
        self._injected = [value for name, value in args.items() if name not in self.args]
        return self._request.override(tool_call={**self._request.tool_call, "args": args})

    def result_of(self, returned: Any) -> Any:
        """What rules see and the record keeps: the tool's message, wherever a `Command` has put it."""
        self._returned, messages = returned, list[Any]()
        for item in returned if isinstance(returned, list) else [returned]:
            update = item.update if isinstance(item, Command) else {"messages": [item]}
            messages += update.get("messages", []) if isinstance(update, dict) else []
        message = next((it for it in messages if isinstance(it, ToolMessage) and it.tool_call_id == self._id), None)
        if message is None:
            return None
        text = str(message.text)
        if message.status != "error":
            return text or message.content
        for key in self._injected:  # LangChain's validation errors quote the arguments
            text = text.replace(key, "***")
        return {"content": [{"type": "text", "text": text}], "isError": True}

    def reply(self, outcome: Outcome) -> Any:
        if isinstance(outcome.error, GraphBubbleUp):  # the tool's own interrupt, or a jump to a parent graph
            raise outcome.error
        if outcome.status == "ok":
            return self._returned
        status = "error" if outcome.is_error else "success"
        return ToolMessage(outcome.text, tool_call_id=self._id, name=self.name, status=status)
