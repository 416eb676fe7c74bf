"""Translates one LangChain tool call to the engine's plain values, and its outcome back to messages."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, TypeGuard

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolInvocationError, msg_content_output
from langgraph.types import Command

from policyengine import Outcome
from policyengine.integrations.adapter import Content, Part, error_result, filters_results, is_unchanged, text_block
from policyengine.session import Session

_UNREADABLE_UPDATE = "The call ran, but its result is withheld: a filtered tool's `Command` must update with a dict."
# Blocks that rules can read whole. Any other that is not text or an image counts as a file.
_DATA_BLOCKS = ("json", "search_result", "custom_tool_call_output")
# The keys that hold or locate an image, in LangChain's formats and the providers'.
_IMAGE_KEYS = ("type", "url", "base64", "file_id", "mime_type", "image_url", "source", "source_type", "data", "id")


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
        self._value: Any = None  # what a filtered tool returned, before LangChain made a message of it
        self._result: Any = None
        self._injected: list[str] = []

    @property
    def _is_filtered(self) -> bool:
        return filters_results(self._session.policy, self.name)

    def with_args(self, args: dict[str, Any]) -> ToolCallRequest:
        """Return the request with the arguments that the engine has checked and filled in."""
        self._injected = [value for name, value in args.items() if name not in self.args]
        request = self._request.override(tool_call={**self._request.tool_call, "args": args})
        if self._is_filtered and request.tool is not None:
            return replace(request, tool=_observed(request.tool, self._keep_value))
        return request

    def _keep_value(self, value: Any) -> None:
        self._value = value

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
            return self._for_rules(message) if self._is_filtered else text or message.content
        for key in self._injected:  # LangChain's validation errors quote the arguments
            text = text.replace(key, "***")
        return error_result(text)

    def _for_rules(self, message: ToolMessage) -> Any:
        """Prefer the tool's own value to LangChain's text for it, which may be a `repr` that rules cannot parse."""
        if _is_written_from(message.content, self._value):
            self._result = self._value
        elif isinstance(message.content, str):
            self._result = message.content
        else:
            self._result = Content(message.content, _as_part).for_rules()
        return self._result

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
        if isinstance(message.content, str):
            text = outcome.text  # a `repr` may show more than the rules read
            if is_unchanged(outcome, self._result):
                return message.model_copy(update={"content": text})
        else:
            content = Content(message.content, _as_part)
            if is_unchanged(outcome, content.for_rules()):
                return message.model_copy(update={"content": content.for_model(text_block)})
            text = content.filtered_text(outcome)
        return ToolMessage(text, tool_call_id=self.id, name=self.name)


def _observed(tool: BaseTool, observe: Callable[[Any], None]) -> BaseTool:
    """Copy a tool so that it reports its return value. Middleware and callbacks get only the message made from it.

    `_run` and `_arun` are the methods that LangChain has every tool implement. The copy calls the original's, so a
    tool keeps its state, and has their signatures, from which LangChain decides what to pass.
    """

    def report(response: Any) -> Any:
        has_artifact = tool.response_format == "content_and_artifact" and isinstance(response, tuple) and response
        observe(response[0] if has_artifact else response)
        return response

    @wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        return report(tool._run(*args, **kwargs))

    @wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        return report(await tool._arun(*args, **kwargs))

    return tool.model_copy(update={"_run": run, "_arun": arun})


def _is_written_from(content: str | list[Any], value: Any) -> bool:
    """Whether a message's content is LangChain's text for a structured value, which nothing has replaced since."""
    if isinstance(value, str | int | float | None):  # rules read these as text, as they do for any other tool
        return False
    return isinstance(content, str) and content == msg_content_output(value)


def _as_part(block: str | dict[str, Any]) -> Part:
    if isinstance(block, str):
        return Part("text", block)
    kind = block.get("type")
    if kind == "text" and isinstance(block.get("text"), str):
        return Part("text", block["text"])
    if kind in ("image", "image_url"):
        return Part("image", {key: value for key, value in block.items() if key in _IMAGE_KEYS})
    return Part("data", block) if kind in _DATA_BLOCKS else Part("file")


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
