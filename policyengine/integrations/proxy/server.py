"""The MCP server that clients connect to. It lists the engine's tools and sends each call through the engine."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import anyio
from anyio.lowlevel import checkpoint_if_cancelled
from mcp import MCPError, types
from mcp.server import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from policyengine import Outcome
from policyengine._results import is_mcp
from policyengine._text import UNKNOWN_OUTCOME
from policyengine.catalog import CALL, Tool
from policyengine.engine import Engine
from policyengine.errors import PolicyEngineError
from policyengine.fleet.report import release
from policyengine.integrations.adapter import filters_results
from policyengine.integrations.proxy.asking import Asker
from policyengine.integrations.proxy.failures import NoAnswer
from policyengine.integrations.proxy.listing import find_tool, list_tools, output_schema
from policyengine.integrations.proxy.oauth import request_step_up, token_scopes
from policyengine.integrations.proxy.progress import PROGRESS, Progress
from policyengine.integrations.proxy.results import with_notice
from policyengine.integrations.proxy.running import RunningCalls
from policyengine.integrations.proxy.sessions import TEXT_KEY, Context, Sessions, meta_text
from policyengine.policy import Policy
from policyengine.policy.sections import Capture, Idempotency
from policyengine.session import Session
from policyengine.tracing import find_tracer

# Matches the SDK's limit on handshake sessions. Past it, a client cannot subscribe to changes of the tool list.
MAX_LISTENERS = 10_000


class Front(Server[Any]):
    """The client-facing side of the proxy, for both the handshake and the stateless protocol revisions."""

    def __init__(self, engine: Engine, asker: Asker) -> None:
        self.sessions = Sessions(engine)
        self.running = RunningCalls()
        self.unavailable: list[str] = []  # the servers that are down
        self._engine = engine
        self._asker = asker
        self._bus = InMemorySubscriptionBus()
        self._changed = anyio.Event()
        self._notified_connections: set[int] = set()
        super().__init__(
            "policyengine",
            version=release(),
            lifespan=self.running.lifespan,
            on_list_tools=self._list,
            on_subscriptions_listen=ListenHandler(self._bus, max_subscriptions=MAX_LISTENERS),
            get_tool_input_schema=lambda _: None,  # no header is acted on; the SDK would list the tools for each call
        )
        if find_tracer() is None:
            self.middleware.clear()  # the SDK's spans cost time even when nothing collects them
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._notify_of_changes)

    @property
    def policy(self) -> Policy:
        """The engine's current policy."""
        return self._engine.policy

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """Declare that the tool list can change."""
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def announce(self) -> None:
        """Tell every client that the tool list has changed."""
        changed, self._changed = self._changed, anyio.Event()
        changed.set()
        await self._bus.publish(ToolsListChanged())

    async def _notify_of_changes(self, context: Context, _: object) -> None:
        """Send `tools/list_changed` to one handshake client for as long as it stays connected."""
        connection = id(context.session.client_params)
        if connection in self._notified_connections or context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return
        self._notified_connections.add(connection)
        try:
            changed = self._changed
            while True:
                await changed.wait()
                changed = self._changed
                await context.session.send_tool_list_changed()
        finally:
            self._notified_connections.discard(connection)

    async def _list(self, context: Context, _: object) -> Any:
        try:
            session = await self.sessions.of(context)
            tools = await list_tools(session, modern=context.protocol_version in MODERN_PROTOCOL_VERSIONS)
        except PolicyEngineError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        return {"resultType": "complete", "tools": tools, "ttlMs": 0, "cacheScope": "private"}  # the SDK checks it

    async def _call(self, context: Context, params: types.CallToolRequestParams) -> Any:
        policy = self.policy
        tool = _called_tool(policy, params)
        is_filtered = tool is not None and filters_results(policy, tool.name)
        wants_progress = "progress_token" in (context.meta or {})
        progress = Progress(context.session.report_progress, is_filtered=is_filtered) if wants_progress else None
        PROGRESS.set(progress)
        records_outcome = tool is not None and policy.rules[tool.name].has(Idempotency, Capture)
        with self.running.track(outlives_client=records_outcome) as call:
            outcome = await self._dispatch(context, params, tool)
        if progress:
            await progress.flush()
        await checkpoint_if_cancelled()  # a client that cancelled gets no reply
        if call.scope.cancelled_caught:
            outcome = _stopped_by_shutdown(call.started)
        if not isinstance(outcome, Outcome):
            return outcome
        if tool and outcome.rule == "scopes":
            request_step_up(context, token_scopes(policy, [tool.name]), outcome.text)
        result = self._result(params.name, outcome, is_filtered)
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return {**result, "resultType": "complete"}
        return {key: value for key, value in result.items() if key != "structuredContent" or isinstance(value, dict)}

    async def _dispatch(
        self, context: Context, params: types.CallToolRequestParams, tool: Tool | None
    ) -> Outcome | types.InputRequiredResult:
        try:
            session = await self.sessions.of(context)
            if (text := meta_text(context, TEXT_KEY)) is not None:
                await session.aadd_user_text(text)
            if params.name == CALL and tool and tool.requires_user_interaction:
                return await _refuse_unprompted(session, params, tool)
            return await self._asker.call(session, context, params)
        except PolicyEngineError as error:
            return Outcome("denied", message=f"Nothing was run: {error}.")

    def _result(self, name: str, outcome: Outcome, is_filtered: bool) -> dict[str, Any]:
        """Return the server's result unchanged, or with the engine's notice before it."""
        if isinstance(outcome.result, dict) and outcome.status in ("ok", "failed") and not outcome.rule:
            return outcome.result
        text = outcome.message if is_mcp(outcome.result) else outcome.text  # an operator's result is any JSON
        if isinstance(outcome.error, NoAnswer):
            cause = "The server gave no result." if is_filtered else outcome.error  # it may quote the server
            text = f"{cause} {UNKNOWN_OUTCOME}"
        elif outcome.status == "pending" and outcome.approval:
            text += f"\nIts id is {outcome.approval}. Once it is approved, make the same call again."
        elif outcome.rule == "unknown_tool" and self.unavailable:
            text += f"\nThese servers are unavailable just now: {', '.join(self.unavailable)}."
        return with_notice(text, outcome, output_schema(self.policy, name))


def _called_tool(policy: Policy, params: types.CallToolRequestParams) -> Tool | None:
    """Return the tool that a request names, directly or inside `tool_call`."""
    name = (params.arguments or {}).get("name") if params.name == CALL else params.name
    return find_tool(policy, name) if isinstance(name, str) else None


async def _refuse_unprompted(session: Session, params: types.CallToolRequestParams, tool: Tool) -> Outcome:
    """Deny a call that would skip the client's prompt. It goes through the engine so that the audit log has it."""
    with session.restrict(()):
        outcome = await session.acall(params.name, params.arguments or {})
    if outcome.rule != "restrict":
        return outcome
    message = f"The user must confirm this tool, so it cannot run through {CALL}. Call {tool.wire_name} directly."
    return replace(outcome, message=message)


def _stopped_by_shutdown(started: bool) -> Outcome:
    if started:
        return Outcome("unknown", error=NoAnswer("The proxy shut down before the server answered."))
    return Outcome("failed", message="The proxy is shutting down, so nothing was run. Try again.")
