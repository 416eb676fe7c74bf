import asyncio
import re
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from policyengine import PolicyError
from policyengine.integrations.page import create_app
from policyengine.integrations.slack import SlackApprover, SlackCallbacks
from tests.approvers.fake_slack import CHANNEL, SECRET, TOKEN, FakeSlack, buttons, click, signed, texts, wording
from tests.approvers.support import CONTROLS, HOSTILE, PAYOUT, REFUND, ask, eventually, serving
from tests.conftest import ROOT

MEMBERS = {"ana": {"id": "U0ANA"}, "ben": {"id": "U0BEN"}, "cho": {"id": "U0CHO", "groups": ["finance"]}}


def finish_sending():
    for thread in threading.enumerate():
        if thread.name == "policyengine-slack" and not thread.daemon:
            thread.join()


@pytest.fixture
def slack(monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):  # the SDK would use one even for loopback
        monkeypatch.delenv(name, raising=False)
    with FakeSlack() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.responsive.set()
        finish_sending()
        server.shutdown()


@pytest.fixture
def worker(load, slack):
    def worker(clock=None, serve=None, **changes):
        section = {"token": TOKEN, "signing_secret": SECRET, "channel": CHANNEL, "approvers": MEMBERS, "wait": "0.01s"}
        return load(SlackApprover(), clock, slack=section | {"api_url": slack.url} | changes, serve=serve or {})

    return worker


@pytest.fixture
def start_server(worker):
    """Starts what `policyengine serve` runs, on an engine of its own."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(TestClient(create_app(worker(**options))))


def posted(engine, slack, *args, **options):
    id = ask(engine, *args, **options)
    finish_sending()
    return id, slack.messages[-1]


def test_a_click_lets_the_waiting_call_go_on_and_updates_the_message(worker, slack, start_server, ran):
    server = start_server()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(worker(wait="30s").session(user="ana").call, "refund", REFUND)
        [message] = eventually(lambda: list(slack.messages))
        assert all(part in wording(message) for part in ("refund", "ana", "approve.refunds", 'order: "A-17"'))
        assert server.post("/slack", **signed(click(message, "approve", "U0BEN"))).status_code == 200
        assert (call.result(20).status, ran) == ("ok", [REFUND])
    finish_sending()
    [message] = slack.messages
    assert "Approved by ben" in wording(message) and not buttons(message)


def test_a_click_is_acknowledged_while_the_store_is_locked(worker, slack, tmp_path):
    engine = worker()
    id, message = posted(engine, slack)
    with serving(create_app(engine)) as url, closing(sqlite3.connect(tmp_path / "store.db")) as other_process:
        other_process.execute("BEGIN IMMEDIATE")
        reply = httpx2.post(f"{url}/slack", **signed(click(message, "approve", "U0BEN")), trust_env=False, timeout=60)
        other_process.rollback()  # only now can the answer be recorded, so the reply cannot have waited for it
        assert reply.status_code == 200
        eventually(lambda: "Approved by ben" in wording(slack.messages[0]))
    assert engine.approvals.get(id).status == "approved"


def test_the_host_in_the_docs_takes_a_click(worker, slack, tmp_path, monkeypatch):
    [source] = re.findall(
        r'(?s)```python title="host.py"\n(.*?)```', (ROOT / "docs/approval-channels.md").read_text("utf-8")
    )
    worker()  # writes the deployment file
    monkeypatch.chdir(tmp_path)
    exec(source, host := {})
    with host["engine"] as engine, closing(host["clicks"]):
        id, message = posted(engine, slack)
        TestClient(host["app"]).post("/slack", **signed(click(message, "approve", "U0BEN")))
        assert engine.approvals.get(id).status == "approved"


def test_after_the_wait_the_call_is_pending_and_a_late_click_counts(worker, slack, start_server):
    session = worker().session(user="ana")
    outcome = session.call("refund", REFUND)
    assert outcome.status == "pending"
    [message] = eventually(lambda: list(slack.messages))
    start_server().post("/slack", **signed(click(message, "reject", "U0BEN", "wrong order")))
    resumed = session.resume(outcome.approval)
    assert resumed.status == "denied" and "wrong order" in resumed.text


def test_a_record_gets_one_message_however_many_workers_ask(worker, slack):
    sessions = [worker().session("chat", user="ana") for _ in range(4)]
    with ThreadPoolExecutor(12) as pool:
        outcomes = list(pool.map(lambda session: session.call("refund", REFUND), sessions * 6))
    finish_sending()
    assert len({outcome.approval for outcome in outcomes}) == len(slack.messages) == 1


@pytest.mark.parametrize("fault", [{"secret": "another secret"}, {"age": 301}, {"age": -310}])
def test_a_bad_or_stale_signature_is_refused(worker, slack, start_server, fault):
    engine, server = worker(), start_server()
    id, message = posted(engine, slack)
    body = click(message, "approve", "U0BEN")
    assert server.post("/slack", **signed(body, **fault)).status_code == 401
    assert server.post("/slack", **signed(click(message, "reject", "U0BEN")) | {"content": body}).status_code == 401
    assert server.post("/slack", content=body).status_code == 401
    assert engine.approvals.get(id).status == "pending"


def test_a_replayed_click_is_refused(worker, slack, start_server):
    engine, server = worker(), start_server()
    id, message = posted(engine, slack)
    request = signed(click(message, "approve", "U0BEN"))
    for _ in range(2):
        server.post("/slack", **request)
    assert len(engine.approvals.get(id).answers) == 1
    assert "already approved" in slack.whispers[0]["text"]


@pytest.mark.parametrize(("member", "reason"), [("U0EVE", "not one of the approvers"), ("U0ANA", "may not answer")])
def test_only_a_listed_person_whom_the_rule_accepts_may_answer(worker, slack, start_server, member, reason):
    engine, server = worker(), start_server()
    id, message = posted(engine, slack)
    for action in ("approve", "reject"):
        server.post("/slack", **signed(click(message, action, member)))
    assert engine.approvals.get(id).answers == [] and buttons(slack.messages[0])
    assert [(whisper["user"], reason in whisper["text"]) for whisper in slack.whispers] == [(member, True)] * 2


def test_the_buttons_stay_until_every_rule_has_its_yes(worker, slack, start_server):
    engine, server = worker(), start_server()
    id, message = posted(engine, slack, args=REFUND | {"amount": 5000})
    server.post("/slack", **signed(click(message, "approve", "U0BEN")))
    assert "Waiting on `approve.large` " in wording(slack.messages[0])
    server.post("/slack", **signed(click(slack.messages[0], "approve", "U0CHO")))
    assert engine.approvals.get(id).status == "approved"


def test_other_bodies_do_nothing(start_server):
    server = start_server()
    bodies = ["", "ssl_check=1", "payload=%7B", "payload=[]", 'payload={"actions":[]}']
    assert [server.post("/slack", **signed(body)).status_code for body in bodies] == [200] * 5
    assert server.post("/slack", content=b"x" * (2**20 + 1)).status_code == 413


def test_messages_follow_answers_given_elsewhere_withdrawal_and_expiry(worker, slack, start_server):
    engine, skew = worker(), [timedelta(0)]
    answered, withdrawn, _ = (posted(engine, slack)[0] for _ in range(3))
    engine.approvals.reject(answered, by="dev", comment="not today")
    start_server(clock=lambda: datetime.now(UTC) + skew[0])
    eventually(lambda: "Rejected by dev: not today" in wording(slack.messages[0]))
    engine.approvals.withdraw(withdrawn)
    skew[0] = timedelta(minutes=16)
    eventually(lambda: not any(map(buttons, slack.messages)))
    assert [message["text"].partition(":")[0] for message in slack.messages] == ["Rejected", "Withdrawn", "Expired"]


@pytest.mark.parametrize("outage", [(503, "<html>down</html>"), (200, "junk"), (200, '{"ok": false, "error": "x"}')])
def test_a_record_outlives_an_outage_and_is_posted_after_it(load, worker, slack, start_server, caplog, outage):
    engine, slack.outage = worker(), outage
    id, other = ask(engine), ask(load())
    finish_sending()
    assert f"approval {id} stays in the queue" in caplog.text and TOKEN not in caplog.text
    slack.outage = None
    start_server()
    eventually(lambda: "slack" in engine.approvals.get(id).notes)
    assert [buttons(message)["approve"]["value"] for message in slack.messages] == [id]
    assert engine.approvals.get(other).notes == {}


def test_a_message_whose_posting_was_not_confirmed_still_works(worker, slack, start_server):
    engine, server, slack.loses_replies = worker(), start_server(), True
    id, message = posted(engine, slack)
    slack.loses_replies = False
    server.post("/slack", **signed(click(message, "approve", "U0BEN")))
    assert engine.approvals.get(id).status == "approved"
    assert [buttons(sent) for sent in slack.messages if sent["ts"] == message["ts"]] == [{}]


def test_a_rate_limit_is_heeded(worker, slack):
    engine, slack.outage = worker(), (429, '{"ok": false, "error": "ratelimited"}')
    for _ in range(3):
        ask(engine)
        finish_sending()
    assert (slack.requests, engine.approvals.count()) == (1, 3)


def test_a_hung_slack_holds_up_neither_the_loop_nor_an_answer(worker, slack):
    engine = worker(wait="30s")
    slack.responsive.clear()

    async def answer_elsewhere():
        call = asyncio.create_task(engine.session(user="ana").acall("refund", REFUND))
        while not slack.requests:
            await asyncio.sleep(0.01)
        engine.approvals.approve(engine.approvals.pending()[0].id, by="ben")
        return await call

    with ThreadPoolExecutor() as pool:  # a thread with no loop, whatever other tests have left running
        assert pool.submit(asyncio.run, answer_elsewhere()).result().status == "ok"
    assert slack.messages == []
    slack.responsive.set()
    eventually(lambda: slack.messages and "Approved by ben" in wording(slack.messages[0]))


def test_markup_mentions_and_controls_are_inert(worker, slack, start_server):
    engine = worker()
    id, asked = posted(engine, slack, "send", {"body": HOSTILE, HOSTILE: 1}, user=HOSTILE)
    start_server().post("/slack", **signed(click(asked, "reject", "U0BEN", HOSTILE)))
    for message in (asked, slack.messages[0]):
        words = wording(message).replace("<!date^", "") + message["text"]
        assert "<" not in words and not set(words) & set(CONTROLS)
        assert "&lt;!channel&gt;" in words and "&amp;lt;" in words and r"\u202e" in words and "在庫" in words
        for text in texts(message["blocks"]):
            outside_code = "".join(text["text"].replace("```", "`").split("`")[::2])
            assert text["type"] == "plain_text" or (text["verbatim"] and "bold" not in outside_code)
    assert engine.approvals.get(id).status == "rejected"


@pytest.mark.parametrize("filler", ["x", "<", "`", "\U000e0041"])
def test_a_shortened_argument_is_announced_with_a_link_to_all_of_it(worker, slack, filler):
    engine = worker(serve={"url": "https://approvals.example.com/"})
    id, message = posted(engine, slack, "send", {"body": filler * 200_000, "to": "eve"}, user=filler * 1000)
    words = wording(message)
    assert "more characters not shown" in words and 'to: "eve"' in words
    assert f"<https://approvals.example.com/approvals/{id}|" in words
    assert "Not everything is shown" in buttons(message)["approve"]["confirm"]["text"]["text"]


def test_a_host_can_receive_the_clicks_itself(worker, slack):
    engine, app = worker(), Starlette()
    id, message = posted(engine, slack)
    with closing(SlackCallbacks(engine)) as callbacks:
        app.add_route("/hooks/slack", callbacks, methods=["POST"])
        TestClient(app).post("/hooks/slack", **signed(click(message, "approve", "U0BEN")))
    assert engine.approvals.get(id).status == "approved"


def test_a_wrong_channel_is_reported_with_its_fix(worker, caplog):
    ask(worker(channel="C0ELSEWHERE"))
    finish_sending()
    assert "`channel_not_found` (check `slack.channel`" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"token": "${NO_SUCH_TOKEN}"}, "NO_SUCH_TOKEN is not set"),
        ({"signing_secret": " "}, "it is empty"),
        ({"approvers": {}}, "at least 1"),
        ({"approvers": {"ben": {"id": "@ben"}}}, "Copy member ID"),
        ({"approvers": {"ben": {"id": "U0BEN"}, "benjamin": {"id": "U0BEN"}}}, "the same ID"),
    ],
)
def test_a_bad_setting_stops_the_start(start_server, change, message):
    with pytest.raises(PolicyError, match=message):
        start_server(**change)


def test_the_approver_needs_a_slack_section(load):
    with pytest.raises(PolicyError, match="`slack`: there is no such section"):
        load(SlackApprover())


def test_a_quorum_is_gathered_and_remembered_by_clicks(worker, slack, start_server, ran):
    session = worker().session(user="ana")
    id = session.call("payout", PAYOUT).approval
    finish_sending()
    server = start_server()

    def press(action, member):
        server.post("/slack", **signed(click(slack.messages[0], action, member)))
        return wording(slack.messages[0])

    asked = wording(slack.messages[0])
    assert all(part in asked for part in ("0 of 2", "needs two people", "close_account: true", '"DE-89", for 1h'))
    assert "1 of 2" in press("remember", "U0BEN")
    assert "1 of 2" in press("approve", "U0BEN") and "a different person" in slack.whispers[-1]["text"]
    stale = slack.messages[0]
    assert "Approved by cho (and asked to remember)" in press("remember", "U0CHO")
    assert [session.resume(id).status, session.call("payout", PAYOUT | {"amount": 5}).status] == ["ok", "ok"]
    server.post("/slack", **signed(click(stale, "reject", "U0BEN")))
    assert all(part in slack.whispers[-1]["text"] for part in ("Approved by cho", "ran and succeeded"))
    assert (len(slack.messages), len(ran)) == (1, 2)


def test_only_a_rule_with_remember_gets_the_second_button(worker, slack):
    _, message = posted(worker(), slack)
    assert list(buttons(message)) == ["approve", "reject"]
