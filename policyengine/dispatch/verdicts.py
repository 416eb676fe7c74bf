"""What a step of dispatch returns when the call cannot go on to the next step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Literal

from msgspec import Struct

from policyengine.cel import CelError
from policyengine.dispatch.types import ALLOW, Decision, Effect, Status
from policyengine.errors import PolicyEngineError, StoreError
from policyengine.policy.model import Rule
from policyengine.store.approvals import ApprovalRecord, Terms
from policyengine.store.keys import NO_NOTES, ResultNotes

NOT_EVALUATED = "The rule could not be evaluated"


class Deny(Struct, frozen=True):
    """The call is refused."""

    rule: str
    message: str
    errored: bool = False  # the rule could not be evaluated, or the store or the log failed
    approval: str | None = None  # the id of the rejection that refuses it
    status: Literal["denied", "failed"] = "denied"
    decision: Decision | None = None  # its public form, if that was built beforehand

    effect: ClassVar[Effect] = "deny"

    @classmethod
    def constant(cls, rule: str, message: str) -> Deny:
        """Return a denial that is built once, when a tool's steps are compiled."""
        return cls(rule, message, decision=Decision("deny", rule, message))


class Duplicate(Struct, frozen=True):
    """An earlier call with the same idempotency key answers this one."""

    rule: str
    message: str
    status: Literal["duplicate", "unknown"]
    result: Any = None
    notes: ResultNotes = NO_NOTES

    effect: ClassVar[Effect] = "duplicate"


class NeedsApproval(Struct, frozen=True):
    """A person must approve the call first."""

    rule: str  # the first that nobody has approved yet
    message: str
    rules: list[str]
    timeout: int
    record: ApprovalRecord | None  # the pending record, if the question has been asked already
    outdated: list[str]  # records of this call that no longer ask what the policy asks
    terms: dict[str, Terms]  # for a new record, as are the next two
    remembered: list[str]
    roles_taken: dict[str, str]

    effect: ClassVar[Effect] = "approve"

    status: ClassVar[Status] = "pending"


class Wait(Struct, frozen=True):
    """Another call is in the way. This one starts again once it is `ready`, or is `pending` after `timeout` seconds."""

    rule: str
    message: str
    timeout: float
    ready: Callable[[], bool] | None  # None waits for the session lock
    effect: Effect = "deny"

    status: ClassVar[Status] = "pending"


Verdict = Deny | Duplicate | NeedsApproval | Wait


def as_decision(verdict: Verdict | None) -> Decision:
    """Return the public form of a verdict."""
    if verdict is None:
        return ALLOW
    if type(verdict) is Deny and verdict.decision is not None:
        return verdict.decision
    return Decision(verdict.effect, verdict.rule, verdict.message)


class RuleError(Exception):
    """An expression failed before the call ran. The engine fails closed, with `verdict`."""

    def __init__(self, rule: Rule, cause: Exception) -> None:
        reason = cause if isinstance(cause, CelError | PolicyEngineError) else f"{type(cause).__name__}: {cause}"
        self.verdict = Deny(rule.name, f"{NOT_EVALUATED}: {reason}"[:1000], errored=True)


# What can go wrong in dispatch itself. Python raises the last two for values such as an integer of 5,000 digits.
FAILURES = (RuleError, PolicyEngineError, ValueError, RecursionError)


def fail_closed(error: Exception, rule: str = "store") -> Deny:
    """Return the denial for one of the `FAILURES`."""
    if isinstance(error, RuleError):
        return error.verdict
    if isinstance(error, PolicyEngineError):
        return Deny(rule, f"The call was not run, because {error}.", errored=isinstance(error, StoreError))
    return Deny("schema", f"The arguments cannot be processed ({type(error).__name__}).")
