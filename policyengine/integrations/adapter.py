"""What the framework adapters share. Each one shows the model the session's tools, and sends calls through it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from policyengine import Outcome
from policyengine.assembly import BUILT_IN
from policyengine.session import Session


class Shown(NamedTuple):
    """A tool as the model is to see it."""

    schema: dict[str, Any]  # without injected arguments
    deferred: bool


class Offered:
    """A session's `tools[]`, looked up by the names that a framework knows."""

    def __init__(self, session: Session, tools: list[dict[str, Any]]) -> None:
        self._policy = session.policy
        theirs = (tool for tool in tools if tool["name"] not in BUILT_IN)
        self._sent = {tool["name"]: Shown(tool["input_schema"], "defer_loading" in tool) for tool in theirs}

    def get(self, name: str) -> Shown | None:
        """None for a tool that the model is not to see."""
        if tool := self._policy.tools.get(name):
            return self._sent.get(tool.wire_name)
        why = self._policy.quarantined.get(name, "it is not in the catalog: add it to `tools=` of `Engine.load`")
        warnings.warn(f"policyengine hides the agent's tool {name!r}, because {why}", stacklevel=1)
        return self._sent.get(name) if name in self._policy.quarantined else None


def waits(outcome: Outcome) -> bool:
    return outcome.status == "pending" and outcome.approval is not None


def question(outcome: Outcome, tool: str, args: Mapping[str, Any]) -> dict[str, Any]:
    """What a paused framework hands its host. `approval` is the id that `engine.approvals` takes."""
    return {"approval": outcome.approval, "tool": tool, "args": dict(args), "rule": outcome.rule}
