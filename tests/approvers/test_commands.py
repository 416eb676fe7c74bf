import json
import socket
import subprocess
import sys

import httpx2
import pytest

from policyengine.cli import main
from tests.approvers.support import (
    APPROVERS,
    CONTROLS,
    HOSTILE,
    PAYOUT,
    REFUND,
    TOKENS,
    ask,
    lose_outcome,
    write_deployment,
)


@pytest.fixture
def command(tmp_path, capsys):
    def command(*words, code=0):
        assert main([*words, "--config", str(tmp_path / "policyengine.yaml")]) == code
        printed = capsys.readouterr()
        return printed.err if code else json.loads(printed.out) if "json" in words else printed.out

    return command


def test_a_listed_call_is_approved_and_then_runs(load, command, ran):
    engine = load()
    assert "No calls are waiting under `shop`" in command("approvals", "list")
    id = ask(engine)
    assert f"{id}  waiting on approve.refunds" in command("approvals", "list")
    [record] = command("approvals", "list", "--format", "json")
    assert (record["id"], record["user"], record["args"], record["status"]) == (id, "ana", REFUND, "pending")
    assert "Approved by ben: fine" in command("approvals", "approve", id, "--by", "ben", "--comment", "fine")
    assert engine.session(record["session"], user="ana").resume(id).status == "ok"
    assert ran == [REFUND]
    assert command("approvals", "list", "--recent", "--format", "json")[0]["answers"][0]["by"] == "ben"


def test_a_second_answer_a_wrong_person_and_a_wrong_id_are_refused(load, command):
    id = ask(load())
    assert "may not answer" in command("approvals", "approve", id, "--by", "ana", code=1)
    assert command("approvals", "reject", id, "--by", "ben", "--format", "json")["status"] == "rejected"
    assert "already rejected" in command("approvals", "approve", id, "--by", "cho", code=1)
    assert "there is no approval 'x'" in command("approvals", "show", "x", code=1)


def test_a_yes_that_is_not_enough_says_what_is_still_needed(load, command):
    id = ask(load(), args=REFUND | {"amount": 5000})
    assert "waiting on approve.large," in command("approvals", "approve", id, "--by", "ben")
    assert f"{id}  approved" in command("approvals", "approve", id, "--by", "cho", "--group", "finance")


def test_output_is_inert_and_only_a_list_is_shortened(load, command):
    args = {"body": HOSTILE, "long": "x" * 5000}
    id = ask(load(), "send", args, user="ana\x1b[2J")
    listed, shown = command("approvals", "list"), command("approvals", "show", id)
    assert not set(listed + shown) & set(CONTROLS)
    assert "more characters not shown" in listed and "x" * 5000 in shown
    assert command("approvals", "show", id, "--format", "json")["args"] == args


@pytest.mark.parametrize(
    ("flags", "repeat"),
    [(["--happened", "--result", '"ch_1"'], ("duplicate", "ch_1")), (["--did-not-happen"], ("ok", "done"))],
)
def test_an_unknown_outcome_is_listed_and_resolved(load, command, flags, repeat):
    engine = load()
    key = lose_outcome(engine)
    [call] = command("keys", "list", "--format", "json")
    assert call["key"] == key and call["injected"] in command("keys", "list")
    command("keys", "resolve", key, *flags)
    outcome = engine.session(user="ana").call("charge", {"order": "A-17"})
    assert (outcome.status, outcome.result) == repeat
    assert "No outcomes are unknown" in command("keys", "list")
    assert "resolved already" in command("keys", "resolve", key, *flags, code=1)


def test_a_bad_result_resolves_nothing(load, command):
    engine = load()
    key = lose_outcome(engine)
    assert "needs JSON's quotes" in command("keys", "resolve", key, "--happened", "--result", "sent", code=2)
    assert "goes with --happened" in command("keys", "resolve", key, "--did-not-happen", "--result", "1", code=2)
    assert engine.keys.count() == 1


def test_serve_with_nobody_configured_says_what_to_add(tmp_path, command):
    write_deployment(tmp_path)
    assert "serve:\n      approvers:\n        YOUR_NAME:\n          token: ${APPROVER_TOKEN}" in command(
        "serve", code=2
    )


@pytest.mark.parametrize(
    ("serve", "message"),
    [
        ({"approvers": {"ben": {"token": "${NO_SUCH_TOKEN}"}}}, "NO_SUCH_TOKEN is not set"),
        ({"approvers": {"ben": {"token": "${NO_SUCH_TOKEN:-}"}}}, "it is empty"),
        ({"approvers": {"ben": {"token": "hunter2"}}}, "shorter than 20"),
        ({"approvers": {"ben": APPROVERS["ben"], "cho": APPROVERS["ben"]}}, "`ben` has the same token"),
        ({"approvers": APPROVERS, "url": "approvals.example.com"}, "write it as https://"),
        *(({"sso": {"proxies": [it]}}, "set `serve.sso.secret`") for it in ("0.0.0.0/0", "127.0.0.1", "::1", "::/1")),
        ({"sso": {"proxies": ["192.0.2.1"], "allowed_groups": ["ops"]}}, "set `groups_header`"),
    ],
)
def test_serve_points_at_a_bad_setting_without_quoting_a_token(tmp_path, command, serve, message):
    write_deployment(tmp_path, serve=serve)
    printed = command("serve", code=1)
    assert "policyengine.yaml:1:" in printed and message in printed
    assert "hunter2" not in printed and TOKENS["ben"] not in printed


def test_serve_explains_an_address_that_it_cannot_use(tmp_path, command):
    write_deployment(tmp_path, serve={"approvers": APPROVERS})
    assert "set `serve.url`" in command("serve", "--host", "0.0.0.0", code=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in command("serve", "--port", str(taken.getsockname()[1]), code=2)


def test_serve_listens_on_loopback_and_logs_no_token(tmp_path, monkeypatch):
    monkeypatch.setenv("BEN_TOKEN", TOKENS["ben"] + "\n")
    config = write_deployment(tmp_path, audit="stderr", serve={"approvers": {"ben": {"token": "${BEN_TOKEN}"}}})
    words = [sys.executable, "-m", "policyengine", "serve", "--config", config, "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            url = next(line for line in server.stdout if " are at " in line).split()[-1]
            assert url.startswith("http://127.0.0.1:")
            with httpx2.Client(base_url=url, follow_redirects=True, trust_env=False) as client:
                assert client.get("/healthz").json() == {"status": "ok"}
                assert client.get("/", params={"token": TOKENS["ben"]}).status_code == 401
                form = {"csrf": next(iter(client.cookies.values())), "token": TOKENS["ben"]}
                assert client.post("/sign-in", data=form | {"token": TOKENS["ben"] + "x"}).status_code == 401
                assert "Nothing is waiting" in client.post("/sign-in", data=form).text
        finally:
            server.terminate()
        log = server.stdout.read()
    assert "a wrong token" in log and TOKENS["ben"] not in log and "Traceback" not in log


def test_the_terminal_approver_and_the_commands_need_no_extra():
    code = (
        "import sys, policyengine.cli.keys, policyengine.cli.serve, policyengine.integrations.terminal;"
        "assert not {'starlette', 'uvicorn', 'jinja2', 'slack_sdk'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_quorum_is_gathered_and_remembered(load, command):
    session = load().session(user="ana")
    id = session.call("payout", PAYOUT).approval
    assert "With --remember" in command("approvals", "list", "--search", "de-89")
    assert "No waiting call matches" in command("approvals", "list", "--search", "de-90")
    assert command("approvals", "show", id, "--format", "json")["requirements"][0]["remember_for"] == 3600
    assert "1 of 2" in command("approvals", "approve", id, "--by", "ben", "--remember")
    assert "a different person" in command("approvals", "approve", id, "--by", "ben", code=1)
    command("approvals", "approve", id, "--by", "cho", "--remember")
    assert session.call("payout", PAYOUT | {"amount": 5}).status == "ok"
    assert "Approved by cho" in command("approvals", "reject", id, "--by", "ben", code=1)


def test_a_resolution_of_an_earlier_attempt_is_refused(load, command):
    engine = load()
    stale = lose_outcome(engine, tool="top_up")
    latest = lose_outcome(engine, tool="top_up")
    assert "tried again" in command("keys", "resolve", stale, "--did-not-happen", code=1)
    assert [call.key for call in engine.keys.unknown()] == [latest]
