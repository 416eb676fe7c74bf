"""Agent hooks for the OpenAI Agents SDK that start requests and enforce `budgets.steps`."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from agents import AgentHooks, MaxTurnsExceeded, RunContextWrapper

from policyengine._request_ids import implied_request
from policyengine.integrations.adapter import as_json, steps_exceeded, steps_taken, text_parts
from policyengine.session import Session


class TurnHooks(AgentHooks[Any]):
    """Runs before each model turn, and passes every event on to the agent's own hooks.

    The agents of a team share `steps_by_run`, so a handoff neither resets the count nor starts a request.
    """

    def __init__(self, session: Session, own: AgentHooks[Any] | None, steps_by_run: dict[int, int]) -> None:
        self._session = session
        self._own = own or AgentHooks()
        self._steps_by_run = steps_by_run
        for name in dir(AgentHooks):
            if name.startswith("on_") and name != "on_llm_start":
                setattr(self, name, getattr(self._own, name))

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Any, system_prompt: str | None, input_items: list[Any]
    ) -> None:
        run = id(context)  # the context lasts for one run, and is not hashable
        if run not in self._steps_by_run:
            steps = await self._begin(context, input_items)
            self._steps_by_run[run] = steps
            weakref.finalize(context, self._steps_by_run.pop, run, None)
        if message := steps_exceeded(self._session, self._steps_by_run[run]):
            raise MaxTurnsExceeded(message)
        self._steps_by_run[run] += 1
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def _begin(self, context: RunContextWrapper[Any], input_items: list[Any]) -> int:
        """Start a request if the run begins with a user message. Returns the steps that a resumed run has taken."""
        items = as_json(input_items)
        conversation = [(role, item) for item in items if (role := _role(item)) not in ("system", "developer")]
        roles = [role for role, _ in conversation]
        if roles[-1:] == ["user"]:
            request = implied_request(conversation)
            text = text_parts(conversation[-1][1].get("content"), "input_text")
            await self._session.aimply_request(request.id, window=request.window, text=text)
        if "user" not in roles:  # the provider holds the history
            return context.usage.requests
        return steps_taken([role for role, _ in groupby(roles)])  # one turn can be several items in a row


def _role(item: Mapping[str, Any]) -> str:
    if "role" in item:
        return str(item["role"])
    return "tool" if str(item.get("type")).endswith("call_output") else "assistant"
