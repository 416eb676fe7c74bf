"""One call through `policyengine proxy`, beside the same call through FastMCP's proxy with no policy.

    python benchmarks/proxy.py [--fastmcp PYTHON] [--calls N] [--profile]

PYTHON is an interpreter that has `fastmcp`. Each route gets the same client and the same upstream, a stdio server
that echoes, and the routes take turns so that a busy machine slows them alike. FastMCP runs in both documented ways:
`create_proxy` on a transport, and on a connected client whose session it reuses. The ratio is against the quicker.
Ours checks a schema, a scope and a deny rule and writes two audit lines; over HTTP it also verifies a token.
The bare relay is the least proxy that the SDK allows, and so shows what the SDK itself costs.
"""

import argparse
import asyncio
import json
import os
import pstats
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from statistics import median

import httpx2
import jwt
import structlog
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

import policyengine

ROUND = 20  # calls on one route before the next has its turn
AUTH = {"issuer": "https://issuer.example", "audience": "https://proxy.example", "secret": os.urandom(32).hex()}

UPSTREAM = """
from mcp.server import MCPServer
server = MCPServer("echo", log_level="ERROR")
@server.tool()
async def echo(text: str) -> str:
    return text
server.run()
"""

POLICY = """
version: 1
name: benchmark
scopes:
  use: {tools: up__echo}
deny:
  long: {tools: up__echo, when: size(args.text) > 1000}
"""

RELAY = """
import anyio, sys, uvicorn
from mcp import Client, StdioServerParameters
from mcp.server import Server
from mcp.server.stdio import stdio_server

async def main():
    async with Client(StdioServerParameters(command=python, args=[upstream]), validate_tool_results=False) as client:
        server = Server(
            "relay",
            on_list_tools=lambda context, params: client.list_tools(),
            on_call_tool=lambda context, params: client.call_tool(params.name, params.arguments),
            get_tool_input_schema=lambda name: None,
        )
        if port:
            config = uvicorn.Config(server.streamable_http_app(), port=int(port[0]), log_level="error")
            return await uvicorn.Server(config).serve()
        async with stdio_server() as streams:
            await server.run(*streams, server.create_initialization_options())

python, upstream, *port = sys.argv[1:]
anyio.run(main)
"""

FASTMCP = """
import asyncio, sys
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

async def serve(target):
    address = {"transport": "http", "port": int(port[0]), "uvicorn_config": {"access_log": False}} if port else {}
    await create_proxy(target).run_async(show_banner=False, log_level="ERROR", **address)

async def main():
    transport = StdioTransport(python, [upstream])
    if way == "default":
        return await serve(transport)
    async with Client(transport) as client:
        await serve(client)

way, python, upstream, *port = sys.argv[1:]
asyncio.run(main())
"""


def prepare(folder):
    settings = {
        "policy": "policy.yaml",
        "store": "sqlite:///store.db",
        "mcpServers": {"up": {"command": sys.executable, "args": ["upstream.py"]}},
        "session": {"user": "ana", "scopes": ["use"]},
        "proxy": {"auth": AUTH, "startup_wait": "60s"},
    }
    programs = {"upstream.py": UPSTREAM, "relay.py": RELAY, "peer.py": FASTMCP}
    for name, content in {**programs, "policy.yaml": POLICY, "config.json": json.dumps(settings)}.items():
        (folder / name).write_text(content)


def routes(folder, fastmcp):
    """Each route's command, what makes it serve HTTP on a port, and its name for the tool."""
    upstream = [sys.executable, str(folder / "upstream.py")]
    ours = [sys.executable, "-m", "policyengine", "proxy", "--config", str(folder / "config.json")]
    return {
        "no proxy": (upstream, None, "echo"),
        "bare SDK relay": ([sys.executable, str(folder / "relay.py"), *upstream], [], "echo"),
        "policyengine": (ours, ["--http", "--port"], "up__echo"),
        "FastMCP": ([fastmcp, str(folder / "peer.py"), "default", *upstream], [], "echo"),
        "FastMCP, one session": ([fastmcp, str(folder / "peer.py"), "shared", *upstream], [], "echo"),
    }


def over_stdio(stack, command):
    quiet = stack.enter_context(open(os.devnull, "w"))  # noqa: SIM115
    return stdio_client(StdioServerParameters(command=command[0], args=command[1:]), quiet)


async def over_http(stack, command):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    process = stack.enter_context(subprocess.Popen([*command, str(port)], stderr=subprocess.DEVNULL))
    stack.callback(process.terminate)
    claims = {"iss": AUTH["issuer"], "aud": AUTH["audience"], "sub": "ana", "scope": "use", "exp": time.time() + 3600}
    headers = {"Authorization": f"Bearer {jwt.encode(claims, AUTH['secret'])}"}
    http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=60))
    while process.poll() is None:
        with suppress(httpx2.ConnectError):
            await http.get(f"http://127.0.0.1:{port}/")
            return streamable_http_client(f"http://127.0.0.1:{port}/mcp", http_client=http)
        await asyncio.sleep(0.1)
    sys.exit(f"this did not start: {' '.join(command)}")


async def timed(client, tool):
    began = time.perf_counter()
    result = await client.call_tool(tool, {"text": "hello"})
    took = time.perf_counter() - began
    assert result.content[0].text == "hello", result
    return took * 1000


async def compare(table, transport, mode, calls):
    """The median milliseconds of a call on each route."""
    async with AsyncExitStack() as stack:
        clients = {}
        for name, (command, http, tool) in table.items():
            if transport == "stdio" or http is not None:
                way = over_stdio(stack, command) if transport == "stdio" else await over_http(stack, command + http)
                clients[name] = await stack.enter_async_context(Client(way, mode=mode)), tool
        times = {name: [] for name in clients}
        for _ in range(1 + calls // ROUND):
            for name, route in clients.items():
                times[name] += [await timed(*route) for _ in range(ROUND)]
    return {name: median(each[ROUND:]) for name, each in times.items()}  # the first round warms up


async def profile(folder, command, calls):
    """Where the proxy's own time goes, less a run with no calls."""

    async def spent(count):
        profiled = [command[0], "-m", "cProfile", "-o", str(folder / "profile"), *command[1:]]
        async with AsyncExitStack() as stack, Client(over_stdio(stack, profiled)) as client:
            for _ in range(count):
                await timed(client, "up__echo")
        totals = Counter()
        for (file, _, function), (_, _, own, _, callers) in pstats.Stats(str(folder / "profile")).stats.items():
            for (caller, *_), (_, _, share, _) in callers.items() if file == "~" else [((file,), (0, 0, own, 0))]:
                totals[owner(caller)] += 0 if "poll" in function else share  # a built-in counts for its caller
        return totals

    totals = await spent(1 + calls) - await spent(1)
    for name, seconds in totals.most_common():
        print(f"{name:40}{seconds / totals.total():6.0%}")


def owner(file):
    ours = file.startswith((*policyengine.__path__, *structlog.__path__))
    return "policyengine and its audit log" if ours else "the MCP SDK and what it uses"


async def main(options):
    with tempfile.TemporaryDirectory() as temporary:
        prepare(folder := Path(temporary))
        table = routes(folder, options.fastmcp)
        if options.profile:
            await profile(folder, table["policyengine"][0], options.calls)
            return
        print(f"{'median ms':24}{''.join(f'{name:>22}' for name in table)}{'ratio':>8}")
        for transport in ("stdio", "http"):
            for era, mode in (("2026-07-28", "auto"), ("2025-11-25", "legacy")):
                times = await compare(table, transport, mode, options.calls)
                ratio = times["policyengine"] / min(it for name, it in times.items() if name.startswith("FastMCP"))
                cells = "".join(f"{times[name]:22.2f}" if name in times else " " * 22 for name in table)
                print(f"{f'{transport}, {era}':24}{cells}{ratio:8.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fastmcp", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--calls", type=int, default=400)
    parser.add_argument("--profile", action="store_true", help="split the proxy's own time instead")
    asyncio.run(main(parser.parse_args()))
