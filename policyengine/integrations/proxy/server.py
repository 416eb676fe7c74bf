"""What clients see: one MCP server whose tools are the engine's."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from policyengine import Outcome
from policyengine._results import is_mcp
from policyengine.engine import Engine
from policyengine.errors import PolicyEngineError
from policyengine.integrations.proxy.asking import Asker
from policyengine.integrations.proxy.results import with_notice, with_room_for_notice
from policyengine.integrations.proxy.sessions import Context, Sessions
from policyengine.integrations.proxy.upstream import PROGRESS, NoAnswer
from policyengine.policy.sections import Approve, Idempotency
from policyengine.tracing import find_tracer

# As many as the SDK allows sessions of the handshake era. Past it, a client is refused news of list changes.
MAX_LISTENERS = 10_000


class Front(Server[Any]):
    def __init__(self, engine: Engine, asker: Asker) -> None:
        self.sessions = Sessions(engine)
        self.unavailable: list[str] = []  # the servers that are down
        self._engine, self._asker, self._bus = engine, asker, InMemorySubscriptionBus()
        self._changed = anyio.Event()
        self._told: set[int] = set()
        super().__init__(
            "policyengine",
            version=version("agent-policyengine"),
            on_list_tools=self._list,
            on_subscriptions_listen=ListenHandler(self._bus, max_subscriptions=MAX_LISTENERS),
            get_tool_input_schema=lambda _: None,  # no header is acted on; the SDK would list the tools for each call
        )
        if find_tracer() is None:
            self.middleware.clear()  # the SDK's spans, which cost time even when nobody collects them
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._keep_told)

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def announce(self) -> None:
        """Tell clients of both eras to list the tools again."""
        changed, self._changed = self._changed, anyio.Event()
        changed.set()
        await self._bus.publish(ToolsListChanged())

    async def _keep_told(self, context: Context, _: object) -> None:
        """Runs as long as a connection of the handshake era does, once for each."""
        connection = id(context.session.client_params)
        if connection in self._told or context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return
        self._told.add(connection)
        try:
            changed = self._changed
            while True:
                await changed.wait()
                changed = self._changed
                await context.session.send_tool_list_changed()
        finally:
            self._told.discard(connection)

    async def _list(self, context: Context, _: object) -> types.ListToolsResult:
        try:
            tools = await (await self.sessions.of(context)).atools("mcp", "bridge", fixed=False)
        except PolicyEngineError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
        for tool in tools:
            schema = self._output_schema(tool["name"]) or {}
            # The older revisions know only objects, and one other schema would fail the whole list.
            tool["outputSchema"] = schema if schema and (modern or schema.get("type") == "object") else None
        return types.ListToolsResult.model_validate({"tools": tools, "ttlMs": 0, "cacheScope": "private"})

    async def _call(self, context: Context, params: types.CallToolRequestParams) -> Any:
        PROGRESS.set(context.session.report_progress if "progress_token" in (context.meta or {}) else None)
        try:
            outcome = await self._asker.call(await self.sessions.of(context), context, params)
        except PolicyEngineError as error:
            outcome = Outcome("denied", message=f"Nothing was run: {error}.")
        if not isinstance(outcome, Outcome):
            return outcome
        result = self._result(params.name, outcome)
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return {**result, "resultType": "complete"}
        return {key: it for key, it in result.items() if key != "structuredContent" or isinstance(it, dict)}

    def _result(self, name: str, outcome: Outcome) -> dict[str, Any]:
        """The upstream's result untouched, or with the engine's word before it."""
        if isinstance(outcome.result, dict) and outcome.status in ("ok", "failed") and not outcome.rule:
            return outcome.result
        text = outcome.message if is_mcp(outcome.result) else outcome.text  # an operator's result is any JSON
        if isinstance(outcome.error, NoAnswer):
            text = f"{outcome.error} The call may or may not have taken effect. Do not assume either: tell the user."
        elif outcome.status == "pending" and outcome.approval:
            text += f"\nIts id is {outcome.approval}. Once it is approved, make the same call again."
        elif outcome.rule == "unknown_tool" and self.unavailable:
            text += f"\nThese servers are unavailable just now: {', '.join(self.unavailable)}."
        return with_notice(text, outcome, self._output_schema(name))

    def _output_schema(self, name: str) -> dict[str, Any] | None:
        """The server's own, unless a call may be answered as a duplicate."""
        policy = self._engine.policy
        tool = policy.tools.get(policy.aliases.get(name, name))
        if tool is None or not tool.output_schema:
            return None
        rules = policy.rules[tool.name]
        return with_room_for_notice(tool.output_schema) if rules.has(Idempotency, Approve) else tool.output_schema
