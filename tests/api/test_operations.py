"""Running the server: monitoring, reloading, blocks, an outage and shutdown."""

import json
import os
import signal
import sqlite3
import time
from contextlib import closing

import httpx
import pytest

from tests.api.kit import POLICY, serving, write_deployment
from tests.postgres import Postgres, binaries


def wait_for_denial(server, session):
    deadline = time.monotonic() + 30
    while (decision := server.post("/v1/decide", session, tool="look"))["effect"] != "deny":
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return decision["rule"]


def test_health_and_metrics_need_no_token(server, session):
    server.post("/v1/calls", session, tool="look")
    with httpx.Client(base_url=server.client.base_url, trust_env=False) as anyone:
        assert anyone.get("/healthz").json() == {"status": "ok"}
        assert 'tool="look"' in anyone.get("/metrics").text


def test_a_block_reaches_a_session_in_use(server, session):
    session["user"] = "to-be-blocked"
    assert server.post("/v1/decide", session, tool="look")["effect"] == "allow"
    with server.operator() as engine:
        engine.blocks.add(user="to-be-blocked", by="ben", reason="Under review.")
    assert wait_for_denial(server, session) == "blocked"
    assert server.post("/v1/calls", session, tool="look")["rule"] == "blocked"


@pytest.mark.parametrize("watch", ["0.1s", "off"])
def test_a_changed_policy_is_adopted_by_watch_or_on_sighup(tmp_path, session, watch):
    with serving(write_deployment(tmp_path, f"watch: {watch}\n")) as server:
        assert server.post("/v1/decide", session, tool="look")["effect"] == "allow"
        (tmp_path / "policy.yaml").write_text(POLICY.replace("'guest'", "'ana'"))
        if watch == "off":
            server.process.send_signal(signal.SIGHUP)
        assert wait_for_denial(server, session) == "deny.not-guests"
    assert server.process.returncode == 0


def test_a_finish_during_an_outage_is_a_503_and_can_be_sent_again(tmp_path, session):
    with serving(write_deployment(tmp_path, "store_timeout: 0.3s\n")) as server:
        path = f"/v1/calls/{server.post('/v1/calls', session, tool='look')['call']}/finish"
        with closing(sqlite3.connect(tmp_path / "store.db", timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            refused = server.send(path, session, result="seen")
            assert server.send("/v1/calls", session, tool="pay", args={"amount": 1}).status_code == 503
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert "Send the same request again" in refused.json()["message"]
        assert server.post(path, session, result="seen")["status"] == "ok"
        assert server.post("/v1/decide", session, tool="archive")["effect"] == "allow"


@pytest.mark.skipif(not binaries() and not os.environ.get("CI"), reason="PostgreSQL is not installed")
def test_while_postgres_is_down_a_started_call_is_never_reported_as_not_run(tmp_path):
    session = {"id": "a", "user": "ana", "scopes": ["pay"]}
    pay = {"tool": "pay", "args": {"amount": 1}}
    config = write_deployment(tmp_path, "store_timeout: 1s\n") / "policyengine.yaml"
    with Postgres() as postgres:
        config.write_text(config.read_text().replace("sqlite:///store.db", json.dumps(postgres.url())))
        with serving(tmp_path) as server:
            finish = f"/v1/calls/{server.post('/v1/calls', session, **pay, ticket='t')['call']}/finish"
            postgres.stop()
            replies = [server.send("/v1/calls", session, **pay, ticket="t"), server.send("/v1/decide", session, **pay)]
            replies.append(server.send(finish, session, result="paid"))
            postgres.start()
            assert [reply.json()["error"] for reply in replies] == ["store_unavailable"] * 3
            while server.client.get("/healthz").status_code != 200:
                time.sleep(0.05)
            assert server.post(finish, session, result="paid")["status"] == "ok"
            assert server.post("/v1/calls", session, **pay, ticket="t")["result"] == "paid"
