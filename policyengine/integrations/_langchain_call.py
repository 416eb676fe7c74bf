"""Translates one LangChain tool call to the engine's plain values, and its outcome back to messages."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeGuard

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage, convert_to_messages
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolInvocationError
from langgraph.types import Command

from policyengine import Outcome
from policyengine.integrations.adapter import error_result, filters_results, is_unchanged, without_images
from policyengine.session import Session

_UNREADABLE_UPDATE = "The call ran, but its result is withheld: a filtered tool's `Command` must update with a dict."
# The blocks of a message that `results` rules read, and those that hold no text.
_READ_OR_MEDIA = ("text", "image", "image_url", "audio")


class Call:
    """One tool call, translated between LangChain's messages and the engine's plain values."""

    def __init__(self, request: ToolCallRequest, session: Session) -> None:
        self.id = request.tool_call["id"]
        self.name = request.tool_call["name"]
        self.args = request.tool_call["args"]
        replies = (message for message in reversed(request.state["messages"]) if isinstance(message, AIMessage))
        turn = next((reply.id for reply in replies), None)
        self.ticket = f"{turn} {self.id}"  # some providers reuse call ids; stored approvals depend on this form
        self._request = request
        self._session = session
        self._returned: Any = None
        self._result: Any = None
        self._injected: list[str] = []

    @property
    def _is_filtered(self) -> bool:
        return filters_results(self._session.policy, self.name)

    def with_args(self, args: dict[str, Any]) -> ToolCallRequest:
        """Return the request with the arguments that the engine has checked and filled in."""
        self._injected = [value for name, value in args.items() if name not in self.args]
        return self._request.override(tool_call={**self._request.tool_call, "args": args})

    def result_of(self, returned: Any) -> Any:
        """Extract the result that rules see and the store keeps: the tool's message, even inside a `Command`."""
        self._returned = returned
        messages: list[Any] = []
        for item in returned if isinstance(returned, list) else [returned]:
            update = item.update if isinstance(item, Command) else {"messages": [item]}
            if isinstance(update, dict):
                messages += convert_to_messages(update.get("messages", []))
        message = next(filter(self._is_own, messages), None)
        if message is None:
            return None
        text = str(message.text)
        if message.status != "error":
            self._result = text or message.content
            if self._is_filtered:
                self._result = without_images(self._result, _is_image)
            return self._result
        for key in self._injected:  # LangChain's validation errors quote the arguments
            text = text.replace(key, "***")
        return error_result(text)

    def reply(self, outcome: Outcome) -> Any:
        """Return what LangChain expects for an outcome, or raise a failure that is safe to retry."""
        if isinstance(outcome.error, GraphBubbleUp):  # the tool's own interrupt, or a jump to a parent graph
            raise outcome.error
        if outcome.status == "ok":
            return self._filtered(self._returned, outcome) if self._is_filtered else self._returned
        if outcome.status == "failed" and isinstance(outcome.error, Exception):
            raise _retryable(outcome.error, outcome.text) from outcome.error
        status = "error" if outcome.is_error else "success"
        return ToolMessage(outcome.text, tool_call_id=self.id, name=self.name, status=status)

    def _is_own(self, message: Any) -> TypeGuard[ToolMessage]:
        return isinstance(message, ToolMessage) and message.tool_call_id == self.id

    def _filtered(self, returned: Any, outcome: Outcome) -> Any:
        """Put the filtered result in the tool's message. Any other message that the tool adds is left out."""
        if isinstance(returned, list):
            return [self._filtered(item, outcome) for item in returned]
        if not isinstance(returned, Command):
            return self._filtered_message(returned, outcome)
        if not isinstance(returned.update, dict | None):  # it may hold messages, which no rule has read
            return ToolMessage(_UNREADABLE_UPDATE, tool_call_id=self.id, name=self.name)
        if not returned.update or "messages" not in returned.update:
            return returned
        earlier = self._request.state["messages"]  # a handoff passes these on
        known = set(map(id, earlier))
        messages = [
            self._filtered_message(message, outcome) if self._is_own(message) else message
            for message in convert_to_messages(returned.update["messages"])
            if self._is_own(message) or id(message) in known or message in earlier
        ]
        return replace(returned, update=returned.update | {"messages": messages})

    def _filtered_message(self, message: ToolMessage, outcome: Outcome) -> ToolMessage:
        if not is_unchanged(outcome, self._result):
            return ToolMessage(outcome.text, tool_call_id=self.id, name=self.name)
        if isinstance(message.content, str) or not message.text:  # the rules have read all of it
            return message
        blocks = [block for block in message.content if isinstance(block, str) or block.get("type") in _READ_OR_MEDIA]
        return message.model_copy(update={"content": blocks})


def _is_image(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in ("image", "image_url")


def _retryable(error: Exception, text: str) -> Exception:
    """Copy a tool's exception, so that outer middleware can retry it and the model still reads only `text`.

    `ToolRetryMiddleware` matches the original class and attributes. If nothing handles the copy, the tool node turns it
    into an error message, as it does with any `ToolInvocationError`.
    """
    members = {"message": text, "__str__": lambda _: text, "__init__": Exception.__init__}
    try:
        copied: Exception = type(type(error).__name__, (type(error), ToolInvocationError), members)(text)
    except TypeError:  # a final class, or one with its own `__new__`
        copied = type(type(error).__name__, (ToolInvocationError,), members)(text)
    vars(copied).update(vars(error), message=text)
    if isinstance(error, OSError) and isinstance(copied, OSError):
        copied.errno = error.errno
    return copied
