"""A policy engine for the tool use of LLM agents: what the model sees, and what may run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from policyengine.errors import (
    ApprovalError,
    Finding,
    PolicyEngineError,
    PolicyError,
    SessionError,
    StoreError,
    ToolError,
)

if TYPE_CHECKING:
    from policyengine.dispatch.facts import FactContext
    from policyengine.dispatch.outcome import Decision, Outcome
    from policyengine.dispatch.queue import Answer, Approval
    from policyengine.engine import Engine
    from policyengine.session import Session
    from policyengine.settings import Settings

__all__ = [
    "Answer",
    "Approval",
    "ApprovalError",
    "Decision",
    "Engine",
    "FactContext",
    "Finding",
    "Outcome",
    "PolicyEngineError",
    "PolicyError",
    "Session",
    "SessionError",
    "Settings",
    "StoreError",
    "ToolError",
]

# Imported on first use, so that `lint` does not pay for the runtime.
_HOMES = {
    "Answer": "dispatch.queue",
    "Approval": "dispatch.queue",
    "Decision": "dispatch.outcome",
    "Engine": "engine",
    "FactContext": "dispatch.facts",
    "Outcome": "dispatch.outcome",
    "Session": "session",
    "Settings": "settings",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'policyengine' has no attribute {name!r}")
        return getattr(import_module(f"policyengine.{_HOMES[name]}"), name)
