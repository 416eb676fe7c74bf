"""Sends an admitted call to its server. These are the engine's handlers."""

from __future__ import annotations

from typing import Any

import anyio
from mcp import MCPError

from policyengine.integrations.proxy.compat import Json, tool_result
from policyengine.integrations.proxy.connection import Connection
from policyengine.integrations.proxy.failures import (
    NoAnswer,
    SessionRefused,
    call_failure,
    is_network_failure,
    session_may_be_lost,
    unavailable,
)
from policyengine.integrations.proxy.progress import PROGRESS
from policyengine.integrations.proxy.running import mark_started
from policyengine.integrations.proxy.upstream import Upstream

# Seconds of exponential backoff while a server answers a call with only a `requestState`.
MIN_POLL = 0.05
MAX_POLL = 1.0


async def call_tool(upstream: Upstream, tool: str, /, **arguments: Any) -> Json:
    """Call a tool. Raises `ToolError` only if the call certainly did not run, and `NoAnswer` if it may have."""
    mark_started()
    connection = await upstream.connection()
    if connection is None:
        raise unavailable(upstream.name)
    params = {"name": tool, "arguments": arguments}
    tools = upstream.tools
    try:
        return await _send(upstream, connection, params)
    except SessionRefused:
        await upstream.next_check()
        renewed = await upstream.connection()
        # If the session still works, the refusal was of this call. If the tools differ, the policy checked old ones.
        if renewed is None or renewed is connection or upstream.tools != tools:
            raise
        return await _send(upstream, renewed, params)


async def _send(upstream: Upstream, connection: Connection, params: Json) -> Json:
    """Send a call, and repeat it with the server's `requestState` for as long as the server asks."""
    server = upstream.name
    deadline = anyio.current_time() + upstream.call_timeout
    pause = MIN_POLL
    try:
        while True:
            result = await connection.call(params, deadline, PROGRESS.get())
            if result.get("resultType") != "input_required":
                return tool_result(result)
            if result.get("inputRequests") or not isinstance(result.get("requestState"), str):
                return _error_result(server, "asked the client for input, which the proxy does not relay.")
            params = params | {"requestState": result["requestState"]}
            await anyio.sleep_until(min(anyio.current_time() + pause, deadline))
            pause = min(pause * 2, MAX_POLL)
    except TimeoutError:
        upstream.suspect_hang()
        raise NoAnswer(f"The server `{server}` gave no answer in {upstream.call_timeout:g} seconds.") from None
    except MCPError as error:
        if is_network_failure(error) or session_may_be_lost(error):
            upstream.refresh()
        if failure := call_failure(server, error, started="requestState" in params):
            raise failure from None
        return _error_result(server, f"answered with error {error.code}: {error.message}")
    except ValueError:
        raise NoAnswer(f"The server `{server}` sent a result that is not valid MCP.") from None


def _error_result(server: str, problem: str) -> Json:
    return {"content": [{"type": "text", "text": f"The server `{server}` {problem}"}], "isError": True}
