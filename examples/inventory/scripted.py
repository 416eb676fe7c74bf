"""A stand-in for the model, so that the example needs no key. It answers the real SDK, and knows one task."""

import json
from typing import Any

import anthropic
import httpx2

TASK = "Check SKU-8821, and if there are 10 or fewer add 50."


def scripted_client() -> anthropic.Anthropic:
    return anthropic.Anthropic(api_key="none", http_client=httpx2.Client(transport=httpx2.MockTransport(_respond)))


def _respond(request: httpx2.Request) -> httpx2.Response:
    messages = json.loads(request.content)["messages"]
    move = _next_move(messages)
    if isinstance(move, str):
        reply = {"stop_reason": "end_turn", "content": [{"type": "text", "text": move}]}
    else:
        reply = {"stop_reason": "tool_use", "content": [{"type": "tool_use", "id": f"call_{len(messages)}", **move}]}
    return httpx2.Response(200, json={"type": "message", "role": "assistant", **reply})


def _next_move(messages: list[dict[str, Any]]) -> str | dict[str, Any]:
    """Words or a call. The numbers come from the tools' results, as a real model's would."""
    if len(messages) == 1:
        return {"name": "get_stock", "input": {"sku": "SKU-8821"}}
    call, result = messages[-2]["content"][0], messages[-1]["content"][0]
    if result.get("is_error"):
        return f"I could not finish. {result['content']}"
    quantity = json.loads(result["content"])["quantity"]
    if call["name"] == "get_stock" and quantity <= 10:
        reason = f"Restock: only {quantity} left."
        return {"name": "adjust_stock", "input": {"sku": "SKU-8821", "delta": 50, "reason": reason}}
    return f"SKU-8821 now has {quantity} in stock."
