import copy
import gc
import json
import threading
import time
import tracemalloc

import pytest

from policyengine import PolicyError, SessionError
from tests.engine.host import TOOLS, in_processes, in_threads

DEFERRED = "defer: {rare: {tools: [refund, cancel], mode: always}}\n"
A = {"order": "A"}


def changed(name):
    tools = copy.deepcopy(TOOLS)
    next(it for it in tools if it["name"] == name)["input_schema"]["properties"]["note"] = {"type": "string"}
    return tools


def test_a_session_resumes_anywhere_for_its_own_user_only(host):
    session = host.session("")
    assert host.session().request == session.request != host.engine.session(user="ana").request
    with pytest.raises(SessionError, match="another user"):
        host.load().session("chat", user="eve")


def test_tools_are_the_same_bytes_on_a_worker_with_a_newer_policy(host):
    host.write(DEFERRED)
    [first] = in_processes(1, lambda: json.dumps(host.session().tools()))
    resumed = host.session("", tools=changed("pay"))
    resumed.tools()[0]["name"] = "spoiled"
    assert json.dumps(resumed.tools()) == first != json.dumps(host.engine.session(user="ana").tools())


def test_of_two_workers_that_fix_tools_the_first_wins(host):
    old, new = host.session(DEFERRED), host.session("")
    assert old.tools() == new.tools() != new.tools(fixed=False)


def test_the_warm_set_reaches_other_workers(host):
    session = host.session(DEFERRED)
    before = session.tools(deferral="append")
    session.call("tool_search", {"query": "select:refund"})
    after = host.session().tools(deferral="append")
    assert (after[:-1], after[-1]["name"]) == (before, "refund")


@pytest.mark.parametrize("name", ["cancel", "get_order"])
def test_a_changed_schema_refuses_the_whole_batch_once(host, name):
    session = host.session(DEFERRED)
    session.tools()
    session.call("tool_search", {"query": "select:cancel"})
    other = host.session(tools=changed(name))
    late = host.session(tools=changed(name))
    outcomes = other.call_all([(name, A), ("send", {}), (name, A)])
    assert [outcome.status for outcome in outcomes] == ["denied", "ok", "denied"]
    assert '"note"' in outcomes[0].text
    assert other.call(name, A).status == late.call(name, A).status == "ok"


def test_a_sub_agent_that_is_made_again_is_told_of_a_changed_schema(host):
    host.session("").child("helper").tools()
    child = host.session(tools=changed("cancel")).child("helper")
    assert [child.call("cancel", A).status for _ in range(2)] == ["denied", "ok"]


def test_scoped_visibility_hides_a_tool_from_the_list_search_and_errors(local):
    session = local.load("visibility: scoped\nscopes: {a: {tools: send}, b: {tools: refund}}").session(
        user="ana", scopes="a"
    )
    assert [tool["name"] for tool in session.tools()] == ["send"]
    assert "refund" not in [tool.name for tool in session.search("refund")]
    assert "amount" not in session.call("refund", {"guess": 1}).text


@pytest.mark.parametrize(
    "text", ["", "version: 1\nname: shop\ndeny: {a: {tools: pay, when: args.amont > 1}}", "version: 1\nname: other"]
)
def test_a_bad_reload_keeps_the_last_good_policy(local, text):
    session = local.session("deny: {a: {tools: pay}}")
    local.policy.write_text(text)
    with pytest.raises(PolicyError):
        local.engine.reload()
    assert session.decide("pay", {"amount": 1}).rule == "deny.a"


def test_a_tool_that_no_longer_fits_its_rules_is_quarantined(local):
    session, tools = local.session("deny: {a: {tools: pay, when: args.amount > 1}}"), copy.deepcopy(TOOLS)
    tools[0]["input_schema"] = {"type": "object", "properties": {"sum": {"type": "number"}}}
    local.engine.set_tools(tools)
    assert (session.call("pay", {"sum": 9}).status, session.call("send").status) == ("denied", "ok")
    assert list(local.events("policy_loaded")[-1]["quarantined"]) == ["pay"]
    local.engine.reload()
    local.engine.set_tools(TOOLS)
    assert session.call("pay", {"amount": 1}).status == "ok"


def test_reload_and_set_tools_are_atomic_under_load(local):
    """Each policy denies the call by another section, so a mix of the two would allow it."""
    policies = ["deny: {a: {tools: pay}}", "scopes: {a: {tools: send}}"]
    session, done = local.session(policies[0]), threading.Event()

    def change():
        for turn in range(40):
            local.write(policies[turn % 2])
            local.engine.reload()
            local.engine.set_tools(changed("send") if turn % 2 else TOOLS)
        done.set()

    def hammer():
        rules = set()
        while not done.is_set():
            rules.add(session.call("pay", {"amount": 1}).rule)
        return rules

    threading.Thread(target=change).start()
    assert set().union(*in_threads(2, hammer)) == {"deny.a", "scopes"}


def test_retention_forgets_idle_sessions_and_settled_records(host):
    idle = host.session("approve: {a: {tools: pay}}\nidempotency: {a: {tools: cancel, key: args.order, ttl: 90d}}")
    idle.tools()
    idle.call("cancel", A)
    approval = idle.call("pay", {"amount": 1}).approval
    busy = host.engine.session("busy", user="ana")
    tools = busy.tools()
    host.wait(days=20)
    host.engine.session("busy", user="ana")
    host.wait(days=20)
    host.engine.prune()
    engine = host.load(tools=changed("send"))
    assert (engine.session("busy", user="ana").request, engine.session("busy", user="ana").tools()) == (
        busy.request,
        tools,
    )
    assert engine.session("chat", user="ana").request != idle.request
    assert "no such approval" in engine.session("chat", user="ana").resume(approval).text
    assert engine.session(user="ana").call("cancel", A).status == "duplicate"


def test_opening_sessions_applies_retention_in_the_background(local):
    local.session("")
    local.wait(days=31)
    local.engine.session(user="ben")
    while any(thread.name == "policyengine-sweep" for thread in threading.enumerate()):
        time.sleep(0.01)
    assert local.engine.session("chat", user="ben").user == "ben"


def test_the_engine_keeps_nothing_for_a_finished_session(local):
    engine = local.load(DEFERRED + "state: {a: {tools: send, value: 1}}", store="memory", audit="off")

    def held_after(count):
        for _ in range(count):
            session = engine.session(user="ana")
            session.tools()
            session.call("send", handler=lambda: None)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = held_after(300)
        assert held_after(1000) - before < 40_000
    finally:
        tracemalloc.stop()
