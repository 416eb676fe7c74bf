"""The public names. Changing one breaks users' programs, so it needs an upgrade step in the changelog."""

import dataclasses
import inspect

import pytest

import policyengine
from policyengine import Approvals, Keys, anthropic, cel


def public(thing):
    names = {
        *dir(thing),
        *(field.name for field in (dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ())),
    }
    return " ".join(sorted(name for name in names if not name.startswith("_")))


def test_the_package_exports_these_names():
    assert " ".join(name for name in policyengine.__all__ if getattr(policyengine, name)) == (
        "Answer Approval ApprovalError ApprovalPage Approvals Block Blocks Decision Effect Eligibility Engine Erased "
        "Explanation FactContext Finding FleetStatus Keys Outcome Plan Policy PolicyEngineError PolicyError "
        "Requirement RuleVerdict Session SessionError Settings Status StoreError Tool ToolError UnknownCall Worker"
    )


@pytest.mark.parametrize(
    ("thing", "names"),
    [
        (
            policyengine.Engine,
            "asession close erase is_healthy load policy prometheus_metrics prune reload session set_tools status",
        ),
        (
            policyengine.Session,
            "aadd_user_text aask abegin acall acall_all add_user_text adecide afinish afor_request aimply_request "
            "anew_request aresume ask atools begin call call_all child decide explain finish for_request id "
            "imply_request new_request plan policy request restrict resume scopes search steps tools user",
        ),
        (
            Approvals,
            "answer approve confirm count delegate eligibility get may_answer note pending recent reject search "
            "who_may_approve withdraw",
        ),
        (Keys, "count get resolve unknown"),
        (
            policyengine.Outcome,
            "approval args call data error errored is_error message recorded references result rule status text tool",
        ),
        (policyengine.Answer, "approved by comment groups remember time"),
        (policyengine.FactContext, "args session state tool"),
        (
            policyengine.Approval,
            "answers args created defaults delegated_to expires id message notes outcome request requirements "
            "resolved_by rules session status tool updated user waiting_on",
        ),
    ],
)
def test_each_class_has_these_members(thing, names):
    assert public(thing) == names


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        (policyengine.Engine.load, "policy tools handlers approver clock config audit_processors settings"),
        (policyengine.Engine.session, "self id user scopes facts marks_requests"),
        (policyengine.Session.tools, "self format deferral fixed"),
        (policyengine.Session.call, "self name args handler ticket"),
        (policyengine.Session.acall, "self name args handler ticket"),
        (Approvals.approve, "self id by groups comment"),
        (anthropic.run_agent, "client session messages"),
        (anthropic.arun_agent, "client session messages"),
    ],
)
def test_each_entry_point_begins_with_these_parameters(function, parameters):
    assert list(inspect.signature(function).parameters)[: len(parameters.split())] == parameters.split()


def test_cel_stands_alone():
    assert cel.compile("a > 1")({"a": 2}) is True
