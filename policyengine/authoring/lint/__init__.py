"""The linter: the compiler's findings, plus warnings about policies that load but may not do what they say."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from policyengine.authoring.lint import layers
from policyengine.authoring.lint.checks import run_checks
from policyengine.errors import Finding
from policyengine.policy.check import check
from policyengine.policy.layers import LoadOptions, read_document
from policyengine.policy.source import Source
from policyengine.policy.tools import gather_tools

_IGNORE = re.compile(r"(?:^|\s)#\s*policyengine:\s*ignore(-file)?\[([^\]]*)\]")


def lint(path: str | os.PathLike[str], tools: Any = None, parameters: Mapping[str, Any] | None = None) -> list[Finding]:
    """Return a policy's errors and unsuppressed warnings, in order of position. Nothing in the files makes it raise."""
    document = read_document(os.fspath(path), LoadOptions(parameters or {}, alone=True))
    checked = check(document, gather_tools(document, tools))
    findings = set(checked.findings)
    if document.parsed_ok:
        findings.update(run_checks(checked))
    for base in checked.bases:
        assert base.against_own_catalog
        name = document.settings["name"]
        findings.update(run_checks(base.against_own_catalog))
        findings.update(layers.similar_tools(base, name), layers.similar_arguments(base, name))
    if document.is_base:  # the policies that extend it give these values
        findings = {finding for finding in findings if finding.code != "missing-parameter"}
    suppressed = {entry for layer in document.layers for source in layer.sources for entry in _suppressed(source)}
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
