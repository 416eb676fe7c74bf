"""Every exception that the package raises on purpose.

PolicyEngineError
├── PolicyError      a policy, catalog or setting is wrong; holds every `Finding`
├── SessionError     a session cannot be opened or its `tools[]` cannot be built
├── ApprovalError    an answer or a resolution was refused
└── StoreError       the store or the audit log cannot be used just now
ToolError            raised by a handler: the call failed and nothing happened
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal
from unicodedata import category, east_asian_width

from policyengine._text import printable

# Characters shown on each side of a mistake, to fit a terminal. The rest of a longer line is cut.
_CONTEXT = 70


@dataclass(frozen=True, order=True)
class Finding:
    """One mistake, with its place and its fix. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    severity: Literal["error", "warning"]
    code: str
    message: str
    hint: str = ""
    excerpt: str = ""
    length: int = 1
    subject: str = ""  # for `unknown-tool`: the name that was not found

    def __str__(self) -> str:
        head = _visible(f"{self.file}:{self.line}:{self.column} {self.severity}[{self.code}]: {self.message}")
        hint = _visible(self.hint)
        if not self.excerpt:
            return f"{head}\n      {hint}" if hint else head
        start = self.column - 1
        before, rest = self.excerpt[:start], self.excerpt[start:]
        before = _visible(before if len(before) <= _CONTEXT else "..." + before[-_CONTEXT // 2 :])
        rest = rest if len(rest) <= _CONTEXT else rest[:_CONTEXT] + "..."
        marker = " " * _width(before) + "^" * max(1, _width(_visible(rest[: self.length])))
        gutter = " " * max(5, len(str(self.line)))
        gap = " " if len(marker) + len(hint) < _CONTEXT + 40 else f"\n{gutter} = "
        return f"{head}\n{self.line:5} | {before}{_visible(rest)}\n{gutter} | {marker}{gap * bool(hint)}{hint}"


def _visible(text: str) -> str:
    """Policies and catalogs are quoted to a terminal, so controls are spelled out."""
    return printable(text.replace("\t", "    "))


def _width(text: str) -> int:
    return sum(2 if east_asian_width(char) in "WF" else 1 for char in text if category(char) not in ("Mn", "Me"))


class PolicyEngineError(Exception):
    """The base of the engine's own errors. The message names the cause and what to do next."""


class PolicyError(PolicyEngineError):
    """A policy, catalog or setting cannot be used."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class SessionError(PolicyEngineError):
    """The session belongs to another user, or no valid `tools[]` can be built for it."""


class ApprovalError(PolicyEngineError):
    """The record is unknown, expired or already settled, or this person may not answer it."""


class StoreError(PolicyEngineError):
    """The store or the audit log is down, locked, full, or newer than this release."""


class ToolError(Exception):
    """Raise this from a handler to say that the call failed and had no effect. The model reads the message."""
