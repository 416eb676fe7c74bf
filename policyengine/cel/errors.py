"""Errors in an expression: at load time (`Diagnostic`) and at run time (`CelError`)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from policyengine._text import suggest

Severity = Literal["error", "warning"]

# Every diagnostic code. A record or schema with a noun of its own adds `unknown-{noun}`.
CODES = frozenset(
    {
        "cel-syntax",
        "too-complex",
        "unknown-name",
        "hidden-name",
        "unknown-argument",
        "unknown-field",
        "unknown-function",
        "wrong-type",
        "not-boolean",
        "never-equal",
        "not-in-enum",
        "empty-list",
        "bad-regex",
        "bad-duration",
        "bad-timestamp",
        "always-fails",
        "unguarded-optional",
        "unguarded-null",
        "has-nullable",
        "suspect-text",
        "unsafe-prefix",
    }
)


class Diagnostic(Struct, frozen=True):
    """One mistake. `start` and `end` are offsets into the text that was parsed with this `origin`."""

    origin: Any
    start: int
    end: int
    code: str
    message: str
    hint: str = ""
    severity: Severity = "error"


class CelError(Exception):
    """Evaluating an expression failed. The message names the cause."""


class CostError(CelError):
    """An evaluation exceeded its cost limit. No operator absorbs this."""


class CelSyntaxError(CelError):
    """The text is not an expression, or exceeds a size limit."""

    def __init__(self, problem: Diagnostic) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        text = f"{self.problem.message} (at character {self.problem.start + 1})"
        return f"{text}; {self.problem.hint}" if self.problem.hint else text


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Suggest a name with a strict cutoff, since a suggestion can decide that a name is a mistake."""
    return suggest(word, choices, cutoff=0.7)
