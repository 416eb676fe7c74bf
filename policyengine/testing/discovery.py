"""Finds a policy's test files."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from policyengine.errors import PolicyError
from policyengine.policy import read_yaml
from policyengine.policy.files import is_test, policy_files, yaml_files
from policyengine.policy.source import Source

_SUFFIXES = ("_test.yaml", "_test.yml")


def find_test_files(policy: str, tests: Collection[str]) -> list[str]:
    """Return the files at the given paths, or else the policy's own. Raises `PolicyError` for a path with none."""
    if tests:
        files = [file for path in tests for file in _files_at(path)]
        return list({os.path.realpath(file): file for file in files}.values())
    if os.path.isdir(policy):
        return _files_at(policy)
    candidates = [os.path.splitext(policy)[0] + suffix for suffix in _SUFFIXES]
    if files := list(filter(os.path.exists, candidates)):
        return files
    raise _no_tests(policy, candidates[0])


def names_tests(path: str, policy: str | None) -> bool:
    """Return whether a path on the command line names tests of `policy`, and not another policy."""
    if os.path.isdir(path):
        if policy and Path(policy).resolve().is_relative_to(Path(path).resolve()):
            return True
        try:
            policy_files(path)
        except PolicyError:
            return True
        return False
    if is_test(path):
        return True
    with suppress(PolicyError):
        keys = read_yaml(path).keys
        return "tests" in keys or "invariants" in keys
    return False


def _files_at(path: str) -> list[str]:
    files = yaml_files(path, is_test) if os.path.isdir(path) else [path]
    if not files:
        raise _no_tests(path, "a *_test.yaml file")
    return files


def _no_tests(path: str, name: str) -> PolicyError:
    return PolicyError([Source(path).finding("no-tests", "there are no tests", f"write {name}")])
