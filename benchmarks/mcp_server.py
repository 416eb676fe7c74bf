"""The stdio MCP server behind every proxy in the benchmark: `mcp_server.py TOOLS`.

It uses no SDK, so that its own time is small and steady, and it speaks both protocol revisions.
"""

import sys
from functools import cache

import orjson

SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string", "description": "What to send back."},
        "lines": {"type": "integer", "description": "How many lines of a source file to add."},
    },
    "required": ["text"],
}
LINE = '    print("a line of a file, with a quote and a newline to escape:", value)  # and a comment, café\n'
CAPABILITIES = {"capabilities": {"tools": {}}}
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


@cache
def tools(count):
    names = ["echo", *(f"tool_{number}" for number in range(1, count))]
    return [
        {"name": name, "description": f"Send the text back, as {name} does.", "inputSchema": SCHEMA} for name in names
    ]


def echo(text, lines=0):
    return text + LINE * lines


def result(method, params, count):
    match method:
        case "tools/call":
            return {"content": [{"type": "text", "text": echo(**params["arguments"])}]}
        case "tools/list":
            return {"tools": tools(count), **UNCACHED}
        case "server/discover":
            return {"supportedVersions": ["2026-07-28"], **CAPABILITIES, **UNCACHED}
        case "initialize":
            info = {"name": "echo", "version": "1"}
            return {"protocolVersion": params["protocolVersion"], "serverInfo": info, **CAPABILITIES}
    return None


def serve(count):
    for line in sys.stdin.buffer:
        request = orjson.loads(line)
        if "id" not in request:
            continue
        params = request.get("params", {})
        answer = result(request["method"], params, count)
        if answer and "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {}):
            answer["resultType"] = "complete"
        body = {"result": answer} if answer else {"error": {"code": -32601, "message": "Method not found"}}
        sys.stdout.buffer.write(orjson.dumps({"jsonrpc": "2.0", "id": request["id"], **body}) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve(int(sys.argv[1]))
