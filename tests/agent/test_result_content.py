"""What `results` rules read of a tool's objects, text blocks and files in each framework, and what the model gets."""

import base64
import datetime
import json
from decimal import Decimal
from typing import NamedTuple

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain.tools import ToolRuntime, tool
from langchain_core.documents import Document
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from pydantic import BaseModel, Field

from policyengine.integrations.langchain import govern
from tests.agent.hosts import AsyncLangChain, LangChain, OpenAIAgents, PydanticAI
from tests.agent.shop import open_session

SCRIPT = [[("lookup", {"order": "A"})]]
SSN = "078-05-1120"
DATED = {"at": datetime.date(2020, 1, 1), "note": f"SSN:\n{SSN}"}
VIP = json.dumps({"vip": True, "salary": 9917})
WITHHOLD_VIP = "when: 'type(result) == map && has(result.vip)', withhold: true"
CSV = b"name,email\nAna,ana@corp.example"
CSV_BASE64 = base64.b64encode(CSV).decode()
CSV_URL = f"data:text/csv;base64,{CSV_BASE64}"
IMAGE_URL = "https://shop.example/chart.png"
each_langchain = pytest.mark.parametrize("kind", [LangChain, AsyncLangChain])


class Customer(BaseModel):
    vip: bool = True
    balance: Decimal = Decimal("0.00")
    pin: str = Field("hunter2", exclude=True)


class Login(NamedTuple):
    user: str
    password: str


def session_with(shop, rule, covered="lookup"):
    policy = "version: 1\nname: shop\nscopes: {shop: {tools: '*'}}\n"
    (shop.folder / "policy.yaml").write_text(f"{policy}results: {{r: {{tools: {covered}, {rule}}}}}")
    return open_session(shop.engine())


def returning(value):
    def lookup(order: str):
        """Look an order up."""
        return value

    return lookup


def seen(kind, session, lookup):
    host = kind([lookup], SCRIPT)
    host.start(session)
    return host.seen[0]


def langchain_message(session, lookup, *inner):
    agent = create_agent(LangChain([], SCRIPT).model(), [lookup], middleware=[*govern(session), *inner])
    return agent.invoke({"messages": ["Go."]})["messages"][2]


@each_langchain
@pytest.mark.parametrize(
    ("value", "rule", "expected"),
    [
        (DATED, "mask: ssn", '{"at":"2020-01-01","note":"SSN:\\n***"}'),
        (DATED, "drop: note", '{"at":"2020-01-01"}'),
        ([Document(f"SSN:\n{SSN}")], "mask: ssn", '"page_content":"SSN:\\n***"'),
        (Customer(), "mask: ssn", '{"vip":true,"balance":"0.00"}'),
        (Customer(), WITHHOLD_VIP, "withheld"),
        (Customer(), "when: result.balance == 0, withhold: true, message: Empty.", "Empty."),
        (Login("ana", "hunter2"), "mask: secrets", '{"user":"ana","password":"***"}'),
    ],
)
def test_langchain_rules_read_the_tools_own_value(shop, kind, value, rule, expected):
    assert expected in seen(kind, session_with(shop, rule), returning(value))


@each_langchain
def test_langchain_rules_read_the_value_of_a_tool_class_that_keeps_its_state(shop, kind):
    class Lookup(BaseTool):
        name: str = "lookup"
        description: str = "Look an order up."
        calls: int = 0

        def _run(self, order: str, config: RunnableConfig, run_manager=None):
            self.calls += bool(config and run_manager)
            return DATED

    lookup = Lookup()
    assert "SSN:\\n***" in seen(kind, session_with(shop, "mask: ssn"), lookup)
    assert lookup.calls == 1


def test_langchain_rules_read_the_value_of_a_coroutine_with_injected_arguments(shop):
    async def lookup(order: str, runtime: ToolRuntime):
        """Look an order up."""
        return DATED | {"call": runtime.tool_call_id}

    assert '***","call":"call_0_0"' in seen(AsyncLangChain, session_with(shop, "mask: ssn"), lookup)


def test_langchain_keeps_the_artifact_of_a_value_that_no_rule_changed(shop):
    lookup = tool(returning((Customer(), "kept")), response_format="content_and_artifact")
    message = langchain_message(session_with(shop, "mask: ssn"), lookup)
    assert (message.content, message.artifact) == ('{"vip":true,"balance":"0.00"}', "kept")


def test_langchain_does_not_restore_a_value_that_later_middleware_replaced(shop):
    @wrap_tool_call
    def replace_result(request, handler):
        return handler(request).model_copy(update={"content": "Replaced."})

    assert langchain_message(session_with(shop, "mask: ssn"), returning(DATED), replace_result).content == "Replaced."


def test_langchain_leaves_the_result_of_a_tool_that_no_rule_covers(shop):
    session = session_with(shop, "mask: ssn", covered="send_email")
    assert seen(LangChain, session, returning(DATED)) == str(DATED)


PYDANTIC_FILE = pydantic_ai.BinaryContent(CSV, media_type="text/csv")
OPENAI_FILE = agents.ToolOutputFileContent(file_data=CSV_URL)
LANGCHAIN_FILE = {"type": "file", "base64": CSV_BASE64, "mime_type": "text/csv"}


@pytest.mark.parametrize("rule", ["mask: email", "drop: email"])
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (PydanticAI, PYDANTIC_FILE),
        (PydanticAI, ["Here", PYDANTIC_FILE]),
        (PydanticAI, ("Here", PYDANTIC_FILE)),
        (PydanticAI, pydantic_ai.ToolReturn(PYDANTIC_FILE)),
        (PydanticAI, pydantic_ai.DocumentUrl("https://shop.example/a.csv")),
        (OpenAIAgents, OPENAI_FILE),
        (OpenAIAgents, {"type": "file", "file_data": CSV_URL}),
        (OpenAIAgents, [agents.ToolOutputText(text="{}"), OPENAI_FILE]),
        (LangChain, [LANGCHAIN_FILE]),
        (LangChain, [{"type": "text", "text": "{}"}, LANGCHAIN_FILE]),
        (LangChain, [{"type": "document", "source": {"type": "base64", "data": CSV_BASE64}}]),
    ],
)
def test_a_file_is_left_out_and_the_model_is_told(shop, kind, value, rule):
    text = seen(kind, session_with(shop, rule), returning(value))
    assert "A file is left out" in text or "withheld" in text
    assert not any(sign in text for sign in (CSV_BASE64, "ana@", "BinaryContent", "a.csv"))


def test_langchain_sends_only_the_text_and_the_image_of_content_blocks(shop):
    blocks = [{"type": "text", "text": "A chart"}, {"type": "image", "url": IMAGE_URL}]
    lookup = returning([block | {"owner": "ana@corp.example"} for block in blocks])
    assert langchain_message(session_with(shop, "mask: email"), lookup).content == blocks


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (OpenAIAgents, agents.ToolOutputText(text=VIP)),
        (OpenAIAgents, {"type": "text", "text": VIP}),
        (OpenAIAgents, [agents.ToolOutputText(text=VIP), agents.ToolOutputImage(image_url=IMAGE_URL)]),
        (LangChain, [{"type": "text", "text": VIP}, {"type": "image", "url": IMAGE_URL}]),
    ],
)
@pytest.mark.parametrize(("rule", "expected"), [(WITHHOLD_VIP, "withheld"), ("drop: salary", '{"vip":true}')])
def test_rules_read_the_json_in_a_text_block(shop, kind, value, rule, expected):
    text = seen(kind, session_with(shop, rule), returning(value))
    assert expected in text and "9917" not in text


def test_openai_agents_rules_read_all_of_a_record_that_resembles_a_text_block(shop):
    lookup = returning({"type": "text", "text": "Hello", "vip": True})
    assert "withheld" in seen(OpenAIAgents, session_with(shop, WITHHOLD_VIP), lookup)


def test_openai_agents_keeps_an_image_beside_text_that_no_rule_changed(shop):
    lookup = returning([agents.ToolOutputText(text="A chart"), agents.ToolOutputImage(image_url=IMAGE_URL)])
    text = seen(OpenAIAgents, session_with(shop, "mask: email"), lookup)
    assert "A chart" in text and "input_image" in text
