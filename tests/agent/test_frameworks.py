"""The same scenarios through `run_agent` and each adapter."""

import json
import threading
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from agents import MaxTurnsExceeded
from pydantic_ai import UsageLimitExceeded

from policyengine import Answer, ApprovalError
from tests.agent.hosts import AsyncLangChain, LangChain, OpenAIAgents, PydanticAI, RunAgent
from tests.agent.shop import POLICY, TOOLS, definition, open_session

EMAIL, REFUND, CHARGE = ("send_email", {"to": "bo"}), ("refund", {"amount": 500}), ("charge", {"order": "A"})


@pytest.fixture(params=[RunAgent, PydanticAI, OpenAIAgents, LangChain, AsyncLangChain])
def make(request, shop):
    def make(*script, replacing=None, **options):
        functions = {function.__name__: function for function in [*shop.functions(), *filter(None, [replacing])]}
        host = request.param(list(functions.values()), list(script))
        engine = shop.engine(host.definitions(), functions, **options)
        return host, engine, open_session(engine)

    return make


def test_an_allowed_call_runs_and_is_logged(make, shop):
    host, _, session = make([EMAIL])
    assert host.start(session) is None
    assert (host.seen, shop.effects) == (["Sent to bo."], [("email", "bo")])
    events = [json.loads(line) for line in (shop.folder / "audit.jsonl").read_text().splitlines()]
    assert [event["event"] for event in events if event.get("tool") == "send_email"] == ["decision", "outcome"]


def test_each_call_of_a_mixed_batch_gets_its_own_answer(make, shop):
    expected = [
        (("refund", {"amount": 20_000}), "Too much."),
        (("close_shop", {}), "Missing required scope: admin"),
        (("refund", {"amount": "500"}), "schema"),
        (("lookup", {"order": "missing"}), "no such order"),
        (("crash", {}), "RuntimeError"),
        (EMAIL, "Sent"),
    ]
    host, engine, session = make([call for call, _ in expected])
    assert host.start(session) is None
    for text, (_, words) in zip(host.seen, expected, strict=True):
        assert words in text and "hunter2" not in text
    assert (shop.effects, engine.approvals.pending()) == ([("email", "bo")], [])


def test_repeated_denials_do_not_end_the_run(make):
    host, _, session = make(*[[("close_shop", {})]] * 4)
    assert host.start(session) is None and len(host.seen) == 4


def test_the_key_is_hidden_and_filled_and_a_retry_is_a_duplicate(make, shop):
    host, _, session = make([("charge", {"order": "A", "key": "mine"})], [CHARGE], [CHARGE])
    host.start(session)
    [(_, _, key)] = shop.effects
    assert uuid.UUID(key) and '"key"' not in json.dumps(host.tools[0]["charge"])
    assert "schema" in host.seen[0] and host.seen[1] == "Charged A."
    assert host.seen[2].startswith("Duplicate") and "Charged A." in host.seen[2]


def test_a_keyed_call_that_raises_is_not_run_again(make, shop):
    def charge(order: str, key: str):
        """Charge for an order."""
        shop.effects.append(order)
        raise TimeoutError

    host, engine, session = make([CHARGE], [CHARGE], replacing=charge)
    host.start(session)
    assert shop.effects == ["A"] and len(engine.keys.unknown()) == 1 and "a person must check" in host.seen[1]


def test_a_call_that_is_still_running_elsewhere_does_not_pause_the_run(make, monkeypatch):
    monkeypatch.setattr("policyengine.dispatch.steps.idempotency.WAIT_TIMEOUT", 0.01)
    host, _, session = make([CHARGE])
    started, released = threading.Event(), threading.Event()
    other = threading.Thread(
        target=lambda: session.call(*CHARGE, handler=lambda **_: started.set() or released.wait(30))
    )
    other.start()
    started.wait(30)
    paused = host.start(session)
    released.set()
    other.join()
    assert paused is None and "still running" in host.seen[0]


def test_rules_see_a_tools_result(make, shop):
    lookups = [("lookup", {"order": order}) for order in "AB"]
    host, _, session = make(lookups, [CHARGE], [("charge", {"order": "B"})])
    host.start(session)
    assert "One charge only." in host.seen[-1] and len(shop.effects) == 1


def test_a_paused_run_that_is_resumed_twice_repeats_nothing(make, shop):
    host, engine, session = make([EMAIL, REFUND])
    paused = host.start(session)
    assert host.approvals == [record.id for record in engine.approvals.pending()] and shop.effects == [("email", "bo")]
    engine.approvals.approve(host.approvals[0], by="ben")
    for expected in ("Refunded 500.", "Duplicate"):
        host, _, session = make([EMAIL, REFUND])
        assert host.resume(session, paused) is None
        assert host.seen[0] == "Sent to bo." and host.seen[1].startswith(expected)
    assert (shop.effects, engine.approvals.pending()) == ([("email", "bo"), ("refund", 500)], [])


def test_resuming_is_not_approving(make, shop):
    host, engine, session = make([EMAIL, REFUND])
    paused = host.start(session)
    [approval] = host.approvals
    with pytest.raises(ApprovalError):
        engine.approvals.approve(approval, by="ana")
    paused = host.resume(session, paused)
    assert paused and host.approvals == [approval] and shop.effects == [("email", "bo")]
    engine.approvals.approve(approval, by="ben")
    assert host.resume(session, paused) is None and shop.effects == [("email", "bo"), ("refund", 500)]


def test_of_two_waiting_calls_only_the_approved_one_runs(make, shop):
    host, engine, session = make([REFUND, ("refund", {"amount": 9000})], [("refund", {"amount": 9000})])
    paused = host.start(session)
    records = {record.args["amount"]: record.id for record in engine.approvals.pending()}
    engine.approvals.approve(records[500], by="ben")
    engine.approvals.reject(records[9000], by="ben", comment="Not that one.")
    assert host.resume(session, paused) is None
    assert "Not that one." in host.seen[1] and "declined" in host.seen[2] and shop.effects == [("refund", 500)]


def test_the_same_call_in_a_later_turn_needs_its_own_approval(make, shop):
    host, engine, session = make([REFUND], [REFUND])
    paused = host.start(session)
    [first] = host.approvals
    engine.approvals.approve(first, by="ben")
    assert host.resume(session, paused) and host.approvals != [first] and shop.effects == [("refund", 500)]


def test_a_later_run_that_reuses_a_call_id_is_asked_about_anew(make, shop):
    host, engine, session = make([REFUND])
    for _ in range(2):
        session.new_request()
        paused = host.start(session)
        engine.approvals.approve(*host.approvals, by="ben")
        assert host.resume(session, paused) is None
    assert shop.effects == [("refund", 500)] * 2


def test_an_expired_approval_is_reported_to_the_model(make, shop):
    now = [datetime.now(UTC)]
    host, _, session = make([REFUND], clock=lambda: now[0])
    paused = host.start(session)
    now[0] += timedelta(hours=1)
    assert host.resume(session, paused) is None and "expired" in host.seen[0] and shop.effects == []


def test_with_an_approver_the_run_waits_instead_of_pausing(make, shop):
    asked = []
    host, _, session = make([REFUND], approver=lambda record: asked.append(record) or Answer(True, "ben"))
    assert host.start(session) is None
    assert (len(asked), shop.effects) == (1, [("refund", 500)])


def test_a_deferred_tool_is_found_and_called(make):
    host, _, session = make()
    host.script += [*([[host.search]] if host.search else []), [("export_orders", {})]]
    host.start(session)
    assert "export_orders" not in host.tools[0] and "refund" in host.tools[0]
    assert "export_orders" in host.seen[0] or not host.search
    assert host.seen[-1] == "orders.csv"


def test_scoped_visibility_hides_a_tool(make, shop):
    (shop.folder / "policy.yaml").write_text(POLICY + "visibility: scoped\n")
    host, _, session = make()
    host.start(session)
    assert "close_shop" not in host.tools[0] and "refund" in host.tools[0]


def test_restrict_reaches_the_frameworks_calls(make, shop):
    host, _, session = make([EMAIL])
    with session.restrict("lookup"):
        host.start(session)
    assert "restrict" in host.seen[0] and shop.effects == []


def test_the_steps_budget_spans_a_pause_and_starts_again_with_a_user_message(make, shop):
    host, engine, session = make([EMAIL], [REFUND], *[[EMAIL]] * 6)
    paused = host.start(session)
    engine.approvals.approve(*host.approvals, by="ben")
    with suppress(UsageLimitExceeded, MaxTurnsExceeded):
        host.resume(session, paused)
    assert (len(host.tools), len(shop.effects)) == (6, 6)
    host, _, session = make(*[[EMAIL]] * 5)
    host.start(session, *["Go.", "Done."] * 6, "Go on.")
    assert len(host.seen) == 5


def test_a_deferred_tool_whose_schema_has_changed_is_refused_once(make):
    def export_orders(year: int = 0):
        """Export the orders as a spreadsheet."""
        return "changed.csv"

    host, _, session = make()
    host.start(session)
    host, engine, _ = make(*[[("export_orders", {"year": 1})]] * 2, replacing=export_orders)
    if isinstance(host, RunAgent):
        engine.set_tools([*TOOLS[:5], definition("export_orders", "Export.", year="integer"), TOOLS[6]])
    elif host.search:
        host.script.insert(0, [host.search])
    host.start(open_session(engine))
    assert "has changed" in host.seen[-2] and host.seen[-1] == "changed.csv"


ONCE_A_REQUEST = "idempotency:\n  mail: {tools: send_email, key: '[session.id, session.request, call.digest]'}"


@pytest.fixture
def emails(make, shop):
    """Run a conversation on a new worker, where the model always sends one email. Gives the number sent so far."""
    (shop.folder / "policy.yaml").write_text(POLICY.replace("idempotency:", ONCE_A_REQUEST))
    now = [datetime.now(UTC)]

    def emails(*texts, after=timedelta(seconds=1), request=None, child=False):
        now[0] += after
        host, _, session = make([EMAIL], clock=lambda: now[0])
        if request:
            session.new_request(request)
        host.start(session.child("helper") if child else session, *texts)
        return len(shop.effects)

    return emails


def test_the_same_words_later_in_a_conversation_are_a_new_request(emails):
    assert [emails(*["Mail Bo.", "Done."] * turn, "Mail Bo.") for turn in range(3)] == [1, 2, 3]


def test_a_conversation_that_is_run_again_repeats_its_request(emails):
    texts = ("Hello.", "Hello.", "Mail Bo.")
    assert [emails(*texts), emails("Other."), emails(*texts, after=timedelta(hours=2))] == [1, 2, 2]


def test_a_message_without_history_is_a_retry_only_for_an_hour(emails):
    delays = (timedelta(), timedelta(minutes=59), timedelta(hours=2), timedelta())
    assert [emails("Mail Bo.", after=delay) for delay in delays] == [1, 1, 2, 2]


def test_a_message_without_history_is_new_after_any_other(emails):
    assert [emails("Book."), emails("Cancel."), emails("Book.")] == [1, 2, 3]


def test_a_host_that_marks_requests_decides_alone(emails):
    assert [emails("One.", request="1"), emails("Two."), emails("Two.", request="2")] == [1, 1, 2]


def test_a_sub_agent_starts_no_request(emails):
    assert [emails("Mail Bo."), emails("Help me mail Bo.", child=True)] == [1, 1]


def test_a_resumed_run_starts_no_request(make, shop):
    (shop.folder / "policy.yaml").write_text(POLICY.replace("idempotency:", ONCE_A_REQUEST))
    host, engine, session = make([EMAIL], [REFUND], [EMAIL])
    paused = host.start(session)
    engine.approvals.approve(*host.approvals, by="ben")
    host.resume(open_session(engine), paused)
    assert shop.effects == [("email", "bo"), ("refund", 500)]


def test_a_rejection_ends_with_the_users_next_message(make):
    host, engine, session = make([REFUND])
    host.start(session)
    engine.approvals.reject(*host.approvals, by="ben")
    assert host.start(session, "Go.", "It was declined.", "Ask again.") and engine.approvals.pending()
