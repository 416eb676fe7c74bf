"""`policyengine lint`: find the mistakes in one or more policies."""

from __future__ import annotations

import argparse

from policyengine.authoring.lint import lint
from policyengine.cli.findings import FORMATS
from policyengine.cli.options import add_format, add_parameters, add_tools, policy_paths, read_parameters, read_tools
from policyengine.errors import Finding, PolicyError
from policyengine.policy import parameters_by_policy


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("policies", nargs="*", metavar="POLICY", help="a policy file or folder (default: --config's)")
    add_tools(parser)
    add_parameters(parser)
    add_format(parser, "github", "sarif")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")


def run(options: argparse.Namespace) -> int:
    """Print the findings, and return 1 if any fails the run."""
    try:
        findings = _lint_all(options)
    except PolicyError as error:  # a --tools or --config file is wrong: the output must still be in the format
        findings = error.findings
    print(FORMATS[options.format](findings))
    return int(any(options.strict or finding.severity == "error" for finding in findings))


def _lint_all(options: argparse.Namespace) -> list[Finding]:
    """Lint each policy. A finding in a base that several of them extend is reported once."""
    paths = policy_paths(options, options.policies)
    tools = read_tools(options)
    parameters = parameters_by_policy(paths, read_parameters(options))
    return sorted({finding for path in paths for finding in lint(path, tools, parameters[path])})
