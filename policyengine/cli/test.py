"""`policyengine test`: run the test files of one or more policies."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from policyengine._text import printable
from policyengine.cli import Misuse
from policyengine.cli.findings import as_text
from policyengine.cli.options import add_format, add_parameters, add_tools, policy_paths, read_parameters, read_tools
from policyengine.cli.suites import Suite, as_data, write_junit
from policyengine.errors import PolicyError
from policyengine.policy import parameters_by_policy
from policyengine.testing import load_cases, run_cases
from policyengine.testing.discovery import names_tests


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="POLICY [TESTS]",
        help="policy files or folders (default: --config's); test files or folders after one replace its own tests",
    )
    add_tools(parser)
    add_parameters(parser)
    parser.add_argument("-k", dest="match", default="", metavar="TEXT", help="run only tests with this in their name")
    parser.add_argument("-v", "--verbose", action="store_true", help="list the tests that pass, too")
    parser.add_argument(
        "--min-coverage", type=percentage, default=0, metavar="PERCENT", help="fail if fewer rules are exercised"
    )
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write the results as JUnit XML")
    add_format(parser)


def run(options: argparse.Namespace) -> int:
    """Run the tests, print the report, and return 1 unless every policy passes."""
    suites = _select(_load_suites(options), options.match)
    for suite in suites:
        suite.report = run_cases(suite.cases)
    failed = [suite for suite in suites if not suite.report.passes(options.min_coverage)]
    if options.format == "json":
        print(json.dumps({"passed": not failed, **as_data(suites, options.min_coverage)}, indent=2))
    elif len(suites) == 1:
        print(_as_text(suites[0], options))
    else:
        for suite in suites:
            print(f"== {printable(suite.policy)}\n{_as_text(suite, options)}\n")
        summary = f"{len(suites) - len(failed)} of {len(suites)} policies passed."
        print(printable(f"{summary} Failed: {', '.join(suite.policy for suite in failed)}") if failed else summary)
    if options.junit:
        write_junit(options.junit, suites, options.min_coverage)
    return int(bool(failed))


def percentage(text: str) -> float:
    """Parse `--min-coverage`. Argparse shows this function's name in its error."""
    number = float(text.removesuffix("%"))
    if not (1 < number <= 100 or number == 0):  # 0.9 or 1, meant as a fraction, would accept nearly anything
        raise argparse.ArgumentTypeError("give a percentage above 1 and up to 100, such as 90")
    return number


def _load_suites(options: argparse.Namespace) -> list[Suite]:
    try:
        tests = _tests_by_policy(policy_paths(options, options.paths))
        parameters = parameters_by_policy(list(tests), read_parameters(options))
        tools = read_tools(options)
    except PolicyError as error:  # in a --config or --tools file; it must still reach the JSON and JUnit output
        return [Suite(options.paths[0] if options.paths else options.config, findings=error.findings)]
    suites = []
    for policy, files in tests.items():
        try:
            suites.append(Suite(policy, load_cases(policy, *files, tools=tools, parameters=parameters[policy])))
        except PolicyError as error:
            suites.append(Suite(policy, findings=error.findings))
    return suites


def _tests_by_policy(paths: Sequence[str]) -> dict[str, list[str]]:
    """Give each path that names tests to the policy before it."""
    policy, *others = paths
    if Path(policy).is_file() and names_tests(policy, None):
        raise Misuse(f"{policy} holds tests; name the policy first: policyengine test {Path(policy).parent} {policy}")
    tests: dict[str, list[str]] = {policy: []}
    for path in others:
        if names_tests(path, policy):
            tests[policy].append(path)
        else:
            policy = path
            tests.setdefault(policy, [])
    return tests


def _select(suites: list[Suite], match: str) -> list[Suite]:
    """Keep the tests that `-k` selects, and the policies that have one or that could not be loaded."""
    total = sum(len(suite.cases) for suite in suites)
    for suite in suites:
        suite.cases = [case for case in suite.cases if match.casefold() in case.name.casefold()]
    if selected := [suite for suite in suites if suite.cases or suite.findings]:
        return selected
    raise Misuse(f"none of the {total} tests has {match!r} in its name")


def _as_text(suite: Suite, options: argparse.Namespace) -> str:
    if suite.findings:
        return as_text(suite.findings)
    report = suite.report
    summary = f"{report} {report.shortfall(options.min_coverage)}".strip()
    passed = [str(result) for result in report.results if not result.failure]
    return "\n".join([*passed, "", summary]) if options.verbose and passed else summary
