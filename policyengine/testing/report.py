"""Sums up the results of a run, with its rule coverage."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from policyengine._process import cached_property
from policyengine._text import printable
from policyengine.authoring.layers import split_layer
from policyengine.policy import Policy
from policyengine.testing.cases import Case, Result


@dataclass(frozen=True)
class Report:
    """The results of a run, and its rule coverage."""

    results: list[Result]

    @property
    def failed(self) -> list[Result]:
        """The results of the tests that failed."""
        return [result for result in self.results if result.failure]

    @property
    def rules(self) -> list[str]:
        """The rules that coverage counts: each policy's own, and not those of its bases."""
        policies = dict.fromkeys((result.case.policy_path, result.case.policy) for result in self.results)
        return list(dict.fromkeys(self._label(path, name) for path, policy in policies for name in _own_rules(policy)))

    @property
    def unexercised(self) -> list[str]:
        """The rules that no passing test exercises."""
        exercised = {self._label(result.case.policy_path, name) for result in self.results for name in result.exercised}
        return [name for name in self.rules if name not in exercised]

    @property
    def coverage(self) -> float:
        """The percentage of rules that a passing test exercises."""
        count = len(self.rules)
        return 100 * (count - len(self.unexercised)) / count if count else 100.0

    def shortfall(self, min_coverage: float) -> str:
        """Return a message if coverage is under this percentage, and otherwise an empty string."""
        under = self.coverage < min_coverage
        return f"Coverage is under {min_coverage:g}%." if under else ""

    def passes(self, min_coverage: float = 0) -> bool:
        """Return whether there are tests, all passed, and they exercise this percentage of the rules."""
        return bool(self.results) and not self.failed and not self.shortfall(min_coverage)

    def check(self, min_coverage: float = 0) -> None:
        """Raise `AssertionError` with the report, unless `passes` is true."""
        __tracebackhide__ = True
        if not self.passes(min_coverage):
            raise AssertionError(f"{self}\n{self.shortfall(min_coverage)}".strip())

    def __str__(self) -> str:
        unexercised = self.unexercised
        sections = ["\n  ".join(["Not exercised:", *map(printable, unexercised)])] if unexercised else []
        sections += map(str, self.failed)
        counts = f"{len(self.results) - len(self.failed)} passed"
        if self.failed:
            counts += f", {len(self.failed)} failed"
        total = len(self.rules)
        sections.append(f"{counts}. Rules exercised: {total - len(unexercised)} of {total} ({int(self.coverage)}%).")
        return "\n\n".join(sections)

    def _label(self, policy_path: str, rule: str) -> str:
        return f"{policy_path}: {rule}" if self._has_several_policies else rule

    @cached_property
    def _has_several_policies(self) -> bool:
        return len({result.case.policy_path for result in self.results}) > 1


def _own_rules(policy: Policy) -> list[str]:
    return [name for name in (*policy.rule_names, *policy.exception_names) if split_layer(policy, name)[0] == ""]


def run_cases(cases: Iterable[Case]) -> Report:
    """Run tests in order."""
    return Report([case.run() for case in cases])
