"""The recipe in the docs, run on the real `openai` SDK."""

import json
import re
from pathlib import Path

import httpx2
import openai

from policyengine import Answer
from tests.agent.shop import open_session

PAGE = Path(__file__).parents[2] / "docs" / "integrations.md"


def run(session, *turns):
    """Each turn is a finish reason and its calls. Gives the answer, and each request's body."""
    requests, recipe = [], {}

    def respond(request):
        requests.append(json.loads(request.content))
        reason, *calls = turns[len(requests) - 1]
        made = [{"id": "call_0", "type": "function", "function": {"name": n, "arguments": a}} for n, a in calls]
        message = {"role": "assistant", "content": "Words.", "tool_calls": made}
        return httpx2.Response(200, json={"choices": [{"index": 0, "finish_reason": reason, "message": message}]})

    exec(re.search(r"```python\n(def run_openai.*?)```", PAGE.read_text(), re.DOTALL)[1], recipe)
    client = openai.OpenAI(api_key="fake", http_client=httpx2.Client(transport=httpx2.MockTransport(respond)))
    return recipe["run_openai"](client, session, [{"role": "user", "content": "Go."}], "m"), requests


def test_the_loop_searches_calls_and_waits_for_approval(shop):
    answer, requests = run(
        open_session(shop.engine(approver=lambda record: Answer(True, "ben"))),
        ["tool_calls", ("tool_search", '{"query": "spreadsheet"}'), ("refund", '{"amount": 90')],
        ["tool_calls", ("tool_call", '{"name": "export_orders"}'), ("refund", '{"amount": 500}')],
        ["stop"],
    )
    found, broken, *rest = [message["content"] for message in requests[-1]["messages"] if message["role"] == "tool"]
    assert "export_orders" in found and "invalid JSON" in broken and rest == ["orders.csv", "Refunded 500."]
    assert answer == "Words." and requests[0]["tools"] == requests[-1]["tools"]


def test_a_call_that_was_cut_off_does_not_run(shop):
    run(open_session(shop.engine()), ["length", ("refund", '{"amount": 5}')])
    assert shop.effects == []
