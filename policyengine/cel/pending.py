"""The problems found in one check, until the expression around them shows which ones stand.

A read of an optional field is noted where it happens, with the guard that would excuse it. `&&`, `||` and `?:` then
strike out what their other operands guard, so the order of operands does not matter, and a variable is checked once
however it is guarded where it is used.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from policyengine.cel.errors import Diagnostic, Severity
from policyengine.cel.tree import NOTHING, Guard, Node

# A problem's origin, start and topic: the same for every tool that an expression is checked against.
Site = tuple[Any, int, str]

_TOOL_INDEPENDENT = {"unknown-name", "hidden-name", "unknown-function", "bad-regex", "bad-duration", "bad-timestamp"}


@dataclass(frozen=True, slots=True)
class PendingDiagnostic:
    problem: Diagnostic
    unless: frozenset[Guard] = NOTHING  # any one of these excuses it
    site: Site | None = None
    doubt: bool = False  # a mistake only if no tool passes at `site`


# A bare site says that this tool passed there.
Pending = list[PendingDiagnostic | Site]


def problem_at(node: Node, code: str, message: str, hint: str = "", severity: Severity = "error") -> Diagnostic:
    return Diagnostic(node.origin, node.start, node.end, code, message, hint, severity)


def problem_at_name(node: Node, code: str, message: str, hint: str = "", severity: Severity = "error") -> Diagnostic:
    """Points at the field, function or operator alone."""
    if node.kind not in ("select", "has", "call"):
        return problem_at(node, code, message, hint, severity)
    return Diagnostic(node.origin, node.at, node.at + len(node.value.lstrip(".")), code, message, hint, severity)


def excused(notes: Pending, guards: Collection[Guard], reached: bool = True) -> Pending:
    """The notes of a branch that is evaluated only when `guards` hold."""
    if guards:
        notes = [note for note in notes if not isinstance(note, PendingDiagnostic) or note.unless.isdisjoint(guards)]
    return notes if reached else _unreached(notes)


def _unreached(notes: Pending) -> Pending:
    """What is left of a branch that this tool never takes: what is wrong for any tool, and fields that none has."""
    kept: Pending = []
    for note in notes:
        if not isinstance(note, PendingDiagnostic):
            if note[2] == "field":
                kept.append(note)
        elif note.problem.code in _TOOL_INDEPENDENT:
            kept.append(note)
        elif note.site and note.site[2] == "field":
            kept.append(replace(note, doubt=True))
    return kept


def out_of_scope(notes: Pending, variables: Collection[int]) -> Pending:
    """Outside a comprehension, nothing can guard its variables."""
    return [
        replace(note, unless=frozenset(guard for guard in note.unless if guard[1][0] not in variables))
        if isinstance(note, PendingDiagnostic) and note.unless
        else note
        for note in notes
    ]


def standing(notes: Pending) -> list[Diagnostic]:
    """One problem for each place and code, less the doubts that some tool cleared."""
    found = [note for note in notes if isinstance(note, PendingDiagnostic)]
    passed = set(notes) if any(note.doubt for note in found) else set()
    problems: dict[Any, Diagnostic] = {}
    for note in sorted(found, key=lambda note: (note.problem.severity, note.doubt)):
        if not (note.doubt and note.site in passed):
            problem = note.problem
            problems.setdefault((problem.origin, problem.start, problem.end, problem.code), problem)
    return sorted(problems.values(), key=lambda problem: problem.start)
