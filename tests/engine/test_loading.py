"""What a host can get wrong in `Engine.load`, and what it then sees."""

import pytest

from policyengine import PolicyError, SessionError


def send(**_):
    return "Sent."


def test_handlers_can_be_a_list_of_functions_named_for_their_tools(local):
    assert local.session("", handlers=[send]).call("send").text == "Sent."


@pytest.mark.parametrize(
    ("handlers", "words"),
    [
        ({"get_oder": send}, "did you mean `get_order`?"),
        ([lambda: None], "a name of its own"),
        ({"send": "Sent."}, "not callable"),
    ],
)
def test_a_mistake_in_the_handlers_is_refused_at_load(local, handlers, words):
    with pytest.raises(PolicyError, match=words):
        local.load("", handlers=handlers)


def test_a_handler_may_wait_for_its_tool(local):
    assert local.session("", handlers={"send": send, "archive": send}).call("send").status == "ok"


def test_the_approver_is_not_asked_about_a_call_that_has_no_handler(local):
    asked = []
    session = local.session("approve: {all: {tools: pay}}", handlers=[send], approver=asked.append)
    assert (session.call("pay", {"amount": 1}).status, asked) == ("failed", [])


def test_a_closed_engine_runs_nothing(local):
    session = local.session("")
    local.engine.close()
    assert ("the engine is closed" in session.call("send").text, local.ran) == (True, [])
    with pytest.raises(SessionError, match="closed"):
        local.engine.session(user="ana")


def test_steps_is_a_number_where_the_policy_sets_none(local):
    assert [local.session(rules).steps for rules in ("", "budgets: {steps: 3}")] == [50, 3]


def test_an_engine_whose_approver_cannot_attach_is_not_left_running(local):
    class Unconfigured:
        def attach(self, engine):
            self.engine = engine
            raise engine.settings.error("slack", message="it is missing")

    approver = Unconfigured()
    with pytest.raises(PolicyError, match="it is missing"):
        local.load("", approver=approver)
    assert not approver.engine.is_healthy()
    assert len(local.load().status().workers) == 1
