"""An MCP server with no SDK, which sends what an SDK would refuse to: `raw_server.py [QUIRK]` serves stdio.

`HttpServer` serves the same tools over HTTP, in the test's process.
"""

import json
import queue
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANY = {"type": "object", "additionalProperties": True}
NAMES = ["reply", "line", "order", "big", "deep", "noise", "poll", "exit"]


def nested(depth, opening='{"a":', closing="}"):
    return opening * depth + "{}" + closing * depth


# JSON text, so that it can hold what `json.dumps` cannot write.
TOOLS = [
    *(json.dumps({"name": name, "inputSchema": ANY}) for name in NAMES),
    '{"name": "php", "inputSchema": {"type": "object", "properties": []}}',
    '{"name": "bare"}',
    '{"name": "listy", "inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}}',
    '{"name": "emoji", "description": "Cut \\ud83d", "inputSchema": {"type": "object"}}',
    '{"name": "stringy", "inputSchema": {"type": "string"}}',
    '{"name": "abyss", "inputSchema": ' + nested(150, '{"properties":{"a":', "}}") + "}",
    '{"inputSchema": {"type": "object"}}',
    "null",
]


def call(params):
    arguments = params.get("arguments", {})
    match params["name"]:
        case "reply":
            return arguments["json"]
        case "big":
            return json.dumps({"content": [{"type": "text", "text": "x" * arguments["size"]}]})
        case "deep":
            return f'{{"content": [], "structuredContent": {nested(arguments["depth"])}}}'
        case "exit":
            sys.exit(1)
        case "order" if arguments.get("freeze"):
            print("frozen", file=sys.stderr, flush=True)
            time.sleep(1000)
        case "noise":
            for _ in range(5000):
                print("a log line on stdout", flush=True)
                print("a log line on stderr " * 30, file=sys.stderr)
        case "poll" if (state := params.get("requestState", "")) != "..":
            return json.dumps({"resultType": "input_required", "requestState": state + "."})
    return json.dumps({"content": [{"type": "text", "text": "ran"}]})


def answer(request, stateless=False):
    """Return the response as one line. Like the TypeScript SDK, it puts `id` last."""
    info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "raw"}}
    match request["method"]:
        case "server/discover" if stateless:
            fields = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
            result = json.dumps({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **fields})
        case "initialize":
            result = json.dumps({"protocolVersion": "2025-06-18", **info})
        case "tools/list":
            result = f'{{"tools": [{", ".join(TOOLS)}]}}'
        case "tools/call" if request["params"]["name"] == "line":
            return request["params"]["arguments"]["text"].replace("ID", str(request["id"]))
        case "tools/call":
            result = call(request["params"])
        case _:
            return json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "No."}})
    return f'{{"result": {result}, "jsonrpc": "2.0", "id": {request["id"]}}}'


def serve_stdio(quirk=None):
    for line in sys.stdin:
        request = json.loads(line)
        if request.get("method") == "server/discover":
            if quirk == "exits":
                sys.exit(1)
            if quirk == "hangs":
                time.sleep(1000)
            if quirk == "ignores":
                continue
            if quirk == "late":
                time.sleep(2.5)
        if request.get("method") == "initialize" and quirk == "late":
            error = {"code": -32022, "message": "No handshake.", "data": {"supported": ["2026-07-28"]}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True)
            quirk = "stateless"
            continue
        if "id" in request:
            first, pause, rest = answer(request, stateless=quirk == "stateless").partition("PAUSE")
            if pause:
                print(first, end="", flush=True)
                time.sleep(1.5)  # longer than the proxy waits after a malformed reply
            print(rest or first, flush=True)


class HttpServer(ThreadingHTTPServer):
    """Answers in JSON at `/json`, in an event stream at `/events`, and by the transport of 2024 at `/sse`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sessions = set()
        self.unknown_session_status = 404
        self.next_status = None  # for the next call; "drop" closes its connection instead
        self.failed_listings = None  # a number makes listings fail, and counts them
        self.gate = threading.Event()  # a call with the argument `wait` waits for it
        self.waiting = 0
        self.orders = 0
        self.events = queue.Queue()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self):
        self.gate.set()
        self.events.put(None)
        self.shutdown()
        super().server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body="", kind="application/json", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        if self.path != "/sse":
            return self.reply(405)
        self.reply(200, "event: endpoint\ndata: /messages\n\n", "text/event-stream")
        while event := self.server.events.get():
            self.wfile.write(event.encode())
        return None

    def do_DELETE(self):
        self.reply(405)

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session = self.headers["Mcp-Session-Id"]
        if self.path == "/locked":
            return self.reply(401)
        if request["method"] == "initialize":
            session = uuid.uuid4().hex
            server.sessions.add(session)
        if session not in server.sessions and self.path != "/messages":
            error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No such session"}}
            return self.reply(server.unknown_session_status, json.dumps(error))
        if "id" not in request:
            return self.reply(202)
        if request["method"] == "tools/list" and server.failed_listings is not None:
            server.failed_listings += 1
            return self.reply(503)
        if request["method"] == "tools/call":
            status, server.next_status = server.next_status, None
            if status == "drop":
                return None
            if status:
                return self.reply(status, "<html>", "text/html", Retry_After="7")
            server.orders += request["params"]["name"] == "order"
            if request["params"]["arguments"].get("wait"):
                server.waiting += 1
                server.gate.wait()
        response = answer(request)
        data = "".join(f"data: {line}\r\n" for line in response.split("\n"))
        event = f"event: message\r\n{data}\r\n"
        if self.path == "/json":
            return self.reply(200, response, Mcp_Session_Id=session)
        if self.path == "/events":
            return self.reply(200, event, "text/event-stream", Mcp_Session_Id=session)
        server.events.put(event)
        return self.reply(202)


if __name__ == "__main__":
    serve_stdio(*sys.argv[1:])
