"""Test a policy: run its `*_test.yaml` files, or drive a `Sandbox` from Python."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from policyengine._text import printable
from policyengine.policy import Policy, load
from policyengine.testing.reading import Script, read_scripts
from policyengine.testing.running import Failure, play
from policyengine.testing.sandbox import Clock, Sandbox

__all__ = ["Case", "Clock", "Failure", "Report", "Result", "Sandbox", "load_cases", "run_cases"]

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Result:
    case: Case
    failure: Failure | None
    exercised: frozenset[str]
    seconds: float

    def __str__(self) -> str:
        return f"{'FAIL' if self.failure else 'ok  '} {self.case}" + (f"\n{self.failure}" if self.failure else "")


class Case:
    """One test of a policy."""

    def __init__(self, policy: Policy, script: Script) -> None:
        self.policy, self._script = policy, script
        self.name: str = script.key.value
        self.file = script.key.source.file
        self.line = script.key.source.position(script.key.start)[0]

    def __str__(self) -> str:
        return printable(self.name)

    def run(self) -> Result:
        start = time.perf_counter()
        failure, exercised = play(self.policy, self._script)
        return Result(self, failure, frozenset(exercised), time.perf_counter() - start)

    def check(self) -> None:
        """Run the test, and raise `AssertionError` if it fails."""
        __tracebackhide__ = True  # pytest then shows the caller's line, not this one
        if failure := self.run().failure:
            raise AssertionError(str(failure))


@dataclass(frozen=True)
class Report:
    results: list[Result]

    @property
    def failed(self) -> list[Result]:
        return [result for result in self.results if result.failure]

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys(name for policy in self._policies() for name in policy.rule_names))

    @property
    def unexercised(self) -> list[str]:
        exercised = set().union(*(result.exercised for result in self.results))
        return [name for name in self.rules if name not in exercised]

    @property
    def coverage(self) -> float:
        """The percentage of rules that a passing test exercises."""
        count = len(self.rules)
        return 100 * (count - len(self.unexercised)) / count if count else 100.0

    def shortfall(self, min_coverage: float) -> str:
        """Says so if coverage is under the percentage."""
        under = self.coverage < min_coverage
        return f"Coverage is under {min_coverage:g}%." if under else ""

    def passes(self, min_coverage: float = 0) -> bool:
        return bool(self.results) and not self.failed and not self.shortfall(min_coverage)

    def check(self, min_coverage: float = 0) -> None:
        """Raise `AssertionError` unless there are tests, all passed, and they exercise this percentage of the rules."""
        __tracebackhide__ = True
        if not self.passes(min_coverage):
            raise AssertionError(f"{self}\n{self.shortfall(min_coverage)}".strip())

    def __str__(self) -> str:
        rules, missed, failed = len(self.rules), self.unexercised, len(self.failed)
        listed = ["\n  ".join(["Not exercised:", *map(printable, missed)])] if missed else []
        counts = f"{len(self.results) - failed} passed" + (f", {failed} failed" if failed else "")
        summary = f"{counts}. Rules exercised: {rules - len(missed)} of {rules} ({int(self.coverage)}%)."
        return "\n\n".join([*listed, *map(str, self.failed), summary])

    def _policies(self) -> Iterable[Policy]:
        return dict.fromkeys(result.case.policy for result in self.results)


def load_cases(policy: StrPath, *tests: StrPath, tools: Any = None) -> list[Case]:
    """A policy's own tests, or those in the given files and folders. `tools` is as for `Engine.load`.

    Raises `PolicyError` for a mistake in the policy or in a test file, and if there is no test.
    """
    checked = load(policy, tools)
    scripts = read_scripts(checked, os.fspath(policy), [os.fspath(place) for place in tests])
    return [Case(checked, script) for script in scripts]


def run_cases(cases: Iterable[Case]) -> Report:
    return Report([case.run() for case in cases])
