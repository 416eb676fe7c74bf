"""Reads one streamed reply, and checks that it is complete."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

from anthropic import APIConnectionError

from policyengine.anthropic._types import Event, Json


async def read_stream(manager: Any, emit: Callable[[Event], Awaitable[None]], is_async: bool) -> Json:
    """Emit the events of `messages.stream(...)` and return its message. Raises `APIError` if it is incomplete.

    The SDK alone is not enough: it turns a stream that ends early into a message whose tool input looks valid.
    """
    progress = _Progress()
    async with AsyncExitStack() as stack:
        stream = await stack.enter_async_context(manager) if is_async else stack.enter_context(manager)
        while True:
            try:
                raw = await anext(stream, None) if is_async else next(stream, None)
            except ValueError as error:
                raise _broken(stream, "it holds invalid JSON") from error
            if raw is None:
                break
            if event := progress.track(raw):
                await emit(event)
        if not progress.finished:
            raise _broken(stream, "it ended early")
        message: Json = stream.current_message_snapshot.to_dict()
        if message.get("stop_reason") in ("tool_use", "pause_turn") and not progress.inputs_are_complete():
            raise _broken(stream, "a tool call is incomplete")
        return message


class _Progress:
    """How much of a reply has arrived."""

    def __init__(self) -> None:
        self.finished = False
        self._open_blocks: set[int] = set()
        self._inputs: dict[int, list[str]] = defaultdict(list)

    def track(self, raw: Any) -> Event | None:
        """Note one of the SDK's events, and return the host's event for it, if there is one."""
        match raw.type:
            case "text":
                return {"type": "text", "text": raw.text}
            case "thinking":
                return {"type": "thinking", "text": raw.thinking}
            case "content_block_start":
                self._open_blocks.add(raw.index)
                if raw.content_block.type == "tool_use":
                    return {"type": "tool_start", "id": raw.content_block.id, "name": raw.content_block.name}
            case "content_block_delta" if raw.delta.type == "input_json_delta":
                self._inputs[raw.index].append(raw.delta.partial_json)
            case "content_block_stop":
                self._open_blocks.discard(raw.index)
            case "message_stop":
                self.finished = True
        return None

    def inputs_are_complete(self) -> bool:
        try:
            for pieces in self._inputs.values():
                json.loads("".join(pieces) or "{}")
        except ValueError:
            return False
        return not self._open_blocks


def _broken(stream: Any, cause: str) -> APIConnectionError:
    message = f"The streamed reply was dropped because {cause}. None of its calls ran; send the request again."
    return APIConnectionError(message=message, request=stream.response.request)
