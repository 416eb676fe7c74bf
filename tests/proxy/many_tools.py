"""A stdio MCP server with 140 tools. It notes each call in `calls.txt` in its working folder."""

from pathlib import Path

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

VERBS = ["archive", "create", "delete", "export", "list", "restore", "update"]
AREAS = ["customer", "supplier", "warehouse", "workspace"]
RECORDS = ["billing_address", "delivery_schedule", "invoice_template", "payment_method", "support_contract"]
CONFIRMED = {"delete_customer_payment_method", "delete_supplier_payment_method"}
SCHEMA = {"type": "object", "properties": {"id": {"type": "string", "description": "The record's id."}}}
NAMES = [f"{verb}_{area}_{record}" for verb in VERBS for area in AREAS for record in RECORDS]


async def list_tools(context, params):
    tools = [
        types.Tool(
            name=name,
            description=f"{name.replace('_', ' ').capitalize()}.",
            input_schema=SCHEMA,
            _meta={"anthropic/requiresUserInteraction": True} if name in CONFIRMED else None,
        )
        for name in NAMES
    ]
    return types.ListToolsResult(tools=tools)


async def call_tool(context, params):
    with Path("calls.txt").open("a") as file:
        file.write(f"{params.name}\n")
    return types.CallToolResult(content=[types.TextContent(text=f"ran {params.name}")])


async def main():
    server = Server("many", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


anyio.run(main)
