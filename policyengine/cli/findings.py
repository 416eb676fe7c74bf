"""Findings as text, JSON, GitHub annotations or SARIF."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from policyengine._text import printable
from policyengine.errors import Finding


def as_text(findings: list[Finding]) -> str:
    return "\n\n".join([*map(str, findings), _summary(findings)])


def as_json(findings: list[Finding]) -> str:
    fields = ("file", "line", "column", "severity", "code")
    return json.dumps(
        [{**{name: getattr(f, name) for name in fields}, "message": _advice(f)} for f in findings], indent=2
    )


def as_github(findings: list[Finding]) -> str:
    lines = [
        f"::{f.severity} file={_escape(Path(f.file).as_posix(), '%:,')},line={f.line},col={f.column},"
        f"endColumn={f.column + f.length},title={f.code}::{_escape(_advice(f), '%')}"
        for f in findings
    ]
    return "\n".join([*lines, _summary(findings)])


def as_sarif(findings: list[Finding]) -> str:
    driver = {"name": "policyengine", "rules": [{"id": code} for code in sorted({f.code for f in findings})]}
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": list(map(_result, findings))}
    return json.dumps(
        {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}, indent=2
    )


FORMATS: dict[str, Callable[[list[Finding]], str]] = {
    "text": as_text,
    "json": as_json,
    "github": as_github,
    "sarif": as_sarif,
}


def _advice(finding: Finding) -> str:
    return f"{finding.message}; {finding.hint}" if finding.hint else finding.message


def _summary(findings: list[Finding]) -> str:
    counts = {severity: sum(f.severity == severity for f in findings) for severity in ("error", "warning")}
    return ", ".join(f"{count} {word}{'s' * (count > 1)}" for word, count in counts.items() if count) or "No findings."


def _escape(text: str, special: str) -> str:
    """A line break in a workflow command would let a policy or a catalog start a command of its own."""
    return printable(text).translate({ord(char): f"%{ord(char):02X}" for char in special})


def _result(finding: Finding) -> dict[str, Any]:
    path = Path(finding.file)
    artifact = {"uri": path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")}
    region = {"startLine": finding.line, "startColumn": finding.column, "endColumn": finding.column + finding.length}
    return {
        "ruleId": finding.code,
        "level": finding.severity,
        "message": {"text": _advice(finding)},
        "locations": [{"physicalLocation": {"artifactLocation": artifact, "region": region}}],
    }
