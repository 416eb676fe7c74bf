"""The OpenAI Agents SDK adapter: `Runner.run(govern(agent, session), prompt)`."""

from __future__ import annotations

import copy
import inspect
import json
import uuid
import weakref
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from policyengine import Outcome
from policyengine._extras import needs_extra
from policyengine._json import dumps
from policyengine.errors import SessionError
from policyengine.integrations.adapter import (
    Content,
    Part,
    VisibleTool,
    VisibleTools,
    filters_results,
    is_unchanged,
    with_numeric_decimals,
)
from policyengine.policy.sections import Approve
from policyengine.session import Session
from policyengine.tracing import tool_call

with needs_extra("openai-agents"):
    import agents
    from agents import Agent, FunctionTool, RunContextWrapper, ToolApprovalItem, ToolSearchTool
    from agents.sandbox import SandboxAgent
    from agents.tool import (
        ValidToolOutputPydanticModelsTypeAdapter,
        default_tool_error_function,
        resolve_function_tool_failure_error_function,
        set_function_tool_failure_error_function,
    )
    from agents.tool_context import ToolContext

    from policyengine.integrations import _openai_internals as internals
    from policyengine.integrations._openai_hooks import TurnHooks

__all__ = ["definitions", "govern", "waiting_on"]

# These run in the host's process, but not as functions, so their calls would never reach the policy.
_LOCAL = (agents.ApplyPatchTool, agents.ComputerTool, agents.CustomTool, agents.LocalShellTool, agents.ShellTool)
_governed_invokers: weakref.WeakSet[Any] = weakref.WeakSet()  # copies of a tool share its invoker


def definitions(*team: Agent[Any]) -> list[dict[str, Any]]:
    """List the function tools of these agents and their handoff targets, for `Engine.load(tools=...)`."""
    return [
        {"name": tool.qualified_name, "description": tool.description, "input_schema": _schema(tool)}
        for agent in _team(*team)
        for tool in _functions(agent)
    ]


def govern(agent: Agent[Any], session: Session, *, defer: bool = True) -> Agent[Any]:
    """Copy the agent and its handoff targets, so that their tool calls go through the session.

    Only Responses models can search for tools. For any other model, pass `defer=False`.
    """
    visible_tools = VisibleTools(session, session.tools())
    team = _team(agent)
    steps_by_run: dict[int, int] = {}
    copies = {
        id(member): member.clone(
            tools=_tools(member, session, visible_tools, defer),
            hooks=TurnHooks(session, member.hooks, steps_by_run),
        )
        for member in team
    }
    for member in team:
        targets = (copies[id(internals.target_of(handoff))] for handoff in member.handoffs)
        copies[id(member)].handoffs = list(map(internals.redirected, member.handoffs, targets))
    return copies[id(agent)]


async def waiting_on(session: Session, item: ToolApprovalItem) -> str | None:
    """Return the approval that an interruption waits for. Once this gives None, call `state.approve(item)`."""
    return await session.aask(item.qualified_name or "", item.arguments or "{}", ticket=_ticket(session, item.call_id))


def _team(*leaders: Agent[Any]) -> list[Agent[Any]]:
    """List these agents and every agent that they can reach by handoffs."""
    team: dict[int, Agent[Any]] = {}
    waiting = list(leaders)
    for agent in waiting:  # grows with each handoff
        if id(agent) not in team:
            team[id(agent)] = agent
            waiting += map(internals.target_of, agent.handoffs)
    return list(team.values())


def _functions(agent: Agent[Any]) -> list[FunctionTool]:
    return [tool for tool in agent.tools if isinstance(tool, FunctionTool)]


def _schema(tool: FunctionTool) -> dict[str, Any]:
    """Return a tool's schema for the catalog. Only a tool that `function_tool` made has a function to read."""
    return with_numeric_decimals(tool.params_json_schema, getattr(tool, "__wrapped__", None))


def _check_governable(agent: Agent[Any], as_tool: bool = False) -> None:
    """Refuse tools that bypass the policy. An agent behind `as_tool` cannot be copied, so must be governed already."""
    refusal = f"the agent {agent.name!r} has tools that would get past the policy"
    sandboxed = isinstance(agent, SandboxAgent) and agent.capabilities
    if agent.mcp_servers or sandboxed or any(isinstance(tool, _LOCAL) for tool in agent.tools):
        raise SessionError(f"{refusal}: make them function tools, or put MCP servers behind `policyengine proxy`")
    for tool in _functions(agent):
        if as_tool and tool.on_invoke_tool not in _governed_invokers:
            raise SessionError(f"{refusal}: govern it before you call `as_tool`")
        if not as_tool and (inner := internals.agent_behind(tool)):
            for member in _team(inner):
                _check_governable(member, as_tool=True)


def _tools(agent: Agent[Any], session: Session, visible_tools: VisibleTools, defer: bool) -> list[agents.Tool]:
    _check_governable(agent)
    tools: list[agents.Tool] = []
    for tool in agent.tools:
        if not isinstance(tool, FunctionTool):
            tools.append(tool)
        elif visible := visible_tools.get(tool.qualified_name, tool.params_json_schema):
            tools.append(_governed(tool, session, visible._replace(deferred=visible.deferred and defer)))
    has_deferred = any(isinstance(tool, FunctionTool) and tool.defer_loading for tool in tools)
    if has_deferred and not any(isinstance(tool, ToolSearchTool) for tool in tools):
        tools.append(ToolSearchTool())
    return tools


def _governed(tool: FunctionTool, session: Session, visible: VisibleTool) -> FunctionTool:
    # By default the SDK turns an exception into an ordinary result, which the engine would record as a success.
    raising = set_function_tool_failure_error_function(copy.copy(tool), None)
    name = tool.qualified_name  # `crm.lookup` is a different tool from `lookup`
    policy = session.policy
    rules = policy.rules[name] if name in policy.tools else None

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        returned = None
        is_filtered = filters_results(session.policy, name)

        async def run(**args: Any) -> Any:
            nonlocal returned
            checked = dumps(args)
            internals.validate(raising, context, checked)
            returned = await raising.on_invoke_tool(context, checked)
            return Content(returned, _as_part).for_rules() if is_filtered else returned

        with tool_call(context.tool_call_id):
            ticket = _ticket(session, context.tool_call_id)
            outcome = await session.acall(name, text or "{}", handler=run, ticket=ticket)
        if is_filtered or filters_results(session.policy, name):  # a reload may have added a rule
            content = Content(returned, _as_part)
            needs_blocks = "image" in content.kinds and "data" not in content.kinds
            if needs_blocks and is_unchanged(outcome, content.for_rules()):
                return content.for_model(lambda text: agents.ToolOutputText(text=text))
            # Neither an object's `str` nor the tool's own error message has been filtered.
            message = content.filtered_text(outcome)
        elif outcome.status == "ok":
            return outcome.result
        else:
            message = await _message(tool, context, outcome)
        return message if governed.output_json_schema is None else internals.ErrorOutput(error=message)

    async def needs_approval(context: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        if await session.aask(name, args, ticket=_ticket(session, call_id)):
            return True
        if not callable(tool.needs_approval):
            return tool.needs_approval
        # The SDK pauses if the tool's own check would not see what runs. It cannot tell that through `invoke`.
        injected = dict.fromkeys(rules.tool.hidden if rules else (), str(uuid.uuid4()))
        if internals.may_alter_arguments(tool, json.dumps(args | injected)):
            return True
        own = tool.needs_approval(context, args, call_id)
        return bool(await own if inspect.isawaitable(own) else own)

    governed = copy.copy(tool)
    governed.on_invoke_tool = invoke
    governed.defer_loading = tool.defer_loading or visible.deferred
    # Another catalog's schema for the tool may be outside the strict subset.
    governed.strict_json_schema &= bool(rules and rules.tool.schema in (tool.params_json_schema, _schema(tool)))
    governed.params_json_schema = visible.schema
    # With any function here, the SDK pauses on arguments that it cannot parse, so a tool gets one only if it must.
    if callable(tool.needs_approval) or (rules and rules.has(Approve)):
        governed.needs_approval = needs_approval
    internals.loosen_output_type(governed, filters_results(policy, name))
    _governed_invokers.add(invoke)
    return governed


def _as_part(item: Any) -> Part:
    block = item
    if isinstance(item, dict) and "type" in item:  # the SDK takes each kind of block as a dict too
        with suppress(ValidationError):
            block = ValidToolOutputPydanticModelsTypeAdapter.validate_python(item)
    if isinstance(block, agents.ToolOutputFileContent):
        return Part("file")
    if not isinstance(block, agents.ToolOutputText | agents.ToolOutputImage):
        return Part("data", item)
    if isinstance(item, dict) and item.keys() - type(block).model_fields.keys():  # a rule may test the other keys
        return Part("data", item)
    return Part("text", block.text) if isinstance(block, agents.ToolOutputText) else Part("image", block)


async def _message(tool: FunctionTool, context: ToolContext[Any], outcome: Outcome) -> str:
    """Return the outcome's text, unless the tool has its own `failure_error_function` and is safe to call again."""
    describe = resolve_function_tool_failure_error_function(tool)
    error = outcome.error
    if describe is None or describe is default_tool_error_function:
        return outcome.text
    if outcome.status != "failed" or not isinstance(error, Exception):
        return outcome.text
    message = describe(context, error)
    return await message if inspect.isawaitable(message) else message


def _ticket(session: Session, call_id: str | None) -> str:
    """Name a call by its request and id, since a provider may reuse ids. Stored approvals depend on this form."""
    return f"{session.request} {call_id}"
