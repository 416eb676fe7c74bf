"""How OAuth clients learn which scopes to request."""

import json
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import httpx2
import pytest
from mcp import MCPError

from tests.proxy.kit import AUTH, ERAS, HERE, Deployment, eventually, free_port, running, status, text, token

pytestmark = pytest.mark.anyio

POLICY = """
version: 1
name: scoped
scopes:
  tools:read: {tools: up__echo}
  tools:write: {tools: up__send, when: "!has(args.text) || args.text != 'never'"}
  everyone: {tools: up__count, granted: true}
"""


class Issuer(BaseHTTPRequestHandler):
    """An authorization server whose codes are the requested scopes. The first token gets only `tools:read`."""

    def do_GET(self):
        url = self.server.url
        endpoints = {"issuer": url, "authorization_endpoint": f"{url}/authorize", "token_endpoint": f"{url}/token"}
        self.reply({**endpoints, "response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        scope = form["code"] if self.server.requested else "tools:read"
        self.server.requested.append(form["code"])
        self.reply({"access_token": self.server.token(scope), "token_type": "Bearer", "scope": scope})

    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def issuer():
    with ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.token = lambda scope: token(iss=server.url, scope=scope)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, issuer):
    port = free_port()
    url = f"http://127.0.0.1:{port}/mcp"  # clients check that the metadata names the address that they use
    auth = {**AUTH, "issuer": issuer.url}
    deployment = Deployment(tmp_path_factory.mktemp("oauth"), POLICY, auth=auth, url=url)
    deployment.url = url
    with running([*deployment.command, "--http", "--port", str(port)], stderr=subprocess.PIPE, text=True) as process:
        assert any("listening on" in line for line in process.stderr)
        yield deployment


def advertised(proxy):
    challenge = httpx2.post(proxy.url, json={}).headers["www-authenticate"]
    metadata = httpx2.get(proxy.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")).json()
    assert challenge.endswith(f', scope="{" ".join(metadata["scopes_supported"])}"')
    return metadata["scopes_supported"]


def test_the_401_and_the_metadata_name_the_scopes_that_need_a_token(proxy):
    assert advertised(proxy) == ["tools:read", "tools:write"]


async def test_the_advertised_scopes_follow_a_reload(tmp_path):
    with Deployment(tmp_path, POLICY, auth=AUTH).http() as deployment:
        assert "tools:pay" not in advertised(deployment)
        deployment.policy.write_text(POLICY + "  tools:pay: {tools: up__pay}\n")
        deployment.process.send_signal(signal.SIGHUP)
        await eventually(lambda: "reloaded" in deployment.read("stderr.txt"))
        assert "tools:pay" in advertised(deployment)


@pytest.mark.parametrize("era", ERAS)
def test_the_typescript_client_steps_up_and_the_call_runs_once(proxy, issuer, node_modules, era):
    issuer.requested = []
    before = proxy.calls("send")
    calls = [("up__echo", {}), ("tool_call", {"name": "up__send", "arguments": {"text": "sent"}})]
    job = json.dumps({"era": era, "url": proxy.url, "issuer": issuer.url, "calls": calls})
    seen = json.loads(subprocess.run(["node", HERE / "drive.mjs", job], check=True, stdout=subprocess.PIPE).stdout)
    assert [result["content"][0]["text"] for result in seen["results"]] == ["done", "sent"]
    assert [set(scope.split()) for scope in issuer.requested] == [{"tools:read", "tools:write"}] * 2
    assert proxy.calls("send") == before + 1


@pytest.mark.parametrize("mode", ERAS)
async def test_a_client_with_a_fixed_token_reads_the_denial_and_carries_on(proxy, issuer, mode):
    async with proxy.client(issuer.token("tools:read"), mode=mode) as client:
        with pytest.raises(MCPError, match=r"Denied \(scopes\).*tools:write"):
            await client.call_tool("up__send")
        assert text(await client.call_tool("up__echo")) == "done"


@pytest.mark.parametrize("mode", ERAS)
async def test_a_denial_that_no_new_token_could_lift_is_a_tool_result(proxy, issuer, mode):
    async with proxy.client(issuer.token("tools:write"), mode=mode) as client:
        assert status(await client.call_tool("up__send", {"text": "never"})) == "denied"
        assert status(await client.call_tool("up__pay")) == "denied"
