"""The audit log's events. The engine writes plain dicts, for speed; a test validates them against these models."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from policyengine import Effect, Status
from policyengine.settings.section import Section


class Logged(Section):
    """The fields of every event."""

    time: datetime
    policy: str
    """A hash of the policy's content. It is empty for an operator's command, which loads none."""
    worker: str | None = None
    """The id of the writer, which is new in each process. Release 0.1.0 wrote no `worker`, `seq` or `mac`."""
    seq: int | None = None
    """The line's number among this worker's, from 1."""
    mac: str | None = None
    """A hash of this line and the worker's previous `mac`, keyed by `audit_key` if that is set."""


class InSession(Logged):
    """The fields of an event within a session."""

    session: str
    user: str
    request: str


class OfCall(InSession):
    """The fields of an event about a call."""

    tool: str
    call: str
    """The same in every event about one call. A resumed call has a new one."""


class Filtered(OfCall):
    """The fields of an event about a call that has a result."""

    filtered: list[str] = []
    """The `results` rules that changed or withheld the result. In a decision, that is a duplicate's stored result."""
    would_filter: list[str] = []
    """The `results` rules with `observe: true` that would have done so."""


class PolicyLoaded(Logged):
    """The engine started, or loaded a new policy or catalog."""

    event: Literal["policy_loaded"]
    name: str
    tools: int
    """How many tools are usable."""
    quarantined: dict[str, str]
    """Each tool that is left out, and why."""
    history: bool = True
    """False if the store was empty, so that no earlier call can affect the decisions that follow."""


class Rejection(Section):
    """One error in a policy that was rejected."""

    file: str
    line: int
    column: int
    code: str
    message: str


class PolicyRejected(Logged):
    """A reload failed. `policy` is the hash of the one that stays in force."""

    event: Literal["policy_rejected"]
    name: str
    findings: list[Rejection]
    """The first 20 errors."""


class BlockChanged(Logged):
    """An operator added or removed a block. A filter that is absent matches every call."""

    event: Literal["block"]
    block: str
    status: Literal["added", "removed"]
    by: str
    tool: str | None = None
    user: str | None = None
    name: str | None = None
    """The name of the policy that it covers."""
    until: datetime | None = None
    reason: str | None = None


class UserErased(Logged):
    """An operator erased a user's data from the store."""

    event: Literal["user_erased"]
    user: str
    by: str
    name: str | None = None
    """The name of the policy, if it was not every policy."""
    sessions: int
    approvals: int
    keys: int


class ToolsAssembled(InSession):
    """A session's `tools[]` was assembled."""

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
    """How many tools are deferred until `tool_search` finds them."""
    digest: str
    """A hash of what is sent."""
    skipped: list[str] = []
    """The `defer` rules that could not be evaluated."""
    over_budget: bool = False
    session_created: datetime | None = None
    """When the session began, if this worker began it."""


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


class Decision(Filtered):
    """A call was checked against the policy. For an allowed call, this is written before the handler runs."""

    event: Literal["decision"]
    effect: Effect
    scopes: list[str]
    """The scopes that the host gave the session."""
    status: Status | None = None
    """What the caller was told, unless the call is allowed."""
    rule: str | None = None
    errored: bool = False
    """True if the call was denied because the rule, the store or the log failed, and not because a rule matched."""
    excepted: list[str] = []
    """The exceptions that switched off a matching rule."""
    facts: dict[str, Any] = {}
    """The facts that `audit` rules name, with secrets masked."""
    unset_facts: list[str] = []
    """The facts that `audit` rules name and that the host did not supply."""
    labels: list[str] = []
    """The `labels` rules that labelled the session."""
    approval: str | None = None
    """The id of the approval that the call waits on or uses."""
    remembered: dict[str, str] = {}
    """Each `approve` rule that a remembered answer satisfied, with that approval's id."""
    observed: list[Observed] = []
    args: dict[str, Any] = {}
    """The arguments that `audit` rules name, with secrets masked."""
    all_args: bool = False
    """Whether `args` is all that the model sent, unmasked."""


class Approval(OfCall):
    """An approval was requested, answered or withdrawn, or it expired."""

    event: Literal["approval"]
    approval: str
    status: Literal["pending", "delegated", "approved", "rejected", "withdrawn", "expired"]
    """`delegated` means that it was left to the host's own prompt, and that nobody has answered yet."""
    rule: str
    """The first rule that requires the approval."""
    by: str | None = None
    """Who answered."""
    rules: list[str] = []
    """The rules that the answer counts for."""
    remember: bool = False
    """Whether the approver let the answer cover the session's later calls with an equal key."""


class AnswerRefused(OfCall):
    """Someone tried to answer an approval, and the answer did not count."""

    event: Literal["answer_refused"]
    approval: str
    by: str
    approved: bool
    reason: Literal["not_eligible", "already_answered", "not_pending", "errored"]


class Outcome(Filtered):
    """A handler ended, or an operator resolved an unknown outcome."""

    event: Literal["outcome"]
    status: Literal["ok", "failed", "unknown"]
    rule: str | None = None
    error: str | None = None
    """The class of the exception that the handler raised."""
    duration_ms: float | None = None
    """How long the handler ran."""
    recorded: bool = True
    """False if the store could not be written yet."""
    failed_captures: list[str] = []
    """The `state` rules that could not be evaluated on the result."""
    sources: list[str] = []
    """The `sources` rules that recorded values."""
    failed_sources: list[str] = []
    """The `sources` rules that could not be evaluated on the result."""
    key: str | None = None
    """The idempotency key that an operator resolved."""
    resolved_by: str | None = None


Event = (
    PolicyLoaded
    | PolicyRejected
    | BlockChanged
    | UserErased
    | ToolsAssembled
    | ToolSearch
    | Decision
    | Approval
    | AnswerRefused
    | Outcome
)
