import asyncio
import copy
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anthropic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from policyengine import Answer, Engine
from policyengine.anthropic import arun_agent, run_agent
from tests.agent.files import mcp_image
from tests.agent.shop import POLICY, TOOLS, definition, open_session
from tests.fake_anthropic import FakeAnthropic, blocks, breakpoints, calls, error, reply, results, says

EMAIL, REFUND = ("send_email", {"to": "bo"}), ("refund", {"amount": 500})
SEARCH = ("tool_search", {"query": "spreadsheet"})


def stored(value):
    return json.loads(json.dumps(value))


def user(text):
    return {"role": "user", "content": text}


def test_a_run_calls_tools_until_the_model_is_done(run, session):
    api = FakeAnthropic(calls(("lookup", {"order": "A"})), says("Thirty."))
    done = run(api, session, system="Be brief.")
    assert (done.status, done.text, done["usage"]["output_tokens"]) == ("done", "Thirty.", 20)
    assert [message["role"] for message in done.messages] == ["user", "assistant", "user", "assistant"]
    assert results(api.requests[1])[0]["content"] == '{"order":"A","total":30}'


def test_a_finished_run_goes_on_only_when_the_user_speaks(run, session):
    api = FakeAnthropic(says("Hello."), says("Again."))
    done = run(api, session, stored(run(api, session)))
    assert (done.status, done.text, len(api.requests)) == ("done", "Hello.", 1)
    done.messages.append(user("And?"))
    assert run(api, session, done).text == "Again."


def test_a_run_that_finished_with_an_empty_reply_does_not_go_on_either(run, session):
    api = FakeAnthropic(calls(EMAIL), reply("end_turn"), calls(EMAIL))
    assert (run(api, session, stored(run(api, session))).status, len(api.requests)) == ("done", 2)


def test_a_tool_that_changes_during_a_pause_does_not_run_on_the_old_approval(run, shop, engine, session):
    api = FakeAnthropic(calls(REFUND), says("It has changed."))
    paused = run(api, session)
    engine.approvals.approve(*paused.approvals, by="ben")
    engine.set_tools([*TOOLS[:2], *TOOLS[3:], definition("refund", "In cents now.", amount="number")])
    again = run(api, open_session(engine), stored(paused))
    assert again.approvals != paused.approvals and shop.effects == []


def test_the_callers_messages_and_options_are_left_unchanged(run, session):
    given = {"messages": [user([{"type": "text", "text": "Go."}])], "system": [{"type": "text", "text": "Be brief."}]}
    before = copy.deepcopy(given)
    done = run(FakeAnthropic(calls(EMAIL), says("Sent.")), session, **given)
    done.messages[0]["content"][0]["text"] = "edited"
    assert given == before


def test_a_history_may_hold_the_sdks_own_blocks(run, session):
    api = FakeAnthropic(says("Hello."), says("Again."))
    first = api.client().messages.create(model="m", max_tokens=9, tools=session.tools(), messages=[user("Hi.")])
    assert stored(run(api, session, [user("Hi."), first.to_param(), user("And?")]))["status"] == "done"


def test_independent_calls_run_at_once(run, shop):
    both = threading.Barrier(2, timeout=10)
    session = open_session(shop.engine(handlers={"send_email": lambda to: f"{to} {both.wait() >= 0}"}))
    api = FakeAnthropic(calls(EMAIL, ("send_email", {"to": "cy"})), says("Sent."))
    run(api, session)
    assert [block["content"] for block in results(api.requests[1])] == ["bo True", "cy True"]


def test_a_mixed_batch_gets_one_result_each_in_order(run, shop):
    session = open_session(shop.engine(approver=lambda record: Answer(False, "ben", comment="Not today.")))
    batch = [EMAIL, REFUND, ("nonesuch", {}), ("crash", {}), ("refund", {"amount": "5"}), ("close_shop", {})]
    api = FakeAnthropic(calls(*[(*call, f"id_{n}") for n, call in enumerate(batch)]), says("Mixed."))
    assert run(api, session).status == "done"
    sent = results(api.requests[1])
    assert [(block["tool_use_id"], "is_error" in block) for block in sent] == [(f"id_{n}", n > 0) for n in range(6)]
    for block, words in zip(sent, ["Sent", "Not today", "no such", "RuntimeError", "schema", "scope"], strict=True):
        assert words in block["content"]
    assert shop.effects == [("email", "bo")]


@pytest.mark.parametrize("run", ["sync", "async"], indirect=True)
@pytest.mark.parametrize("value", [float("inf"), "\ud800"], ids=["infinite", "surrogate"])
def test_arguments_that_cannot_be_sent_back_are_denied_and_the_run_goes_on(run, session, value):
    api = FakeAnthropic(calls(("send_email", {"to": value})), says("Sorry."))
    assert run(api, session).status == "done" and "Denied (schema)" in results(api.requests[1])[0]["content"]


def test_a_reused_call_id_is_a_separate_call(run, shop, engine, session):
    turns = [calls(("send_email", {"to": "bo"}, "call_0")), calls((*EMAIL, "call_0"), (*REFUND, "call_0"))]
    api = FakeAnthropic(*turns, says("Done."), reuses_ids=True)
    paused = run(api, session)
    engine.approvals.approve(paused.approvals[0], by="ben")
    run(api, session, paused)
    assert [block["content"] for block in results(api.requests[-1])] == ["Sent to bo.", "Refunded 500."]
    assert shop.effects == [("email", "bo"), ("email", "bo"), ("refund", 500)]


@pytest.mark.parametrize(
    "kept", [lambda run: run, stored, lambda run: stored(run.messages)], ids=["run", "json", "list"]
)
def test_a_paused_batch_that_is_resumed_twice_runs_each_call_once(run, shop, engine, session, kept):
    paused = run(FakeAnthropic(calls(EMAIL, REFUND)), session)
    assert (paused.status, shop.effects) == ("paused", [("email", "bo")])
    engine.approvals.approve(paused.approvals[0], by="ben")
    for expected in ("Refunded 500.", "Duplicate"):
        api = FakeAnthropic(says("Both done."))
        assert run(api, open_session(shop.engine()), kept(paused)).status == "done"
        email, refund = results(api.requests[0])
        assert email["content"] == "Sent to bo." and refund["content"].startswith(expected) and "is_error" not in refund
    assert shop.effects == [("email", "bo"), ("refund", 500)]


def test_resuming_from_many_workers_at_once_refunds_once(run, shop, engine, session):
    paused = run(FakeAnthropic(calls(EMAIL, REFUND)), session)
    engine.approvals.approve(paused.approvals[0], by="ben")
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: run(FakeAnthropic(says("Done.")), open_session(engine), paused), range(4)))
    assert {it.status for it in runs} == {"done"}
    assert shop.effects == [("email", "bo"), ("refund", 500)]


def test_a_paused_run_resumes_in_another_process(shop, engine, session):
    api = FakeAnthropic(calls(EMAIL, REFUND), says("Both done."))
    paused = run_agent(api.client(), session, "Go.", model="m")
    engine.approvals.approve(paused.approvals[0], by="ben")
    worker = """
import anthropic, json, pathlib, sys
from policyengine.anthropic import run_agent
from tests.agent.files import mcp_image
from tests.agent.shop import Shop, open_session
shop = Shop(pathlib.Path(sys.argv[1]))
client = anthropic.Anthropic(api_key="fake", base_url=sys.argv[2])
print(run_agent(client, open_session(shop.engine()), json.load(sys.stdin), model="m").text, shop.effects)
"""
    with api.serve() as url:
        printed = subprocess.check_output(
            [sys.executable, "-c", worker, shop.folder, url],
            input=json.dumps(paused),
            text=True,
            cwd=Path(__file__).parents[2],
            env=os.environ | {"NO_PROXY": "127.0.0.1"},
        )
    assert printed == "Both done. [('refund', 500)]\n"


def test_a_run_stays_paused_until_every_approval_is_answered(run, shop, engine, session):
    api = FakeAnthropic(calls(REFUND, ("refund", {"amount": 900})), says("One of two."))
    paused = run(api, session)
    first, second = paused.approvals
    assert run(api, session, paused).messages == paused.messages
    engine.approvals.approve(first, by="ben")
    paused = run(api, session, paused)
    assert (paused.status, paused.approvals, len(api.requests)) == ("paused", [second], 1)
    engine.approvals.reject(second, by="ben", comment="Too much.")
    assert run(api, session, paused).status == "done"
    assert "Too much." in results(api.requests[1])[1]["content"]
    assert shop.effects == [("refund", 500)]


def test_an_approval_that_has_expired_is_reported_to_the_model(run, shop):
    now = [datetime.now(UTC)]
    session = open_session(shop.engine(clock=lambda: now[0]))
    api = FakeAnthropic(calls(REFUND), says("Too late."))
    paused = run(api, session)
    now[0] += timedelta(hours=1)
    assert run(api, session, paused).status == "done"
    assert "expired" in results(api.requests[1])[0]["content"] and shop.effects == []


def test_a_user_who_speaks_during_a_pause_overtakes_the_waiting_call(run, shop, engine, session):
    api = FakeAnthropic(calls(EMAIL, REFUND), says("Dropped."))
    paused = run(api, session)
    engine.approvals.approve(paused.approvals[0], by="ben")
    assert run(api, session, [*paused.messages, user("Never mind.")]).status == "done"
    assert shop.effects == [("email", "bo")]


def test_a_system_message_added_during_a_pause_does_not_stop_the_call(run, shop, engine, session):
    api = FakeAnthropic(calls(REFUND), says("Refunded."))
    paused = run(api, session)
    engine.approvals.approve(paused.approvals[0], by="ben")
    note = {"role": "system", "content": "The manager has answered."}
    assert run(api, session, [*paused.messages, note]).status == "done"
    assert shop.effects == [("refund", 500)] and api.requests[1]["messages"][-1]["role"] == "system"


@pytest.mark.parametrize(("hours", "expected"), [(1, "box"), (-1, None)], ids=["live", "expired"])
def test_a_container_is_used_for_later_requests_and_across_a_pause(run, engine, session, hours, expected):
    box = {"id": "box", "expires_at": (datetime.now(UTC) + timedelta(hours=hours)).isoformat()}
    api = FakeAnthropic(calls(EMAIL) | {"container": box}, calls(REFUND), says("Done."))
    paused = run(api, session)
    engine.approvals.approve(paused.approvals[0], by="ben")
    run(api, session, stored(paused))
    assert [request.get("container") for request in api.requests] == [None, "box", expected]


def test_a_container_keeps_the_hosts_skills(run, session):
    skills = {"skills": [{"type": "anthropic", "skill_id": "xlsx"}]}
    api = FakeAnthropic(calls(EMAIL) | {"container": {"id": "box"}}, says("Done."))
    run(api, session, container=skills)
    assert [request["container"] for request in api.requests] == [skills, skills | {"id": "box"}]


@pytest.mark.parametrize("repeated", [False, True], ids=["in the catalog", "in both"])
def test_an_anthropic_defined_client_tool_is_governed(run, tmp_path, repeated):
    rules = "scopes: {shell: {tools: bash, granted: true}}\ndeny: {all-but-ls: {tools: bash, when: %s}}"
    (tmp_path / "p.yaml").write_text("version: 1\nname: p\n" + rules % "\"args.command != 'ls'\"")
    bash = {"type": "bash_20250124", "name": "bash"}
    api = FakeAnthropic(calls(("bash", {"command": "ls"}), ("bash", {"command": "date"})), says("Done."))
    options = {"tools": [bash], "handlers": {"bash": lambda **_: "a.txt"}, "store": "memory", "audit": "off"}
    with Engine.load(tmp_path / "p.yaml", **options) as engine:
        run(api, engine.session(user="ana"), cache=False, tools=[bash] * repeated)
    allowed, denied = results(api.requests[1])
    assert [tool for tool in api.requests[0]["tools"] if tool["name"] == "bash"] == [bash]
    assert allowed["content"] == "a.txt" and "all-but-ls" in denied["content"]


def test_another_session_cannot_resume_the_run(run, shop, engine, session):
    paused = run(FakeAnthropic(calls(REFUND)), session)
    engine.approvals.approve(paused.approvals[0], by="ben")
    api = FakeAnthropic(says("No."))
    run(api, engine.session(user="eve", scopes={"shop"}), paused)
    assert "no such approval" in results(api.requests[0])[0]["content"] and shop.effects == []


def test_an_api_error_after_tools_ran_gives_a_run_to_go_on_from(run, shop, session):
    api = FakeAnthropic(calls(EMAIL), error(529, "Overloaded"), says("Sent."))
    stopped = run(api, session)
    assert (stopped.status, stopped["stop_reason"]) == ("stopped", "api_error") and "Overloaded" in stopped["error"]
    assert run(api, session, stored(stopped)).status == "done"
    assert shop.effects == [("email", "bo")]


def test_an_api_error_with_nothing_to_lose_is_raised(run, session):
    with pytest.raises(anthropic.AuthenticationError):
        run(FakeAnthropic(error(401)), session)


def test_a_cancelled_run_is_kept_on_the_exception(shop):
    async def scenario():
        async def hang(amount):
            task.cancel()
            await asyncio.Event().wait()

        task, session = asyncio.current_task(), open_session(shop.engine(handlers={"refund": hang}))
        with pytest.raises(asyncio.CancelledError) as raised:
            await arun_agent(api.async_client(), session, "Go.", model="m")
        return session, raised.value.run

    api = FakeAnthropic(calls(EMAIL), calls(("refund", {"amount": 5})), says("Please check."))
    session, interrupted = asyncio.run(scenario())
    assert run_agent(api.client(), session, interrupted, model="m").status == "done"
    assert "may or may not" in results(api.requests[-1])[0]["content"] and shop.effects == [("email", "bo")]


def test_the_steps_budget_spans_a_pause_and_starts_again_when_the_user_speaks(run, shop, engine, session):
    api = FakeAnthropic(calls(REFUND), *[calls(EMAIL)] * 5, says("More."))
    paused = run(api, session)
    engine.approvals.approve(paused.approvals[0], by="ben")
    spent = run(api, session, paused)
    assert (spent.status, len(api.requests), len(shop.effects)) == ("out_of_steps", 6, 6)
    assert run(api, session, [*spent.messages, user("Go on.")]).status == "done"


def test_a_policy_without_steps_still_ends_a_run(shop):
    (shop.folder / "policy.yaml").write_text(POLICY.replace("budgets:\n  steps: 6\n", ""))
    api = FakeAnthropic(*[reply("pause_turn")] * 51)
    assert run_agent(api.client(), open_session(shop.engine()), "Go.", model="m").status == "out_of_steps"
    assert len(api.requests) == 50


@pytest.mark.parametrize(
    "reason",
    ["max_tokens", "refusal", "schema_enforcement_failed", "model_context_window_exceeded", "novel", "end_turn", None],
)
def test_calls_run_under_no_stop_reason_but_tool_use(run, shop, session, reason):
    api = FakeAnthropic(calls(EMAIL, stop_reason=reason), says("Hello."))
    stopped = run(api, session, max_tokens=100)
    assert (stopped.status, stopped["stop_reason"], shop.effects) == ("stopped", reason, [])
    assert run(api, session, [*stopped.messages, user("Again.")]).status == "done"


@pytest.mark.parametrize(
    ("last", "status", "kept"),
    [
        (says("Bye.", "stop_sequence"), "done", True),
        (reply("end_turn"), "done", False),
        (says("\n"), "done", False),
        (says("Half a sen", "max_tokens"), "stopped", True),
        (says("I will", "refusal"), "stopped", False),
    ],
)
def test_the_conversation_can_go_on_after_any_ending(run, session, last, status, kept):
    api = FakeAnthropic(last, says("Hello."))
    ended = run(api, session, max_tokens=100)
    assert (ended.status, len(ended.messages)) == (status, 1 + kept)
    assert run(api, session, [*ended.messages, user("Again.")]).status == "done"


def test_a_refusal_gives_its_details(run, session):
    details = {"type": "refusal", "category": "cyber"}
    assert run(FakeAnthropic(reply("refusal", stop_details=details)), session)["stop_details"] == details


def test_a_cut_off_reply_is_asked_for_again_with_more_room(run, shop, session):
    api = FakeAnthropic(calls(("refund", {"amount": 5}), stop_reason="max_tokens"), calls(EMAIL), says("Sent."))
    assert run(api, session).status == "done"
    assert [request["max_tokens"] for request in api.requests] == [8192, 21_333, 8192]
    assert shop.effects == [("email", "bo")]


@pytest.mark.parametrize(("reason", "options"), [("pause_turn", {}), ("compaction", {"betas": ["compact"]})])
def test_a_paused_turn_is_sent_back_and_server_calls_are_not_answered(run, session, reason, options):
    searching = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    api = FakeAnthropic(reply(reason, searching), says("Found."))
    done = run(api, session, tools=[{"type": "web_search_20250305", "name": "web_search"}], **options)
    assert done.status == "done" and api.requests[1]["messages"][-1]["content"][-1] == searching
    assert api.requests[0]["tools"][-1]["name"] == "web_search"


def test_a_search_gives_references_alone_or_text_alone(run, session):
    api = FakeAnthropic(calls(SEARCH, ("tool_search", {"query": "zzzz"})), calls(("export_orders", {})), says("Here."))
    run(api, session)
    hit, miss = results(api.requests[1])
    assert hit["content"] == [{"type": "tool_reference", "tool_name": "export_orders"}]
    assert miss["content"].startswith("No tool matches") and results(api.requests[2])[0]["content"] == "orders.csv"


@pytest.mark.parametrize(
    ("deferral", "call"), [("bridge", ("tool_call", {"name": "export_orders"})), ("append", ("export_orders", {}))]
)
def test_the_other_deferral_forms_reach_a_found_tool(run, session, deferral, call):
    api = FakeAnthropic(calls(SEARCH), calls(call), says("Here."), stable_tools=deferral != "append")
    run(api, session, deferral=deferral)
    assert results(api.requests[2])[0]["content"] == "orders.csv"
    assert call[0] in [tool["name"] for tool in api.requests[1]["tools"]]


def test_requests_stay_valid_when_a_found_tool_changes(run, engine, session):
    def change_and_call(request):
        engine.set_tools([*TOOLS[:5], definition("export_orders", "Export.", year="integer"), TOOLS[6]])
        return calls(("export_orders", {"year": 1}), ("export_orders", {"year": 2}))

    api = FakeAnthropic(calls(SEARCH), change_and_call, says("Changed."))
    assert run(api, session).status == "done"
    assert ["has changed" in block["content"] for block in results(api.requests[2])] == [True, True]


PNG = mcp_image(8, 8)


@pytest.mark.parametrize(
    ("result", "kinds"),
    [
        ({"content": [{"type": "text", "text": "A page."}, PNG]}, ["text", "image"]),
        ({"content": [PNG | {"mimeType": "image/svg+xml"}]}, ["text", "text"]),
        ({"content": [PNG | {"data": "A" * 6 * 2**20}]}, ["text", "text"]),
        ({"content": [PNG], "isError": True}, ["text", "text"]),
        (" \n", ["text"]),
        (None, ["text"]),
        ("\ud800", ["text"]),
        (object(), ["text"]),
    ],
    ids=["image", "svg", "huge", "error", "blank", "none", "surrogate", "object"],
)
def test_any_result_makes_a_valid_request(shop, result, kinds):
    api = FakeAnthropic(calls(EMAIL), says("Seen."))
    session = open_session(shop.engine(handlers={"send_email": lambda to: result}))
    assert stored(run_agent(api.client(), session, "Go.", model="m"))["status"] == "done"
    assert [block["type"] for block in blocks(results(api.requests[1])[0])] == kinds


def test_breakpoints_follow_the_conversation_and_are_not_stored(run, session):
    api = FakeAnthropic(calls(EMAIL), calls(EMAIL), says("Sent."))
    done = run(api, session, system="Be brief.")
    last = api.requests[-1]
    assert ["cache_control" in blocks(message)[-1] for message in last["messages"]] == [False, False, True, False, True]
    assert "cache_control" in last["system"][0] and len(breakpoints(last)) == 4
    assert "cache_control" not in json.dumps([done, session.tools()])


def test_caching_can_be_turned_off(run, session):
    api = FakeAnthropic(says("Hello."))
    run(api, session, cache=False)
    assert breakpoints(api.requests[0]) == []


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(places=st.sets(st.integers(0, 5), max_size=4), long=st.integers(0, 4))
def test_the_hosts_breakpoints_are_kept_and_never_pushed_past_four(session, places, long):
    holders = [*({"type": "text", "text": "Words."} for _ in range(5)), {}]
    for rank, place in enumerate(sorted(places)):
        holders[place]["cache_control"] = {"type": "ephemeral", "ttl": "1h" if rank < long else "5m"}
    api = FakeAnthropic(calls(EMAIL), calls(EMAIL), says("Sent."))
    done = run_agent(api.client(), session, [user(holders[2:5])], model="m", system=holders[:2], **holders[5])
    assert (done.status, api.refusals, len(breakpoints(api.requests[-1]))) in [("done", [], 4), ("done", [], 3)]
    assert done.messages[0] == user(holders[2:5])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "the policy must know it"),
        ({"tools": [{"type": "computer_toolset_20260801"}]}, "the policy must know it"),
        ({"tools": TOOLS}, "Engine.load"),
        ({"messages": [user([{"type": "image", "source": {"data": Path("a.png")}}])]}, "kept as JSON"),
        ({"messages": []}, "must be a prompt"),
        ({"messages": ["Go."]}, "must be a prompt"),
        ({"messages": user("Go.")}, "must be a prompt"),
        ({"messages": [{"role": "assistant", "content": calls(EMAIL)["content"]}]}, "may have run already"),
    ],
)
def test_misuse_is_explained(run, session, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        run(FakeAnthropic(), session, **options)


def test_the_wrong_kind_of_client_is_explained(session):
    with pytest.raises(TypeError, match="arun_agent"):
        run_agent(FakeAnthropic().async_client(), session, "Go.", model="m")


def test_an_agent_finds_and_calls_a_deferred_tool_among_79(run, tmp_path, data):
    servers = ("github", "postgres", "slack", "playwright")
    tools = {server: json.loads((data / "catalogs" / f"{server}.json").read_text()) for server in servers}
    scopes = "scopes: {github: {tools: github__*}, slack: {tools: slack__*}}"
    (tmp_path / "policy.yaml").write_text(f"version: 1\nname: desk\n{scopes}\n")
    posted = []
    handlers = {
        "github__list_pull_requests": lambda owner, repo: [{"number": 7}],
        "slack__slack_post_message": lambda **args: posted.append(args),
    }
    api = FakeAnthropic(
        calls(("tool_search", {"query": "list pull requests"})),
        lambda request: calls((results(request)[0]["content"][0]["tool_name"], {"owner": "o", "repo": "r"})),
        calls(("slack__slack_post_message", {"channel_id": "C1", "text": "7"})),
        says("Number 7 is open, but I may not post."),
    )
    with Engine.load(tmp_path / "policy.yaml", tools=tools, handlers=handlers, store="memory", audit="off") as engine:
        assert run(api, engine.session(user="ana", scopes={"github"})).status == "done"
    assert sum(bool(tool.get("defer_loading")) for tool in api.requests[0]["tools"]) == 79
    assert results(api.requests[2])[0]["content"] == '[{"number":7}]'
    assert results(api.requests[3])[0]["content"].startswith("Denied (scopes)") and posted == []
    assert len({json.dumps(request["tools"]) for request in api.requests}) == 1


def test_a_function_in_tools_is_refused_with_where_it_belongs(shop, session):
    with pytest.raises(ValueError, match=r"Engine.load\(tools=\)"):
        run_agent(FakeAnthropic().client(), session, "Go.", model="m", tools=shop.functions()[:1])
