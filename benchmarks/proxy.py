"""The time that `policyengine proxy` adds to a request, beside FastMCP's proxy and npm's `mcp-proxy`.

A raw client reaches the same raw stdio server directly and through each proxy. The routes take turns in short rounds,
and every answer is checked. A proxy's added time is its median less that of the direct route, which is over stdio
even where the proxy serves HTTP.

Ours checks a schema, a scope and a deny rule and writes its audit log; over HTTP it also verifies a token. The peers
have no policy and no authentication. FastMCP runs in both documented ways, on a transport and on a connected client
whose session it reuses, and each row shows the quicker. `mcp-proxy` serves only HTTP: install it from npm, and set
MCP_PROXY to the program if it is not on the PATH.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import jwt

from benchmarks import mcp_server
from benchmarks.mcp_client import HANDSHAKE, STATELESS, HttpClient, StdioClient
from benchmarks.timing import ROOT, show, table

ROUNDS = 11
STARTS = 3
MANY_TOOLS = 1000
CONCURRENT = 16
MEGABYTE = 10**6 // len(mcp_server.LINE.encode())  # in lines

DIRECT = "direct"
OURS = "policyengine"
FASTMCP = ["FastMCP on a transport", "FastMCP on a client"]
NPM = "mcp-proxy"
SDK = "The SDK alone"
NPM_PROGRAM = shutil.which(os.environ.get("MCP_PROXY", "mcp-proxy"))

AUTH = {"issuer": "https://issuer.example", "audience": "https://proxy.example", "secret": secrets.token_hex(32)}

POLICY = """
version: 1
name: benchmark
scopes:
  use: {tools: '*'}
budgets:
  schema_tokens: 1000000
defer:
  none: {tools: '*', mode: never}
deny:
  long: {tools: up__echo, when: size(args.text) > 1000}
"""

FASTMCP_PROGRAM = """
import asyncio, sys
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

async def serve(target):
    address = {"transport": "http", "port": int(port), "uvicorn_config": {"access_log": False}} if port else {}
    await create_proxy(target).run_async(show_banner=False, log_level="ERROR", **address)

async def main():
    transport = StdioTransport(server[0], server[1:])
    if way.endswith("transport"):
        return await serve(transport)
    async with Client(transport) as client:
        await serve(client)

way, port, *server = sys.argv[1:]
asyncio.run(main())
"""


def command(route, folder, tools, port):
    """Return the command that serves a route: over HTTP if there is a port, else over stdio."""
    server = [sys.executable, mcp_server.__file__, str(tools)]
    if route == DIRECT:
        return server
    if route == SDK:
        return [sys.executable, "-m", "benchmarks.sdk_server", str(port), str(tools)]
    if route == NPM:
        return [NPM_PROGRAM, "--host", "127.0.0.1", "--port", str(port), "--server", "stream", "--", *server]
    if route in FASTMCP:
        return [sys.executable, "-c", FASTMCP_PROGRAM, route, str(port or ""), *server]
    settings = {
        "policy": "policy.yaml",
        "store": "sqlite:///store.db",
        "mcpServers": {"up": {"command": server[0], "args": server[1:]}},
        "session": {"user": "ana", "scopes": ["use"]},
        "proxy": {"auth": AUTH, "startup_wait": "60s"},
    }
    (folder / "policy.yaml").write_text(POLICY)
    (folder / "config.json").write_text(json.dumps(settings))
    http = ["--http", "--port", str(port)] if port else []
    return [sys.executable, "-m", "policyengine", "proxy", "--config", str(folder / "config.json"), *http]


def start(stack, route, tools, port=None):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    env = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 2**18}
    process = stack.enter_context(subprocess.Popen(command(route, folder, tools, port), cwd=ROOT, env=env, **pipes))
    stack.callback(process.terminate)
    return process


def over_stdio(stack, revision, tools):
    processes = {route: start(stack, route, tools) for route in (DIRECT, OURS, *FASTMCP)}
    return {route: StdioClient(process, revision).connect() for route, process in processes.items()}


def over_http(stack, revision, tools):
    ports = free_ports([OURS, SDK, *FASTMCP, *([NPM] if NPM_PROGRAM else [])])
    processes = {route: start(stack, route, tools, port) for route, port in ports.items()}
    claims = {"iss": AUTH["issuer"], "aud": AUTH["audience"], "sub": "ana", "scope": "use", "exp": time.time() + 3600}
    token = jwt.encode(claims, jwt.Key.load(AUTH["secret"], "HS256"), "HS256")
    clients = {DIRECT: StdioClient(start(stack, DIRECT, tools), revision).connect()}
    for route, process in processes.items():
        wait_for_port(process, ports[route])
        clients[route] = HttpClient(process, revision, ports[route], token).connect()
        clients[route].disconnect()
    return clients


def free_ports(routes):
    """Return a port for each route. All are held until the last is chosen, or two routes could get the same one."""
    with ExitStack() as stack:
        listeners = {route: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for route in routes}
        return {route: listener.getsockname()[1] for route, listener in listeners.items()}


def wait_for_port(process, port):
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    sys.exit(f"this did not start: {process.args}")


def call(route, client, *, lines=0, concurrent=1):
    name = "up__echo" if route == OURS else "echo"
    batch = [{"text": secrets.token_hex(8), "lines": lines} for _ in range(concurrent)]
    took, results = client.ask("tools/call", [{"name": name, "arguments": arguments} for arguments in batch])
    for arguments, result in zip(batch, results, strict=True):
        assert result["content"] == [{"type": "text", "text": mcp_server.echo(**arguments)}], route
    return took


def list_tools(route, client, *, tools):
    took, [result] = client.ask("tools/list", [{}])
    listed = {tool["name"].removeprefix("up__"): tool["inputSchema"]["properties"] for tool in result["tools"]}
    assert listed == {tool["name"]: mcp_server.SCHEMA["properties"] for tool in mcp_server.tools(tools)}, route
    return took


def race(clients, request, repeats):
    """Return each route's median seconds for a request, which it makes `repeats` times in each round."""
    times = {route: [] for route in clients}
    for _ in range(ROUNDS):
        for route, client in clients.items():
            if repeats > 1:
                request(route, client)  # warms the processor's caches, and opens any connections
            times[route] += [request(route, client) for _ in range(repeats)]
            if isinstance(client, HttpClient):
                client.disconnect()
    return {route: median(samples) for route, samples in times.items()}


def start_up(route, tools):
    """Return the seconds from starting a stdio proxy to its first list of tools."""
    with ExitStack() as stack:
        began = time.perf_counter()
        list_tools(route, StdioClient(start(stack, route, tools), HANDSHAKE).connect(), tools=tools)
        return time.perf_counter() - began


def row(label, medians):
    added = {route: seconds - medians[DIRECT] for route, seconds in medians.items()}
    fastmcp = min(added[route] for route in FASTMCP if route in added)
    npm = show(added[NPM]) if NPM in added else ""
    floor = f"{show(medians[SDK])} ({medians[SDK] / fastmcp:.2f})" if SDK in medians else ""  # it has no upstream
    return [label, show(medians[DIRECT]), show(added[OURS]), show(fastmcp), f"{added[OURS] / fastmcp:.2f}", npm, floor]


def main():
    # Each title's number of tools, request, and repeats in a round.
    cases = {
        "A small call": (1, call, 40),
        "A 1 MB result": (1, partial(call, lines=MEGABYTE), 3),
        f"{CONCURRENT} concurrent calls": (1, partial(call, concurrent=CONCURRENT), 2),
        f"A list of {MANY_TOOLS:,} tools": (MANY_TOOLS, partial(list_tools, tools=MANY_TOOLS), 1),
    }
    rows = {title: [] for title in cases}
    for transport, connect in (("stdio", over_stdio), ("HTTP", over_http)):
        for revision in (STATELESS, HANDSHAKE):
            for tools in (1, MANY_TOOLS):
                with ExitStack() as stack:
                    clients = connect(stack, revision, tools)
                    for title, (needed, request, repeats) in cases.items():
                        if needed == tools:
                            rows[title].append(row(f"{transport}, {revision}", race(clients, request, repeats)))
    rows["Start-up, to the first list"] = []
    for tools in (1, MANY_TOOLS):
        routes = (DIRECT, OURS, FASTMCP[0])
        rounds = [{route: start_up(route, tools) for route in routes} for _ in range(STARTS)]
        medians = {route: median(times[route] for times in rounds) for route in routes}
        rows["Start-up, to the first list"].append(row(f"stdio, tools: {tools:,}", medians))
    for title, lines in rows.items():
        table(title, ["Client", "Direct", "policyengine adds", "FastMCP adds", "Ratio", "mcp-proxy adds", SDK], lines)
    if not NPM_PROGRAM:
        print("\n`mcp-proxy` was not found. Install it from npm, or set MCP_PROXY to its path.")


if __name__ == "__main__":
    main()
