"""A recorded call, and the two kinds of line that hold them: a run in a trace, and an event in an audit log."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, model_validator

from policyengine._json import dumps
from policyengine.filtering.masking import MASK

ABSENT: Any = object()  # not in the record, where None would be a value

# The rules that deny a call by something outside the policy, and what replay would need to know of it.
_OUTSIDE_RULES = {"restrict": "restrict", "blocked": "the block"}

# `unknown` is what the engine itself reported. None is a record that does not say.
Ending = Literal["succeeded", "nothing happened", "failed by a rule", "unknown"] | None


@dataclass(frozen=True)
class Assumed:
    """The values to use where the record has none."""

    user: str | None = None
    scopes: Sequence[str] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    time: datetime | None = None


@dataclass(slots=True, kw_only=True)
class Recorded:
    """One recorded call."""

    file: str
    line: int
    number: int | None = None  # its position in a trace's line, from 1
    resets_history: bool = False  # earlier calls do not affect this one
    history_start: datetime | None = None  # where the record begins, if the engine was running before then
    session_predates_log: bool = False  # whether this session may have begun before `history_start`
    session: str
    request: str
    user: str | None
    scopes: Sequence[str]
    facts: Mapping[str, Any]
    unset_facts: Collection[str] | None  # those that the host is known not to have given; None is all the others
    user_says: Sequence[str] = ()  # the user's messages since the previous call
    has_user_text: bool = False  # whether the record has the user's messages at all
    time: datetime | None
    tool: str
    args: Any
    stopped_by: str | None = None  # a `restrict` block or an operator's block, which replay cannot reproduce
    ran: bool = True
    result: Any = ABSENT
    ending: Ending = None  # how the call ended, if its result is not recorded

    @property
    def place(self) -> str:
        """The call's position, as reports show it."""
        return f"{self.file}:{self.line}" + (f" call {self.number}" if self.number else "")


class _Line(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Step(_Line):
    """An item of a trace's `calls`: a call, a message from the user, or a message and then a call."""

    name: str | None = None
    user_says: str | None = None
    arguments: Any = None
    result: Any = None
    facts: dict[str, Any] | None = None
    time: AwareDatetime | None = None
    user_turn: str | None = None

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        if self.name is None and (self.user_says is None or self.arguments is not None):
            raise ValueError("a call needs `name`")
        return self


class Run(_Line):
    """A line of a trace: one conversation, with its own history."""

    calls: list[_Step]
    user_id: str | None = None
    scopes: list[str] | None = None
    facts: dict[str, Any] | None = None
    time: AwareDatetime | None = None

    def recorded(self, file: str, line: int, assumed: Assumed) -> Iterator[Recorded]:
        """Yield the conversation's calls."""
        time = self.time or assumed.time
        turn = "0"
        has_user_text = any(step.user_says is not None for step in self.calls)
        messages = []
        is_first = True
        for number, call in enumerate(self.calls, 1):
            time = call.time or time
            if call.user_says is not None:
                messages.append(call.user_says)
                turn = f"message-{number}"
            turn = call.user_turn or turn
            if call.name is None:
                continue
            yield Recorded(
                file=file,
                line=line,
                number=number,
                resets_history=is_first,
                session=f"line-{line}",
                request=turn,
                user=self.user_id or assumed.user,
                scopes=assumed.scopes if self.scopes is None else self.scopes,
                facts={**assumed.facts, **(self.facts or {}), **(call.facts or {})},
                unset_facts=None,
                user_says=messages,
                has_user_text=has_user_text,
                time=time,
                tool=call.name,
                args=ABSENT if call.arguments is None else call.arguments,
                result=call.result if "result" in call.model_fields_set else ABSENT,
            )
            messages = []
            is_first = False


class Loaded(_Line):
    """A `policy_loaded` event."""

    time: AwareDatetime
    policy: str
    name: str
    history: bool | None = None  # whether the store already held records; release 0.1.0 does not say


class Assembled(_Line):
    """A `tools_assembled` event."""

    time: AwareDatetime
    session: str
    session_created: AwareDatetime | None = None


class Decided(_Line):
    """A `decision` event."""

    time: AwareDatetime
    policy: str
    session: str
    user: str
    request: str
    call: str
    tool: str
    effect: Literal["allow", "deny", "approve", "duplicate"]
    rule: str | None = None
    scopes: list[str]
    approval: str | None = None
    args: dict[str, Any] | None = None
    all_args: bool = False
    facts: dict[str, Any] = {}
    unset_facts: list[str] = []

    def recorded(self, file: str, line: int, assumed: Assumed, ending: Ending) -> Recorded:
        """Return the call that this event decided."""
        facts = {name: value for name, value in assumed.facts.items() if name not in self.unset_facts}
        facts |= {name: value for name, value in self.facts.items() if MASK not in dumps(value)}
        return Recorded(
            file=file,
            line=line,
            session=self.session,
            request=self.request,
            user=self.user,
            scopes=self.scopes,
            facts=facts,
            unset_facts=self.unset_facts,
            time=self.time,
            tool=self.tool,
            args=self.args if self.all_args and self.args is not None else ABSENT,
            stopped_by=_OUTSIDE_RULES.get(self.rule or ""),
            ran=self.effect == "allow",
            ending=ending,
        )


class Ended(_Line):
    """An `outcome` event."""

    call: str
    status: str
    rule: str | None = None
    error: str | None = None
    resolved_by: str | None = None

    @property
    def ending(self) -> Ending:
        """How the call ended, or None if the event does not show that."""
        if self.resolved_by:  # the calls in between saw one ending and later ones another
            return None
        if self.status == "ok":
            return "succeeded"
        if self.status == "failed" and self.rule:
            return "failed by a rule"
        if self.status == "failed" and self.error == "ToolError":
            return "nothing happened"
        # Only its class name is logged, so another exception may or may not be a kind of ToolError.
        return None if self.status == "failed" and self.error else "unknown"


Event = Loaded | Assembled | Decided | Ended
