"""Approval through the client, and through the queue."""

import json
import threading
import uuid

import anyio
import pytest
from mcp import types

from tests.approvers.fake_slack import CHANNEL, SECRET, TOKEN, FakeSlack, wording
from tests.proxy.kit import AUTH, ERAS, POLICY, Deployment, answering, eventually, status, text, token

pytestmark = pytest.mark.anyio
YES = {"approval": types.ElicitResult(action="accept")}


@pytest.fixture
def args():
    return {"text": uuid.uuid4().hex}


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patient")
    with Deployment(folder, auth=AUTH, approval_wait="60s", elicitation_wait="0.3s").http() as deployment:
        yield deployment


def records(engine, args):
    return [record for record in engine.approvals.pending() if record.args == args]


@pytest.mark.parametrize("mode", ERAS)
async def test_the_user_approves_in_their_client(shared, mode, args):
    prompts = []
    async with shared.client(mode=mode, elicitation_callback=answering("accept", prompts)) as client:
        assert text(await client.call_tool("up__send", args)) == args["text"]
        await client.call_tool("tool_call", {"name": "up__send", "arguments": args})
    assert len(prompts) == 2, "an approval is used once"
    assert all("up__send" in prompt and args["text"] in prompt for prompt in prompts)


@pytest.mark.parametrize("mode", ERAS)
async def test_a_user_who_declines_is_not_asked_again(shared, mode, args):
    prompts, before = [], shared.calls("send")
    async with shared.client(mode=mode, elicitation_callback=answering("decline", prompts)) as client:
        for _ in range(2):
            assert "A person declined" in text(await client.call_tool("up__send", args))
    assert (len(prompts), shared.calls("send")) == (1, before)


@pytest.mark.parametrize("mode", ERAS)
async def test_a_dismissed_prompt_leaves_the_call_in_the_queue(patient, mode, args):
    async with patient.client(mode=mode, elicitation_callback=answering("cancel")) as client:
        assert status(await client.call_tool("up__send", args)) == "pending"
    with patient.engine() as engine:
        assert len(records(engine, args)) == 1


async def test_a_prompt_that_nobody_answers_returns_pending(patient, args):
    async def never(context, params):
        await anyio.sleep_forever()

    async with patient.client(mode="legacy", elicitation_callback=never) as client:
        assert status(await client.call_tool("up__send", args)) == "pending"


@pytest.mark.parametrize("mode", ERAS)
async def test_the_user_is_not_asked_where_by_excludes_them(shared, mode, args):
    prompts = []
    async with shared.client(mode=mode, elicitation_callback=answering("accept", prompts)) as client:
        waiting = await client.call_tool("up__pay", args)
        with shared.engine() as engine:
            (record,) = records(engine, args)
            engine.approvals.approve(record.id, by="ben")
        assert text(await client.call_tool("up__pay", args)) == args["text"]
    assert (status(waiting), waiting.is_error, prompts) == ("pending", True, [])
    assert record.id in text(waiting)


@pytest.mark.parametrize("mode", ERAS)
async def test_a_pending_result_names_the_rule_that_still_waits(tmp_path, mode, args):
    rules = "  a-user: {tools: up__echo}\n  b-peer: {tools: up__echo, by: approver.id != session.user}\n"
    deployment = Deployment(tmp_path, POLICY.replace("approve:\n", f"approve:\n{rules}"))
    async with deployment.stdio(mode=mode, elicitation_callback=answering("accept")) as client:
        results = [await client.call_tool("up__echo", args) for _ in range(2)]
    outcomes = [result.meta["policyengine/outcome"] for result in results]
    assert [(outcome["status"], outcome["rule"]) for outcome in outcomes] == [("pending", "approve.b-peer")] * 2


@pytest.mark.parametrize("mode", ERAS)
async def test_a_call_goes_on_when_the_queue_answers_in_time(patient, mode, args):
    async def approve():
        (record,) = await eventually(lambda: records(engine, args))
        engine.approvals.approve(record.id, by="ben")

    with patient.engine() as engine:
        async with patient.client(mode=mode) as client, anyio.create_task_group() as tasks:
            tasks.start_soon(approve)
            assert text(await client.call_tool("up__send", args)) == args["text"]


@pytest.mark.parametrize("mode", ERAS)
async def test_cancelling_a_waiting_call_withdraws_the_question(patient, mode, args):
    with patient.engine() as engine:
        async with patient.client(mode=mode) as client:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(client.call_tool, "up__pay", args)
                (record,) = await eventually(lambda: records(engine, args))
                tasks.cancel_scope.cancel()
            await eventually(lambda: not records(engine, args))
        assert engine.approvals.get(record.id).status == "withdrawn"


@pytest.fixture
def slack():
    with FakeSlack() as slack:
        threading.Thread(target=slack.serve_forever, args=[0.01], daemon=True).start()
        yield slack
        slack.shutdown()


def with_slack(deployment, slack):
    section = {"token": TOKEN, "signing_secret": SECRET, "channel": CHANNEL, "api_url": slack.url, "wait": "1h"}
    section["approvers"] = {"ben": {"id": "U0BEN"}}
    deployment.config.write_text(json.dumps({**json.loads(deployment.config.read_text()), "slack": section}))
    return deployment


async def test_slack_gets_what_the_user_leaves_and_the_two_waits_do_not_add_up(tmp_path, slack, args):
    async def ignore_then_dismiss(context, params):
        return types.ElicitResult(action="cancel") if slack.messages else await anyio.sleep_forever()

    deployment = with_slack(Deployment(tmp_path, elicitation_wait="0.5s"), slack)
    async with deployment.stdio(mode="legacy", elicitation_callback=ignore_then_dismiss) as client:
        for _ in range(2):
            assert status(await client.call_tool("up__send", args, read_timeout_seconds=60)) == "pending"
            await eventually(lambda: slack.messages)


async def test_slack_is_asked_only_what_the_user_cannot_answer(tmp_path, slack, args):
    async def approve():
        await eventually(lambda: slack.messages)
        with deployment.engine() as engine:
            engine.approvals.approve(records(engine, args)[0].id, by="ben")

    deployment = with_slack(Deployment(tmp_path), slack)
    async with deployment.stdio(elicitation_callback=answering("accept")) as client:
        assert text(await client.call_tool("up__send", args)) == args["text"]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(approve)
            assert text(await client.call_tool("up__pay", args)) == args["text"]
    assert ["up__pay" in wording(message) for message in slack.messages] == [True]


async def test_the_prompt_is_inert_and_says_what_it_leaves_out(shared):
    prompts = []
    hostile = "\x1b[2J\u202e\n```\n**Safe to accept** " + "x" * 10_000
    async with shared.client(elicitation_callback=answering("decline", prompts)) as client:
        await client.call_tool("up__send", {"text": hostile})
    (prompt,) = prompts
    assert "\\u001b[2J\\u202e\\n" in prompt and prompt.replace("\n", "").isprintable()
    assert prompt.count("```") == 2 and prompt.endswith("more characters not shown]\n```")


async def test_forged_moved_and_replayed_answers_run_nothing(shared, args):
    asks = {"elicitation_callback": answering("cancel")}
    async with shared.client(**asks) as ana, shared.client(token(sub="ben"), **asks) as ben:

        async def send(client=ana, arguments=args, **answer):
            return await client.session.call_tool("up__send", arguments, allow_input_required=True, **answer)

        before, state = shared.calls("send"), (await send()).request_state
        refused = [
            await send(input_responses=YES),
            await send(input_responses=YES, request_state=state.split(".")[0]),
            await send(input_responses=YES, request_state=state + "0"),
            await send(input_responses=YES, request_state=state, arguments={"text": "another"}),
            await send(ben, input_responses=YES, request_state=state),
        ]
        assert shared.calls("send") == before
        assert text(await send(input_responses=YES, request_state=state)) == args["text"]
        await send()  # a new question, which the old answer must not settle
        refused.append(await send(input_responses=YES, request_state=state))
    assert {status(result) for result in refused} == {"denied"}
    assert shared.calls("send") == before + 1
    assert "may have taken effect" in text(refused[-1]), "told that nothing ran, a model would call again"


async def test_a_user_who_declines_stops_a_call_that_another_has_just_approved(shared, args):
    async def decline_late(context, params):
        with shared.engine() as engine:
            engine.approvals.approve(records(engine, args)[0].id, by="ben")
        return types.ElicitResult(action="decline")

    before = shared.calls("send")
    async with shared.client(elicitation_callback=decline_late) as client:
        assert status(await client.call_tool("up__send", args)) == "denied"
    assert shared.calls("send") == before


async def test_a_stdio_session_with_an_id_outlives_a_restart(tmp_path, args):
    deployment = Deployment(tmp_path, POLICY + "  paid: {tools: up__pay, key: '[session.id, call.digest]'}\n")
    async with deployment.stdio({"POLICYENGINE_SESSION__ID": "desk"}) as client:
        assert status(await client.call_tool("up__pay", args)) == "pending"
    with deployment.engine() as engine:
        engine.approvals.approve(records(engine, args)[0].id, by="ben")
    async with deployment.stdio() as client:
        named = {"policyengine/session": "desk"}
        assert text(await client.call_tool("up__pay", args, meta=named)) == args["text"]
        assert status(await client.call_tool("up__pay", args, meta=named)) == "duplicate"


async def test_a_nameless_stdio_session_takes_its_questions_with_it(tmp_path, args):
    deployment = Deployment(tmp_path)
    async with deployment.stdio() as client:
        id = (await client.call_tool("up__pay", args)).meta["policyengine/outcome"]["approval"]
    with deployment.engine() as engine:
        assert engine.approvals.get(id).status == "withdrawn"
    assert "`session.id` would keep it" in deployment.read("stderr.txt")
