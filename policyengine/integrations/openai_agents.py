"""The OpenAI Agents SDK: `Runner.run(govern(agent, session), prompt)`."""

from __future__ import annotations

import copy
import inspect
import weakref
from typing import Any

import agents
from agents import Agent, FunctionTool, Handoff, ModelBehaviorError, RunContextWrapper, ToolApprovalItem, ToolSearchTool
from agents.tool import set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from policyengine.catalog.values import dumps
from policyengine.errors import SessionError, ToolError
from policyengine.integrations.adapter import Offered, Shown
from policyengine.session import Session

__all__ = ["definitions", "govern", "waiting_on"]

# These run in the host's process, but not as functions, so no call of theirs would reach the policy.
_LOCAL = (agents.ApplyPatchTool, agents.ComputerTool, agents.CustomTool, agents.LocalShellTool, agents.ShellTool)


def definitions(*team: Agent[Any]) -> list[dict[str, Any]]:
    """The agents' function tools, for `Engine.load(tools=...)`."""
    tools = {tool.name: tool for agent in team for tool in agent.tools if isinstance(tool, FunctionTool)}.values()
    return [{"name": it.name, "description": it.description, "input_schema": it.params_json_schema} for it in tools]


def govern(agent: Agent[Any], session: Session, *, defer: bool = True) -> Agent[Any]:
    """A copy of the agent, and of those that it hands off to, whose tool calls go through the session.

    Only Responses models can search for tools. For any other, pass `defer=False`.
    """
    offered, copies = Offered(session, session.tools()), dict[int, Agent[Any]]()

    def visit(agent: Agent[Any]) -> Agent[Any]:
        if id(agent) not in copies:
            copies[id(agent)] = governed = agent.clone(tools=_tools(agent, session, offered, defer))
            governed.handoffs = [visit(it) if isinstance(it, Agent) else redirect(it) for it in agent.handoffs]
        return copies[id(agent)]

    def redirect(handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        if not isinstance(original := handoff._agent_ref and handoff._agent_ref(), Agent):
            raise SessionError(f"the target of the handoff {handoff.tool_name!r} is unknown: make it with `handoff()`")
        target, redirected = visit(original), copy.copy(handoff)

        async def invoke(context: RunContextWrapper[Any], text: str) -> Agent[Any]:
            await handoff.on_invoke_handoff(context, text)
            return target

        redirected.on_invoke_handoff, redirected._agent_ref = invoke, weakref.ref(target)  # a stored run follows this
        return redirected

    return visit(agent)


async def waiting_on(session: Session, item: ToolApprovalItem) -> str | None:
    """The id of the record that an interruption waits on. At None, `state.approve(item)`: the record decides."""
    return await session.aask(item.name or "", item.arguments or "{}", ticket=_ticket(session, item.call_id))


def _tools(agent: Agent[Any], session: Session, offered: Offered, defer: bool) -> list[agents.Tool]:
    if agent.mcp_servers or any(isinstance(tool, _LOCAL) for tool in agent.tools):
        hint = "make them function tools, or put MCP servers behind `policyengine proxy`"
        raise SessionError(f"the agent {agent.name!r} has tools that would get past the policy: {hint}")
    tools: list[agents.Tool] = []
    for tool in agent.tools:
        if not isinstance(tool, FunctionTool):
            tools.append(tool)
        elif shown := offered.get(tool.name):
            tools.append(_governed(tool, session, shown._replace(deferred=shown.deferred and defer)))
    deferred = any(isinstance(tool, FunctionTool) and tool.defer_loading for tool in tools)
    return [*tools, ToolSearchTool()] if deferred and not any(isinstance(it, ToolSearchTool) for it in tools) else tools


def _governed(tool: FunctionTool, session: Session, shown: Shown) -> FunctionTool:
    # By default the SDK turns an exception into an ordinary result, which the engine would record as a success.
    raising = set_function_tool_failure_error_function(copy.copy(tool), None)

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        async def run(**args: Any) -> Any:
            try:
                return await raising.on_invoke_tool(context, dumps(args))
            except ModelBehaviorError as error:
                if str(error).startswith(f"Invalid JSON input for tool {tool.name}"):  # so it has not run
                    raise ToolError("The tool's own validation refused the arguments.") from error
                raise

        ticket = _ticket(session, context.tool_call_id)
        outcome = await session.acall(tool.name, text or "{}", handler=run, ticket=ticket)
        return outcome.result if outcome.status == "ok" else outcome.text

    async def needs_approval(context: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        if await session.aask(tool.name, args, ticket=_ticket(session, call_id)):
            return True
        own = tool.needs_approval(context, args, call_id) if callable(tool.needs_approval) else tool.needs_approval
        return bool(await own if inspect.isawaitable(own) else own)

    governed, policy = copy.copy(tool), session.policy
    known = policy.rules[tool.name] if tool.name in policy.tools else None
    governed.on_invoke_tool, governed.defer_loading = invoke, tool.defer_loading or shown.deferred
    # Another catalog's schema for the tool may be outside the strict subset.
    governed.strict_json_schema &= bool(known and known.tool.schema == tool.params_json_schema)
    governed.params_json_schema = shown.schema
    if known and known.approve:  # with any function here, the SDK pauses on arguments that it cannot parse
        governed.needs_approval = needs_approval
    return governed


def _ticket(session: Session, call_id: str | None) -> str:
    """The SDK keeps call ids apart within a run, but a provider may use them again in the next."""
    return f"{session.request} {call_id}"
