"""Which request a call belongs to, when requests overlap or nobody marks them."""

import asyncio
from datetime import timedelta

import pytest

ONCE = "idempotency: {once: {tools: pay, key: '[session.id, session.request, call.digest]'}}\n"
BY_POSITION = "idempotency: {once: {tools: pay, key: '[session.id, session.request, call.seq]'}}\n"
GATED = "approve: {all: {tools: pay}}\n"
TEN = {"amount": 10}


def pay(session, amount=10):
    return session.call("pay", {"amount": amount}).status


def test_a_call_is_keyed_under_the_request_that_its_own_caller_started(host):
    first, second = host.session(ONCE), host.session()
    first.new_request("a")
    second.new_request("b")
    assert [pay(first), pay(second)] == ["ok", "ok"]
    retry = host.session()
    retry.new_request("a")
    assert [pay(retry), pay(second), pay(first.child("helper"))] == ["duplicate"] * 3
    assert (first.request, second.request, len(host.ran)) == ("a", "b", 2)


def test_the_stored_request_serves_a_caller_that_started_none(host):
    marker, follower = host.session(ONCE), host.session()
    for request in "ab":
        marker.new_request(request)
        assert [pay(follower), pay(marker)] == ["ok", "duplicate"]


def test_overlapping_requests_can_share_one_session_object(host):
    session = host.session(ONCE)

    async def send(request):
        return (await (await session.afor_request(request)).acall("pay", TEN)).status

    async def main():
        return [await asyncio.gather(*map(send, "abcdef")) for _ in range(2)]

    assert asyncio.run(main()) == [["ok"] * 6, ["duplicate"] * 6]


def test_overlapping_requests_count_their_calls_apart(host):
    first, second = host.session(BY_POSITION), host.session()
    first.new_request("a")
    pay(first, 1)
    second.new_request("b")
    assert [pay(second, 7), pay(first, 2), pay(second, 8), pay(first, 3)] == ["ok"] * 4
    first.new_request("a")
    assert [pay(first, amount) for amount in (1, 2, 3, 4)] == ["duplicate"] * 3 + ["ok"]


def test_an_implied_request_starts_once_and_never_replaces_the_hosts(host):
    session = host.session(ONCE)
    for message, status in [("m1", "ok"), ("m1", "duplicate"), ("m2", "ok")]:
        session = host.session()
        session.imply_request(message)
        assert pay(session) == status
    host.session().new_request("the-hosts")
    session = host.session()
    session.imply_request("m3")
    assert session.request == "the-hosts"


def test_an_implied_request_with_a_window_starts_again_after_it(host):
    session, statuses = host.session(ONCE), []
    for _ in range(3):
        session.imply_request("same words", window=timedelta(minutes=10))
        statuses.append(pay(session))
        host.wait(minutes=6)
    assert statuses == ["ok", "duplicate", "ok"]


def test_a_sub_agent_or_a_handler_implies_no_request(local):
    session = local.session(ONCE)
    session.imply_request("m1")
    started = session.request
    session.child("helper").imply_request("m2")
    session.call("send", handler=lambda: session.imply_request("m3"))
    assert session.request == started


@pytest.mark.parametrize(("marks", "later"), [(False, "pending"), (True, "denied")])
def test_a_rejection_lasts_its_timeout_unless_requests_are_marked(host, marks, later):
    session = host.session(GATED)
    if marks:
        session.new_request()
    host.engine.approvals.reject(session.call("pay", TEN).approval, by="ben")
    assert pay(session) == "denied"
    host.wait(minutes=15)
    assert pay(session) == later


def test_a_duplicate_says_when_the_first_call_ran(local):
    session = local.session(ONCE)
    pay(session)
    local.wait(hours=20)
    assert "at 2030-01-01 00:00:00 UTC" in session.call("pay", TEN).text


def test_a_request_that_is_run_again_on_a_shared_session_counts_from_the_start(host):
    session = host.session(BY_POSITION)
    assert [pay(session.for_request("a")) for _ in range(2)] == ["ok", "duplicate"]
    assert pay(session.for_request("a", continuing=True), 20) == "ok"


def test_an_object_that_implied_a_request_follows_the_hosts_later_mark(host):
    session = host.session(ONCE)
    session.imply_request("m1")
    pay(session)
    host.session().new_request("the-hosts")
    session.imply_request("m2")
    assert (pay(session), session.request) == ("ok", "the-hosts")


def test_requests_that_alternate_each_keep_their_count(host):
    session = host.session("deny: {third: {tools: pay, when: call.seq > 2}}")
    statuses = [pay(session.for_request(request, continuing=True)) for request in "ababab"]
    assert statuses == ["ok"] * 4 + ["denied"] * 2
