import html
import json
import re
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from policyengine.integrations.page import create_app, identity
from tests.approvers.support import APPROVERS, CONTROLS, HOSTILE, REFUND, TOKENS, ask, lose_outcome

PROXY = "192.0.2.1"  # only ever written into a request's scope: these tests connect to nothing
SSO = {"proxies": [PROXY], "groups_header": "X-Forwarded-Groups"}


class Visitor(TestClient):
    def __init__(self, app, url="http://localhost", address="127.0.0.1", **options):
        super().__init__(app, url, client=(address, 50000), **options)

    def submit(self, path, headers=None, **fields):
        csrf = re.search('name="csrf" value="(.*?)"', self.get("/").text)
        return self.post(path, data={"csrf": csrf[1] if csrf else "", **fields}, headers=headers)

    def signed_in(self, name):
        assert self.submit("/sign-in", token=TOKENS[name]).status_code == 200
        return self


@pytest.fixture
def engine(load):
    return load(serve={"approvers": APPROVERS}, store_timeout="0.1s")


@pytest.fixture
def stranger(engine):
    return Visitor(create_app(engine))


@pytest.fixture
def ben(engine):
    return Visitor(create_app(engine)).signed_in("ben")


def test_a_waiting_call_shows_who_what_why_and_how_long(engine, ben):
    ask(engine)
    page = ben.get("/").text
    parts = [">ana<", ">refund<", ">A-17<", "approve.refunds", "Refund of 40 on order A-17.", "Until "]
    assert [part for part in parts if part not in page] == []


@pytest.mark.parametrize(("answer", "status"), [("approve", "approved"), ("reject", "rejected")])
def test_an_answer_is_recorded_and_audited_under_the_approvers_name(engine, ben, tmp_path, answer, status):
    id = ask(engine)
    assert f"You {status} refund" in ben.submit(f"/approvals/{id}", answer=answer, comment="見ました", by="cho").text
    record = engine.approvals.get(id)
    assert (record.status, record.answers[0].by, record.answers[0].comment) == (status, "ben", "見ました")
    assert "見ました" in ben.get("/recent").text
    assert json.loads((tmp_path / "audit.jsonl").read_text().splitlines()[-1])["by"] == "ben"


def test_a_replayed_answer_is_refused(engine, ben):
    id = ask(engine)
    ben.submit(f"/approvals/{id}", answer="approve")
    for answer in ("approve", "reject"):
        replay = ben.submit(f"/approvals/{id}", answer=answer)
        assert replay.status_code == 409 and "Approved by ben at" in replay.text
    assert len(engine.approvals.get(id).answers) == 1


def test_a_late_answer_is_refused(load):
    id = ask(load(clock=lambda: datetime.now(UTC) - timedelta(minutes=16)))
    ben = Visitor(create_app(load(serve={"approvers": APPROVERS}))).signed_in("ben")
    assert "request expired at" in ben.submit(f"/approvals/{id}", answer="approve").text


def test_the_rule_decides_who_may_answer(engine, ben):
    id = ask(engine, args=REFUND | {"amount": 5000})
    ana, cho = (Visitor(create_app(engine)).signed_in(name) for name in ("ana", "cho"))
    assert "made this call" in ana.get("/").text and 'value="approve"' not in ana.get("/").text
    assert ana.submit(f"/approvals/{id}", answer="approve").status_code == 409
    assert "Waiting on approve.large" in ben.submit(f"/approvals/{id}", answer="approve").text
    cho.submit(f"/approvals/{id}", answer="approve")
    assert engine.approvals.get(id).status == "approved"


def test_a_stranger_sees_and_changes_nothing(engine, stranger):
    id, key = ask(engine), lose_outcome(engine)
    records = [f"/approvals/{id}", f"/unknown/{key}"]
    for path in [
        "/",
        "/recent",
        "/unknown",
        f"/live?list=/&ids={id}",
        *records,
        *(f"{path}/arguments.json" for path in records),
    ]:
        page = stranger.get(path)
        assert page.status_code == 401 and "A-17" not in page.text and "shop" not in page.text
    assert [stranger.submit(path, answer="approve", happened="no").status_code for path in records] == [401, 401]
    assert (engine.approvals.count(), engine.keys.count()) == (1, 1)


@pytest.mark.parametrize("token", ["", "ben", TOKENS["ben"][:-1], TOKENS["ben"].upper(), "在庫" * 20])
def test_a_bad_token_is_refused(stranger, token):
    assert stranger.submit("/sign-in", token=token).status_code == 401
    assert stranger.get("/").status_code == 401


def test_the_cookie_holds_no_token_and_is_kept_from_scripts_and_plain_http(load):
    app = create_app(load(serve={"approvers": APPROVERS, "url": "https://approvals.example.com"}))
    visitor = Visitor(app, "https://approvals.example.com")
    cookie = visitor.submit("/sign-in", token=TOKENS["ben"]).history[0].headers["set-cookie"]
    assert TOKENS["ben"] not in cookie
    assert all(part in cookie for part in ("__Host-", "HttpOnly", "Secure", "SameSite=lax"))


def test_a_sign_in_holds_on_a_replica_until_the_token_changes(load, ben):
    def status(token):
        app = create_app(load(serve={"approvers": {"ben": {"token": token}}}))
        return Visitor(app, cookies=ben.cookies).get("/").status_code

    assert (status(TOKENS["ben"]), status(TOKENS["cho"])) == (200, 401)


def test_a_sign_in_expires_and_cannot_be_extended(engine, ben, monkeypatch):
    name, value = next(item for item in ben.cookies.items() if item[0].endswith("-pass"))

    def status(value):
        return Visitor(create_app(engine)).get("/", headers={"Cookie": f"{name}={value}"}).status_code

    assert (status(value), status("9" + value), status("x.y")) == (200, 401, 401)
    later = time.time() + 12 * 3600 + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert status(value) == 401


def test_signing_out_ends_the_visit(ben):
    assert ben.submit("/sign-out").status_code == 401


@pytest.mark.parametrize(
    ("wanted", "reached"), [("/recent", "/recent"), ("//example.com", "/"), ("https://example.com", "/")]
)
def test_signing_in_leads_only_to_the_pages_own_addresses(stranger, wanted, reached):
    assert stranger.submit("/sign-in", token=TOKENS["ben"], next=wanted).url == f"http://localhost{reached}"


@pytest.mark.parametrize(
    "forgery",
    [
        {"csrf": ""},
        {"csrf": "guessed"},
        {"headers": {"Origin": "https://example.com"}},
        {"headers": {"Origin": "http://localhost:3000"}},
        {"headers": {"Origin": "null"}},
        {"headers": {"Sec-Fetch-Site": "same-site"}},
    ],
)
def test_a_form_from_elsewhere_does_nothing(engine, ben, forgery):
    id = ask(engine)
    assert ben.submit(f"/approvals/{id}", answer="approve", **forgery).status_code == 403
    assert ben.submit("/sign-in", token=TOKENS["cho"], **forgery).status_code == 403
    assert engine.approvals.get(id).status == "pending"


@pytest.mark.parametrize("host", ["example.com", "localhost.example.com", "[", ""])
def test_another_host_name_gets_only_the_health_check(ben, host):
    assert ben.get("/", headers={"Host": host}).status_code == 400
    assert ben.get("/healthz", headers={"Host": host}).json() == {"status": "ok"}


def test_the_sign_on_proxy_is_believed_and_nobody_else(load):
    engine = load(serve={"sso": SSO})
    id = ask(engine, args=REFUND | {"amount": 5000})
    headers = {"X-Forwarded-Email": "zoë@example.com".encode(), "X-Forwarded-Groups": "ops, finance"}
    direct = Visitor(create_app(engine), headers=headers | {"X-Forwarded-For": PROXY})
    assert direct.get("/").status_code == 401
    assert Visitor(create_app(engine), address=PROXY).get("/").status_code == 401
    Visitor(create_app(engine), address=PROXY, headers=headers).submit(f"/approvals/{id}", answer="approve")
    record = engine.approvals.get(id)
    assert (record.status, record.answers[0].by) == ("approved", "zoë@example.com")


@pytest.mark.parametrize(
    ("setting", "headers", "status"),
    [
        ({}, [("X-Forwarded-Email", "cho")], 400),
        ({"secret": TOKENS["cho"]}, [], 401),
        ({"secret": TOKENS["cho"]}, [("X-Proxy-Secret", TOKENS["cho"])], 200),
        ({"allowed_groups": ["ops"]}, [("X-Forwarded-Groups", "devops")], 403),
        ({"allowed_groups": ["ops"]}, [("X-Forwarded-Groups", "dev,ops")], 200),
    ],
)
def test_the_proxys_headers_are_checked(load, setting, headers, status):
    visitor = Visitor(create_app(load(serve={"sso": SSO | setting})), address=PROXY)
    assert visitor.get("/", headers=[("X-Forwarded-Email", "ben"), *headers]).status_code == status


@pytest.mark.parametrize(("secret", "status"), [({}, 401), ({"X-Proxy-Secret": TOKENS["cho"]}, 200)])
def test_a_proxy_on_this_machine_is_known_by_its_secret(load, secret, status):
    engine = load(serve={"sso": {"proxies": ["127.0.0.1"], "secret": TOKENS["cho"]}})
    assert Visitor(create_app(engine)).get("/", headers={"X-Forwarded-Email": "ben", **secret}).status_code == status


def test_a_trusted_network_does_not_vouch_for_this_machines_own_address(load, monkeypatch):
    monkeypatch.setattr(identity, "_LOOPBACK", ())  # so that loopback passes for an ordinary network
    engine = load(serve={"sso": {"proxies": ["127.0.0.0/24"]}})
    assert Visitor(create_app(engine)).get("/", headers={"X-Forwarded-Email": "ben"}).status_code == 401


def test_markup_and_controls_are_inert_in_every_view(engine, ben):
    waiting, answered = (ask(engine, "send", {"body": HOSTILE, HOSTILE: 1}, user=HOSTILE) for _ in range(2))
    engine.approvals.reject(answered, by=HOSTILE, comment=HOSTILE)
    key = lose_outcome(engine, HOSTILE)
    for path in ["/", "/recent", f"/approvals/{waiting}", "/unknown", f"/unknown/{key}"]:
        page = ben.get(path)
        assert "&lt;script&gt;" in page.text and r"\u202e" in page.text and "在庫" in page.text
        assert "<script>" not in page.text and not set(page.text) & set(CONTROLS)
        assert page.headers["content-security-policy"].startswith("default-src 'none'")


def test_a_long_argument_is_approved_only_where_it_is_shown_in_full(engine, ben):
    text = "x" * 2**20 + "THE END"
    id = ask(engine, "send", {"text": text, "to": "eve"})
    card, whole = ben.get("/").text, ben.get(f"/approvals/{id}").text
    assert "more characters not shown" in card and ">eve<" in card and len(card) < 10_000
    assert 'value="approve"' not in card
    assert text in re.sub("</?span>", "", whole) and 'value="approve"' in whole and "not shown" not in whole


def test_an_argument_too_long_for_a_browser_is_offered_as_a_download(engine, ben):
    args = {"text": "x" * 2**22}
    id = ask(engine, "send", args)
    assert "too long to show in full" in ben.get(f"/approvals/{id}").text
    assert ben.get(f"/approvals/{id}/arguments.json").json() == args


def test_a_long_queue_is_paged_oldest_first(engine, ben):
    ids = [ask(engine, args=REFUND | {"amount": amount}) for amount in range(45)]

    assert all_pages(ben, "/") == ids


def test_unknown_outcomes_are_paged(engine, ben):
    keys = [lose_outcome(engine, f"A-{number}") for number in range(23)]
    assert all_pages(ben, "/unknown") == keys
    assert ben.get("/unknown", params={"after": "9999-12-31T23:59:59-23:00 x"}).status_code == 200


def all_pages(visitor, path):
    page = visitor.get(path).text
    ids = re.findall('<article class="card" id="(.*?)"', page)
    following = re.search('rel="next" href="([^"]*)">', page)
    return ids + all_pages(visitor, html.unescape(following[1])) if following else ids


def test_a_resolution_of_an_earlier_attempt_is_refused(engine, ben):
    stale = lose_outcome(engine, tool="top_up")
    latest = lose_outcome(engine, tool="top_up")
    refused = ben.submit(f"/unknown/{stale}", happened="no")
    assert refused.status_code == 409 and "tried again" in refused.text
    assert [call.key for call in engine.keys.unknown()] == [latest]


@pytest.mark.parametrize(("happened", "repeat"), [("yes", "duplicate"), ("no", "ok")])
def test_an_unknown_outcome_is_resolved_once(engine, ben, happened, repeat):
    key = lose_outcome(engine)
    assert engine.keys.get(key).injected in ben.get("/unknown").text
    assert "The outcome is resolved" in ben.submit(f"/unknown/{key}", happened=happened).text
    assert ben.submit(f"/unknown/{key}", happened=happened).status_code == 409
    assert engine.session(user="ana").call("charge", {"order": "A-17"}).status == repeat


def test_a_bad_request_gets_a_message_and_changes_nothing(engine, ben):
    path = f"/approvals/{ask(engine)}"
    assert ben.submit(path).status_code == 400
    assert ben.submit(path, answer="approve", comment="x" * 1001).status_code == 400
    assert ben.submit(path, answer="approve", comment="x" * 2**21).status_code == 413
    assert ben.post(path, files={"csrf": b"x"}).status_code == 400
    assert [ben.get(it).status_code for it in ("/approvals/%00", "/unknown/é", "/nowhere")] == [404] * 3
    assert engine.approvals.count() == 1


def test_a_locked_store_gets_a_message_and_the_page_recovers(engine, ben, tmp_path):
    path = f"/approvals/{ask(engine)}"
    with closing(sqlite3.connect(tmp_path / "store.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        refused = ben.submit(path, answer="approve")
    assert refused.status_code == 503 and "store is unavailable" in refused.text
    assert ben.submit(path, answer="approve").status_code == 200


def test_health_fails_with_the_store(stranger, tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as other:
        other.execute("DROP TABLE pe_meta")
    assert stranger.get("/healthz").status_code == 503


def test_a_host_can_mount_the_page_under_a_path(engine):
    id = ask(engine)
    visitor = Visitor(Starlette(routes=[Mount("/desk", create_app(engine))]), "http://localhost/desk")
    assert 'name="next" value="/recent"' in visitor.get("/recent").text
    page = visitor.signed_in("ben").get("/").text
    assert f'action="/desk/approvals/{id}"' in page and 'href="/desk/style.css"' in page
