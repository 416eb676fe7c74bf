"""The MCP SDK's HTTP server with nothing behind it: `python -m benchmarks.sdk_server PORT TOOLS`.

It is set up as the proxy's is, and answers from memory, with no token, policy, log or upstream server. So its time is
the least that any proxy on that server can add.
"""

import sys

import uvicorn
from mcp import types
from mcp.server import Server

from benchmarks import mcp_server
from policyengine.integrations.http_protocol import server_config


def serve(port, count):
    async def list_tools(context, params):
        return {"resultType": "complete", **mcp_server.result("tools/list", {}, count)}

    async def call_tool(context, params):
        return {"resultType": "complete", **mcp_server.result("tools/call", {"arguments": params.arguments}, count)}

    server = Server("echo", on_list_tools=list_tools, get_tool_input_schema=lambda _: None)
    server.middleware.clear()
    server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
    uvicorn.Server(server_config(server.streamable_http_app(), port=port, loop="uvloop", log_config=None)).run()


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
