"""The four routes, and the sessions behind them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.kit import serving

PAY = {"tool": "pay", "args": {"amount": 5}}


def finish(server, session, begun, **fields):
    return server.post(f"/v1/calls/{begun['call']}/finish", session, **fields)


def test_a_call_starts_finishes_and_is_logged(server, session):
    begun = server.post("/v1/calls", session, **PAY)
    assert (begun["status"], begun["tool"], begun["args"]) == ("started", "pay", {"amount": 5})
    ended = finish(server, session, begun, result={"paid": 5})
    assert (ended["status"], ended["result"], ended["text"]) == ("ok", {"paid": 5}, '{"paid":5}')
    assert finish(server, session, begun, result="something else") == ended
    assert server.events(session) == ["decision", "outcome"]


def test_a_denial_is_a_200_and_a_dry_run_is_not_logged(server, session):
    session["scopes"] = []
    decision = server.post("/v1/decide", session, **PAY)
    assert (decision["effect"], decision["message"]) == ("deny", "Missing required scope: pay.")
    assert server.events(session) == []
    denied = server.post("/v1/calls", session, **PAY)
    assert (denied["status"], denied["call"], denied["rule"]) == ("denied", None, decision["rule"])


def test_arguments_may_be_the_models_text(server, session):
    assert server.post("/v1/calls", session, tool="pay", args='{"amount": 5}')["args"] == {"amount": 5}
    assert server.post("/v1/calls", session, tool="pay", args='{"amount": ')["rule"] == "schema"


def test_concurrent_retries_of_a_ticket_start_one_call(server, session):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: server.post("/v1/calls", session, tool="look", ticket="t"), range(8)))
    assert sorted(answer["status"] for answer in answers) == ["pending"] * 7 + ["started"]


@pytest.mark.parametrize(("nothing_happened", "retry"), [(True, "started"), (False, "unknown")])
def test_only_an_error_with_no_effect_may_be_retried(server, session, nothing_happened, retry):
    finish(server, session, server.post("/v1/calls", session, **PAY), error="no", nothing_happened=nothing_happened)
    assert server.post("/v1/calls", session, **PAY)["status"] == retry


def test_the_same_ticket_resumes_after_an_approval(server, session):
    call = {"tool": "pay", "args": {"amount": 500}, "ticket": "t"}
    waiting = server.post("/v1/calls", session, **call)
    assert waiting["status"] == "pending"
    assert server.post("/v1/calls", session, **call)["approval"] == waiting["approval"]
    with server.operator() as engine:
        engine.approvals.approve(waiting["approval"], by="ben")
    assert server.post("/v1/calls", session, **call)["status"] == "started"
    assert server.post("/v1/calls", session, **call)["status"] == "pending"


def test_a_deferred_tool_is_found_and_called_through_the_bridge(server, session):
    tools = server.post("/v1/tools", session, format="openai")["tools"]
    assert {tool["function"]["name"] for tool in tools} == {"look", "mail", "pay", "tool_search", "tool_call"}
    found = server.post("/v1/calls", session, tool="tool_search", args={"query": "archive"})
    assert (found["status"], "The archive tool." in found["text"]) == ("ok", True)
    finish(server, session, server.post("/v1/calls", session, tool="look"), result=None)
    begun = server.post("/v1/calls", session, tool="tool_call", args={"name": "archive", "arguments": {}})
    assert (begun["status"], begun["tool"], begun["args"]) == ("started", "archive", {})


def test_a_native_search_gives_references(server, session):
    server.post("/v1/tools", session)
    found = server.post("/v1/calls", session, tool="tool_search", args={"query": "archive"})
    assert found["references"] == [{"type": "tool_reference", "tool_name": "archive"}]


def test_a_request_goes_on_until_another_is_named_and_a_late_finish_does_not_bring_it_back(server, session):
    first, second = session | {"request": "1"}, session | {"request": "2"}
    late = server.post("/v1/calls", first, **PAY)
    finish(server, second, server.post("/v1/calls", second, **PAY), result="second")
    finish(server, first, late, result="first")
    for stated, result in [(session, "second"), (second, "second"), (first, "first")]:
        repeat = server.post("/v1/calls", stated, **PAY)
        assert (repeat["status"], repeat["result"]) == ("duplicate", result)


def test_the_users_text_becomes_a_source(server, session):
    mail = {"tool": "mail", "args": {"to": "ben@example.com"}}
    assert server.post("/v1/decide", session, **mail)["effect"] == "deny"
    assert server.post("/v1/decide", session | {"text": "Write to ben@example.com"}, **mail)["effect"] == "allow"
    assert server.post("/v1/calls", session, **mail)["status"] == "started"


def test_each_dry_run_is_judged_by_its_own_scopes_and_facts(server, session):
    changes = [{}, {"scopes": []}, {"facts": {"open": True}}, {"facts": {"open": False}}, {"facts": {"open": 1}}]
    effects = [server.post("/v1/decide", session | change, **PAY)["effect"] for change in changes * 2]
    assert effects == ["allow", "deny", "allow", "deny", "deny"] * 2


def test_a_dry_run_sees_state_that_another_server_has_just_captured(server, session):
    begun = server.post("/v1/calls", session, tool="look")
    with serving(server.folder) as other:
        assert server.post("/v1/decide", session, tool="archive")["effect"] == "deny"
        assert finish(other, session, begun, result="seen")["status"] == "ok"
        assert server.post("/v1/decide", session, tool="archive")["effect"] == "allow"


@pytest.mark.parametrize("path", ["/v1/decide", "/v1/calls"])
def test_a_session_is_one_users(server, session, path):
    server.post(path, session, tool="look")
    refused = server.send(path, session | {"user": "ben"}, tool="look")
    assert (refused.status_code, refused.json()["error"]) == (422, "invalid_session")
    assert "belongs to another user" in refused.json()["message"]


def test_hosts_with_the_same_session_id_share_nothing(server, session):
    begun = server.post("/v1/calls", session, tool="look")
    for stated in (session, session | {"id": f"web:{session['id']}"}):
        refused = server.send(f"/v1/calls/{begun['call']}/finish", stated, host="batch", result=1)
        assert (refused.status_code, refused.json()["error"]) == (404, "unknown_call")
    finish(server, session, begun, result=1)
    assert server.post("/v1/decide", session, tool="archive")["effect"] == "allow"
    assert server.post("/v1/decide", session, host="batch", tool="archive")["effect"] == "deny"
