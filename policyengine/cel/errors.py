"""Errors in an expression: at load time (`Diagnostic`) and at run time (`CelError`)."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from policyengine._text import suggest

Severity = Literal["error", "warning"]

# A record or schema with a noun of its own adds `unknown-{noun}`.
CODES = {
    "cel-syntax": "The text is not a CEL expression.",
    "too-complex": "The expression is too long or too deep, or its variables expand too far.",
    "unknown-name": "No name, constant or variable is called this.",
    "hidden-name": "The name exists, but not in this place.",
    "unknown-argument": "The tool does not declare this argument.",
    "unknown-field": "The object does not declare this field.",
    "unknown-function": "No function is called this.",
    "wrong-type": "An operator, function or setting does not take a value of this type.",
    "not-boolean": "A condition is not true or false.",
    "never-equal": "The two sides can never be equal.",
    "not-in-enum": "The value is not one that the schema allows.",
    "empty-list": "Nothing is in an empty list.",
    "bad-regex": "The pattern is not valid RE2.",
    "bad-duration": "The text is not a duration.",
    "bad-timestamp": "The text is not an RFC 3339 time, or not a time zone.",
    "always-fails": "This part is an error whatever the call.",
    "unguarded-optional": "An optional value is read without `has()`.",
    "unguarded-null": "A value that may be null is used without a test for null.",
    "has-nullable": "An argument that may be null is tested only with `has()`, which is true for null.",
    "suspect-text": "Text is taken literally, but looks like a pattern, a placeholder or a path with an escape.",
    "unsafe-prefix": "`startsWith` is used on a path, command or URL.",
}


@dataclass(frozen=True)
class Diagnostic:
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
