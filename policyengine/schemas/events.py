"""The audit log's events. The engine writes plain dicts, for speed; a test holds those to these models."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from policyengine import Effect, Status
from policyengine.settings.section import Section


class Logged(Section):
    time: datetime
    policy: str
    """A hash of the policy's content."""


class InSession(Logged):
    session: str
    user: str
    request: str


class OfCall(InSession):
    tool: str
    call: str
    """The same in every event about one call. A resumed call has a new one."""


class PolicyLoaded(Logged):
    """The engine started, or took a new policy or catalog."""

    event: Literal["policy_loaded"]
    name: str
    tools: int
    """How many tools are usable."""
    quarantined: dict[str, str]
    """Each tool that is left out, and why."""
    history: bool = True
    """False if the store was empty, so that no earlier call can affect the decisions that follow."""


class ToolsAssembled(InSession):
    """A session's `tools[]` was made."""

    event: Literal["tools_assembled"]
    format: str
    deferral: str
    budget: int
    tokens: int
    """The estimated cost of everything resident."""
    loaded: list[str]
    costs: list[int]
    """The tokens of each tool in `loaded`."""
    deferred: int
    """How many tools wait behind `tool_search`."""
    digest: str
    """A hash of what is sent."""
    skipped: list[str] = []
    """The `defer` rules that could not be evaluated."""
    over_budget: bool = False


class ToolSearch(InSession):
    """The model, or the host, searched for tools."""

    event: Literal["tool_search"]
    hits: list[str]
    costs: list[int]
    """The tokens of each tool in `hits`."""
    query: str | None = None
    """Only where an `audit` rule names it."""


class Observed(Section):
    """What a rule with `observe: true` would have done."""

    rule: str
    effect: Literal["deny", "approve"]


class Decision(OfCall):
    """A call was judged. For an allowed call, this is written before the handler runs."""

    event: Literal["decision"]
    effect: Effect
    scopes: list[str]
    """Those that the host gave the session."""
    status: Status | None = None
    """What the caller was told, unless the call is allowed."""
    rule: str | None = None
    approval: str | None = None
    """The id of the approval that the call waits on or uses."""
    observed: list[Observed] = []
    args: dict[str, Any] = {}
    """The arguments that `audit` rules name, with secrets masked."""
    all_args: bool = False
    """Whether `args` is all that the model sent, unmasked."""


class Approval(OfCall):
    """A question was asked, answered or withdrawn."""

    event: Literal["approval"]
    approval: str
    status: Literal["pending", "approved", "rejected", "withdrawn"]
    rule: str
    """The first rule that asks."""
    by: str | None = None
    """Who answered."""
    rules: list[str] = []
    """The rules that the answer counts for."""


class Outcome(OfCall):
    """A handler ended, or an operator resolved an unknown outcome."""

    event: Literal["outcome"]
    status: Literal["ok", "failed", "unknown"]
    rule: str | None = None
    error: str | None = None
    """The class of the exception that the handler raised."""
    recorded: bool = True
    """False if the store could not be written yet."""
    failed_captures: list[str] = []
    """The `state` rules that could not be evaluated on the result."""
    key: str | None = None
    """The idempotency key that an operator resolved."""
    resolved_by: str | None = None


Event = PolicyLoaded | ToolsAssembled | ToolSearch | Decision | Approval | Outcome
