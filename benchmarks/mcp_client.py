"""MCP clients with no SDK, so that little of a measured time is the client's own."""

import socket
import time
from itertools import count

import httptools
import orjson

STATELESS = "2026-07-28"
HANDSHAKE = "2025-11-25"
INFO = {"name": "benchmark", "version": "1"}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": INFO,
}


class Client:
    """Speaks one protocol revision to a process. A subclass supplies the transport."""

    def __init__(self, process, revision):
        self.process = process
        self.revision = revision
        self._ids = count(1)

    def connect(self):
        if self.revision == STATELESS:
            self.ask("server/discover", [{}])
        else:
            self.ask("initialize", [{"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": INFO}])
            self.notify({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return self

    def ask(self, method, batch):
        """Send a request for each of these params, all at once. Return the seconds taken, and the results in order.

        Encoding the requests and decoding the responses are not timed.
        """
        meta = {"_meta": ENVELOPE} if self.revision == STATELESS else {}
        requests = [{"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": one | meta} for one in batch]
        encoded = [self.encode(request) for request in requests]
        began = time.perf_counter()
        replies = self.exchange(encoded)
        took = time.perf_counter() - began
        responses = {response["id"]: response for response in map(orjson.loads, replies)}
        assert all("result" in response for response in responses.values()), responses
        return took, [responses[request["id"]]["result"] for request in requests]


class StdioClient(Client):
    def encode(self, message):
        return orjson.dumps(message) + b"\n"

    def notify(self, message):
        self._write(self.encode(message))

    def exchange(self, requests):
        self._write(b"".join(requests))
        return [self._response() for _ in requests]

    def _write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def _response(self):
        line = self.process.stdout.readline()
        assert line, f"{self.process.args} has exited"
        return self._response() if b'"notifications/' in line[:100] else line


class HttpClient(Client):
    """Keeps one connection alive for each concurrent request."""

    def __init__(self, process, revision, port, token):
        super().__init__(process, revision)
        self._port = port
        self._connections = []
        self._headers = {
            "Host": f"127.0.0.1:{port}",
            "Authorization": f"Bearer {token}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "MCP-Protocol-Version": revision,
        }

    def encode(self, message):
        body = orjson.dumps(message)
        headers = self._headers | {"Content-Length": len(body)}
        if self.revision == STATELESS:
            headers["Mcp-Method"] = message["method"]
            if "name" in message["params"]:
                headers["Mcp-Name"] = message["params"]["name"]
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + body

    def notify(self, message):
        self.exchange([self.encode(message)])

    def exchange(self, requests):
        while len(self._connections) < len(requests):
            self._connections.append(socket.create_connection(("127.0.0.1", self._port), timeout=60))
        used = self._connections[: len(requests)]
        for connection, request in zip(used, requests, strict=True):
            connection.sendall(request)
        return [self._response(connection) for connection in used]

    def disconnect(self):
        """Close the connections, which a server would close itself after a few idle seconds."""
        while self._connections:
            self._connections.pop().close()

    def _response(self, connection):
        response = _Response()
        parser = httptools.HttpResponseParser(response)
        while not response.is_complete:
            data = connection.recv(2**18)
            assert data, f"{self.process.args} closed the connection"
            parser.feed_data(data)
        if response.session:
            self._headers["Mcp-Session-Id"] = response.session
        body = b"".join(response.chunks)
        return body if body.startswith(b"{") else body[body.rfind(b"data: {") + len(b"data: ") :]


class _Response:
    """Receives the parser's callbacks."""

    def __init__(self):
        self.chunks = []
        self.session = None
        self.is_complete = False

    def on_header(self, name, value):
        if name.lower() == b"mcp-session-id":
            self.session = value.decode()

    def on_body(self, chunk):
        self.chunks.append(chunk)

    def on_message_complete(self):
        self.is_complete = True
