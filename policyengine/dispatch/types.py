"""What the host gets back: a `Decision` before a call, and an `Outcome` after it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NoReturn

from policyengine._results import Result

Effect = Literal["allow", "deny", "approve", "duplicate"]
Status = Literal["ok", "failed", "denied", "pending", "duplicate", "unknown"]


class Decision(NamedTuple):
    """What would happen to a call, and which rule decides it."""

    effect: Effect
    rule: str | None = None
    message: str = ""

    def __bool__(self) -> NoReturn:
        raise TypeError('A Decision is neither true nor false. Test its effect: `decision.effect == "allow"`.')


ALLOW = Decision("allow")


@dataclass(slots=True)
class Outcome:
    """What happened to a call. `text` is for the model; the rest is for the host."""

    status: Status | Literal["started"]
    result: Any = None
    rule: str | None = None
    message: str = ""
    approval: str | None = None  # the id of the approval that the call waits for, or used
    error: BaseException | None = None  # what the handler raised
    references: list[dict[str, Any]] | None = None  # from `tool_search` under native deferral: send these, not `text`
    recorded: bool = True  # False if the store failed after the handler ran; the engine keeps trying
    errored: bool = False  # True for a denial by an error: in a rule, the store or the audit log
    call: str | None = None  # from `begin`: the id to give `finish`
    tool: str | None = None  # from `begin`: the tool to run, with `tool_call` unwrapped and a wire alias replaced
    args: dict[str, Any] | None = None  # from `begin`: the arguments to run the tool with
    _converted: Result | None = field(default=None, repr=False, compare=False)

    @property
    def is_error(self) -> bool:
        """Whether to flag `text` as an error for the model."""
        return self.status not in ("ok", "duplicate", "started")

    @property
    def data(self) -> Any:
        """The result as plain JSON data."""
        return self._result().data

    @property
    def text(self) -> str:
        """What the model should read. It is never blank, since providers refuse blank text."""
        head = f"Denied ({self.rule}): {self.message}" if self.status == "denied" and self.rule else self.message
        body = "" if self.result is None else self._result().text
        return "\n".join(part for part in (head, body) if part.strip()) or "Done."

    def _result(self) -> Result:
        if self._converted is None or self._converted.value is not self.result:
            self._converted = Result(self.result)
        return self._converted
