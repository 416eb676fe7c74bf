"""Every finding in a policy, less the warnings that a comment silences."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from policyengine.authoring.lint.structure import advise
from policyengine.errors import Finding
from policyengine.policy.policy import Draft
from policyengine.policy.source import Source

_IGNORE = re.compile(r"(?:^|\s)#\s*policyengine:\s*ignore(-file)?\[([^\]]*)\]")


def lint(path: str | os.PathLike[str], tools: Any = None) -> list[Finding]:
    """Errors, warnings and advice, in order of place. Never raises for anything in the files."""
    draft = Draft(os.fspath(path), tools)
    findings = set(draft.findings)
    if draft.checker:
        findings.update(advise(draft.checker, draft.catalog))
    silenced = {mark for source in draft.document.sources.values() for mark in _silenced(source)}
    return sorted(f for f in findings if f.severity == "error" or (f.file, f.line, f.code) not in silenced)


def _silenced(source: Source) -> Iterator[tuple[str, int, str]]:
    for index, line in enumerate(source.lines):
        if comment := _IGNORE.search(line):
            lines = range(len(source.lines)) if comment[1] else _block(source.lines, index)
            yield from ((source.file, at + 1, code) for code in re.findall(r"[\w-]+", comment[2]) for at in lines)


def _block(lines: list[str], start: int) -> range:
    """The first line from `start` that holds YAML, with everything nested under it."""
    content = (at for at in range(start, len(lines)) if lines[at].strip()[:1] not in ("", "#"))
    first = next(content, start)
    return range(first, next((at for at in content if _indent(lines[at]) <= _indent(lines[first])), len(lines)))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" -"))  # a list may stand level with its key
