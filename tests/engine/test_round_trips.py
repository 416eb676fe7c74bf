"""What a call costs on the wire to PostgreSQL, and what happens when an answer is lost there."""

import itertools
from contextlib import closing

import pytest

from policyengine import StoreError, ToolError
from policyengine.store import open_store
from tests.engine.host import Host, raising
from tests.engine.test_postgres import on_postgres
from tests.engine.test_store import KEYED, A, connect
from tests.relay import Relay

LIMITED = KEYED + "limits: {cap: {tools: cancel, per: session.user, max: 1000, window: 1h, count: effects}}\n"
STATEFUL = LIMITED + (
    "state: {last: {tools: cancel, value: args.order}, seen: {tools: get_order, value: 'true'}}\n"
    "deny: {after_reading: {tools: cancel, when: has(state.seen)}}\n"
)
APPROVED = LIMITED + "approve: {ask: {tools: cancel}}\n"
CLAIM = b"INSERT INTO pe_keys"
RECORD = b"UPDATE pe_keys SET status"


@pytest.fixture
def relay(postgres):
    with Relay(postgres) as relay:
        yield relay


@pytest.fixture
def remote(postgres, relay, tmp_path):
    with Host(tmp_path, relay.url(postgres.create_database())) as host:
        yield host


def fewest(relay, work):
    """The first call also connects and opens the session, and the heartbeat can fall within any."""
    orders = ({"order": str(number)} for number in itertools.count())
    return min(relay.count(lambda: work(next(orders))) for _ in range(8))


@pytest.mark.parametrize(
    ("rules", "expected"), [(KEYED, 4), (LIMITED, 4), (STATEFUL, 10)], ids=["key", "limit", "state"]
)
def test_round_trips_of_a_call(remote, relay, rules, expected):
    session = remote.session(rules)
    assert fewest(relay, lambda args: session.call("cancel", args)) == expected
    assert len(remote.ran) == 8


def test_further_limits_take_no_further_round_trips(remote, relay):
    limits = ", ".join(f"cap{hours}: {{tools: cancel, max: 1000, window: {hours}h}}" for hours in range(1, 6))
    session = remote.session(f"{KEYED}limits: {{{limits}}}")
    assert fewest(relay, lambda args: session.call("cancel", args)) == 4


def test_a_key_on_the_request_reads_it_unless_the_session_started_it(remote, relay):
    session = remote.session(LIMITED.replace("key: args.order", "key: '[session.request, args.order]'"))
    assert fewest(relay, lambda args: session.call("cancel", args)) == 5
    session.new_request()
    assert fewest(relay, lambda args: session.call("cancel", args)) == 4


def test_a_repeat_takes_one_round_trip(remote, relay):
    session = remote.session(STATEFUL)
    assert fewest(relay, lambda _: session.call("cancel", A)) == 1


def test_round_trips_of_begin_and_finish(remote, relay):
    session = remote.session(LIMITED)
    started = []
    assert fewest(relay, lambda args: started.append(session.begin("cancel", args).call)) == 5
    assert fewest(relay, lambda _: session.finish(started.pop(), result="done")) == 5


def test_round_trips_of_an_approval(remote, relay):
    session = remote.session(APPROVED)
    asked = []
    asking = fewest(relay, lambda args: asked.append(session.call("cancel", args).approval))
    to_answer = iter(asked)
    answering = fewest(relay, lambda _: remote.engine.approvals.approve(next(to_answer), by="ben"))
    resuming = fewest(relay, lambda _: session.resume(asked.pop()))
    assert (asking, answering, resuming) == (8, 4, 10)
    assert len(remote.ran) == 8


def test_a_claim_whose_answer_is_lost_denies_the_call_and_is_undone(remote, relay):
    session = remote.session(STATEFUL.replace("max: 1000", "max: 1"))
    relay.cut_after = CLAIM
    assert (session.call("cancel", A).rule, remote.ran) == ("store", [])
    assert [session.call("cancel", A).status for _ in range(2)] == ["ok", "duplicate"]
    assert len(remote.ran) == 1


@pytest.mark.parametrize("rules", [LIMITED, STATEFUL], ids=["limit", "state"])
def test_an_outcome_whose_answer_is_lost_is_sent_again(remote, relay, rules):
    session = remote.session(rules)
    relay.cut_after = RECORD
    outcome = session.call("cancel", A)
    assert (outcome.status, outcome.recorded, relay.cut_after) == ("ok", True, None)
    assert session.call("cancel", A).result == outcome.result
    assert len(remote.ran) == 1


def test_a_refund_whose_answer_is_lost_is_made_once(remote, relay):
    session = remote.session(LIMITED.replace("max: 1000", "max: 2"))
    session.call("cancel", A)
    relay.cut_after = b"SET amount = '0'"
    assert not session.call("cancel", {"order": "B"}, handler=raising(ToolError("No."))).recorded
    remote.engine.close()  # which tries the write again
    session = remote.session()
    assert [session.call("cancel", {"order": order}).status for order in "CD"] == ["ok", "denied"]


def test_a_transaction_that_is_unsafe_to_repeat_is_not_sent_again(remote, relay):
    with closing(open_store(remote.store, 30, 1)) as store:
        relay.cut_after = b"COMMIT\0"
        with pytest.raises(StoreError), store.transaction() as sql:
            sql.defer("UPDATE pe_meta SET value = value + 1 WHERE name = 'version'")
        assert store("SELECT value FROM pe_meta WHERE name = 'version'") == [(2,)]


def refuse_inserts(store, table):
    with connect(store) as connection:
        connection.execute("CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'no room'; END$$")
        connection.execute(f"CREATE TRIGGER no BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION no()")


@on_postgres
def test_a_refused_claim_denies_the_call_and_keeps_its_arguments_out_of_the_server_s_log(host, postgres, database):
    session = host.session(LIMITED)
    refuse_inserts(host.store, "pe_keys")
    outcome = session.call("cancel", {"order": "a private matter"})
    assert (outcome.rule, host.ran) == ("store", [])
    assert "no room" in outcome.text
    assert database("SELECT * FROM pe_limits") == []
    log = (postgres.folder / "log").read_text()
    assert "no room" in log
    assert "a private matter" not in log


@on_postgres
def test_an_answer_that_the_database_refuses_is_not_logged(host):
    approval = host.session(APPROVED).call("cancel", A).approval
    refuse_inserts(host.store, "pe_approvals")
    with pytest.raises(StoreError, match="no room"):
        host.engine.approvals.approve(approval, by="ben")
    assert [event["status"] for event in host.events("approval")] == ["pending"]


@on_postgres
def test_a_resolution_that_the_database_refuses_is_not_logged(host):
    host.session(KEYED).call("cancel", A, handler=raising(TimeoutError()))
    refuse_inserts(host.store, "pe_approvals")
    with pytest.raises(StoreError, match="no room"):
        host.engine.keys.resolve(host.engine.keys.unknown()[0].key, happened=True, by="ops")
    assert [event["status"] for event in host.events("outcome")] == ["unknown"]


def test_arguments_and_results_larger_than_a_socket_s_buffer(host):
    session = host.session(KEYED, store_timeout="30s")
    args = {"order": "?$1%s'" * 500_000}
    assert session.call("cancel", args).status == "ok"
    assert session.call("cancel", args).result == {"done": "cancel", **args}
