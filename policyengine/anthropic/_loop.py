"""The agent loop. One coroutine serves both clients: with a sync client it never suspends."""

from __future__ import annotations

import asyncio
import copy
import inspect
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from anthropic import APIError, _constants
from anthropic.resources import AsyncMessages

from policyengine.anthropic import _history
from policyengine.anthropic._cache import with_breakpoints
from policyengine.anthropic._limits import RequestLimits
from policyengine.anthropic._results import awaited_approval, paused_result, result_content, tool_result
from policyengine.anthropic._stream import read_stream
from policyengine.anthropic._tools import check_tools, combine_tools
from policyengine.anthropic._types import Event, Json, Listener, Run, Status
from policyengine.tracing import tool_call

if TYPE_CHECKING:
    from policyengine import Outcome
    from policyengine.session import Deferral, Session

# The SDK refuses a larger `max_tokens` without streaming, and has a lower limit for a few older models.
MAX_UNSTREAMED = 21_333
_MAX_UNSTREAMED_BY_MODEL = getattr(_constants, "MODEL_NONSTREAMING_TOKENS", {})
# Every model accepts the first. The second is tried when a reply is cut off.
DEFAULT_MAX_TOKENS = (8192, MAX_UNSTREAMED)

_INTERRUPTED = "The run was interrupted. This call may or may not have taken effect: tell the user."


class Loop:
    """One call of `run_agent` or `arun_agent`."""

    def __init__(
        self,
        client: Any,
        session: Session,
        history: _history.History,
        options: Json,
        deferral: Deferral | None,
        cache: bool,
        listener: Listener | None,
        is_async: bool,
    ) -> None:
        if isinstance(client.messages, AsyncMessages) != is_async:
            raise TypeError("`run_agent` takes a sync client, and `arun_agent` an async one")
        if not is_async and inspect.iscoroutinefunction(listener):
            raise TypeError("`run_agent` cannot await `on_event`: pass a plain function, or use `arun_agent`")
        self._api = client.beta.messages if "betas" in options else client.messages
        self._session = session
        self._deferral = deferral
        self._cache = cache
        self._listener = listener
        self._is_async = is_async
        self._always_stream = bool(options.pop("stream", False)) or listener is not None
        self._given_tools = list(options.pop("tools", None) or ())
        check_tools(self._given_tools, session.policy.tools)
        max_tokens = options.pop("max_tokens", None)
        self._max_tokens = (max_tokens,) if max_tokens else DEFAULT_MAX_TOKENS
        if options.get("system"):
            options["system"] = _history.json_copy(options["system"])
        self._options = options
        self._messages = _history.load(history)
        self._limits = RequestLimits(self._messages)
        self._has_dispatched = False
        self._run = Run(status="stopped", messages=self._messages, text="", approvals=[], stop_reason=None, usage={})
        if isinstance(history, Mapping):
            self._restore(history)

    def _restore(self, earlier: Mapping[str, Any]) -> None:
        if earlier.get("status") == "done" and not _history.is_user_input(_history.last_turn(self._messages)):
            self._run.update(status="done", text=earlier.get("text", ""))
        container = earlier.get("container")
        if container and not _has_expired(container):
            self._run["container"] = dict(container)
            if not _container_options(self._options).get("id"):
                self._use_container(container["id"])

    async def run(self) -> Run:
        """Run to the end or the next pause. An exception carries the run so far as `error.run`."""
        try:
            if self._run.status != "done":
                self._run["status"] = await self._take_turns()
        except BaseException as error:
            if not (self._has_dispatched and isinstance(error, APIError)):
                with suppress(AttributeError):  # a frozen exception
                    error.run = self._run  # type: ignore[attr-defined]
                raise
            # Raising would invite a retry from the old messages, which lack what the tools have just done.
            self._run.update(stop_reason="api_error", error=f"{type(error).__name__}: {error}")
        return self._run

    async def _take_turns(self) -> Status:
        session = self._session
        steps = session.steps - _history.steps_taken(self._messages)
        if request := _history.new_request(self._messages):
            text = _history.user_text(self._messages)
            await self._do(session.imply_request, session.aimply_request, request.id, window=request.window, text=text)
        await self._resume_calls()
        while True:
            await self._do(self._limits.fit, partial(asyncio.to_thread, self._limits.fit))
            if self._run.approvals:
                return "paused"
            if steps <= 0:
                return "out_of_steps"
            steps -= 1
            reason, content = await self._ask_model()
            uses = _history.tool_uses(content)
            if reason == "tool_use" and uses:
                await self._make_calls(content, uses)
                continue
            if _history.can_keep(reason, content):
                self._add_reply(content)
            else:
                await self._emit({"type": "discard", "reason": reason})
            if reason not in ("pause_turn", "compaction"):
                return "done" if reason in ("end_turn", "stop_sequence") and not uses else "stopped"

    async def _ask_model(self) -> tuple[str | None, list[Json]]:
        """Get the model's next reply, and return its stop reason and content."""
        governed = await self._do(self._session.tools, self._session.atools, "anthropic", self._deferral)
        request = {**self._options, "messages": self._messages}
        if tools := combine_tools(governed, self._given_tools):
            request["tools"] = tools
        self._limits.check(request)
        if self._cache:
            request = with_breakpoints(request)
        for attempt, max_tokens in enumerate(self._max_tokens):
            if attempt:
                await self._emit({"type": "discard", "reason": "max_tokens"})
            response = await self._send(request | {"max_tokens": max_tokens})
            self._add_usage(response.get("usage") or {})
            reason = response.get("stop_reason")
            if reason != "max_tokens":
                break
        if container := response.get("container"):
            expires_at = container.get("expires_at")
            self._run["container"] = {"id": container["id"], "expires_at": str(expires_at) if expires_at else None}
            self._use_container(container["id"])
        text = "".join(block["text"] for block in response["content"] if block["type"] == "text")
        self._run.update(text=text, stop_reason=reason, stop_details=response.get("stop_details"))
        # The API can return a blank text block, but refuses one in a request.
        return reason, [block for block in response["content"] if block["type"] != "text" or block["text"].strip()]

    async def _send(self, request: Json) -> Json:
        max_unstreamed = _MAX_UNSTREAMED_BY_MODEL.get(request["model"], MAX_UNSTREAMED)
        if not self._always_stream and request["max_tokens"] <= max_unstreamed:
            message = await self._do(self._api.create, self._api.create, **request)
            return dict(message.to_dict())
        try:
            return await read_stream(self._api.stream(**request), self._emit, self._is_async)
        except APIError:
            await self._emit({"type": "discard", "reason": "api_error"})
            raise

    async def _make_calls(self, content: list[Json], uses: list[Json]) -> None:
        """Dispatch a reply's calls. Results are matched by position, since some providers reuse call ids."""
        for use in uses:  # before the reply is stored, so that a listener that raises leaves no call in doubt
            arguments = copy.deepcopy(_history.sendable(use)["input"])
            await self._emit({"type": "tool_call", "id": use["id"], "name": use["name"], "input": arguments})
        self._add_reply(content)
        results = [tool_result(use["id"], _INTERRUPTED, True) for use in uses]
        self._messages.append({"role": "user", "content": results})
        calls = [(use["name"], use["input"], use["id"]) for use in uses]
        outcomes = await self._do(self._session.call_all, self._session.acall_all, calls)
        results[:] = [self._result(use["id"], outcome) for use, outcome in zip(uses, outcomes, strict=True)]
        for use, outcome in zip(uses, outcomes, strict=True):
            await self._emit_result(use["id"], use["name"], outcome)

    async def _resume_calls(self) -> None:
        """Resume the calls that wait in the last turn. If the user has written since, the model decides again."""
        turn = _history.last_turn(self._messages)
        if _history.is_user_input(turn):
            return
        for index, block in enumerate(_history.blocks(turn["content"])):
            if approval := awaited_approval(block):
                call_id = block["tool_use_id"]
                with tool_call(call_id):
                    outcome = await self._do(self._session.resume, self._session.aresume, approval)
                turn["content"][index] = self._result(call_id, outcome)
                await self._emit_result(call_id, _history.tool_name(self._messages, call_id), outcome)

    def _result(self, call_id: str, outcome: Outcome) -> Json:
        self._has_dispatched = True
        if outcome.status == "pending" and outcome.approval:
            if outcome.approval not in self._run.approvals:
                self._run["approvals"].append(outcome.approval)
            return paused_result(call_id, outcome.approval, outcome.text)
        return tool_result(call_id, result_content(outcome), outcome.is_error)

    def _add_reply(self, content: list[Json]) -> None:
        self._messages.append({"role": "assistant", "content": [_history.sendable(block) for block in content]})

    def _add_usage(self, usage: Json) -> None:
        total = self._run["usage"]
        for name, count in usage.items():
            if isinstance(count, int):
                total[name] = total.get(name, 0) + count

    def _use_container(self, container_id: str) -> None:
        """Send later requests to this code execution container, with any skills that the host has named."""
        given = self._options.get("container")
        self._options["container"] = {**given, "id": container_id} if isinstance(given, Mapping) else container_id

    async def _emit_result(self, call_id: str, name: str, outcome: Outcome) -> None:
        if self._listener is None:  # `outcome.text` serializes the result
            return
        await self._emit(
            {
                "type": "tool_result",
                "id": call_id,
                "name": name,
                "status": outcome.status,
                "text": outcome.text,
                "approval": outcome.approval,
            }
        )

    async def _emit(self, event: Event) -> None:
        if self._listener is None:
            return
        returned = self._listener(event)
        if self._is_async and inspect.isawaitable(returned):
            await returned

    async def _do(self, sync_form: Any, async_form: Any, /, *args: Any, **keywords: Any) -> Any:
        return await async_form(*args, **keywords) if self._is_async else sync_form(*args, **keywords)


def _container_options(options: Json) -> Mapping[str, Any]:
    container = options.get("container")
    return container if isinstance(container, Mapping) else {"id": container}


def _has_expired(container: Mapping[str, Any]) -> bool:
    expires_at = container.get("expires_at")
    return expires_at is not None and datetime.fromisoformat(expires_at).astimezone(UTC) <= datetime.now(UTC)
