"""What the host gets back: a `Decision` before a call, an `Outcome` after."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from policyengine._results import text_of

Effect = Literal["allow", "deny", "approve", "duplicate"]
Status = Literal["ok", "failed", "denied", "pending", "duplicate", "unknown"]


class Decision(NamedTuple):
    """What would become of a call, and which rule says so."""

    effect: Effect
    rule: str | None = None
    message: str = ""


class Errored(Decision):
    """A denial by a rule that could not be evaluated."""


ALLOW = Decision("allow")


@dataclass(slots=True)
class Outcome:
    """What became of a call. `text` is for the model; the rest is for the host."""

    status: Status
    result: Any = None
    rule: str | None = None
    message: str = ""
    approval: str | None = None  # the id of the record that the call waits on, or used
    error: BaseException | None = None  # what the handler raised
    references: list[dict[str, Any]] | None = None  # from `tool_search` under native deferral: send these, not `text`
    recorded: bool = True  # False if the store failed after the handler ran; the engine keeps trying
    errored: bool = False  # True if the call was denied because `rule` could not be evaluated
    _json: Any = field(default=None, repr=False, compare=False)  # `result`, if it has been converted already

    @property
    def is_error(self) -> bool:
        return self.status not in ("ok", "duplicate")

    @property
    def text(self) -> str:
        head = f"Denied ({self.rule}): {self.message}" if self.status == "denied" and self.rule else self.message
        body = "" if self.result is None else text_of(self.result if self._json is None else self._json)
        return "\n".join(part for part in (head, body) if part.strip()) or "Done."  # providers refuse blank text
