"""Decisions a CPU-second: `/v1/decide` beside OPA's server, on an equal rule. Linux only.

Set OPA to the `opa` program if it is not on the PATH. Each server gets the same bodies over keep-alive connections on
loopback, in alternating rounds, and every answer is checked. The figure divides by the server's own CPU time, user and
system, in all its threads. OPA runs at its leanest: no request log, no authentication and no argument schema.
"""

import asyncio
import json
import os
import re
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import table

ROUNDS = 5
REQUESTS = 4000  # a round; sized for the 10 ms ticks in which Linux reports CPU time
SESSIONS = 100
TOKEN = secrets.token_urlsafe()

TOOL = {
    "name": "refund",
    "description": "Refund an order.",
    "input_schema": {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]},
}
POLICY = """
version: 1
name: shop
catalog: tools.json
scopes:
  refunds: {tools: refund}
deny:
  large: {tools: refund, when: args.amount > 100, message: Too large.}
"""
REGO = """
package shop

decision := {"effect": "deny", "rule": "scopes", "message": "Missing required scope: refunds."} if {
    input.tool == "refund"
    not "refunds" in input.session.scopes
} else := {"effect": "deny", "rule": "deny.large", "message": "Too large."} if {
    input.tool == "refund"
    input.args.amount > 100
} else := {"effect": "allow", "rule": null, "message": ""}
"""


class Server(NamedTuple):
    pid: int
    port: int
    requests: list[tuple[bytes, bytes]]  # each with a part of the expected answer


def requests(path, wrap):
    made = []
    for number in range(REQUESTS):
        user, amount = number % SESSIONS, number % 199
        session = {"id": f"chat-{user}", "user": f"user-{user}", "scopes": ["refunds"]}
        body = json.dumps(wrap({"session": session, "tool": "refund", "args": {"amount": amount}}))
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        made.append(((head + body).encode(), b'"deny.large"' if amount > 100 else b'"allow"'))
    return made


@contextmanager
def serving(command, folder, requests):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([word.format(port=port) for word in command], cwd=folder, env={"HOME": folder}) as process:
        try:
            while not is_listening(port):
                assert process.poll() is None, f"{command[0]} did not start"
                time.sleep(0.1)
            yield Server(process.pid, port, requests)
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def send(port, requests):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for request, expected in requests:
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
        assert expected in body, body
    writer.close()
    await writer.wait_closed()


async def rate(server, connections):
    before = cpu_seconds(server.pid)
    await asyncio.gather(*(send(server.port, server.requests[start::connections]) for start in range(connections)))
    return REQUESTS / (cpu_seconds(server.pid) - before)


def compare(servers, connections):
    rounds = [[asyncio.run(rate(server, connections)) for server in servers] for _ in range(ROUNDS + 1)]
    ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))  # the first round warms up
    return [connections, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"]


def main(opa):
    deployment = {"policy": "policy.yaml", "store": "sqlite:///store.db", "api": {"tokens": {"web": TOKEN}}}
    files = {
        "tools.json": json.dumps([TOOL]),
        "policy.yaml": POLICY,
        "policyengine.json": json.dumps(deployment),
        "shop.rego": REGO,
    }
    api = [sys.executable, "-m", "policyengine", "api", "--config", "policyengine.json", "--port", "{port}"]
    peer = [opa, "run", "--server", "--addr=127.0.0.1:{port}", "--skip-version-check", "--log-level=error", "shop.rego"]
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        with (
            serving(api, folder, requests("/v1/decide", lambda body: body)) as ours,
            serving(peer, folder, requests("/v1/data/shop/decision", lambda body: {"input": body})) as theirs,
        ):
            rows = [compare([ours, theirs], connections) for connections in (1, 16)]
    table("HTTP decisions a CPU-second", ["Connections", "policyengine api", "OPA", "Ratio"], rows)


if __name__ == "__main__":
    if opa := shutil.which(os.environ.get("OPA", "opa")):
        main(os.path.abspath(opa))
    else:
        print("Not run: `opa` was not found. Install it, or set OPA to its path.")
