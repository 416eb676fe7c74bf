"""A server on `mcp` 1.6, which crashes on a method that it does not know: `old_sdk_server.py [SSE_PORT]`."""

import sys

from mcp.server.fastmcp import FastMCP

port = int(sys.argv[1]) if sys.argv[1:] else 0
server = FastMCP("old", host="127.0.0.1", port=port, log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


server.run("sse" if port else "stdio")
