"""Formats findings as text, JSON, GitHub annotations or SARIF."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from policyengine._text import printable
from policyengine.authoring.lint.codes import CODES
from policyengine.errors import Finding


def as_text(findings: list[Finding]) -> str:
    """Return each finding with its source line, then a count."""
    return "\n\n".join([*map(str, findings), _summary(findings)])


def as_json(findings: list[Finding]) -> str:
    """Return a JSON list with an object for each finding."""
    fields = ("file", "line", "column", "severity", "code")
    objects = [{**{name: getattr(f, name) for name in fields}, "message": _with_hint(f)} for f in findings]
    return json.dumps(objects, indent=2)


def as_github(findings: list[Finding]) -> str:
    """Return GitHub Actions workflow commands that annotate the files."""
    lines = [
        f"::{f.severity} file={_escape(Path(f.file).as_posix(), '%:,')},line={f.line},col={f.column},"
        f"endColumn={f.column + f.length},title={f.code}::{_escape(_with_hint(f), '%')}"
        for f in findings
    ]
    return "\n".join([*lines, _summary(findings)])


def as_sarif(findings: list[Finding]) -> str:
    """Return a SARIF 2.1.0 log with the properties that GitHub code scanning requires."""
    driver = {"name": "policyengine", "rules": [_sarif_rule(code) for code in sorted({f.code for f in findings})]}
    results = [_sarif_result(finding) for finding in findings]
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return json.dumps(log, indent=2)


FORMATS: dict[str, Callable[[list[Finding]], str]] = {
    "text": as_text,
    "json": as_json,
    "github": as_github,
    "sarif": as_sarif,
}


def _with_hint(finding: Finding) -> str:
    return f"{finding.message}; {finding.hint}" if finding.hint else finding.message


def _summary(findings: list[Finding]) -> str:
    counts = {severity: sum(f.severity == severity for f in findings) for severity in ("error", "warning")}
    return ", ".join(f"{count} {word}{'s' * (count > 1)}" for word, count in counts.items() if count) or "No findings."


def _escape(text: str, special: str) -> str:
    """Escape text for a workflow command, where a line break would let a policy or catalog start its own command."""
    return printable(text).translate({ord(char): f"%{ord(char):02X}" for char in special})


def _sarif_rule(name: str) -> dict[str, Any]:
    code = CODES[name]
    return {
        "id": name,
        "name": name.title().replace("-", ""),
        "shortDescription": {"text": code.summary},
        "fullDescription": {"text": code.description},
        "help": {"text": code.help, "markdown": f"{code.description}\n\n**Fix:** {code.fix}"},
        "defaultConfiguration": {"level": code.level},
    }


def _sarif_result(finding: Finding) -> dict[str, Any]:
    path = Path(finding.file)
    artifact = {"uri": path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")}
    region = {"startLine": finding.line, "startColumn": finding.column, "endColumn": finding.column + finding.length}
    return {
        "ruleId": finding.code,
        "level": finding.severity,
        "message": {"text": _with_hint(finding)},
        "locations": [{"physicalLocation": {"artifactLocation": artifact, "region": region}}],
    }
