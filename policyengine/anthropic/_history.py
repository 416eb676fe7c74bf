"""Reads a conversation, and decides what of a reply can join it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from anthropic import BaseModel

from policyengine._request_ids import ImpliedRequest, implied_request
from policyengine.anthropic._types import Json

History = str | Iterable[Any] | Mapping[str, Any]


def load(history: History) -> list[Json]:
    """Return a JSON copy of the messages in a prompt, a list or an earlier run."""
    if isinstance(history, str):
        history = [{"role": "user", "content": history}]
    messages = json_copy(history.get("messages") if isinstance(history, Mapping) else list(history))
    if not messages or not all(isinstance(item, dict) and item.keys() >= {"role", "content"} for item in messages):
        raise ValueError("`messages` must be a prompt, an earlier run, or a list of dicts with `role` and `content`")
    if tool_uses(blocks(last_turn(messages)["content"])):
        raise ValueError("the last message has tool calls that may have run already: add their results, or remove it")
    return list(messages)


def json_copy(value: Any) -> Any:
    """Copy a value as plain JSON. Hosts often keep the SDK's block objects in their history."""
    return json.loads(json.dumps(value, default=_as_dict))


def _as_dict(block: Any) -> Json:
    if not isinstance(block, BaseModel):
        raise ValueError(f"a run is kept as JSON, and a {type(block).__name__} is not: use dicts, lists and text")
    return block.to_dict(mode="json")


def blocks(content: Any) -> list[Json]:
    """Return content as a list of blocks."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def tool_uses(content: list[Json]) -> list[Json]:
    """Return the calls that the host must answer."""
    return [block for block in content if block["type"] == "tool_use"]


def tool_name(messages: list[Json], call_id: str) -> str:
    """Return the tool that the latest call with this id named."""
    uses = (use for message in reversed(messages) for use in tool_uses(blocks(message["content"])))
    return next((str(use["name"]) for use in uses if use["id"] == call_id), "")


def last_turn(messages: list[Json]) -> Json:
    """Return the last message that is not a `system` message."""
    return next((message for message in reversed(messages) if message["role"] != "system"), messages[-1])


def is_user_input(message: Json) -> bool:
    """Whether the user wrote in this message. Tool results have the `user` role too."""
    return message["role"] == "user" and any(block["type"] != "tool_result" for block in blocks(message["content"]))


def steps_taken(messages: list[Json]) -> int:
    """Count the model's turns since the user last wrote, so that a pause does not reset the budget."""
    steps = 0
    for message in reversed(messages):
        if is_user_input(message):
            break
        steps += message["role"] == "assistant"
    return steps


def new_request(messages: list[Json]) -> ImpliedRequest | None:
    """Identify the request that the conversation's last user message starts, unless a tool has been called since."""
    turns = _turns(messages)
    if not turns or not is_user_input(turns[-1]):
        return None
    return implied_request([(turn["role"], [_uncached(block) for block in blocks(turn["content"])]) for turn in turns])


def user_text(messages: list[Json]) -> list[str]:
    """Return the text of the message that starts a request.

    An earlier message may be a summary, and text beside a tool result may come from the tool, so neither counts.
    """
    content = blocks(_turns(messages)[-1]["content"])
    if any(block["type"] == "tool_result" for block in content):
        return []
    return [block["text"] for block in content if block["type"] == "text"]


def _turns(messages: list[Json]) -> list[Json]:
    turns = [message for message in messages if message["role"] != "system"]
    if turns and turns[-1]["role"] == "assistant" and _is_text(turns[-1]):  # a prefill
        turns.pop()
    return turns


def _is_text(message: Json) -> bool:
    return all(block["type"] == "text" for block in blocks(message["content"]))


def _uncached(block: Json) -> Json:
    return {name: value for name, value in block.items() if name != "cache_control"}


def can_keep(reason: str | None, content: list[Json]) -> bool:
    """Whether a reply can join the history. One that is empty, refused or cut off in a call breaks later requests."""
    kinds = [block["type"] for block in content]
    if "tool_use" in kinds:
        return reason == "tool_use"
    if reason in ("end_turn", "stop_sequence", "pause_turn", "compaction"):
        return not {"thinking", "redacted_thinking"}.issuperset(kinds)
    return kinds[-1:] == ["text"] and reason not in ("refusal", "schema_enforcement_failed")


def sendable(block: Json) -> Json:
    """Drop arguments, such as `1e999`, that can be parsed but not sent back. The call itself is denied."""
    try:
        json.dumps(block.get("input"), allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        return block | {"input": {}}
    return block
