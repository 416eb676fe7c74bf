"""What the loop gives the host: events during a run, and a `Run` at its end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypedDict

Json = dict[str, Any]
Status = Literal["done", "paused", "out_of_steps", "stopped"]


class TextEvent(TypedDict):
    """The next piece of the model's reply or of its thinking."""

    type: Literal["text", "thinking"]
    text: str


class ToolStartEvent(TypedDict):
    """The model has begun to write a tool call."""

    type: Literal["tool_start"]
    id: str
    name: str


class ToolCallEvent(TypedDict):
    """A complete tool call is about to go to the policy."""

    type: Literal["tool_call"]
    id: str
    name: str
    input: Any


class ToolResultEvent(TypedDict):
    """The outcome of a tool call."""

    type: Literal["tool_result"]
    id: str
    name: str
    status: str
    text: str
    approval: str | None


class DiscardEvent(TypedDict):
    """The reply that was being streamed is left out of the conversation, and none of its calls ran."""

    type: Literal["discard"]
    reason: str | None


Event = TextEvent | ToolStartEvent | ToolCallEvent | ToolResultEvent | DiscardEvent
Listener = Callable[[Event], Any]


class Run(Json):
    """The result of a run. It is a dict that `json.dumps` accepts; pass it, or its `messages`, back to resume."""

    @property
    def status(self) -> Status:
        """Why the run ended."""
        status: Status = self["status"]
        return status

    @property
    def messages(self) -> list[Json]:
        """The whole conversation."""
        messages: list[Json] = self["messages"]
        return messages

    @property
    def text(self) -> str:
        """The text of the model's last reply."""
        return str(self["text"])

    @property
    def approvals(self) -> list[str]:
        """The ids of the approvals that a paused run waits for."""
        return list(self["approvals"])
