"""Collects the errors of one check. Each one either fails the load or quarantines a tool."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable

from policyengine._text import listing, suggest
from policyengine.catalog import Tool
from policyengine.errors import Finding
from policyengine.policy.checked import RuleError
from policyengine.policy.parse import ParsedRule
from policyengine.policy.tools import Tools


class Report:
    """The findings and quarantines of one check."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self.findings: dict[Hashable, Finding] = {}
        self.quarantined: dict[str, Finding] = {}
        self.rule_errors: list[RuleError] = []

    def add(self, finding: Finding) -> None:
        """Record a finding once for its place: a variable is checked at each use, and a rule for each kind of tool."""
        self.findings.setdefault(_place(finding), finding)

    def include(self, findings: Iterable[Finding]) -> None:
        """Record the findings of another check, which may hold several for one place."""
        for finding in findings:
            if self.findings.setdefault(_place(finding), finding) != finding:
                self.findings[finding] = finding

    def add_for_tools(self, names: Iterable[str], finding: Finding) -> None:
        """Record an error against each of these tools: a quarantine where that is allowed, or else a finding."""
        for name in names:
            if name in self._tools.quarantinable:
                self.quarantined.setdefault(name, finding)
            else:
                self.add(finding)

    def add_for_rule(self, rule: ParsedRule, names: frozenset[str], finding: Finding) -> None:
        """Record an error of a rule's tools together. If any has changed, `reconcile` decides which to blame."""
        if suspects := names & self._tools.changed:
            self.rule_errors.append(RuleError(rule, suspects, finding))
        else:
            self.add(finding)


def _place(finding: Finding) -> Hashable:
    return finding.file, finding.line, finding.column, finding.code, finding.severity


def describe_missing_argument(name: str, tools: Collection[Tool]) -> tuple[str, str]:
    """Return the message and the hint for an argument that none of a rule's tools declares."""
    subject = f"{listing(tool.name for tool in tools)} has no" if len(tools) == 1 else "no tool of this rule has an"
    declared = sorted({argument for tool in tools for argument in tool.arguments})
    return f"{subject} argument `{name}`", suggest(name, declared, f"the arguments are {listing(declared) or 'none'}")
