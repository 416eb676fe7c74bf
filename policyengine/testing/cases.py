"""Loads a policy's tests and invariants as cases that can be run one by one."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from policyengine._json import digest
from policyengine._text import printable
from policyengine.errors import PolicyError
from policyengine.policy import Policy, load
from policyengine.testing.discovery import find_test_files
from policyengine.testing.invariants import check_claim
from policyengine.testing.reading import Claim, Scenario, read_tests
from policyengine.testing.running import Failure, run_scenario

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
