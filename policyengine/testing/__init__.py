"""Test a policy: run its `*_test.yaml` files, or drive a `Sandbox` from Python."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from policyengine._json import digest
from policyengine._text import printable
from policyengine.authoring.layers import split_layer
from policyengine.errors import PolicyError
from policyengine.policy import Policy, load
from policyengine.testing.discovery import find_test_files
from policyengine.testing.invariants import check_claim
from policyengine.testing.reading import Claim, Scenario, read_tests
from policyengine.testing.running import Failure, run_scenario
from policyengine.testing.sandbox import Clock, Sandbox

__all__ = ["Case", "Clock", "Failure", "Report", "Result", "Sandbox", "load_cases", "run_cases"]

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Result:
    """The result of running one test."""

    case: Case
    failure: Failure | None
    exercised: frozenset[str]
    seconds: float

    def __str__(self) -> str:
        return f"FAIL {self.case}\n{self.failure}" if self.failure else f"ok   {self.case}"


class Case:
    """One test or invariant of a policy."""

    def __init__(self, policy_path: str, test: Scenario | Claim) -> None:
        self.policy = test.policy
        self.policy_path = policy_path
        self._test = test
        self.name: str = test.key.value
        self.file = test.key.source.file
        self.line = test.key.source.position(test.key.start)[0]

    def __str__(self) -> str:
        return printable(self.name)

    def run(self) -> Result:
        """Run the test on a new in-memory engine, or prove the invariant."""
        start = time.perf_counter()
        exercised: set[str] = set()
        if isinstance(self._test, Claim):
            failure = check_claim(self._test)
        else:
            failure, exercised = run_scenario(self._test)
        return Result(self, failure, frozenset(exercised), time.perf_counter() - start)

    def check(self) -> None:
        """Run the test, and raise `AssertionError` if it fails."""
        __tracebackhide__ = True  # pytest then shows the caller's line, not this one
        if failure := self.run().failure:
            raise AssertionError(str(failure))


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


def load_cases(
    policy: StrPath, *tests: StrPath, tools: Any = None, parameters: Mapping[str, Any] | None = None
) -> list[Case]:
    """Load a policy's own tests, or those in the given files and folders.

    `tools` and `parameters` are as for `Engine.load`; a test file's own `parameters` override these.
    Raises `PolicyError` for a mistake in the policy or in a test file, and if there is no test.
    """
    path = os.fspath(policy)
    loaded: dict[str, Policy] = {}

    def load_policy(overrides: Mapping[str, Any], extender: str | None) -> Policy:
        key = digest([overrides, extender])
        if key not in loaded:
            values = {**(parameters or {}), **overrides}
            loaded[key] = load(path, tools, parameters=values, alone=True, extender=extender)
        return loaded[key]

    try:
        files = find_test_files(path, [os.fspath(test) for test in tests])
    except PolicyError:
        load_policy({}, None)  # a missing or broken policy is the more useful error
        raise
    return [Case(path, test) for test in read_tests(load_policy, files)]


def run_cases(cases: Iterable[Case]) -> Report:
    """Run tests in order."""
    return Report([case.run() for case in cases])
