"""One call on its way through dispatch. It is also the mapping in which its rules look names up."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from policyengine._json import digest_plain, plain
from policyengine.cel import CelError
from policyengine.dispatch import leases
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.executor import SYNC, SyncExecutor
from policyengine.dispatch.facts import FactContext, Fields
from policyengine.dispatch.state import State
from policyengine.dispatch.types import Decision, Errored, Status
from policyengine.errors import PolicyEngineError
from policyengine.policy.model import Rule, ToolRules
from policyengine.policy.sections import Approve, Observable
from policyengine.store import approvals, sessions

if TYPE_CHECKING:
    from policyengine.dispatch.idempotency import Claim
    from policyengine.dispatch.limits import Charge

R = TypeVar("R", bound=Rule)
Restriction = tuple[tuple[str, ...], ...]  # lists of names, globs and categories; a tool must be in every one

# Each `restrict` block in force in this task, with the key of its session.
RESTRICTED: ContextVar[tuple[tuple[str, tuple[str, ...]], ...]] = ContextVar("restricted", default=())


class RuleError(Exception):
    """An expression failed before the call ran, which denies the call."""

    def __init__(self, rule: Rule, cause: Exception) -> None:
        reason = cause if isinstance(cause, CelError | PolicyEngineError) else f"{type(cause).__name__}: {cause}"
        self.decision = Errored("deny", rule.name, f"The rule could not be evaluated: {reason}"[:1000])


class Call(dict[str, Any]):
    """What every call reads is in a slot. The rest has class defaults, so a call pays only for its own sections."""

    __slots__ = (
        "__dict__",
        "arguments",
        "caller",
        "is_new",
        "name",
        "policy",
        "refusal",
        "restriction",
        "resumes",
        "rules",
        "sent",
    )

    rules: ToolRules

    # Kept when the call starts again after a wait.
    id = ""  # empty under `decide`, which takes no lock and writes nothing
    io: SyncExecutor = SYNC
    handler: Callable[..., Any] | None = None
    request: str | None = None  # read from the store when first needed
    seq: int | None = None
    ticket: str | None = None  # the host's name for this one call, by which a repeat finds its approval
    turn: str | None = None  # the session lock, while held

    # Found anew on each attempt.
    ignored: frozenset[str] = frozenset()
    _digest: tuple[frozenset[str], str] | None = None
    claim: Claim | None = None
    charges: Sequence[Charge] = ()
    asks: Sequence[Approve] = ()
    approval: approvals.Row | None = None
    outdated: tuple[str, ...] = ()  # records of this call that no longer ask what the policy asks
    state: State | None = None
    observed: tuple[dict[str, str], ...] = ()
    logged: frozenset[str] | None = frozenset()  # the arguments that the log may hold; None is all
    committed = False  # set before the commit is tried, since a failed one may have gone through

    # What a decision other than `allow` means for the caller.
    status: Status = "denied"
    result: Any = None
    ready: Callable[[], bool] | None = None  # says whether the thing that the call waits for is over
    patience = 0.0

    def __init__(self, caller: Caller, name: str, arguments: Any, restriction: Restriction) -> None:
        self.caller = caller
        self.name = name
        self.arguments = arguments
        self.restriction = restriction
        self.policy = caller.runtime.policy
        self.sent: dict[str, Any] | None = None  # the checked copy of the arguments
        self.refusal: Decision | None = None  # the session's own, made before dispatch
        self.is_new = False  # true once the records have been looked at and none answers the call
        self.resumes: approvals.Row | None = None  # the approval that the call goes on from

    def again(self) -> Call:
        """A fresh attempt, under the newest policy, with the arguments that were copied at first."""
        call = Call(self.caller, self.name, self.arguments if self.sent is None else self.sent, self.restriction)
        for name in ("id", "io", "handler", "request", "seq", "resumes", "ticket", "turn"):
            setattr(call, name, getattr(self, name))
        return call

    def go_on_from(self, record: approvals.Row) -> None:
        """Put the call back under the request in which it was paused."""
        self.resumes, self.request, self.seq = record, record.body["request"], record.body["seq"]
        self.pop("session", None)
        self.pop("call", None)

    def __missing__(self, name: str) -> Any:
        value = self[name] = _NAMES[name](self)
        return value

    def current_request(self) -> str:
        """Also confirms that the session is this user's, so everything that uses its records starts here."""
        if self.request is None or not self.caller.verified:
            current = self.caller.refresh()
            self.request = self.request or current
        return self.request

    def digest(self) -> str:
        """Hashed once, since a key, its record and an approval all need it."""
        if self._digest is None or self._digest[0] != self.ignored:
            kept = {name: value for name, value in self["args"].items() if name not in self.ignored}
            self._digest = self.ignored, digest_plain(kept)
        return self._digest[1]

    def value(self, rule: Rule, program: Callable[[Mapping[str, Any]], Any]) -> Any:
        try:
            return program(self)
        except Exception as error:
            raise RuleError(rule, error) from error

    def matching(self, rules: Sequence[R]) -> list[R]:
        return [rule for rule in rules if self.value(rule, rule.when)]

    def explain(self, rule: Observable, otherwise: str) -> str:
        """The rule's message. One that cannot be rendered must not hide the verdict."""
        try:
            return rule.message(self) if rule.message else otherwise
        except Exception:
            return otherwise

    def observe(self, rule: Rule, effect: str) -> None:
        note = {"rule": rule.name, "effect": effect}
        if note not in self.observed:
            self.observed += (note,)

    def wait_for(self, ready: Callable[[], bool], patience: float) -> None:
        self.status, self.ready, self.patience = "pending", ready, patience

    def fields(self) -> dict[str, Any]:
        """What every audit event about this call says."""
        caller = self.caller
        request = self.request or caller.names["request"]
        return {"session": caller.id, "user": caller.user, "request": request, "tool": self.name, "call": self.id}


def _session(call: Call) -> Mapping[str, Any]:
    if call.request is None and "session.request" not in call.rules.reads and "session.*" not in call.rules.reads:
        return call.caller.names
    return {**call.caller.names, "request": call.current_request()}


def _facts(call: Call) -> Mapping[str, Any]:
    return call.caller.facts(call.policy, partial(_invoke_fact, call))


def _invoke_fact(call: Call, function: Callable[[FactContext], Any]) -> Any:
    tool = call.rules.tool
    about = Fields(name=tool.name, server=tool.server, description=tool.description, annotations=tool.annotations)
    # The function gets a copy of the arguments, so it cannot change what later rules see or what runs.
    context = FactContext(about, plain(call["args"]), Fields(call["session"]), call["state"])
    with leases.lent(call):
        return call.io.resolve(function(context))


def _state(call: Call) -> State:
    call.state = State(call)
    return call.state


def _about(call: Call) -> dict[str, Any]:
    """CEL's `call`. The count of calls and the hash of the arguments both cost, so each is made only if read."""
    reads, about = call.rules.reads, dict[str, Any]()
    if "call.digest" in reads or "call.*" in reads:
        about["digest"] = call.digest()
    if "call.seq" in reads or "call.*" in reads:
        about["seq"] = call.seq or sessions.calls_made(call.caller.runtime.store, call.caller.key) + 1
    return about


_NAMES: dict[str, Callable[[Call], Any]] = {
    "session": _session,
    "facts": _facts,
    "state": _state,
    "now": lambda call: call.caller.runtime.clock(),
    "call": _about,
}
