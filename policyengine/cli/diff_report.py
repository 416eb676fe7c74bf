"""Formats the verdicts of `policyengine diff` as text, Markdown or JSON."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from textwrap import wrap

from policyengine._text import listing, printable
from policyengine.authoring.diff import ASSUMPTIONS, ToolDiff

_WORST_FIRST = ("looser", "unknown", "not_compared", "proved", "unchanged")


def as_text(verdicts: list[ToolDiff]) -> str:
    """Return each failure, the tools that are proved, a count, and what a proof assumes."""
    lines = [line for failure in _failures(verdicts) for line in failure]
    if proved := [verdict.name for verdict in verdicts if verdict.verdict == "proved"]:
        lines.append(f"proved: {listing(proved)}")
    return _joined([*lines, _summary(verdicts), *wrap(ASSUMPTIONS, 120)])


def as_markdown(verdicts: list[ToolDiff]) -> str:
    """Return a comment for a pull request.

    Text from policies and catalogs stays inside code blocks, so it cannot mention anyone or embed anything.
    """
    failures = _failures(verdicts)
    heading = "### This change may permit more than before" if failures else "### This change permits nothing new"
    blocks = [line for failure in failures for line in _code_block(failure)]
    return _joined([heading, "", f"Tools: {_summary(verdicts)}.", "", *blocks, f"<sub>{ASSUMPTIONS}</sub>"])


def as_json(verdicts: list[ToolDiff]) -> str:
    """Return a JSON object with each tool's verdict, and what a proof assumes."""
    return json.dumps({"tools": [verdict.to_json() for verdict in verdicts], "assumes": ASSUMPTIONS}, indent=2)


FORMATS: dict[str, Callable[[list[ToolDiff]], str]] = {"text": as_text, "markdown": as_markdown, "json": as_json}


def error_as_markdown(message: str) -> str:
    """Return a comment that says why the policies could not be compared."""
    return _joined(["### This change could not be compared", "", *_code_block(message.splitlines())])


def _summary(verdicts: list[ToolDiff]) -> str:
    counts: Counter[str] = Counter(verdict.verdict for verdict in verdicts)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in _WORST_FIRST if verdict in counts)


def _failures(verdicts: list[ToolDiff]) -> list[list[str]]:
    """Return the lines for each verdict that fails, worst first. Tools that fail for one reason share an entry."""
    groups: dict[Hashable, list[ToolDiff]] = {}
    for verdict in sorted(verdicts, key=lambda verdict: _WORST_FIRST.index(verdict.verdict)):
        if not verdict.passes:
            key = verdict.name if verdict.example else (verdict.verdict, verdict.reason)
            groups.setdefault(key, []).append(verdict)
    failures = []
    for group in groups.values():
        heading = f"{group[0].verdict}: {', '.join(verdict.name for verdict in group)}"
        failures.append([heading, *(f"  {line}" for line in _details(group[0]))])
    return failures


def _details(verdict: ToolDiff) -> Iterator[str]:
    if verdict.example:
        yield f"old: {verdict.old}"
        yield f"new: {verdict.new}"
        yield f"call: {verdict.example.command_line(verdict.name)}"
        yield from verdict.example.other_assumptions()
        if verdict.old and verdict.new and verdict.old.effect == verdict.new.effect:
            yield "note: each rule is a separate approval, and this call has lost one"
    if verdict.reason:
        yield f"note: {verdict.reason}" if verdict.example else verdict.reason


def _code_block(lines: list[str]) -> list[str]:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", "".join(lines)))])
    return [f"{fence}text", *lines, fence, ""]


def _joined(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))
