import json
from contextlib import suppress

import jsonschema_rs
import pytest

from policyengine import ApprovalError, PolicyError
from policyengine.cli import main
from policyengine.fleet.expiry import expire_approvals
from tests.engine.host import TOOLS
from tests.test_docs import ROOT

POLICY = """
    catalog: tools.json
    facts: {risk: {type: number}}
    deny: {risky: {tools: cancel, when: facts.risk > 1}}
    approve: {all: {tools: pay, by: approver.id != session.user, timeout: 1m}}
    audit: {all: {tools: '*', args: '*', facts: [risk]}}
"""


@pytest.fixture
def events(local, monkeypatch):
    """A log with every event that operating a fleet adds."""
    monkeypatch.setattr("policyengine.engine.STALE_AFTER", 0)
    (local.folder / "tools.json").write_text(json.dumps(TOOLS))
    session = local.session(POLICY, facts={"risk": 5})
    engine = local.engine
    session.tools()
    session.call("send")
    session.call("cancel", {"order": "A"})
    engine.session(user="ben").call("cancel", {"order": "A"})
    with suppress(ApprovalError):
        engine.approvals.approve(session.call("pay", {"amount": 1}).approval, by="ana")
    local.wait(minutes=2)
    expire_approvals(engine._runtime)
    block = engine.blocks.add(tool="send", user="ana", name="shop", duration="1h", reason="Drill.", by="ops")
    session.call("send")
    engine.blocks.remove(block.id, by="ops")
    local.policy.write_text("{")
    with suppress(PolicyError):
        engine.reload()
    local.write(POLICY)
    engine.erase("ana", by="ops", name="shop")
    return local.events()


def test_the_events_fit_the_published_schema(events):
    schema = jsonschema_rs.validator_for(json.loads((ROOT / "schemas/audit.schema.json").read_text()))
    assert [event for event in events if not schema.is_valid(event)] == []
    assert {event["event"] for event in events} >= {"answer_refused", "block", "policy_rejected", "user_erased"}


def test_a_rule_that_errs_is_told_apart_from_one_that_matches(events):
    matched, erred = (event for event in events if event.get("rule") == "deny.risky")
    assert (matched.get("errored"), matched["facts"], erred["errored"]) == (None, {"risk": 5}, True)


def test_replay_and_advise_read_the_log(local, events, capsys):
    assert main(["replay", str(local.policy), str(local.log)]) == 0
    assert "deny.risky" in capsys.readouterr().out
    assert main(["advise", str(local.log)]) == 0
