"""Diagnostics that are held until the surrounding expression shows whether they apply.

A read of an optional field is recorded where it happens, with the guard that would make it safe. `&&`, `||` and `?:`
then drop what their other operands guard. So the order of operands does not matter, and a variable is checked once,
however it is guarded where it is used.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from policyengine.cel.errors import Diagnostic
from policyengine.cel.tree import NOTHING, Guard

# A diagnostic's origin, start and topic: the same for every tool that an expression is checked against.
Site = tuple[Any, int, str]

_TOOL_INDEPENDENT = {"unknown-name", "hidden-name", "unknown-function", "bad-regex", "bad-duration", "bad-timestamp"}


class PendingDiagnostic(Struct, frozen=True):
    """A diagnostic, and what would withdraw it."""

    diagnostic: Diagnostic
    unless: frozenset[Guard] = NOTHING  # any one of these guards withdraws it
    site: Site | None = None
    tentative: bool = False  # withdrawn if the check at `site` succeeds for any tool


# A bare site records that the check there succeeded for this tool.
Pending = list[PendingDiagnostic | Site]


def drop_guarded(pending: Pending, guards: Collection[Guard], reached: bool = True) -> Pending:
    """Return what remains for a branch that is evaluated only when `guards` hold."""
    if guards:
        pending = [each for each in pending if isinstance(each, tuple) or each.unless.isdisjoint(guards)]
    return pending if reached else _in_dead_branch(pending)


def _in_dead_branch(pending: Pending) -> Pending:
    """For a branch that this tool never takes, keep what is wrong for every tool, and fields that no tool has."""
    kept: Pending = []
    for each in pending:
        if isinstance(each, tuple):
            if each[2] == "field":
                kept.append(each)
        elif each.diagnostic.code in _TOOL_INDEPENDENT and each.diagnostic.severity == "error":
            kept.append(each)
        elif each.site and each.site[2] == "field":
            kept.append(replace(each, tentative=True))
    return kept


def leave_scope(pending: Pending, variables: Collection[int]) -> Pending:
    """Remove the guards on a comprehension's variables, which nothing outside it can test."""
    return [
        replace(each, unless=frozenset(guard for guard in each.unless if guard[1][0] not in variables))
        if isinstance(each, PendingDiagnostic) and each.unless
        else each
        for each in pending
    ]


def with_code(pending: Pending, code: str) -> list[PendingDiagnostic]:
    """Return the pending diagnostics that have this code."""
    return [each for each in pending if isinstance(each, PendingDiagnostic) and each.diagnostic.code == code]


def resolve(pending: Pending) -> list[Diagnostic]:
    """Return one diagnostic for each place and code, without the tentative ones that some tool withdrew."""
    found = [each for each in pending if isinstance(each, PendingDiagnostic)]
    if not found:
        return []
    succeeded = set(pending) if any(each.tentative for each in found) else set()
    diagnostics: dict[Any, Diagnostic] = {}
    for each in sorted(found, key=lambda each: (each.diagnostic.severity, each.tentative)):
        diagnostic = each.diagnostic
        place = diagnostic.origin, diagnostic.start, diagnostic.end
        if each.tentative and each.site in succeeded:
            continue
        if diagnostic.code == "suspect-text" and (place, "bad-regex") in diagnostics:
            continue  # the error says the same, more exactly
        diagnostics.setdefault((place, diagnostic.code), diagnostic)
    return sorted(diagnostics.values(), key=lambda diagnostic: diagnostic.start)
