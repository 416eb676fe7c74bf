"""The results of `policyengine test` for other programs to read, as JSON or JUnit XML."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from policyengine._text import printable
from policyengine.cli import Misuse
from policyengine.cli.findings import as_json
from policyengine.errors import Finding
from policyengine.testing import Case, Report, Result


@dataclass
class Suite:
    """One policy's part of the run."""

    policy: str
    cases: list[Case] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # if there are any, no test runs
    report: Report = field(default_factory=lambda: Report([]))


def as_data(suites: list[Suite], min_coverage: float) -> dict[str, Any]:
    """Return the results of a run as JSON values."""
    findings = list(dict.fromkeys(finding for suite in suites for finding in suite.findings))
    overall = Report([result for suite in suites for result in suite.report.results])
    policies = [
        {
            "policy": suite.policy,
            "passed": suite.report.passes(min_coverage),
            "coverage": None if suite.findings else _coverage_data(suite.report),
        }
        for suite in suites
    ]
    return {
        "findings": json.loads(as_json(findings)),
        "tests": [_result_data(result) for result in overall.results],
        "coverage": None if findings else _coverage_data(overall),
        "policies": policies,
    }


def _coverage_data(report: Report) -> dict[str, Any]:
    return {"percent": report.coverage, "rules": len(report.rules), "unexercised": report.unexercised}


def _result_data(result: Result) -> dict[str, Any]:
    case = result.case
    return {
        "name": case.name,
        "policy": case.policy_path,
        "file": case.file,
        "line": case.line,
        "passed": not result.failure,
        "failure": asdict(result.failure) if result.failure else None,
        "exercised": sorted(result.exercised),
    }


def write_junit(path: Path, suites: list[Suite], min_coverage: float) -> None:
    """Write the results of a run. Raises `Misuse` if the file cannot be written."""
    root = ElementTree.Element("testsuites")
    root.extend([_suite_element(suite, min_coverage) for suite in suites])
    ElementTree.indent(root)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
    except OSError as error:
        raise Misuse(f"cannot write {path}: {error.strerror}") from None


def _suite_element(suite: Suite, min_coverage: float) -> ElementTree.Element:
    """Build JUnit XML that includes every cause of a failed run, so that a dashboard cannot show it as passed."""
    parent = ElementTree.Element("testsuite", name=printable(suite.policy))
    report = suite.report

    def add(name: str, file: str, line: int = 1, seconds: float = 0) -> ElementTree.Element:
        place = {"classname": printable(file), "file": printable(file), "line": str(line)}
        return ElementTree.SubElement(parent, "testcase", place, name=printable(name), time=f"{seconds:.3f}")

    for result in report.results:
        element = add(result.case.name, result.case.file, result.case.line, result.seconds)
        if failure := result.failure:
            message = printable(f"expected {failure.expected}; actual: {failure.actual}")
            ElementTree.SubElement(element, "failure", message=message).text = str(failure)
    for finding in suite.findings:
        element = add(f"{finding.code} at line {finding.line}", finding.file, finding.line)
        ElementTree.SubElement(element, "error", message=printable(finding.message)).text = str(finding)
    if min_coverage and not suite.findings:
        element = add("rule coverage", suite.policy)
        if shortfall := report.shortfall(min_coverage):
            ElementTree.SubElement(element, "failure", message=shortfall).text = printable(" ".join(report.unexercised))
    for name, path in ("tests", "testcase"), ("failures", "*/failure"), ("errors", "*/error"):
        parent.set(name, str(len(parent.findall(path))))
    return parent
