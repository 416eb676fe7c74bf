"""A stdio MCP server whose calls run until a file named by their `gate` argument exists in its working folder.

It reports progress while it waits, and notes each start and cancellation in `calls.txt`.
"""

from pathlib import Path

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

SCHEMA = {"type": "object", "properties": {"gate": {"type": "string"}}, "required": ["gate"]}


def note(line):
    with Path("calls.txt").open("a") as file:
        file.write(f"{line}\n")


async def list_tools(context, params):
    names = ["keyed", "stateful", "plain", "gated"]
    return types.ListToolsResult(tools=[types.Tool(name=name, input_schema=SCHEMA) for name in names])


async def call_tool(context, params):
    gate = params.arguments["gate"]
    note(f"started:{gate}")
    try:
        while not Path(gate).exists():
            await context.session.report_progress(anyio.current_time())
            await anyio.sleep(0.05)
    except anyio.get_cancelled_exc_class():
        note(f"cancelled:{gate}")
        raise
    return types.CallToolResult(content=[types.TextContent(text=f"finished {gate}")])


async def main():
    server = Server("gated", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


anyio.run(main)
