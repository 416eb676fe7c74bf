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

    def __str__(self) -> str:
        head = f"{self.file}:{self.line}:{self.column} {self.severity}[{self.code}]: {self.message}"
        if not self.excerpt:
            return f"{head}\n      {self.hint}" if self.hint else head
        marker = " " * (self.column - 1) + "^" * self.length
        return f"{head}\n{self.line:5} | {self.excerpt}\n      | {marker} {self.hint}".rstrip()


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
