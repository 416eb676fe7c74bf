"""The linter: the compiler's findings, plus warnings about policies that load but may not do what they say."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from policyengine.authoring.lint.structure import advise
from policyengine.errors import Finding
from policyengine.policy.check import check
from policyengine.policy.files import read_sources
from policyengine.policy.link import link
from policyengine.policy.parse import parse
from policyengine.policy.source import Source
from policyengine.policy.tools import gather_tools

_IGNORE = re.compile(r"(?:^|\s)#\s*policyengine:\s*ignore(-file)?\[([^\]]*)\]")


def lint(path: str | os.PathLike[str], tools: Any = None) -> list[Finding]:
    """Return a policy's errors and unsuppressed warnings, in order of position. Nothing in the files makes it raise."""
    document = link(parse(read_sources(os.fspath(path))))
    checked = check(document, gather_tools(document, tools))
    findings = set(checked.findings)
    if document.parsed_ok:
        findings.update(advise(checked))
    suppressed = {entry for source in document.sources for entry in _suppressed(source)}
    return sorted(
        finding
        for finding in findings
        if finding.severity == "error" or (finding.file, finding.line, finding.code) not in suppressed
    )


def _suppressed(source: Source) -> Iterator[tuple[str, int, str]]:
    """Yield the file, line and code of each warning that a comment suppresses."""
    for index, line in enumerate(source.lines):
        if comment := _IGNORE.search(line):
            lines = range(len(source.lines)) if comment[1] else _block(source.lines, index)
            yield from ((source.file, at + 1, code) for code in re.findall(r"[\w-]+", comment[2]) for at in lines)


def _block(lines: list[str], start: int) -> range:
    """Return the first line from `start` that holds YAML, with everything nested under it."""
    content = (at for at in range(start, len(lines)) if lines[at].strip()[:1] not in ("", "#"))
    first = next(content, start)
    return range(first, next((at for at in content if _indent(lines[at]) <= _indent(lines[first])), len(lines)))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" -"))  # a list may be level with its key
