"""Bad requests and bad settings."""

import json

import pytest

from policyengine.cli import main
from tests.api.kit import TOKENS, write_deployment

ROUTES = ["/v1/tools", "/v1/decide", "/v1/calls", "/v1/calls/some-call/finish"]


def assert_refused(response, status, code, cause):
    assert (response.status_code, response.json()["error"]) == (status, code)
    assert cause in response.json()["message"]


@pytest.mark.parametrize("path", ROUTES)
@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", f"Basic {TOKENS['web']}", f"Bearer {TOKENS['web']}x"])
def test_every_route_needs_a_token(server, session, path, header):
    response = server.client.post(path, json={"session": session}, headers={"Authorization": header})
    assert_refused(response, 401, "unauthorized", "api.tokens")
    assert response.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (b'"args": {', "line 1"),
        (b'"tool": "pay"', 'duplicate key "tool"'),
        (b'"args": {"a": 1, "a": 2}', 'duplicate key "a"'),
        (b'"args": {"a": NaN}', "line 1"),
        (b'"args": {"a": "\xff"}', "unicode"),
        (b'"args": ' + b"[" * 5000, "recursion limit"),
    ],
    ids=["cut-short", "repeated-field", "repeated-argument", "nan", "not-utf-8", "deep"],
)
def test_bad_json_starts_nothing(server, session, rest, cause):
    body = b'{"session": %s, "tool": "look", %s}' % (json.dumps(session).encode(), rest)
    assert_refused(server.client.post("/v1/calls", content=body), 400, "invalid_json", cause)
    assert server.events(session) == []


@pytest.mark.parametrize(
    ("path", "stated", "fields", "cause"),
    [
        ("/v1/calls", {}, {}, "missing required field `tool`"),
        ("/v1/calls", {}, {"tool": "look", "arguments": {}}, "unknown field `arguments`"),
        ("/v1/calls", {}, {"tool": "look", "args": [1]}, "$.args"),
        ("/v1/calls", {}, {"tool": "look", "ticket": ""}, "$.ticket"),
        ("/v1/calls", {}, {"tool": "look", "timeout": "soon"}, "`timeout`"),
        ("/v1/calls", {}, {"tool": "look", "timeout": "0.0000001s"}, "`timeout`"),
        ("/v1/calls", {"scopes": "pay"}, {"tool": "look"}, "$.session.scopes"),
        ("/v1/calls", {"id": ""}, {"tool": "look"}, "$.session.id"),
        ("/v1/calls", {"fact": {}}, {"tool": "look"}, "unknown field `fact`"),
        ("/v1/tools", {}, {"format": "gemini"}, "$.format"),
        ("/v1/tools", {}, {"format": "openai", "deferral": "native"}, "bridge or append"),
        (ROUTES[-1], {}, {}, "give `result`"),
        (ROUTES[-1], {}, {"result": 1, "error": "no"}, "not both"),
        (ROUTES[-1], {}, {"result": 1, "nothing_happened": True}, "needs `error`"),
    ],
)
def test_a_wrong_field_is_named_and_starts_nothing(server, session, path, stated, fields, cause):
    assert_refused(server.send(path, session | stated, **fields), 422, "invalid_field", cause)
    assert server.events(session) == []


@pytest.mark.parametrize("field", ["id", "user", "request"])
def test_a_name_that_cannot_be_stored_is_refused(server, session, field):
    assert_refused(server.send("/v1/calls", session | {field: "a\0"}, tool="look"), 422, "invalid_session", field)


def test_a_call_id_that_cannot_be_stored_is_unknown(server, session):
    assert_refused(server.send("/v1/calls/%00/finish", session, result=1), 404, "unknown_call", "no such call")


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_starts_nothing(server, session, chunked):
    body = json.dumps({"session": session, "tool": "look"}).encode() + b" " * 2**24
    response = server.client.post("/v1/calls", content=iter([body]) if chunked else body)
    assert_refused(response, 413, "too_large", "16 MiB")
    assert server.events(session) == []


def test_other_routes_and_methods_get_json_errors(server):
    assert_refused(server.client.post("/v1/approvals"), 404, "not_found", "/v1/calls")
    assert_refused(server.client.get("/v1/decide"), 405, "method_not_allowed", "POST")


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [
        ({}, "needs a bearer token"),
        ({"web": "too-short-a-secret"}, "20 or more"),
        ({"web": "${NO_SUCH_TOKEN}"}, "NO_SUCH_TOKEN is not set"),
        ({"web": TOKENS["web"], "batch": TOKENS["web"]}, "the same token"),
        ({"web:1": TOKENS["web"]}, "a host's name"),
    ],
)
def test_the_server_does_not_start_without_sound_tokens(tmp_path, capsys, tokens, cause):
    config = write_deployment(tmp_path) / "policyengine.yaml"
    config.write_text(json.dumps({"policy": "policy.yaml", "store": "memory", "api": {"tokens": tokens}}))
    assert main(["api", "--config", str(config), "--port", "0"]) == 1
    printed = capsys.readouterr().err
    assert cause in printed
    assert "too-short-a-secret" not in printed
    assert TOKENS["web"] not in printed
