"""An agent loop on the Anthropic SDK, in which every tool call goes through a session.

The loop keeps nothing but its messages, and they are a valid request at every moment. So a run can stop anywhere, be
stored as JSON, and go on in another process.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from anthropic import APIError, BaseModel
from anthropic.resources import AsyncMessages

from policyengine._results import is_mcp, jsonable
from policyengine._sync import run_sync

if TYPE_CHECKING:
    from policyengine import Outcome
    from policyengine.session import Deferral, Session

__all__ = ["Run", "arun_agent", "run_agent"]

Json = dict[str, Any]
Status = Literal["done", "paused", "out_of_steps", "stopped"]
History = str | Iterable[Any] | Mapping[str, Any]

# Model turns for one user message, where the policy sets no `steps`. Sized for a long task; then it is `out_of_steps`.
DEFAULT_STEPS = 50
# Tried in turn when a reply is cut off: what every model takes, then the most that the SDK sends without streaming.
MAX_TOKENS = (8192, 21_333)

# The API's own limits. An image outside them is described instead of sent.
MAX_BREAKPOINTS = 4
MAX_IMAGE = 5 * 2**20
IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")

# A paused call's result names its approval in the text, since the API refuses a field of our own.
_WAITING = re.compile(r"\[awaiting approval (\w+)\] ")
_INTERRUPTED = "The run was interrupted. This call may or may not have taken effect: tell the user."


class Run(Json):
    """How a run ended. It is a plain dict, so `json.dumps` takes it; pass it, or its `messages`, back to go on."""

    @property
    def status(self) -> Status:
        status: Status = self["status"]
        return status

    @property
    def messages(self) -> list[Json]:
        messages: list[Json] = self["messages"]
        return messages

    @property
    def text(self) -> str:
        """What the model said last."""
        return str(self["text"])

    @property
    def approvals(self) -> list[str]:
        """The ids of the records that a paused run waits on."""
        return list(self["approvals"])


def run_agent(
    client: Any,
    session: Session,
    messages: History,
    *,
    model: str,
    deferral: Deferral | None = None,
    cache: bool = True,
    **create_kwargs: Any,
) -> Run:
    """Let the model work until it is done, a call waits for approval, or the policy's `steps` are used.

    `messages` is a prompt, a history or an earlier run, and is left unchanged. Other keywords go to `messages.create`.
    """
    return run_sync(_Loop(client, session, messages, deferral, cache, {"model": model, **create_kwargs}, False).run())


async def arun_agent(
    client: Any,
    session: Session,
    messages: History,
    *,
    model: str,
    deferral: Deferral | None = None,
    cache: bool = True,
    **create_kwargs: Any,
) -> Run:
    """`run_agent`, for an async client."""
    return await _Loop(client, session, messages, deferral, cache, {"model": model, **create_kwargs}, True).run()


class _Loop:
    def __init__(
        self,
        client: Any,
        session: Session,
        history: History,
        deferral: Deferral | None,
        cache: bool,
        options: Json,
        awaits: bool,
    ) -> None:
        if isinstance(client.messages, AsyncMessages) != awaits:
            raise TypeError("`run_agent` takes a sync client, and `arun_agent` an async one")
        if options.get("stream"):
            raise ValueError("the agent loop does not stream: leave `stream` out")
        self.session, self.deferral, self.cache, self.awaits = session, deferral, cache, awaits
        self.api = client.beta.messages if "betas" in options else client.messages
        self.server_tools = _server_tools(list(options.pop("tools", None) or ()))
        self.limits = [limit] if (limit := options.pop("max_tokens", None)) else MAX_TOKENS
        self.options = options | {"system": _plain(options["system"])} if options.get("system") else options
        self.messages = _history(history)
        self.report = Run(status="stopped", messages=self.messages, text="", approvals=[], stop_reason=None, usage={})
        self.ran_tools = False
        if isinstance(history, Mapping) and history.get("status") == "done" and not _is_users_words(self.messages[-1]):
            self.report.update(status="done", text=history.get("text", ""))  # there is nothing to go on with

    async def run(self) -> Run:
        try:
            if self.report.status != "done":
                self.report["status"] = await self._turns()
        except BaseException as error:
            if not (self.ran_tools and isinstance(error, APIError)):
                with suppress(AttributeError):  # a frozen exception
                    error.run = self.report  # type: ignore[attr-defined]
                raise
            # Raising would invite a retry from the old messages, which lack what the tools have just done.
            self.report.update(stop_reason="api_error", error=f"{type(error).__name__}: {error}")
        return self.report

    async def _turns(self) -> Status:
        steps = (self.session.steps or DEFAULT_STEPS) - _turns_taken(self.messages)
        await self._resume()
        while not self.report.approvals:
            if (steps := steps - 1) < 0:
                return "out_of_steps"
            reason, content = await self._ask()
            uses = [block for block in content if block["type"] == "tool_use"]
            if _belongs_in_history(reason, content):
                self.messages.append({"role": "assistant", "content": [_sendable(block) for block in content]})
            if reason == "tool_use" and uses:
                await self._call(uses)
            elif reason not in ("pause_turn", "compaction"):
                return "done" if reason in ("end_turn", "stop_sequence") and not uses else "stopped"
        return "paused"

    async def _ask(self) -> tuple[str | None, list[Json]]:
        tools = await self._do(self.session.tools, self.session.atools, "anthropic", self.deferral) + self.server_tools
        request = {**self.options, "messages": self.messages, **({"tools": tools} if tools else {})}
        request = _with_breakpoints(request) if self.cache else request
        for limit in self.limits:
            response = (await self._do(self.api.create, self.api.create, **request, max_tokens=limit)).to_dict()
            _add_usage(self.report["usage"], response.get("usage") or {})
            if (reason := response.get("stop_reason")) != "max_tokens":
                break
        # The API can return a blank text block, but refuses one in a request.
        content = [block for block in response["content"] if block["type"] != "text" or block["text"].strip()]
        text = "".join(block["text"] for block in response["content"] if block["type"] == "text")
        self.report.update(text=text, stop_reason=reason, stop_details=response.get("stop_details"))
        return reason, content

    async def _call(self, uses: list[Json]) -> None:
        """Results are matched to calls by position, since some providers reuse ids."""
        results = [_result(use["id"], _INTERRUPTED, True) for use in uses]
        self.messages.append({"role": "user", "content": results})
        calls = [(use["name"], use["input"]) for use in uses]
        outcomes = await self._do(self.session.call_all, self.session.acall_all, calls)
        results[:] = [self._answer(use["id"], outcome) for use, outcome in zip(uses, outcomes, strict=True)]

    async def _resume(self) -> None:
        """Go on with the calls that wait in the last message. If the user has spoken since, the model decides anew."""
        results = self.messages[-1]["content"]
        for index, block in enumerate(results if _only_results(self.messages[-1]) else ()):
            text = block.get("content")
            if block.get("is_error") and isinstance(text, str) and (waiting := _WAITING.match(text)):
                outcome = await self._do(self.session.resume, self.session.aresume, waiting[1])
                results[index] = self._answer(block["tool_use_id"], outcome)

    def _answer(self, id: str, outcome: Outcome) -> Json:
        self.ran_tools = True
        if outcome.status == "pending" and outcome.approval:
            self.report["approvals"] = list(dict.fromkeys([*self.report.approvals, outcome.approval]))
            return _result(id, f"[awaiting approval {outcome.approval}] {outcome.text}", True)
        return _result(id, outcome.references or _content(outcome), outcome.is_error)

    async def _do(self, blocking: Any, awaiting: Any, /, *args: Any, **keywords: Any) -> Any:
        return await awaiting(*args, **keywords) if self.awaits else blocking(*args, **keywords)


def _history(given: History) -> list[Json]:
    if isinstance(given, str):
        given = [{"role": "user", "content": given}]
    messages: list[Any] = _plain(given.get("messages") if isinstance(given, Mapping) else list(given))
    if not messages or not all(isinstance(it, dict) and it.keys() >= {"role", "content"} for it in messages):
        raise ValueError("`messages` must be a prompt, an earlier run, or a list of dicts with `role` and `content`")
    if any(block["type"] == "tool_use" for block in _blocks(messages[-1]["content"])):
        raise ValueError("the last message has tool calls that may have run already: add their results, or remove it")
    return messages


def _plain(value: Any) -> Any:
    """A JSON copy. Hosts often keep the SDK's own block objects in their history."""
    return json.loads(json.dumps(value, default=_as_dict))


def _as_dict(block: Any) -> Json:
    if not isinstance(block, BaseModel):
        raise ValueError(f"a run is kept as JSON, and a {type(block).__name__} is not: use dicts, lists and text")
    return block.to_dict(mode="json")


def _server_tools(tools: list[Json]) -> list[Json]:
    if any("input_schema" in tool for tool in tools):
        raise ValueError("`tools` is for the API's own, such as web search: give yours to `Engine.load`")
    return tools


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def _only_results(message: Json) -> bool:
    return all(block["type"] == "tool_result" for block in _blocks(message["content"]))


def _is_users_words(message: Json) -> bool:
    return message["role"] == "user" and not _only_results(message)


def _turns_taken(messages: list[Json]) -> int:
    """Counted from the user's last words, so that a pause does not renew the budget."""
    turns = 0
    for message in reversed(messages):
        if _is_users_words(message):
            break
        turns += message["role"] == "assistant"
    return turns


def _belongs_in_history(reason: str | None, content: list[Json]) -> bool:
    """A turn that is empty, withdrawn or cut off in a call would make every later request invalid."""
    kinds = [block["type"] for block in content]
    if "tool_use" in kinds:
        return reason == "tool_use"
    if reason in ("end_turn", "stop_sequence", "pause_turn", "compaction"):
        return not {"thinking", "redacted_thinking"}.issuperset(kinds)
    return kinds[-1:] == ["text"] and reason not in ("refusal", "schema_enforcement_failed")


def _sendable(block: Json) -> Json:
    """Arguments such as `1e999` can be read but not written. The call is denied, and the history must outlive it."""
    try:
        json.dumps(block.get("input"), allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        return block | {"input": {}}
    return block


def _add_usage(total: dict[str, int], usage: Json) -> None:
    total.update({name: total.get(name, 0) + count for name, count in usage.items() if isinstance(count, int)})


def _result(id: str, content: str | list[Json], is_error: bool) -> Json:
    return {"type": "tool_result", "tool_use_id": id, "content": content, **({"is_error": True} if is_error else {})}


def _content(outcome: Outcome) -> str | list[Json]:
    """The outcome's text, and the images of an MCP result. The API takes nothing but text with an error."""
    text = outcome.text
    if outcome.is_error or not is_mcp(result := jsonable(outcome.result)):
        return text
    images = [_image(block) for block in result["content"] if block["type"] == "image"]
    return [*_blocks(text), *images] if images else text


def _image(block: Json) -> Json:
    data, kind = block.get("data"), block.get("mimeType")
    if kind in IMAGE_TYPES and isinstance(data, str) and 0 < len(data) <= MAX_IMAGE:
        return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
    return {"type": "text", "text": "An image is left out: only JPEG, PNG, GIF and WebP up to 5 MB can be shown."}


def _with_breakpoints(request: Json) -> Json:
    """A copy with as many cache breakpoints as the host's own leave room for."""
    tools, system = [dict(tool) for tool in request.get("tools", ())], _copies(request.get("system") or ())
    messages = [{**message, "content": _copies(message["content"])} for message in request["messages"]]
    marked = request | {"messages": messages} | {k: v for k, v in (("tools", tools), ("system", system)) if v}
    # The request's own `cache_control` is the automatic breakpoint, which falls on the last block.
    prefix = [*tools, *system, *_in_order(messages), marked]
    ends = [message["content"][-1] for message in messages if message["role"] == "user" and message["content"]]
    loaded = [tool for tool in tools if not tool.get("defer_loading")]
    # By worth: this turn; what all conversations share; the last turn, as the API looks back only 20 blocks for it.
    wanted = [*([] if request.get("cache_control") else ends[-1:]), *system[-1:], *ends[-2:-1], *loaded[-1:]]
    room = max(0, MAX_BREAKPOINTS - sum(bool(block.get("cache_control")) for block in prefix))
    chosen = [id(block) for block in wanted if not block.get("cache_control")][:room]
    mark = {"type": "ephemeral"}
    for block in reversed(prefix):  # longer lifetimes must come first, so each takes that of the next
        if id(block) in chosen:
            block["cache_control"] = mark
        mark = block.get("cache_control") or mark
    return marked


def _copies(content: Any) -> list[Json]:
    return [dict(block) for block in _blocks(content)]


def _in_order(messages: list[Json]) -> Iterator[Json]:
    for message in messages:
        for block in message["content"]:
            if block["type"] == "tool_result":
                yield from _blocks(block.get("content"))
            yield block
