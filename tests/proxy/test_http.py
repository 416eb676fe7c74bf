"""Authentication and sessions over HTTP."""

import json
import threading
import time
import warnings
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from mcp import MCPError

from policyengine import Engine, PolicyError, Settings
from policyengine.integrations.proxy import sessions
from policyengine.integrations.proxy.http import Listener
from policyengine.integrations.proxy.tokens import Tokens
from tests.proxy.kit import AUDIENCE, AUTH, ERAS, HELLO, ISSUER, Deployment, eventually, text, token

pytestmark = pytest.mark.anyio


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
    verify = tokens(secret=AUTH["secret"]).verify_token
    caller = None
    while caller is None:  # on a busy machine, a token may expire before its first use
        expiry = int(time.time()) + 1
        bearer = token(exp=expiry)
        caller = await verify(bearer)
    await eventually(lambda: time.time() > expiry)
    assert await verify(bearer) is None


@pytest.mark.parametrize(
    ("algorithm", "private_key"),
    [
        ("HS256", AUTH["secret"]),
        ("PS256", rsa.generate_private_key(65537, 2048)),
        ("ES384", ec.generate_private_key(ec.SECP384R1())),
        ("EdDSA", ed25519.Ed25519PrivateKey.generate()),
    ],
    ids=["secret", "rsa", "ec", "ed25519"],
)
async def test_each_kind_of_key_is_passed_in_a_form_that_pyjwt_supports(algorithm, private_key):
    bearer = token(private_key, algorithm)
    if isinstance(private_key, str):
        auth = {"secret": private_key}
    else:
        auth = {"key": private_key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()}
    with warnings.catch_warnings(action="error", category=DeprecationWarning):
        assert (await tokens(**auth).verify_token(bearer)).subject == "ana"


async def test_an_error_that_is_not_the_tokens_fault_is_raised(monkeypatch):
    monkeypatch.setattr(jwt, "decode", lambda: None)  # as if PyJWT changed its signature
    with pytest.raises(TypeError):
        await tokens(secret=AUTH["secret"]).verify_token(token())


async def test_the_cause_of_a_refusal_is_logged_once_and_without_the_token(caplog):
    verify = tokens(secret=AUTH["secret"]).verify_token
    for _ in range(3):
        assert await verify(BAD_TOKENS["wrong audience"]) is None
    assert caplog.messages == ["policyengine: a token was refused, because its `aud` is not `proxy.auth.audience`"]


@pytest.mark.parametrize("header", [{}, {"alg": ["HS256"]}, {"alg": None}, {"alg": "RS256", "kid": 1}, []])
async def test_a_token_with_a_malformed_header_is_refused(header):
    bearer = f"{jwt.utils.base64url_encode(json.dumps(header).encode()).decode()}.{token().partition('.')[2]}"
    assert await tokens(secret=AUTH["secret"]).verify_token(bearer) is None


def test_the_path_may_end_in_a_slash(shared):
    assert greet(f"{shared.url}/", token()).status_code == 200
    assert greet(f"{shared.url}/", None).status_code == 401


def test_clients_can_discover_the_issuer(shared):
    metadata = httpx2.get(shared.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (AUDIENCE, [ISSUER])


def test_only_listed_origins_may_call(shared):
    assert greet(shared.url, token(), Origin="https://other.example").status_code == 403
    allowed = greet(shared.url, token(), Origin="https://app.example")
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, "https://app.example")


async def test_the_token_alone_gives_the_user_and_the_scopes(shared):
    async with shared.client(token(sub="cy", scope=None, scp=["use"])) as client:
        assert text(await client.call_tool("up__echo")) == "done"
    for scope in (None, ""):
        async with shared.client(token(sub="cy", scope=scope)) as client:
            with pytest.raises(MCPError, match=r"Denied \(scopes\)"):
                await client.call_tool("up__echo")
    assert "cy" in {json.loads(line).get("user") for line in shared.read("audit.jsonl").splitlines()}


async def test_meta_names_a_session_and_a_request_of_the_users_own(shared):
    marks = {"policyengine/session": "chat-1", "policyengine/request": "turn-2"}
    for user in ("dee", "dee/chat-1"):
        async with shared.client(token(sub=user)) as client:
            assert not (await client.call_tool("up__echo", meta=marks)).is_error
            assert "must be a string" in text(await client.call_tool("up__echo", meta={"policyengine/session": 1}))
    events = [json.loads(line) for line in shared.read("audit.jsonl").splitlines()]
    calls = [event for event in events if event.get("user", "").startswith("dee") and "tool" in event]
    seen = {(call["session"], call["request"]) for call in calls}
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


async def test_keys_are_fetched_from_the_issuer(tmp_path, caplog):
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
        for page in ("<html>", "[]", '{"keys": []}'):
            (tmp_path / "keys").write_text(page)
            caplog.clear()
            assert await tokens(jwks_url=url).verify_token(good) is None
            assert "`proxy.auth.jwks_url`" in caplog.text
        issuer.shutdown()
    assert await tokens(jwks_url=url).verify_token(good) is None


@pytest.mark.parametrize(
    ("proxy", "says"),
    [
        ({}, "HTTP needs it"),
        ({"anonymous": True, "host": "0.0.0.0"}, "only for a loopback"),
        ({"anonymous": True, "host": "127.0.0.2"}, "only for a loopback"),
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


def test_a_request_that_offers_to_upgrade_to_http_2_is_served(shared):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    response = greet(shared.url, token(), **offer)
    assert response.status_code == 200 and "serverInfo" in response.text


@pytest.mark.parametrize("mode", ERAS)
async def test_a_request_over_the_size_limit_is_refused_and_the_next_is_served(shared, mode):
    async with shared.client(mode=mode) as client:
        with pytest.raises(MCPError, match="the limit on size is 16 MiB"):
            await client.call_tool("up__echo", {"text": "x" * 2**24})
        assert text(await client.call_tool("up__echo")) == "done"
