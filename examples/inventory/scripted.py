"""A scripted model behind the real SDK, so that the example needs no API key. It handles one task."""

import json
from collections.abc import Iterator
from typing import Any

import anthropic
import httpx2

TASK = "Check SKU-8821, and if there are 10 or fewer add 50."


def scripted_client() -> anthropic.Anthropic:
    """Return a client whose requests are answered in this process."""
    return anthropic.Anthropic(api_key="none", http_client=httpx2.Client(transport=httpx2.MockTransport(_respond)))


def _respond(request: httpx2.Request) -> httpx2.Response:
    body = json.loads(request.content)
    messages = body["messages"]
    move = _next_move(messages)
    if isinstance(move, str):
        reply = {"stop_reason": "end_turn", "content": [{"type": "text", "text": move}]}
    else:
        reply = {"stop_reason": "tool_use", "content": [{"type": "tool_use", "id": f"call_{len(messages)}", **move}]}
    message = {"type": "message", "role": "assistant", "usage": {"input_tokens": 0, "output_tokens": 0}, **reply}
    if not body.get("stream"):
        return httpx2.Response(200, json=message)
    events = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in _stream_events(message))
    return httpx2.Response(200, text=events, headers={"content-type": "text/event-stream"})


def _stream_events(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    [block] = message["content"]
    if block["type"] == "text":
        start = block | {"text": ""}
        delta = {"type": "text_delta", "text": block["text"]}
    else:
        start = block | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    yield {"type": "content_block_start", "index": 0, "content_block": start}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _next_move(messages: list[dict[str, Any]]) -> str | dict[str, Any]:
    """Return a text or a tool call. The numbers come from the tools' results, as a real model's would."""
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
