"""Running the real `policyengine proxy` in a folder of its own."""

import json
import re
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio
import httpx2
import jwt
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from policyengine import Engine

HERE = Path(__file__).parent
COMMAND = [sys.executable, "-m", "policyengine"]
SECRET, ISSUER, AUDIENCE = "s" * 32, "https://issuer.example", "https://proxy.example/mcp"
AUTH = {"issuer": ISSUER, "audience": AUDIENCE, "secret": SECRET}
ERAS = ["legacy", "auto"]
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}

POLICY = """
version: 1
name: proxied
scopes:
  use: {tools: '*'}
deny:
  rude: {tools: up__echo, when: "has(args.text) && args.text == 'rude'", message: Be polite.}
  empty-order: {tools: up__order, when: '!has(args.text)'}
approve:
  own: {tools: up__send}
  other: {tools: up__pay, by: approver.id != session.user}
idempotency:
  once: {tools: [up__order, up__die, up__sleep, up__num*], key: call.digest, shared: true}
"""


def upstream(*flags):
    return {"command": sys.executable, "args": [str(HERE / "upstream.py"), *flags]}


def token(key=SECRET, algorithm="HS256", headers=None, **claims):
    expiry = time.time() + 86_400  # some tokens are made at collection, and must outlast the whole run
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "ana", "scope": "use", "exp": expiry, **claims}
    if key is not None and not isinstance(key, jwt.Key):
        key = jwt.Key.load(key, algorithm)
    return jwt.encode({name: value for name, value in claims.items() if value is not None}, key, algorithm, headers)


def text(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def status(result):
    return (result.meta or {}).get("policyengine/outcome", {}).get("status")


def answering(action, prompts=None, **content):
    async def answer(context, params):
        if prompts is not None:
            prompts.append(params.message)
        return types.ElicitResult(action=action, content=content or None)

    return answer


async def eventually(check):
    with anyio.fail_after(60):
        while not (value := check()):
            await anyio.sleep(0.02)
    return value


async def until_it_answers(client, tool="up__echo"):
    with anyio.fail_after(60):
        while (await client.call_tool(tool)).is_error:
            await anyio.sleep(0.05)


def free_port():
    """Return a port in TIME_WAIT. A server can ask for it, but for a minute the system gives it to nothing else."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@asynccontextmanager
async def listening(command, port, **options):
    """Run a server on a loopback port, and kill it afterwards."""

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, **options) as process:
        try:
            await eventually(is_up)
            yield process
        finally:
            process.kill()


@asynccontextmanager
async def over_http(url, bearer, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {bearer}"}, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http, max_sse_event_size=None), cache=None, **options) as client,
    ):
        yield client


class Deployment:
    def __init__(self, folder, policy=POLICY, servers=None, **proxy):
        self.folder, self.config, self.policy = folder, folder / "policyengine.yaml", folder / "policy.yaml"
        self.policy.write_text(policy)
        settings = {
            "policy": "policy.yaml",
            "store": "sqlite:///store.db",
            "mcpServers": servers or {"up": upstream()},
            "session": {"user": "ana", "scopes": ["use"]},
            "proxy": {"approval_wait": "0.2s", "startup_wait": "60s", **proxy},
        }
        self.config.write_text(json.dumps(settings, indent="\t"))
        self.command = [*COMMAND, "proxy", "--config", str(self.config)]

    def read(self, name):
        return (self.folder / name).read_text() if (self.folder / name).exists() else ""

    def calls(self, name):
        return self.read("calls.txt").split().count(name)

    def engine(self):
        """Another process's view of the same store."""
        return Engine.load(config=self.config)

    def run(self, *words):
        command = [*COMMAND, *words, "--config", self.config]
        return subprocess.run(command, capture_output=True, text=True, input="", cwd=self.folder)

    @asynccontextmanager
    async def stdio(self, env=None, **options):
        server = StdioServerParameters(command=self.command[0], args=self.command[1:], env=env)
        with (self.folder / "stderr.txt").open("w") as log:
            async with Client(stdio_client(server, log), cache=None, **options) as client:
                yield client

    @contextmanager
    def http(self):
        with (
            (self.folder / "stderr.txt").open("w") as log,
            running([*self.command, "--http", "--port", "0"], stderr=log) as self.process,
        ):
            while not (found := re.search(r"listening on (\S+)\n", self.read("stderr.txt"))):
                assert self.process.poll() is None, self.read("stderr.txt")
                time.sleep(0.02)
            self.url = found[1]
            yield self

    def client(self, bearer=None, **options):
        return over_http(self.url, bearer or token(), **options)
