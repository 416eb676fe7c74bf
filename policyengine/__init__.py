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
    from policyengine.assembly import Plan
    from policyengine.catalog import Tool
    from policyengine.dispatch.approval_types import Answer, Approval, ApprovalPage, Eligibility, Requirement
    from policyengine.dispatch.explain import Explanation, RuleVerdict
    from policyengine.dispatch.facts import FactContext
    from policyengine.dispatch.keys import Keys, UnknownCall
    from policyengine.dispatch.queue import Approvals
    from policyengine.dispatch.types import Decision, Effect, Outcome, Status
    from policyengine.engine import Engine
    from policyengine.fleet.blocks import Block, Blocks
    from policyengine.fleet.erasure import Erased
    from policyengine.fleet.status import FleetStatus, Worker
    from policyengine.policy import Policy
    from policyengine.session import Session
    from policyengine.settings import Settings

__all__ = [
    "Answer",
    "Approval",
    "ApprovalError",
    "ApprovalPage",
    "Approvals",
    "Block",
    "Blocks",
    "Decision",
    "Effect",
    "Eligibility",
    "Engine",
    "Erased",
    "Explanation",
    "FactContext",
    "Finding",
    "FleetStatus",
    "Keys",
    "Outcome",
    "Plan",
    "Policy",
    "PolicyEngineError",
    "PolicyError",
    "Requirement",
    "RuleVerdict",
    "Session",
    "SessionError",
    "Settings",
    "Status",
    "StoreError",
    "Tool",
    "ToolError",
    "UnknownCall",
    "Worker",
]

# Imported on first use, so that `lint` does not pay for the runtime.
_HOMES = {
    "Answer": "dispatch.approval_types",
    "Approval": "dispatch.approval_types",
    "ApprovalPage": "dispatch.approval_types",
    "Approvals": "dispatch.queue",
    "Decision": "dispatch.types",
    "Effect": "dispatch.types",
    "Eligibility": "dispatch.approval_types",
    "Engine": "engine",
    "Explanation": "dispatch.explain",
    "FactContext": "dispatch.facts",
    "Block": "fleet.blocks",
    "Blocks": "fleet.blocks",
    "Erased": "fleet.erasure",
    "FleetStatus": "fleet.status",
    "Worker": "fleet.status",
    "Keys": "dispatch.keys",
    "Outcome": "dispatch.types",
    "Plan": "assembly",
    "Policy": "policy",
    "Requirement": "dispatch.approval_types",
    "Session": "session",
    "Settings": "settings",
    "Status": "dispatch.types",
    "Tool": "catalog",
    "UnknownCall": "dispatch.keys",
    "RuleVerdict": "dispatch.explain",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'policyengine' has no attribute {name!r}")
        return getattr(import_module(f"policyengine.{_HOMES[name]}"), name)
