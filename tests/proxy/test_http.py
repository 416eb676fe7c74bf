"""Who may call over HTTP, and as whom."""

import json
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from policyengine import Engine, PolicyError, Settings
from policyengine.integrations.proxy import sessions
from policyengine.integrations.proxy.http import Listener, Tokens
from tests.proxy.kit import AUDIENCE, AUTH, ISSUER, Deployment, eventually, status, text, token

pytestmark = pytest.mark.anyio
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def greet(url, bearer, **headers):
    headers |= {"Accept": "application/json, text/event-stream"}
    headers |= {"Authorization": f"Bearer {bearer}"} if bearer else {}
    return httpx2.post(url, json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}, headers=headers)


def tokens(**auth):
    return Tokens(Settings.load(proxy={"auth": {"issuer": ISSUER, "audience": AUDIENCE, **auth}}))


BAD_TOKENS = {
    "missing": None,
    "not a token": "hello",
    "expired": token(exp=1),
    "never expires": token(exp=None),
    "not yet valid": token(nbf=2**40),
    "wrong audience": token(aud="https://other.example"),
    "no audience": token(aud=None),
    "wrong issuer": token(iss="https://other.example"),
    "bad signature": token("x" * 32),
    "unsigned": token(None, "none"),
    "no user": token(sub=None),
}


@pytest.mark.parametrize("kind", BAD_TOKENS)
def test_a_bad_token_is_refused(shared, kind):
    response = greet(shared.url, BAD_TOKENS[kind])
    assert response.status_code == 401
    assert "https://proxy.example/.well-known/oauth-protected-resource/mcp" in response.headers["www-authenticate"]


async def test_a_token_that_was_good_still_expires():
    verify, expiry = tokens(secret=AUTH["secret"]).verify_token, int(time.time()) + 2
    bearer = token(exp=expiry)
    assert await verify(bearer)
    await eventually(lambda: time.time() > expiry)
    assert await verify(bearer) is None


def test_clients_can_discover_the_issuer(shared):
    metadata = httpx2.get(shared.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (AUDIENCE, [ISSUER])


def test_only_listed_origins_may_call(shared):
    assert greet(shared.url, token(), Origin="https://other.example").status_code == 403
    allowed = greet(shared.url, token(), Origin="https://app.example")
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, "https://app.example")


async def test_the_token_alone_gives_the_user_and_the_scopes(shared):
    for claims, expected in [
        ({"scope": None}, "denied"),
        ({"scope": None, "scp": ["use"]}, None),
        ({"scope": ""}, "denied"),
    ]:
        async with shared.client(token(sub="cy", **claims)) as client:
            assert status(await client.call_tool("up__echo")) == expected
    assert json.loads(shared.read("audit.jsonl").splitlines()[-1])["user"] == "cy"


async def test_meta_names_a_session_and_a_request_of_the_users_own(shared):
    marks = {"policyengine/session": "chat-1", "policyengine/request": "turn-2"}
    for user in ("dee", "dee/chat-1"):
        async with shared.client(token(sub=user)) as client:
            assert not (await client.call_tool("up__echo", meta=marks)).is_error
            assert "must be a string" in text(await client.call_tool("up__echo", meta={"policyengine/session": 1}))
    events = [json.loads(line) for line in shared.read("audit.jsonl").splitlines()]
    seen = {(it["session"], it["request"]) for it in events if it.get("user", "").startswith("dee") and "tool" in it}
    assert seen == {("dee/chat-1", "turn-2"), ("dee%2Fchat-1/chat-1", "turn-2")}


async def test_a_public_key_verifies_only_its_own_tokens(tmp_path):
    own, other = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    pem = own.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "issuer.pem").write_bytes(pem)
    for key in (pem.decode(), str(tmp_path / "issuer.pem")):
        verify = tokens(key=key, user_claim="email", scopes_claim="roles").verify_token
        caller = await verify(token(own, "ES256", email="ana@example.com", roles=["a", "b"]))
        assert (caller.subject, caller.scopes) == ("ana@example.com", ["a", "b"])
        for wrong in (token(other, "ES256"), token(), token(rsa.generate_private_key(65537, 2048), "RS256")):
            assert await verify(wrong) is None


async def test_keys_are_fetched_from_the_issuer(tmp_path):
    own, other = (rsa.generate_private_key(65537, 2048) for _ in range(2))
    published = {**jwt.algorithms.RSAAlgorithm.to_jwk(own.public_key(), as_dict=True), "kid": "one"}
    (tmp_path / "keys").write_text(json.dumps({"keys": [published]}))
    good = token(own, "RS256", {"kid": "one"})
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as issuer:
        threading.Thread(target=issuer.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{issuer.server_port}/keys"
        verify = tokens(jwks_url=url).verify_token
        assert (await verify(good)).subject == "ana"
        for wrong in (token(other, "RS256", {"kid": "one"}), token(own, "RS256", {"kid": "two"}), token()):
            assert await verify(wrong) is None
        issuer.shutdown()
    assert await tokens(jwks_url=url).verify_token(good) is None


@pytest.mark.parametrize(
    ("proxy", "says"),
    [
        ({}, "HTTP needs it"),
        ({"anonymous": True, "host": "0.0.0.0"}, "only for a loopback"),
        ({"auth": {**AUTH, "secret": "short"}}, "at least 32 bytes"),
        ({"auth": {**AUTH, "secret": "${NO_SUCH_SECRET}"}}, "NO_SUCH_SECRET is not set"),
        ({"auth": {**AUTH, "key": "issuer.pem"}}, "exactly one"),
        ({"auth": {**AUTH, "secret": None, "key": "missing.pem"}}, "neither a public key"),
        ({"auth": {**AUTH, "secret": None, "jwks_url": "http://issuer.example/keys"}}, "https://"),
    ],
)
def test_an_unsafe_listener_is_refused(proxy, says):
    with pytest.raises(PolicyError, match=says):
        Listener(Settings.load(proxy=proxy))


async def test_an_anonymous_proxy_serves_the_stated_user_under_local_names_only(tmp_path):
    with Deployment(tmp_path, anonymous=True).http() as deployment:
        assert greet(deployment.url, None, Host="other.example").status_code == 421
        assert greet(deployment.url, None, Origin="https://other.example").status_code == 403
        async with deployment.client("unused") as client:
            assert text(await client.call_tool("up__echo")) == "done"


async def test_memory_holds_only_recent_sessions_and_the_store_holds_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_CACHED", 3)

    async def open_session(id):
        return await cache.open(id, "ana", frozenset())

    with Engine.load(config=Deployment(tmp_path).config) as engine:
        cache = sessions.Sessions(engine)
        first, busy = await open_session("first"), await open_session("busy")
        for index in range(10):
            await open_session(f"passing {index}")
            assert await open_session("busy") is busy
        again = await open_session("first")
    assert again is not first and again.request == first.request
