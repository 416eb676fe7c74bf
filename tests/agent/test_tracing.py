import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.agent.hosts import AsyncLangChain, LangChain, OpenAIAgents, PydanticAI, RunAgent
from tests.agent.shop import open_session


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # `set_tracer_provider` cannot be undone
    return exporter.get_finished_spans


def test_a_call_is_one_span_by_the_genai_conventions(shop, spans):
    open_session(shop.engine()).call("send_email", {"to": "bo"})
    [span] = spans()
    assert (span.name, span.kind, span.status.is_ok) == ("execute_tool send_email", trace.SpanKind.INTERNAL, True)
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "send_email",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.description": "Send an email.",
        "gen_ai.conversation.id": "chat",
        "policyengine.status": "ok",
    }


@pytest.mark.parametrize(
    ("call", "kind", "rule"),
    [(("crash", {}), "RuntimeError", None), (("refund", {"amount": 98_765}), "denied", "deny.huge")],
)
def test_a_failure_is_named_without_arguments_or_messages(shop, spans, call, kind, rule):
    open_session(shop.engine()).call(*call)
    [span] = spans()
    assert (span.attributes["error.type"], span.attributes.get("policyengine.rule")) == (kind, rule)
    said = repr([dict(span.attributes), span.events, span.status.description])
    assert not span.status.is_ok and not any(secret in said for secret in ("hunter2", "98765", "Too much"))


def test_a_waiting_call_is_no_error_and_shares_its_approval_with_the_resumed_one(shop, spans):
    engine = shop.engine()
    session = open_session(engine)
    approval = session.call("refund", {"amount": 500}).approval
    engine.approvals.approve(approval, by="ben")
    session.resume(approval)
    assert [(it.attributes["policyengine.approval"], it.status.is_ok) for it in spans()] == [(approval, True)] * 2


def test_a_cancelled_call_is_an_error(shop, spans):
    async def hang(to):
        await asyncio.Event().wait()

    call = open_session(shop.engine()).acall("send_email", {"to": "bo"}, handler=hang)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(call, 0.05))
    assert [span.attributes["error.type"] for span in spans()] == ["CancelledError"]


@pytest.mark.parametrize("awaited", [False, True])
def test_spans_nest_between_the_hosts_and_the_handlers_across_threads(shop, spans, awaited):
    tracer = trace.get_tracer("host")
    session = open_session(shop.engine(handlers={"send_email": lambda to: tracer.start_span("smtp").end()}))
    batch = [("send_email", {"to": to}) for to in ("bo", "cy")]
    with tracer.start_as_current_span("turn"):
        asyncio.run(session.acall_all(batch)) if awaited else session.call_all(batch)
    names = {span.context.span_id: span.name for span in spans()}
    edges = sorted((names[span.parent.span_id], span.name) for span in spans() if span.parent)
    assert edges == [("execute_tool send_email", "smtp")] * 2 + [("turn", "execute_tool send_email")] * 2


class InstrumentedPydanticAI(PydanticAI):
    def agent(self):
        agent = super().agent()
        agent.instrument = True
        return agent


@pytest.mark.parametrize(
    "kind", [RunAgent, PydanticAI, InstrumentedPydanticAI, OpenAIAgents, LangChain, AsyncLangChain]
)
def test_each_call_of_an_agent_is_one_span_with_its_call_id(shop, spans, kind):
    host = kind(shop.functions(), [[("refund", {"amount": 5}), ("refund", {"amount": 20_000})]])
    host.start(open_session(shop.engine()))
    calls = [span.attributes for span in spans() if span.name.startswith("execute_tool")]
    found = sorted((call["gen_ai.tool.call.id"], call["policyengine.status"]) for call in calls)
    assert found == [("call_0_0", "ok"), ("call_0_1", "denied")]
    assert any(span.name.startswith("invoke_agent") for span in spans()) or kind is not InstrumentedPydanticAI


def test_a_handlers_own_call_does_not_inherit_the_call_id(shop, spans):
    session = open_session(shop.engine(handlers={"send_email": lambda to: session.call("lookup", {"order": to}).text}))
    RunAgent([], [[("send_email", {"to": "bo"})]]).start(session)
    ids = [span.attributes.get("gen_ai.tool.call.id") for span in spans() if span.name.startswith("execute_tool")]
    assert ids == [None, "call_0_0"]


def test_opentelemetry_is_never_imported_for_a_host_that_has_not():
    program = """
import sys
from policyengine import Engine
session = Engine.load("policies/inventory", store="memory", audit="off").session(user="ana")
print(session.call("get_stock", {"sku": "A"}, handler=lambda sku: 7).status, "opentelemetry.trace" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=Path(__file__).parents[2])
    assert printed == "ok False\n"
