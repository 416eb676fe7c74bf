"""The OpenAI Agents SDK: `Runner.run(govern(agent, session), prompt)`."""

from __future__ import annotations

import copy
import inspect
import weakref
from typing import Any

import agents
from agents import Agent, FunctionTool, Handoff, ModelBehaviorError, RunContextWrapper, ToolApprovalItem, ToolSearchTool
from agents.sandbox import SandboxAgent
from agents.tool import set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from policyengine._json import dumps
from policyengine.errors import SessionError, ToolError
from policyengine.integrations.adapter import Offered, Shown
from policyengine.policy.sections import Approve
from policyengine.session import Session

__all__ = ["definitions", "govern", "waiting_on"]

# These run in the host's process, but not as functions, so no call of theirs would reach the policy.
_LOCAL = (agents.ApplyPatchTool, agents.ComputerTool, agents.CustomTool, agents.LocalShellTool, agents.ShellTool)
_invokers: weakref.WeakSet[Any] = weakref.WeakSet()  # of governed tools; a tool's copies share its invoker


def definitions(*team: Agent[Any]) -> list[dict[str, Any]]:
    """The function tools of these agents and of those that they hand off to, for `Engine.load(tools=...)`."""
    return [
        {"name": tool.qualified_name, "description": tool.description, "input_schema": tool.params_json_schema}
        for agent in _team(*team)
        for tool in _functions(agent)
    ]


def govern(agent: Agent[Any], session: Session, *, defer: bool = True) -> Agent[Any]:
    """A copy of the agent, and of those that it hands off to, whose tool calls go through the session.

    Only Responses models can search for tools. For any other, pass `defer=False`.
    """
    offered, team = Offered(session, session.tools()), _team(agent)
    copies = {id(member): member.clone(tools=_tools(member, session, offered, defer)) for member in team}

    def redirect(handoff: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | Handoff[Any, Any]:
        target = copies[id(_target(handoff))]
        if isinstance(handoff, Agent):
            return target

        async def invoke(context: RunContextWrapper[Any], text: str) -> Agent[Any]:
            await handoff.on_invoke_handoff(context, text)
            return target

        redirected = copy.copy(handoff)
        redirected.on_invoke_handoff, redirected._agent_ref = invoke, weakref.ref(target)  # a stored run follows this
        return redirected

    for member in team:
        copies[id(member)].handoffs = [redirect(handoff) for handoff in member.handoffs]
    return copies[id(agent)]


async def waiting_on(session: Session, item: ToolApprovalItem) -> str | None:
    """The id of the record that an interruption waits on. At None, `state.approve(item)`: the record decides."""
    return await session.aask(item.qualified_name or "", item.arguments or "{}", ticket=_ticket(session, item.call_id))


def _team(*leaders: Agent[Any]) -> list[Agent[Any]]:
    team: dict[int, Agent[Any]] = {}
    waiting = list(leaders)
    for agent in waiting:  # grows with each handoff
        if id(agent) not in team:
            team[id(agent)] = agent
            waiting += map(_target, agent.handoffs)
    return list(team.values())


def _target(handoff: Agent[Any] | Handoff[Any, Any]) -> Agent[Any]:
    if isinstance(handoff, Agent):
        return handoff
    if not isinstance(target := handoff._agent_ref and handoff._agent_ref(), Agent):
        raise SessionError(f"the target of the handoff {handoff.tool_name!r} is unknown: make it with `handoff()`")
    return target


def _functions(agent: Agent[Any]) -> list[FunctionTool]:
    return [tool for tool in agent.tools if isinstance(tool, FunctionTool)]


def _refuse_escapes(agent: Agent[Any], as_tool: bool = False) -> None:
    """An agent behind `as_tool` cannot be swapped for a copy, so it must be governed already."""
    refusal = f"the agent {agent.name!r} has tools that would get past the policy"
    sandboxed = isinstance(agent, SandboxAgent) and agent.capabilities
    if agent.mcp_servers or sandboxed or any(isinstance(tool, _LOCAL) for tool in agent.tools):
        raise SessionError(f"{refusal}: make them function tools, or put MCP servers behind `policyengine proxy`")
    for tool in _functions(agent):
        if as_tool and tool.on_invoke_tool not in _invokers:
            raise SessionError(f"{refusal}: govern it before you call `as_tool`")
        if not as_tool and tool._agent_instance:
            for member in _team(tool._agent_instance):
                _refuse_escapes(member, as_tool=True)


def _tools(agent: Agent[Any], session: Session, offered: Offered, defer: bool) -> list[agents.Tool]:
    _refuse_escapes(agent)
    tools: list[agents.Tool] = []
    for tool in agent.tools:
        if not isinstance(tool, FunctionTool):
            tools.append(tool)
        elif shown := offered.get(tool.qualified_name):
            tools.append(_governed(tool, session, shown._replace(deferred=shown.deferred and defer)))
    deferred = any(isinstance(tool, FunctionTool) and tool.defer_loading for tool in tools)
    return [*tools, ToolSearchTool()] if deferred and not any(isinstance(it, ToolSearchTool) for it in tools) else tools


def _governed(tool: FunctionTool, session: Session, shown: Shown) -> FunctionTool:
    # By default the SDK turns an exception into an ordinary result, which the engine would record as a success.
    raising = set_function_tool_failure_error_function(copy.copy(tool), None)
    name = tool.qualified_name  # `crm.lookup` must not pass for `lookup`

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        async def run(**args: Any) -> Any:
            try:
                return await raising.on_invoke_tool(context, dumps(args))
            except ModelBehaviorError as error:
                if str(error).startswith(f"Invalid JSON input for tool {tool.name}"):  # so it has not run
                    raise ToolError("The tool's own validation refused the arguments.") from error
                raise

        ticket = _ticket(session, context.tool_call_id)
        outcome = await session.acall(name, text or "{}", handler=run, ticket=ticket)
        return outcome.result if outcome.status == "ok" else outcome.text

    async def needs_approval(context: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        if await session.aask(name, args, ticket=_ticket(session, call_id)):
            return True
        own = tool.needs_approval(context, args, call_id) if callable(tool.needs_approval) else tool.needs_approval
        return bool(await own if inspect.isawaitable(own) else own)

    governed, policy = copy.copy(tool), session.policy
    known = policy.rules[name] if name in policy.tools else None
    governed.on_invoke_tool, governed.defer_loading = invoke, tool.defer_loading or shown.deferred
    # Another catalog's schema for the tool may be outside the strict subset.
    governed.strict_json_schema &= bool(known and known.tool.schema == tool.params_json_schema)
    governed.params_json_schema = shown.schema
    if known and known.has(Approve):  # with any function here, the SDK pauses on arguments that it cannot parse
        governed.needs_approval = needs_approval
    _invokers.add(invoke)
    return governed


def _ticket(session: Session, call_id: str | None) -> str:
    """The SDK keeps call ids apart within a run, but a provider may use them again in the next."""
    return f"{session.request} {call_id}"
