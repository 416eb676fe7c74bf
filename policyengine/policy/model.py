"""A checked, compiled policy: what assembly and dispatch read.

Each rule is specialised to one tool, with `tool.*`, constants and variables already folded in. A program takes the
remaining names (`session`, `facts`, `args`, `state`, `now`, `call`, `result`, `approver`) as a mapping, and raises an
`Exception` where CEL has an error.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from policyengine.catalog import Tool

Program = Callable[[Mapping[str, Any]], Any]
Condition = Callable[[Mapping[str, Any]], bool]  # a value that is not a bool is an error
Template = Callable[[Mapping[str, Any]], str]


def always(names: Mapping[str, Any]) -> bool:
    """The condition of a rule that has none, or whose condition folds to true."""
    return True


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    name: str  # section.id
    id: str
    when: Condition


@dataclass(frozen=True, slots=True, kw_only=True)
class Defer(Rule):
    mode: Literal["always", "never", "auto"]
    priority: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Scope(Rule):
    granted: Condition | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Deny(Rule):
    message: Template | None
    observe: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Approve(Deny):
    by: Condition | None
    timeout: timedelta


@dataclass(frozen=True, slots=True, kw_only=True)
class Limit(Deny):
    max: Program
    amount: Program
    per: Program
    window: timedelta | None
    count: Literal["attempts", "effects"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Idempotency(Rule):
    key: Program
    ignore: frozenset[str]
    inject: str | None
    ttl: timedelta
    shared: bool
    retry: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Capture(Rule):
    """A `state` rule. A late expression reads `result` or `call.errored`, so it has no value before the call runs."""

    into: str
    key: Program | None
    value: Program
    at: Literal["success", "attempt"]
    late_when: bool
    late_key: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Audit(Rule):
    args: frozenset[str] | None  # None is '*'


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolRules:
    """Every rule that covers one tool, each section in order of id. Rules that fold to false are left out."""

    tool: Tool  # as the model sees it: without injected arguments
    is_valid: Callable[[Any], bool]  # this and the next are the tool's own, kept where a decision reads them fastest
    defaults: dict[str, Any]
    keeps_records: bool  # whether a dispatch section other than `scopes` and `deny` covers the tool
    injected: frozenset[str]
    reads: frozenset[str]  # what the dispatch sections read: roots and their first field, as `state`, `session.request`
    defer: tuple[Defer, ...]
    scopes: tuple[Scope, ...]
    idempotency: tuple[Idempotency, ...]
    deny: tuple[Deny, ...]
    limits: tuple[Limit, ...]
    approve: tuple[Approve, ...]
    state: tuple[Capture, ...]
    failures: tuple[Rule, ...]
    audit: tuple[Audit, ...]


@dataclass(frozen=True, slots=True)
class Fact:
    """A value that the host supplies. `problem` says why a value does not fit the fact's schema, or gives None."""

    problem: Callable[[Any], str | None]
    has_default: bool
    default: Any


@dataclass(frozen=True, slots=True)
class Budgets:
    """The first three are programs over `session` and `facts`."""

    schema_tokens: Program
    steps: Program | None
    search_results: Program
    bytes_per_token: float
