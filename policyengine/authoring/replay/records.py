"""A recorded call, and the two kinds of line that hold them: a run in a trace, and an event in an audit log."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

ABSENT: Any = object()  # not in the record, where None would be a value

# `unknown` is what the engine itself reported. None is a record that does not say.
Ending = Literal["succeeded", "nothing happened", "unknown"] | None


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
    has_all_facts: bool  # so a fact that is not here takes its default
    time: datetime | None
    tool: str
    args: Any
    restricted: bool = False  # by a `restrict` block, whose list is never logged
    ran: bool = True
    result: Any = ABSENT
    ending: Ending = None  # how the call ended, if its result is not recorded

    @property
    def place(self) -> str:
        """The call's position, as reports show it."""
        return f"{self.file}:{self.line}" + (f" call {self.number}" if self.number else "")


class _Line(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Traced(_Line):
    name: str
    arguments: Any = None
    result: Any = None
    facts: dict[str, Any] | None = None
    time: AwareDatetime | None = None
    user_turn: str | None = None


class Run(_Line):
    """A line of a trace: one conversation, with its own history."""

    calls: list[_Traced]
    user_id: str | None = None
    scopes: list[str] | None = None
    facts: dict[str, Any] | None = None
    time: AwareDatetime | None = None

    def recorded(self, file: str, line: int, assumed: Assumed) -> Iterator[Recorded]:
        """Yield the conversation's calls."""
        time = self.time or assumed.time
        turn = "0"
        for number, call in enumerate(self.calls, 1):
            time = call.time or time
            turn = call.user_turn or turn
            yield Recorded(
                file=file,
                line=line,
                number=number,
                resets_history=number == 1,
                session=f"line-{line}",
                request=turn,
                user=self.user_id or assumed.user,
                scopes=assumed.scopes if self.scopes is None else self.scopes,
                facts={**assumed.facts, **(self.facts or {}), **(call.facts or {})},
                has_all_facts=True,
                time=time,
                tool=call.name,
                args=ABSENT if call.arguments is None else call.arguments,
                result=call.result if "result" in call.model_fields_set else ABSENT,
            )


class Loaded(_Line):
    """A `policy_loaded` event."""

    time: AwareDatetime
    policy: str
    name: str


class Assembled(_Line):
    """A `tools_assembled` event. It precedes a session's first call, so it marks the session's start."""

    time: AwareDatetime
    session: str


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

    def recorded(self, file: str, line: int, assumed: Assumed, ending: Ending) -> Recorded:
        """Return the call that this event decided."""
        return Recorded(
            file=file,
            line=line,
            session=self.session,
            request=self.request,
            user=self.user,
            scopes=self.scopes,
            facts=assumed.facts,
            has_all_facts=False,
            time=self.time,
            tool=self.tool,
            args=self.args if self.all_args and self.args is not None else ABSENT,
            restricted=self.rule == "restrict",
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
        if self.status == "failed" and (self.rule or self.error == "ToolError"):
            return "nothing happened"
        # Only its class name is logged, so another exception may or may not be a kind of ToolError.
        return None if self.status == "failed" and self.error else "unknown"


Event = Loaded | Assembled | Decided | Ended
