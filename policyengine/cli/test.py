"""`policyengine test`: run a policy's test files."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from policyengine._text import printable
from policyengine.cli import Misuse
from policyengine.cli.findings import as_json, as_text
from policyengine.cli.options import add_format, add_policy, read_tools
from policyengine.errors import Finding, PolicyError
from policyengine.policy.files import is_test
from policyengine.testing import Case, Report, Result, load_cases, run_cases


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add_policy(parser)
    parser.add_argument("tests", nargs="*", metavar="TESTS", help="test files or folders (default: the policy's own)")
    parser.add_argument("-k", dest="match", default="", metavar="TEXT", help="run only tests with this in their name")
    parser.add_argument("-v", "--verbose", action="store_true", help="list the tests that pass, too")
    parser.add_argument(
        "--min-coverage", type=percentage, default=0, metavar="PERCENT", help="fail if fewer rules are exercised"
    )
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write the results as JUnit XML")
    add_format(parser)


def run(options: argparse.Namespace) -> int:
    """Run the tests, print the report, and return 1 unless it passes."""
    findings: list[Finding] = []
    try:
        report = run_cases(_cases(options))
    except PolicyError as error:
        report, findings = Report([]), error.findings
    if options.format == "json":
        print(json.dumps(_as_data(report, findings, options.min_coverage), indent=2))
    elif findings:
        print(as_text(findings))
    else:
        passed = [str(result) for result in report.results if options.verbose and not result.failure]
        print(*passed, *[""] * bool(passed), f"{report} {report.shortfall(options.min_coverage)}".strip(), sep="\n")
    if options.junit:
        _write(options.junit, _as_junit(report, findings, options))
    return int(not report.passes(options.min_coverage))


def percentage(text: str) -> float:
    """Parse `--min-coverage`. Argparse shows this function's name in its error."""
    number = float(text.removesuffix("%"))
    if not (1 < number <= 100 or number == 0):  # 0.9 or 1, meant as a fraction, would accept nearly anything
        raise argparse.ArgumentTypeError("give a percentage above 1 and up to 100, such as 90")
    return number


def _cases(options: argparse.Namespace) -> list[Case]:
    if is_test(options.policy) and Path(options.policy).is_file():
        folder = Path(options.policy).parent
        raise Misuse(
            f"{options.policy} holds tests; name the policy first: policyengine test {folder} {options.policy}"
        )
    cases = load_cases(options.policy, *options.tests, tools=read_tools(options))
    if chosen := [case for case in cases if options.match.casefold() in case.name.casefold()]:
        return chosen
    raise Misuse(f"none of the {len(cases)} tests has {options.match!r} in its name")


def _as_data(report: Report, findings: list[Finding], min_coverage: float) -> dict[str, Any]:
    coverage = {"percent": report.coverage, "rules": len(report.rules), "unexercised": report.unexercised}
    return {
        "passed": report.passes(min_coverage),
        "findings": json.loads(as_json(findings)),
        "tests": [_result_data(result) for result in report.results],
        "coverage": None if findings else coverage,
    }


def _result_data(result: Result) -> dict[str, Any]:
    case, failure = result.case, result.failure
    outcome = {"passed": not failure, "failure": failure and asdict(failure), "exercised": sorted(result.exercised)}
    return {"name": case.name, "file": case.file, "line": case.line, **outcome}


def _as_junit(report: Report, findings: list[Finding], options: argparse.Namespace) -> ElementTree.Element:
    """Build JUnit XML that includes every cause of a failed run, so that a dashboard cannot show it as passed."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=printable(options.policy))

    def add(name: str, file: str, line: int = 1, seconds: float = 0) -> ElementTree.Element:
        place = {"classname": printable(file), "file": printable(file), "line": str(line)}
        return ElementTree.SubElement(suite, "testcase", place, name=printable(name), time=f"{seconds:.3f}")

    for result in report.results:
        element = add(result.case.name, result.case.file, result.case.line, result.seconds)
        if failure := result.failure:
            message = printable(f"expected {failure.expected}; actual: {failure.actual}")
            ElementTree.SubElement(element, "failure", message=message).text = str(failure)
    for finding in findings:
        element = add(f"{finding.code} at line {finding.line}", finding.file, finding.line)
        ElementTree.SubElement(element, "error", message=printable(finding.message)).text = str(finding)
    if options.min_coverage and not findings:
        element = add("rule coverage", options.policy)
        if shortfall := report.shortfall(options.min_coverage):
            ElementTree.SubElement(element, "failure", message=shortfall).text = printable(" ".join(report.unexercised))
    for name, path in ("tests", "testcase"), ("failures", "*/failure"), ("errors", "*/error"):
        suite.set(name, str(len(suite.findall(path))))
    return root


def _write(path: Path, root: ElementTree.Element) -> None:
    ElementTree.indent(root)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
    except OSError as error:
        raise Misuse(f"cannot write {path}: {error.strerror}") from None
