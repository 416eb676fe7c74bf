"""`policyengine lint`: find the mistakes in a policy."""

from __future__ import annotations

import argparse

from policyengine.authoring.lint import lint
from policyengine.cli.findings import FORMATS
from policyengine.cli.options import add_format, add_policy, read_tools
from policyengine.errors import PolicyError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add_policy(parser)
    add_format(parser, "github", "sarif")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")


def run(options: argparse.Namespace) -> int:
    """Print the findings, and return 1 if any fails the run."""
    try:
        findings = lint(options.policy, read_tools(options))
    except PolicyError as error:  # a --tools file is wrong: the output must still be in the requested format
        findings = error.findings
    print(FORMATS[options.format](findings))
    return int(any(options.strict or finding.severity == "error" for finding in findings))
