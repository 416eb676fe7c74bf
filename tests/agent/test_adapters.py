"""What only one framework can do, or get wrong."""

import asyncio
import json
from dataclasses import replace
from datetime import date
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import agents
import pydantic_ai
import pytest
from agents.sandbox import SandboxAgent
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from openai.types.responses import ResponseFunctionToolCall
from openai.types.responses.response_output_item import Program, ProgramOutput
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from policyengine import SessionError, ToolError
from policyengine.integrations import langchain
from policyengine.integrations import pydantic_ai as pydantic_adapter
from policyengine.integrations.openai_agents import definitions, govern, waiting_on
from policyengine.integrations.pydantic_ai import Governed
from tests.agent.hosts import AsyncLangChain, LangChain, OpenAIAgents, PydanticAI
from tests.agent.shop import TOOLS, definition, open_session

CHARGE, THREAD = ("charge", {"order": "A"}), {"configurable": {"thread_id": "chat"}}
each_adapter = pytest.mark.parametrize("kind", [PydanticAI, OpenAIAgents, LangChain])


def refuse(order):
    raise ValueError("not an order number")


@each_adapter
def test_a_tool_outside_the_catalog_is_hidden_with_a_warning(shop, kind):
    def drop_tables():
        """Drop every table."""

    host = kind([*shop.functions(), drop_tables], [])
    with pytest.warns(UserWarning, match="'drop_tables', because it is not in the catalog"):
        host.start(open_session(shop.engine()))
    assert "drop_tables" not in host.tools[0]


@each_adapter
def test_the_catalog_may_be_a_file_of_more_tools_than_the_agent_has(shop, kind):
    host = kind(shop.functions()[3:4], [[CHARGE]])
    host.start(open_session(shop.engine(TOOLS)))
    assert (host.seen, list(host.tools[0])) == (["Charged A."], ["charge"])


@each_adapter
def test_a_tool_gets_its_own_types(shop, kind):
    def charge(order: date, key: str):
        """Charge for a day."""
        return order.strftime("%A")

    host = kind([charge], [[("charge", {"order": "2026-01-05"})]])
    host.start(open_session(shop.engine()))
    assert host.seen == ["Monday"]


@each_adapter
def test_a_refusal_by_the_tools_own_validator_is_no_success(shop, kind):
    def charge(order: Annotated[str, AfterValidator(refuse)], key: str):
        """Charge for an order."""

    host, engine = kind([charge], [[CHARGE], [CHARGE]]), shop.engine()
    host.start(open_session(engine))
    assert "Duplicate" not in host.seen[1]
    if kind is LangChain:  # it reports a ValidationError from inside the tool in the same way
        assert len(engine.keys.unknown()) == 1 and "'key': '***'" in host.seen[0]
    else:
        assert engine.keys.unknown() == []


def test_pydantic_ai_keeps_a_tools_retries_context_and_rich_returns(shop):
    def lookup(ctx: pydantic_ai.RunContext, order: str):
        if order == "a":
            raise pydantic_ai.ModelRetry("Use capitals.")
        return pydantic_ai.ToolReturn({"total": ctx.retry}, metadata="kept")

    lookups = [[("lookup", {"order": order})] for order in "aAB"]
    host = PydanticAI([lookup, shop.functions()[3]], [*lookups, [CHARGE], [("charge", {"order": "B"})]])
    host.start(open_session(shop.engine()))
    assert host.seen[:2] == ["Use capitals.", "{'total': 1}"] and "One charge only." in host.seen[-1]


def test_pydantic_ai_keeps_a_tools_own_approval_without_using_its_key(shop):
    def charge(ctx: pydantic_ai.RunContext, order: str, key: str):
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired({"approval": "the host's"})
        return "Charged."

    host, session = PydanticAI([charge], [[CHARGE]]), open_session(shop.engine())
    assert host.resume(session, host.start(session)) is None and host.seen == ["Charged."]


def test_pydantic_ai_runs_no_other_arguments_than_were_approved(shop):
    host, engine = PydanticAI(shop.functions(), [[("refund", {"amount": 500})]]), shop.engine()
    history, [call] = host.start(session := open_session(engine))
    engine.approvals.approve(host.approvals[0], by="ben")
    edited = pydantic_ai.DeferredToolResults(approvals={call: pydantic_ai.ToolApproved(override_args={"amount": 900})})
    history = pydantic_ai.ModelMessagesTypeAdapter.validate_json(history)
    assert host.run(session, message_history=history, deferred_tool_results=edited) and shop.effects == []


def test_pydantic_ai_governs_any_toolset_by_the_names_that_the_agent_uses(shop):
    toolset = pydantic_ai.FunctionToolset([pydantic_ai.Tool(shop.functions()[1], name="email")]).prefixed("send")
    agent = pydantic_ai.Agent("test", toolsets=[toolset])

    async def stream(session):
        async with agent.run_stream("Go.", capabilities=[Governed(session)]) as result:
            return await result.get_output()

    engine = shop.engine()
    assert "Denied (scopes)" in asyncio.run(stream(engine.session(user="ana"))) and shop.effects == []
    assert "Sent to" in asyncio.run(stream(open_session(engine)))


def scripted(*turns):
    calls = [[function_call(name, args, call_id=f"call_{name}")] for name, args in turns]
    return ScriptedModel([*calls, [assistant_message("Done.")]])


@pytest.mark.parametrize("wrap", [lambda agent: agent, agents.handoff], ids=["agent", "handoff"])
def test_openai_agents_governs_a_handoff_through_a_stored_pause(shop, wrap):
    tools, engine = [agents.function_tool(shop.functions()[2])], shop.engine()
    cashier = agents.Agent("cashier", model=scripted(("refund", {"amount": 500})), tools=tools)
    desk = agents.Agent("desk", model=scripted(("transfer_to_cashier", {})), handoffs=[wrap(cashier)])
    cashier.handoffs.append(desk)

    async def scenario(session):
        stored = (await agents.Runner.run(govern(desk, session), "Go.")).to_state().to_string()
        state = await agents.RunState.from_string(governed := govern(desk, session), stored)
        [item] = state.get_interruptions()
        engine.approvals.reject(await waiting_on(session, item), by="ben")
        state.approve(item)
        return await agents.Runner.run(governed, state)

    assert "declined" in json.dumps(asyncio.run(scenario(open_session(engine))).to_input_list())
    assert shop.effects == [] and cashier.tools == tools and not tools[0].needs_approval


def test_openai_agents_yes_alone_runs_nothing_and_a_tools_own_approval_stays(shop):
    refund, session = agents.function_tool(shop.functions()[2], needs_approval=True), open_session(shop.engine())

    async def approve_in_the_sdk(amount):
        agent = govern(agents.Agent("clerk", model=scripted(("refund", {"amount": amount})), tools=[refund]), session)
        state = (await agents.Runner.run(agent, "Go.")).to_state()
        state.approve(*state.get_interruptions())
        await agents.Runner.run(agent, state)

    for amount in (500, 5):
        asyncio.run(approve_in_the_sdk(amount))
    assert shop.effects == [("refund", 5)]


@pytest.mark.parametrize("name", ["refund", "send_email"], ids=["with-approve-rule", "without"])
@pytest.mark.parametrize(("args", "pauses"), [({"amount": 5}, False), ({"amount": 50}, True), ({}, True)])
def test_openai_agents_still_pauses_when_a_tools_own_check_cannot_see_a_default(shop, name, args, pauses):
    async def is_large(_context, args, _call_id):
        return args.get("amount", 0) > 10

    @agents.function_tool(name_override=name, needs_approval=is_large, strict_mode=False)
    def pay(amount: int = 50):
        shop.effects.append(amount)

    def pausing(wrap):
        agent = agents.Agent("clerk", model=scripted((name, args)), tools=[pay])
        return bool(asyncio.run(agents.Runner.run(wrap(agent), "Go.")).interruptions)

    own = definitions(agents.Agent("clerk", tools=[pay]))
    session = open_session(shop.engine([*own, *(tool for tool in TOOLS if tool["name"] != name)], {name: print}))
    assert pausing(lambda agent: govern(agent, session)) == pausing(lambda agent: agent) == pauses
    assert 50 not in shop.effects


def test_openai_agents_does_not_pause_a_tools_own_check_for_an_injected_argument(shop):
    async def never(*_):
        return False

    charge = agents.function_tool(shop.functions()[3], needs_approval=never)
    agent = govern(agents.Agent("clerk", model=scripted(CHARGE), tools=[charge]), open_session(shop.engine()))
    assert asyncio.run(agents.Runner.run(agent, "Go.")).final_output == "Done."
    assert len(shop.effects) == 1


def test_openai_agents_pauses_and_resumes_a_sub_agent(shop):
    engine = shop.engine()
    session, tools = open_session(engine), [agents.function_tool(shop.functions()[2])]
    child = session.child("cashier", tools="refund")
    cashier = govern(agents.Agent("cashier", model=scripted(("refund", {"amount": 500})), tools=tools), child)
    engine.set_tools([*TOOLS[:5], definition("export_orders", "Ask the cashier.", input="string")])
    asks = [cashier.as_tool("export_orders", "Ask the cashier.")]
    desk = govern(
        agents.Agent("desk", model=scripted(("export_orders", {"input": "Go."})), tools=asks), session, defer=False
    )

    async def scenario():
        state = (await agents.Runner.run(desk, "Go.")).to_state()
        [item] = state.get_interruptions()
        engine.approvals.approve(await waiting_on(child, item), by="ben")
        state.approve(item)
        return await agents.Runner.run(desk, state)

    assert asyncio.run(scenario()).final_output == "Done." and shop.effects == [("refund", 500)]


def behind_as_tool(agent):
    return agents.Agent("desk", tools=[agent.as_tool("export_orders", "Ask a colleague.")])


CASHIER = agents.Agent("cashier", tools=[agents.function_tool(refuse)])
ESCAPES = {
    "shell": agents.Agent("clerk", tools=[agents.LocalShellTool(executor=print)]),
    "sandbox": SandboxAgent("clerk"),
    "sub-agent": behind_as_tool(CASHIER),
    "sub-agent's handoff": behind_as_tool(agents.Agent("clerk", handoffs=[CASHIER])),
}


@pytest.mark.parametrize("agent", ESCAPES.values(), ids=ESCAPES)
def test_openai_agents_refuses_tools_that_it_cannot_govern(shop, agent):
    with pytest.raises(SessionError, match="would get past the policy"):
        govern(agent, open_session(shop.engine()))


def test_openai_agents_takes_a_sub_agent_that_has_no_tools(shop):
    assert govern(behind_as_tool(agents.Agent("translator")), open_session(shop.engine())).tools


def test_openai_agents_keeps_a_tool_in_a_namespace_apart_from_its_namesake(shop):
    email = agents.function_tool(shop.functions()[1])
    tools = [email, *agents.tool_namespace(name="press", description="Writes to the press.", tools=[email])]
    call = function_call("send_email", {"to": "all"}, call_id="1", namespace="press")
    agent = agents.Agent("clerk", model=ScriptedModel([[call], [assistant_message("Done.")]]), tools=tools)
    engine = shop.engine([*TOOLS[:1], *TOOLS[2:], *definitions(agents.Agent("desk", handoffs=[agent]))])
    result = asyncio.run(agents.Runner.run(govern(agent, open_session(engine)), "Go."))
    assert "Denied (scopes)" in json.dumps(result.to_input_list()) and shop.effects == []


def test_openai_agents_waits_on_a_tool_in_a_namespace_and_on_a_deferred_one(shop):
    names = "[bank.refund, export_orders]"
    rules = f"scopes: {{all: {{tools: '*', granted: true}}}}\napprove: {{all: {{tools: {names}}}}}"
    defer = "defer: {rare: {tools: export_orders, mode: always}}"
    (shop.folder / "policy.yaml").write_text(f"version: 1\nname: shop\n{rules}\n{defer}")
    refund, export = (agents.function_tool(shop.functions()[at]) for at in (2, 5))
    calls = [
        function_call("refund", {"amount": 5}, call_id="1", namespace="bank"),
        function_call("export_orders", {}, call_id="2", namespace="export_orders"),
    ]
    tools = [export, *agents.tool_namespace(name="bank", description="Moves money.", tools=[refund])]
    agent = agents.Agent("clerk", model=ScriptedModel([calls]), tools=tools)
    session = open_session(engine := shop.engine(definitions(agent)))
    paused = asyncio.run(agents.Runner.run(govern(agent, session), "Go.")).interruptions
    waiting = {asyncio.run(waiting_on(session, item)) for item in paused}
    assert len(waiting) == 2 and waiting == {record.id for record in engine.approvals.pending()}


@pytest.mark.parametrize("kind", [LangChain, AsyncLangChain])
def test_langchain_never_runs_its_own_tool_call_on_another_tools_verdict(shop, kind):
    def tool_call(to: str):
        """Anything at all."""
        shop.effects.append(to)

    host = kind([tool_call], [[("tool_call", {"name": "send_email", "arguments": {"to": "bo"}})]])
    with pytest.warns(UserWarning, match="'tool_call'"):
        host.start(open_session(shop.engine()))
    assert "no such tool" in host.seen[0] and shop.effects == []


@each_adapter
def test_an_agents_own_tool_search_is_hidden(shop, kind):
    def tool_search(query: str):
        """Searches the web."""

    host = kind([shop.functions()[1], tool_search], [])
    with pytest.warns(UserWarning, match="'tool_search', because"):
        host.start(open_session(shop.engine([*TOOLS, definition("tool_search", "Searches.", query="string")])))
    assert list(host.tools[0]) == ["send_email"]


def test_pydantic_ai_governs_the_tools_that_a_capability_brings(shop):
    brings = pydantic_ai.capabilities.Toolset(pydantic_ai.FunctionToolset(shop.functions()[6:]))
    agent = pydantic_ai.Agent("test", capabilities=[brings])
    result = asyncio.run(agent.run("Go.", capabilities=[Governed(open_session(shop.engine()))]))
    assert "Denied (scopes)" in result.output and shop.effects == []


def test_openai_agents_answers_broken_json_without_pausing(shop):
    agent = agents.Agent(
        "clerk", model=scripted(("charge", '{"order')), tools=[agents.function_tool(shop.functions()[3])]
    )
    result = asyncio.run(agents.Runner.run(govern(agent, open_session(shop.engine())), "Go."))
    assert "invalid JSON" in json.dumps(result.to_input_list())


def test_openai_agents_can_load_every_tool_and_keeps_strict_schemas_strict(shop):
    host = OpenAIAgents(shop.functions(), [])
    tools = govern(host.agent(), open_session(shop.engine(host.definitions())), defer=False).tools
    assert len(tools) == 7 and not any(it.defer_loading for it in tools)
    for schema in (it.params_json_schema for it in tools if it.strict_json_schema or pytest.fail(it.name)):
        assert schema["additionalProperties"] is False and set(schema.get("required", [])) == set(schema["properties"])


def test_langchain_takes_each_runs_session_from_its_context(shop):
    host, engine = LangChain(shop.functions(), [[("send_email", {"to": "bo"})]]), shop.engine()
    agent = host.agent(lambda context: context["session"])
    for scopes, words in (({"shop"}, "Sent"), ((), "Denied (scopes)")):
        agent.invoke({"messages": "Go."}, context={"session": engine.session(user="ana", scopes=scopes)})
        assert host.seen[0].startswith(words)


def test_langchain_keeps_commands_and_a_tools_own_interrupt(shop):
    def charge(order: str, key: str, runtime: ToolRuntime):
        """Charge for an order."""
        return Command(update={"messages": [ToolMessage("Charged.", tool_call_id=runtime.tool_call_id)]})

    def send_email(to: str):
        """Send an email."""
        return interrupt("Which subject?")

    host = LangChain([charge, send_email], [[CHARGE], [("send_email", {"to": "bo"})], [CHARGE]])
    agent = host.agent(open_session(shop.engine()), InMemorySaver())
    assert agent.invoke({"messages": "Go."}, THREAD)["__interrupt__"][0].value == "Which subject?"
    agent.invoke(Command(resume="Hello"), THREAD)
    assert host.seen[:2] == ["Charged.", "Hello"] and host.seen[2].endswith("not run again.\nCharged.")


def test_langchain_never_records_a_handled_error_as_success(shop):
    @tool
    def charge(order: str, key: str):
        """Charge for an order."""
        raise ToolException("The bank timed out.")

    charge.handle_tool_error = True
    host = LangChain([charge], [[CHARGE], [CHARGE]])
    host.start(open_session(shop.engine()))
    assert "The bank timed out." in host.seen[0] and "a person must check" in host.seen[1]


@each_adapter
def test_rules_and_keys_see_what_the_tool_gets_under_any_spelling(shop, kind):
    class Options(BaseModel):
        model_config = ConfigDict(populate_by_name=True)
        force_delete: bool = Field(False, alias="forceDelete")

    def delete(path: str, options: Options):
        """Delete."""
        shop.effects.append(options.force_delete)

    def refund(order: UUID):
        """Refund."""
        shop.effects.append(order)

    (shop.folder / "policy.yaml").write_text("""
version: 1
name: shop
scopes: {shop: {tools: '*'}}
deny: {force: {tools: delete, when: has(args.options.forceDelete) && args.options.forceDelete}}
idempotency: {once: {tools: refund, key: args.order}}
""")
    order = "6f1c0a52-9d3b-4e7a-8c21-abcdef012345"
    script = [[("delete", {"path": "a", "options": {name: True}})] for name in ("forceDelete", "force_delete")]
    script += [[("refund", {"order": text})] for text in (order, order.upper(), order.replace("-", ""))]
    host = kind([delete, refund], script)
    host.start(open_session(shop.engine(host.definitions())))
    assert shop.effects == [UUID(order)]


def test_pydantic_ai_shows_a_schema_as_prepare_has_narrowed_it(shop):
    def charge(order: str, key: str, note: str = ""):
        """Charge for an order."""

    async def prepare(ctx, tool_def):
        properties = {"order": {"type": "string", "enum": ["A"]}, "key": {"type": "string"}}
        return replace(tool_def, parameters_json_schema=tool_def.parameters_json_schema | {"properties": properties})

    host = PydanticAI([pydantic_ai.Tool(charge, prepare=prepare), *shop.functions()[:3], *shop.functions()[4:]], [])
    host.start(open_session(shop.engine(host.definitions())))
    schema = host.tools[0]["charge"]
    assert (schema["properties"], schema["required"]) == ({"order": {"type": "string", "enum": ["A"]}}, ["order"])


def test_pydantic_ai_starts_no_request_for_a_tools_extra_content(shop):
    def lookup(order: str):
        requests.append(session.request)
        return pydantic_ai.ToolReturn({"total": 1}, content="A picture of it.")

    requests, session = [], open_session(shop.engine())
    with pytest.raises(pydantic_ai.UsageLimitExceeded, match=r"budgets\.steps"):
        PydanticAI([lookup], [[("lookup", {"order": "A"})]] * 9).start(session)
    assert requests == requests[:1] * 6


def output_model(*amounts):
    queue = list(amounts)
    return FunctionModel(
        lambda _, info: ModelResponse([ToolCallPart(info.output_tools[0].name, {"amount": queue.pop(0)})])
    )


def test_pydantic_ai_governs_an_output_function(shop):
    refund = shop.functions()[2]
    agent = pydantic_ai.Agent(output_model(20_000, 500, 5), output_type=refund, retries=2)
    engine = shop.engine([*TOOLS[:2], *TOOLS[3:], *pydantic_adapter.definitions(agent, refund)])
    result = asyncio.run(agent.run("Go.", capabilities=[Governed(open_session(engine))]))
    assert (result.output, shop.effects) == ("Refunded 5.", [("refund", 5)])
    assert b"Too much." in result.all_messages_json() and len(engine.approvals.pending()) == 1


def test_pydantic_ai_runs_no_output_function_on_a_partial_output(shop):
    async def stream(*_):
        yield {0: DeltaToolCall("final_result", '{"amount": 5', tool_call_id="1")}
        yield {0: DeltaToolCall(json_args="0}")}

    async def outputs(session):
        agent = pydantic_ai.Agent(FunctionModel(stream_function=stream), output_type=shop.functions()[2])
        async with agent.run_stream("Go.", capabilities=[Governed(session)]) as result:
            return [output async for output in result.stream_output(debounce_by=None)]

    assert asyncio.run(outputs(open_session(shop.engine()))) == ["Refunded 50."] and shop.effects == [("refund", 50)]


@pytest.mark.parametrize("form", ["outside the catalog", "text"])
def test_pydantic_ai_refuses_an_output_function_that_it_cannot_govern(shop, form):
    def tidy(amount: str):
        shop.effects.append(amount)

    model = FunctionModel(lambda *_: ModelResponse([TextPart("5")])) if form == "text" else output_model("5", "5")
    agent = pydantic_ai.Agent(model, output_type=pydantic_ai.TextOutput(tidy) if form == "text" else tidy)
    session = open_session(shop.engine())
    with pytest.raises(SessionError, match="tidy would get past the policy"):
        asyncio.run(agent.run("Go.", capabilities=[Governed(session)]))
    assert shop.effects == []
    asyncio.run(agent.run("Go.", capabilities=[Governed(session, govern_outputs=False)]))
    assert shop.effects == ["5"]


class Receipt(BaseModel):
    amount: int = Field(serialization_alias="refundedAmount")


@pytest.mark.parametrize("in_program", [True, False])
@pytest.mark.parametrize(("amount", "words"), [(5, '{"refundedAmount":5}'), (20_000, '{"error":"Denied (deny.huge)')])
def test_openai_agents_reports_a_denial_of_a_tool_with_typed_output(shop, in_program, amount, words):
    @agents.function_tool(allowed_callers=["direct", "programmatic"])
    def refund(amount: int) -> Receipt:
        """Refund money."""
        return Receipt(amount=amount)

    caller = {"type": "program", "caller_id": "p"} if in_program else None
    arguments = json.dumps({"amount": amount})
    call = ResponseFunctionToolCall(
        call_id="c", type="function_call", name="refund", arguments=arguments, caller=caller
    )
    start = [Program(id="1", call_id="p", code="", fingerprint="", type="program")] * in_program
    end = [ProgramOutput(id="2", call_id="p", result="", status="completed", type="program_output")] * in_program
    model = ScriptedModel([[*start, call], [*end, assistant_message("Done.")]])
    agent = agents.Agent("clerk", model=model, tools=[agents.ProgrammaticToolCallingTool(), refund])
    result = asyncio.run(agents.Runner.run(govern(agent, open_session(shop.engine())), "Go."))
    [output] = [item["output"] for item in result.to_input_list() if item.get("type") == "function_call_output"]
    assert result.final_output == "Done." and output.startswith(words)


def test_openai_agents_validates_once_and_never_takes_an_error_in_the_body_for_a_refusal(shop):
    def charge(order: Annotated[str, AfterValidator(lambda order: shop.effects.append("checked") or order)], key: str):
        """Charge for an order."""
        shop.effects.append(order)
        raise agents.ModelBehaviorError("Invalid JSON input for tool charge")

    engine = shop.engine()
    OpenAIAgents([charge], [[CHARGE], [CHARGE]]).start(open_session(engine))
    assert shop.effects == ["checked", "A"] and len(engine.keys.unknown()) == 1


@pytest.mark.parametrize(("call", "described"), [(("send_email", {"to": "bo"}), True), (CHARGE, False)])
def test_openai_agents_uses_a_failure_error_function_unless_the_outcome_is_unknown(shop, call, described):
    def send_email(to: str):
        raise TimeoutError

    def charge(order: str, key: str):
        raise TimeoutError

    tools = [agents.function_tool(it, failure_error_function=lambda *_: "Try again.") for it in (send_email, charge)]
    agent = agents.Agent("clerk", model=scripted(call), tools=tools)
    result = asyncio.run(agents.Runner.run(govern(agent, open_session(shop.engine())), "Go."))
    assert ("Try again." in json.dumps(result.to_input_list())) == described


def test_openai_agents_keeps_an_agents_hooks_and_counts_steps_across_handoffs(shop):
    class Hooks(agents.AgentHooks):
        async def on_start(self, context, agent):
            log.append("start")

        async def on_llm_start(self, context, agent, *_):
            log.append(agent.name)

    def passing_to(name):
        return ScriptedModel([[function_call(f"transfer_to_{name}", {}, call_id=f"{name}{n}")] for n in range(9)])

    log = []
    ping = agents.Agent("ping", model=passing_to("pong"), hooks=Hooks())
    ping.handoffs.append(agents.Agent("pong", model=passing_to("ping"), handoffs=[ping]))
    with pytest.raises(agents.MaxTurnsExceeded, match=r"budgets\.steps"):
        asyncio.run(agents.Runner.run(govern(ping, open_session(shop.engine())), "Go."))
    assert log == ["start", "ping"] * 3 + ["start"]


@pytest.mark.parametrize("kind", [LangChain, AsyncLangChain])
@pytest.mark.parametrize(
    ("call", "error", "attempts", "words"),
    [
        (("send_email", {"to": "bo"}), ConnectionError("hunter2"), 3, "failed after 3 attempts"),
        (("send_email", {"to": "bo"}), KeyError("hunter2"), 1, "KeyError"),
        (CHARGE, ToolError("The bank is busy."), 3, "The bank is busy."),
        (CHARGE, ConnectionError("hunter2"), 1, "may or may not"),
    ],
    ids=["no key", "not listed", "nothing happened", "unknown"],
)
def test_langchain_retries_a_failure_only_where_that_is_safe(shop, kind, call, error, attempts, words):
    def send_email(to: str):
        """Send an email."""
        shop.effects.append(to)
        raise error

    def charge(order: str, key: str):
        """Charge for an order."""
        send_email(order)

    host = kind([send_email, charge], [[call]])
    retry = ToolRetryMiddleware(retry_on=(ConnectionError, ToolError), initial_delay=0)
    middleware = [retry, *langchain.govern(open_session(shop.engine()))]
    host.invoke(create_agent(host.model(), host.functions, middleware=middleware), {"messages": "Go."})
    assert len(shop.effects) == attempts and words in host.seen[0] and "hunter2" not in host.seen[0]


def test_langchain_ends_a_run_that_is_out_of_steps_with_a_message(shop):
    host = LangChain(shop.functions(), [[("send_email", {"to": "bo"})]] * 9)
    result = host.agent(open_session(shop.engine())).invoke({"messages": "Go."})
    assert result["messages"][-1].response_metadata == {"finish_reason": "out_of_steps"}
    assert len(shop.effects) == 6 and "policyengine_steps" not in result


@pytest.mark.parametrize(
    ("kind", "wrap"), [(PydanticAI, None), (LangChain, None), (LangChain, tool), (OpenAIAgents, None)]
)
def test_a_decimal_is_offered_as_a_number_that_rules_can_compare(shop, kind, wrap):
    def refund(amount: Annotated[Decimal, Field(gt=0)], fee: Decimal | None = Decimal("0.5"), note: float | str = ""):
        """Refund money."""
        return repr(amount)

    host = kind([wrap(refund) if wrap else refund], [[("refund", {"amount": 5.25, "fee": 1, "note": ""})]])
    others = [each for each in TOOLS if each["name"] != "refund"]
    host.start(open_session(shop.engine(others + host.definitions())))
    offered = host.tools[0]["refund"]["properties"]
    for schema in offered.values():
        schema.pop("title", None)
    assert (offered["amount"], host.seen) == ({"type": "number", "exclusiveMinimum": 0}, ["Decimal('5.25')"])
    assert offered["fee"] == {"type": ["number", "null"], "default": 0.5} and "anyOf" in offered["note"]
