"""The shop's agent in each framework, on that framework's fake model, behind one interface.

A script is a list of turns, each a list of `(tool, arguments)`; when it runs out, the model says that it is done.
`start` gives None when the run ends, or what a host would store of a paused one, which `resume` takes. It may be given
the texts of a conversation: the user's and the model's in turn, ending with the user's.
`seen` holds the text of each result as the model last got it, and `tools` each request's loaded schemas.
"""

import asyncio
import json

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai import DeferredToolRequests, DeferredToolResults, messages
from pydantic_ai.models.function import FunctionModel

from policyengine.anthropic import run_agent
from policyengine.integrations import langchain, openai_agents
from policyengine.integrations.pydantic_ai import Governed, definitions
from tests import fake_anthropic as fake
from tests.agent.shop import TOOLS

agents.set_tracing_disabled(True)


def conversation(texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts or ["Go."])]


class Host:
    def __init__(self, functions, script):
        self.functions, self.script, self.seen, self.tools, self.approvals = functions, script, [], [], []

    def turn(self, number, seen, schemas):
        """Note what the model was sent, and give the calls that it makes."""
        self.seen = seen
        self.tools.append(schemas)
        calls = self.script[number] if number < len(self.script) else []
        return [(name, args, f"call_{number}_{index}") for index, (name, args) in enumerate(calls)]


class RunAgent(Host):
    search = ("tool_search", {"query": "spreadsheet"})

    def definitions(self):
        return TOOLS

    def answer(self, request):
        blocks = [block for message in request["messages"] for block in fake.blocks(message)]
        seen = [str(block["content"]) for block in blocks if block["type"] == "tool_result"]
        schemas = {tool["name"]: tool["input_schema"] for tool in request["tools"] if not tool.get("defer_loading")}
        calls = self.turn(sum(fake.blocks(it)[0]["type"] == "tool_result" for it in request["messages"]), seen, schemas)
        return fake.calls(*calls) if calls else fake.says("Done.")

    def start(self, session, *texts):
        return self.resume(session, json.dumps(conversation(texts)))

    def resume(self, session, paused):
        run = run_agent(fake.FakeAnthropic(*[self.answer] * 9).client(), session, json.loads(paused), model="m")
        assert run.status != "stopped"
        self.approvals = run.approvals
        return json.dumps(run) if run.approvals else None


class PydanticAI(Host):
    search = ("search_tools", {"queries": ["spreadsheet"]})

    def agent(self):
        model = FunctionModel(self.answer)
        return pydantic_ai.Agent(model, tools=self.functions, output_type=[str, DeferredToolRequests])

    def definitions(self):
        return definitions(self.agent())

    def answer(self, history, info):
        parts = [part for message in history for part in message.parts]
        ids = [part.tool_call_id for part in parts if isinstance(part, messages.ToolCallPart)]
        returned = {it.tool_call_id: it for it in parts if it.part_kind in ("tool-return", "retry-prompt")}
        schemas = {tool.name: tool.parameters_json_schema for tool in info.function_tools if not tool.defer_loading}
        number = sum(message.kind == "response" and bool(message.tool_calls) for message in history)
        calls = self.turn(number, [str(returned[id].content) for id in ids], schemas)
        return messages.ModelResponse([messages.ToolCallPart(*call) for call in calls] or [messages.TextPart("Done.")])

    def start(self, session, *texts):
        *earlier, prompt = texts or ["Go."]
        forms = (messages.ModelRequest.user_text_prompt, lambda text: messages.ModelResponse([messages.TextPart(text)]))
        return self.run(session, prompt, message_history=[forms[n % 2](text) for n, text in enumerate(earlier)])

    def resume(self, session, paused):
        history, ids = messages.ModelMessagesTypeAdapter.validate_json(paused[0]), paused[1]
        results = DeferredToolResults(approvals=dict.fromkeys(ids, True))
        return self.run(session, message_history=history, deferred_tool_results=results)

    def run(self, session, *prompt, **options):
        result = asyncio.run(self.agent().run(*prompt, capabilities=[Governed(session)], **options))
        if not isinstance(result.output, DeferredToolRequests):
            return None
        self.approvals = [question["approval"] for question in result.output.metadata.values()]
        return result.all_messages_json(), [call.tool_call_id for call in result.output.approvals]


class OpenAIAgents(Host):
    search = None  # it runs at the provider

    def agent(self):
        model = ScriptedModel([ModelStep.respond(self.answer)] * 9)
        return agents.Agent("clerk", model=model, tools=[agents.function_tool(it) for it in self.functions])

    def definitions(self):
        return openai_agents.definitions(self.agent())

    def answer(self, call):
        items = [item for item in call.input if item.get("type") == "function_call_output"]
        outputs = dict(sorted((item["call_id"], str(item["output"])) for item in items))
        tools = [tool for tool in call.tools if isinstance(tool, agents.FunctionTool)]
        deferred = {tool.name for tool in tools if tool.defer_loading}
        assert bool(deferred) == any(isinstance(tool, agents.ToolSearchTool) for tool in call.tools)
        schemas = {tool.name: tool.params_json_schema for tool in tools if not tool.defer_loading}
        calls = self.turn(len({id.split("_")[1] for id in outputs}), list(outputs.values()), schemas)
        return [
            function_call(name, args, call_id=id, namespace=name if name in deferred else None)
            for name, args, id in calls
        ] or [assistant_message("Done.")]

    def start(self, session, *texts):
        return asyncio.run(self.run(session, None, texts))

    def resume(self, session, paused):
        return asyncio.run(self.run(session, paused))

    async def run(self, session, paused, texts=()):
        agent, state = openai_agents.govern(self.agent(), session), conversation(texts)
        if paused:
            state = await agents.RunState.from_string(agent, paused)
            for item in state.get_interruptions():
                if not await openai_agents.waiting_on(session, item):
                    state.approve(item)
        result = await agents.Runner.run(agent, state)
        self.approvals = [await openai_agents.waiting_on(session, item) for item in result.interruptions]
        return result.to_state().to_string() if result.interruptions else None


class LangChain(Host):
    search = ("tool_search", {"query": "spreadsheet"})

    def model(self):
        host = self

        class Model(GenericFakeChatModel):
            def bind_tools(self, tools, **_):
                return self.bind(tools=[convert_to_openai_tool(tool)["function"] for tool in tools])

            def _generate(self, history, *_, tools=(), **__):
                self.messages = iter([host.answer(history, tools)])
                return super()._generate(history)

        return Model(messages=iter(()))

    def agent(self, session, checkpointer=None):
        middleware = langchain.govern(session)
        return create_agent(self.model(), self.functions, middleware=middleware, checkpointer=checkpointer)

    def definitions(self):
        return langchain.definitions(self.functions)

    def answer(self, history, tools):
        outputs = dict(sorted((it.tool_call_id, it.text) for it in history if isinstance(it, ToolMessage)))
        number = sum(isinstance(message, AIMessage) and bool(message.tool_calls) for message in history)
        calls = self.turn(number, list(outputs.values()), {tool["name"]: tool["parameters"] for tool in tools})
        return AIMessage("Done.", tool_calls=[dict(zip(("name", "args", "id"), it, strict=True)) for it in calls])

    def start(self, session, *texts):
        return self.run(session, InMemorySaver(), {"messages": conversation(texts)})

    def resume(self, session, paused):
        """From a copy of the checkpoints, as a second worker that read them at the same time would."""
        saver, (earlier, ids) = InMemorySaver(), paused
        saver.blobs.update(earlier.blobs)
        saver.writes.update({key: dict(writes) for key, writes in earlier.writes.items()})
        saver.storage["chat"][""].update(earlier.storage["chat"][""])
        return self.run(session, saver, Command(resume=dict.fromkeys(ids, True)))

    def run(self, session, saver, given):
        result = self.invoke(self.agent(session, saver), given, {"configurable": {"thread_id": "chat"}})
        pauses = result.get("__interrupt__", [])
        self.approvals = [pause.value["approval"] for pause in pauses]
        return (saver, [pause.id for pause in pauses]) if pauses else None

    def invoke(self, agent, *args):
        return agent.invoke(*args)


class AsyncLangChain(LangChain):
    def invoke(self, agent, *args):
        return asyncio.run(agent.ainvoke(*args))
