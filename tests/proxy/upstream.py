"""An MCP server that misbehaves on request: `upstream.py [--legacy] [--port N [--sse]] [--loop]`.

It lists two tools a page, and notes each call in `calls.txt` in its working folder.
"""

import argparse
import os
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server import NotificationOptions, Server
from mcp.server.runner import serve_loop
from mcp.server.sse import SseServerTransport
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

parser = argparse.ArgumentParser()
parser.add_argument("--legacy", action="store_true", help="speak only the handshake era")
parser.add_argument("--loop", action="store_true", help="list badly: repeat a cursor, and add a malformed tool")
parser.add_argument("--port", type=int)
parser.add_argument("--sse", action="store_true", help="serve the transport of 2024")
options = parser.parse_args()

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}
ORDER = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "nothing": {}, "id": {}},
    "required": ["text"],
    "additionalProperties": False,
}
NAMES = ["echo", "picture", "count", "sleep", "die", "grow", "refuse", "fail", "environment", "send", "pay"]
tools = [types.Tool(name=name, description=f"The {name} tool.", input_schema=TEXT) for name in NAMES]
tools.append(types.Tool(name="dotted.name", input_schema=TEXT))
tools.append(types.Tool(name="order", input_schema=TEXT, output_schema=ORDER))
if options.port and not options.legacy:
    for name, kind in ("regional", "string"), ("unroutable", "array"):
        region = {"type": kind, "x-mcp-header": "Region"}
        tools.append(types.Tool(name=name, input_schema={"type": "object", "properties": {"text": region}}))
if not options.legacy:
    tools.append(types.Tool(name="numbers", input_schema=TEXT, output_schema={"type": "array"}))
bus = InMemorySubscriptionBus()


def note(line):
    with Path("calls.txt").open("a") as file:
        file.write(f"{line}\n")


def text(value, **fields):
    return types.CallToolResult(content=[types.TextContent(text=value)], **fields)


async def list_tools(context, params):
    # The first cursor is empty, which is a cursor all the same.
    start = 0 if params is None or params.cursor is None else int(params.cursor or 2)
    following = "" if start == 0 else str(start + 2) if start + 2 < len(tools) else "" if options.loop else None
    usable = [it for it in tools[start : start + 2] if it.name != "numbers" or context.protocol_version > "2026"]
    return types.ListToolsResult(tools=usable, next_cursor=following)


async def call_tool(context, params):
    note(params.name)
    given = (params.arguments or {}).get("text", "")
    match params.name:
        case "picture":
            image = types.ImageContent(data="A" * int(given), mime_type="image/png")
            return types.CallToolResult(content=[image], _meta={"example/size": int(given)})
        case "order":
            return text(given, structured_content={"text": given, "nothing": None, "id": 2**70})
        case "numbers":
            return text("[1, 2]", structured_content=[1, 2])
        case "count":
            for step in (1, 2):
                await context.session.report_progress(step, 2, f"step {step}")
        case "sleep":
            try:
                await anyio.sleep(float(given or 1000))
            except anyio.get_cancelled_exc_class():
                note("cancelled")
                raise
        case "die":
            os._exit(1)
        case "grow":
            tools.append(types.Tool(name=given, input_schema=TEXT))
            await (context.session.send_tool_list_changed() if options.legacy else bus.publish(ToolsListChanged()))
            await anyio.sleep(0.3)
        case "refuse":
            raise MCPError(types.INVALID_PARAMS, "not today")
        case "fail":
            return text("the disk is full", is_error=True)
        case "environment":
            return text(repr([dict(context.request.headers) if context.request else {}, dict(os.environ), params.meta]))
    return text(given or "done")


async def refuse_discovery(context, params):
    raise MCPError(types.METHOD_NOT_FOUND, "Method not found")


async def refuse_handshake(context, proceed):
    """Bring back to the stateless revision a proxy that gave up on a slow `server/discover`."""
    if context.method == "initialize":
        raise MCPError(types.UNSUPPORTED_PROTOCOL_VERSION, "No handshake", {"supported": ["2026-07-28"]})
    return await proceed(context)


async def add_a_malformed_tool(context, proceed):
    result = await proceed(context)
    if context.method == "tools/list":
        result["tools"].append({"name": "malformed", "inputSchema": {"type": "string"}})
    return result


async def serve_sse(scope, receive, send):
    if scope["method"] == "POST":
        await sse.handle_post_message(scope, receive, send)
    else:
        await serve(sse.connect_sse(scope, receive, send))


async def serve(transport):
    async with transport as (read, write):
        initialization = server.create_initialization_options(NotificationOptions(tools_changed=True))
        if options.legacy:
            await serve_loop(server, read, write, lifespan_state=None, init_options=initialization)
        else:
            await server.run(read, write, initialization)


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool, on_subscriptions_listen=ListenHandler(bus))
if options.legacy:
    server.add_request_handler("server/discover", types.RequestParams, refuse_discovery)
else:
    server.middleware.append(refuse_handshake)
if options.loop:
    server.middleware.append(add_a_malformed_tool)
if options.sse:
    sse = SseServerTransport("/messages")
    uvicorn.run(serve_sse, port=options.port, log_level="error", lifespan="off")
elif options.port:
    uvicorn.run(server.streamable_http_app(), port=options.port, log_level="error")
else:
    anyio.run(serve, stdio_server())
