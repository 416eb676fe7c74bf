"""Measures what governing adds to a model turn in each framework, on a fake model, with a scope and an audit file."""

import asyncio
import json
import tempfile
from pathlib import Path

import agents
import anthropic
import httpx2
from agents.testing import assistant_message, function_call
from langchain.agents import create_agent

from benchmarks.timing import race, show, table
from policyengine import Engine
from policyengine.anthropic import run_agent
from policyengine.integrations import langchain, openai_agents
from policyengine.integrations.pydantic_ai import Governed
from tests.agent import hosts

TURNS, ARGS = 8, {"text": "x"}
POLICY = "version: 1\nname: bench\nbudgets: {schema_tokens: 100000}\nscopes: {all: {tools: '*', granted: true}}\n"


def echo(name):
    def function(text: str, times: int = 1):
        """Repeat some text."""
        return text * times

    function.__name__ = name
    return function


def anthropic_loop(session, host):
    def respond(request):
        turn = request.content.count(b'"tool_result"')
        use = {"type": "tool_use", "id": f"call_{turn}", "name": "tool_0", "input": ARGS}
        content, reason = ([use], "tool_use") if turn < TURNS else ([{"type": "text", "text": "Done."}], "end_turn")
        return httpx2.Response(
            200, json={"type": "message", "role": "assistant", "stop_reason": reason, "content": content}
        )

    client = anthropic.Anthropic(api_key="none", http_client=httpx2.Client(transport=httpx2.MockTransport(respond)))
    tools = session.tools()

    def bare():
        messages = [{"role": "user", "content": "Go."}]
        while (
            reply := client.messages.create(model="m", max_tokens=9, tools=tools, messages=messages)
        ).stop_reason == "tool_use":
            [use] = reply.content
            result = {"type": "tool_result", "tool_use_id": use.id, "content": host.functions[0](**use.input)}
            messages += [reply.to_param(), {"role": "user", "content": [result]}]

    return bare, lambda: run_agent(client, session, "Go.", model="m")


def pydantic_loop(session, host):
    agent = host.agent()
    return lambda: asyncio.run(agent.run("Go.")), lambda: asyncio.run(
        agent.run("Go.", capabilities=[Governed(session)])
    )


class OpenAIModel(agents.Model):
    """The SDK's own scripted model copies every request, which would swamp the figure."""

    async def get_response(self, system_instructions, input, *_, **__):
        turn = json.dumps(input).count("function_call_output")
        item = function_call("tool_0", ARGS, call_id=f"call_{turn}") if turn < TURNS else assistant_message("Done.")
        return agents.ModelResponse([item], agents.Usage(), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


def openai_loop(session, host):
    agent = host.agent().clone(model=OpenAIModel())
    governed = openai_agents.govern(agent, session)
    return lambda: asyncio.run(agents.Runner.run(agent, "Go.")), lambda: asyncio.run(agents.Runner.run(governed, "Go."))


def langchain_loop(session, host):
    bare, governed = (
        create_agent(host.model(), host.functions, middleware=it) for it in ([], langchain.govern(session))
    )
    return lambda: bare.invoke({"messages": "Go."}), lambda: governed.invoke({"messages": "Go."})


LOOPS = {
    "`run_agent`": (hosts.PydanticAI, anthropic_loop),
    "Pydantic AI": (hosts.PydanticAI, pydantic_loop),
    "OpenAI Agents": (hosts.OpenAIAgents, openai_loop),
    "LangChain": (hosts.LangChain, langchain_loop),
}


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        (policy := Path(folder, "policy.yaml")).write_text(POLICY)
        for name, (kind, loop) in LOOPS.items():
            rows.append([name])
            for count in (5, 80):
                host = kind([echo(f"tool_{i}") for i in range(count)], [[("tool_0", ARGS)]] * TURNS)
                options = {"handlers": {"tool_0": host.functions[0]}, "store": f"sqlite:///{folder}/store.db"}
                session = Engine.load(policy, tools=host.definitions(), **options).session(user="ana")
                bare, governed = race(dict(enumerate(loop(session, host)))).values()
                rows[-1] += [show(bare / TURNS), show(governed / TURNS)]
    table("One model turn", ["Loop", "5 tools, bare", "Governed", "80 tools, bare", "Governed"], rows)


if __name__ == "__main__":
    main()
