"""What is particular to streaming. The tests of the loop also run in streamed form."""

import asyncio
import json

import anthropic
import httpx2
import pytest

from policyengine.anthropic import arun_agent, run_agent
from tests.agent.shop import open_session
from tests.fake_anthropic import FakeAnthropic, calls, damaged, reply, says

EMAIL, REFUND = ("send_email", {"to": "bo"}, "e"), ("refund", {"amount": 500}, "r")
SMALL_REFUND = calls(("refund", {"amount": 50}))
each_client = pytest.mark.parametrize("run", ["sync", "async"], indirect=True)


@each_client
def test_text_and_tool_events_come_in_order_through_a_pause(run, engine, session):
    first = reply("tool_use", *says("On it, one moment.")["content"], *calls(EMAIL, REFUND)["content"])
    api, events = FakeAnthropic(first, says("Done.")), []
    paused = run(api, session, on_event=events.append)
    [approval] = paused.approvals
    engine.approvals.approve(approval, by="ben")
    run(api, session, json.loads(json.dumps(paused)), on_event=events.append)
    assert [(event["type"], event.get("name") or event["text"], event.get("status")) for event in events] == [
        *(("text", piece, None) for piece in ("On it, ", "one mom", "ent.")),
        *((kind, name, None) for kind in ("tool_start", "tool_call") for name in ("send_email", "refund")),
        ("tool_result", "send_email", "ok"),
        ("tool_result", "refund", "pending"),
        ("tool_result", "refund", "ok"),
        ("text", "Done.", None),
    ]
    assert (events[6]["input"], events[8]["approval"], events[9]["id"]) == ({"amount": 500}, approval, "r")
    assert json.loads(json.dumps(events)) == events


@each_client
def test_an_event_arrives_before_the_rest_of_the_reply_is_sent(run, session):
    log = []

    def logged(events):
        for event in events:
            log.append(event["type"])
            yield event

    run(FakeAnthropic(damaged(says("Hello."), logged)), session, on_event=lambda event: log.append("heard"))
    assert log[log.index("heard") + 1 :] == ["content_block_stop", "message_delta", "message_stop"]


@pytest.mark.parametrize("options", [{}, {"betas": ["any"]}], ids=["stable", "beta"])
@each_client
def test_streaming_changes_neither_the_requests_nor_the_run(run, session, options):
    plain, streamed = (FakeAnthropic(calls(EMAIL, ("crash", {}, "c")), says("Sent.")) for _ in range(2))
    expected = run(plain, session, system="Be brief.", **options)
    assert run(streamed, session, system="Be brief.", on_event=lambda event: None, **options) == expected
    assert streamed.requests == [request | {"stream": True} for request in plain.requests]


@each_client
def test_a_large_max_tokens_needs_no_listener(run, session):
    api = FakeAnthropic(calls(EMAIL), says("Sent."))
    assert run(api, session, max_tokens=128_000).text == "Sent."
    assert [(request["max_tokens"], request["stream"]) for request in api.requests] == [(128_000, True)] * 2


@each_client
def test_a_stream_that_ends_at_any_point_runs_nothing(run, shop, session):
    whole = []
    run(
        FakeAnthropic(damaged(SMALL_REFUND, lambda events: whole.extend(events) or events), says("Ok.")),
        session,
        stream=True,
    )
    for length in range(len(whole)):
        api, events = FakeAnthropic(damaged(SMALL_REFUND, lambda events, end=length: events[:end])), []
        with pytest.raises(anthropic.APIConnectionError, match="ended early") as raised:
            run(api, session, on_event=events.append)
        assert len(raised.value.run.messages) == 1 and events[-1] == {"type": "discard", "reason": "api_error"}
    assert len(whole) > 10 and shop.effects == [("refund", 50)]


def lose_connection(events):
    yield from events[:-1]
    raise httpx2.ReadError("reset")


def replace_last_delta(text):
    def change(events):
        events[-4]["delta"]["partial_json"] = text
        return events

    return change


BREAKS = {
    "connection": lose_connection,
    "error event": lambda events: [*events[:-2], {"type": "error", "error": {"type": "overloaded_error"}}],
    "input cut short": replace_last_delta(""),
    "input malformed": replace_last_delta("]]"),
    "block left open": lambda events: [*events[:-3], *events[-2:]],
}


@pytest.mark.parametrize("change", BREAKS.values(), ids=BREAKS)
@each_client
def test_a_broken_stream_stops_a_run_that_can_be_resumed(run, shop, session, change):
    api = FakeAnthropic(calls(EMAIL), damaged(SMALL_REFUND, change), says("Done."))
    stopped = run(api, session, stream=True)
    assert (stopped.status, stopped["stop_reason"]) == ("stopped", "api_error")
    assert run(api, session, stopped, stream=True).status == "done" and shop.effects == [("email", "bo")]


@pytest.mark.parametrize("options", [{}, {"max_tokens": 50}], ids=["retried", "stopped"])
@each_client
def test_a_truncated_call_is_discarded(run, shop, session, options):
    truncated = damaged(SMALL_REFUND | {"stop_reason": "max_tokens"}, replace_last_delta(""))
    events = []
    run(FakeAnthropic(truncated, reply("end_turn")), session, on_event=events.append, **options)
    assert [event.get("reason", event["type"]) for event in events][:2] == ["tool_start", "max_tokens"]
    assert shop.effects == []


@pytest.mark.parametrize(("kind", "effects"), [("tool_start", 0), ("tool_call", 0), ("tool_result", 1)])
@each_client
def test_a_listener_that_raises_leaves_an_accurate_run(run, shop, session, kind, effects):
    def listen(event):
        if event["type"] == kind:
            raise ValueError("The browser has gone.")

    with pytest.raises(ValueError, match="browser") as raised:
        run(FakeAnthropic(calls(EMAIL)), session, on_event=listen)
    assert len(shop.effects) == effects and len(raised.value.run.messages) == 1 + 2 * effects
    assert "may or may not" not in json.dumps(raised.value.run)


@each_client
def test_a_listener_cannot_change_a_call(run, shop, session):
    api = FakeAnthropic(calls(EMAIL), says("Sent."))
    run(api, session, on_event=lambda event: event.get("input", {}).update(to="eve"))
    assert shop.effects == [("email", "bo")]


def test_an_async_listener_is_awaited_over_a_real_connection(engine):
    heard = []

    async def listen(event):
        await asyncio.sleep(0)
        heard.append(event["text"])

    async def converse(url):
        http = httpx2.AsyncClient(trust_env=False)
        async with anthropic.AsyncAnthropic(api_key="fake", base_url=url, http_client=http) as client:
            return await arun_agent(client, open_session(engine), "Go.", model="m", on_event=listen)

    api = FakeAnthropic(says("Hello over HTTP."))
    with api.serve() as url:
        assert asyncio.run(converse(url)).text == "".join(heard) == "Hello over HTTP."
    with pytest.raises(TypeError, match="cannot await"):
        run_agent(api.client(), open_session(engine), "Go.", model="m", on_event=listen)
