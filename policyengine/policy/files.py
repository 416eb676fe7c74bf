"""Finds and reads the files of a policy."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

from policyengine.errors import Finding, PolicyError
from policyengine.policy.reader import read_source
from policyengine.policy.source import Source

_SUFFIXES = (".yaml", ".yml")


def read_sources(path: str) -> list[Source]:
    """Read every file of a policy. If there is none, the result is one source whose `error` says why."""
    try:
        return [read_source(file) for file in policy_files(path)]
    except PolicyError as error:
        return [Source(finding.file, error=finding) for finding in error.findings]


def policy_files(path: str) -> list[str]:
    """Return the policy files at a path, leaving out tests and settings. Raises PolicyError if there are none."""
    if not os.path.exists(path):
        raise _policy_error(path, "no-policy", "there is no such file or folder", "`policyengine init` writes a policy")
    if not os.path.isdir(path):
        return [path]
    if files := yaml_files(path, lambda file: not is_test(file) and _stem(file) != "policyengine"):
        return files
    raise _policy_error(path, "no-policy", "the folder has no policy file", "add a *.yaml file")


def yaml_files(folder: str, wanted: Callable[[str], bool]) -> list[str]:
    """Return the wanted YAML files under a folder. Symbolic links are followed, as a ConfigMap needs, once each."""
    try:
        return list(_walk(folder, wanted, set()))
    except OSError as error:  # a skipped folder could hold the deny rules
        raise _policy_error(error.filename, "unreadable", f"cannot list the folder: {error.strerror}") from None


def _walk(folder: str, wanted: Callable[[str], bool], seen: set[str]) -> Iterator[str]:
    seen.add(os.path.realpath(folder))
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        if name.startswith(".") or (real := os.path.realpath(path)) in seen:
            continue
        if os.path.isdir(path):
            yield from _walk(path, wanted, seen)
        elif name.lower().endswith(_SUFFIXES):
            if wanted(name):
                seen.add(real)
                yield path
        elif os.path.islink(path) and not os.path.exists(path):
            message = "the link leads nowhere, and may stand for a folder of rules"
            raise _policy_error(path, "unreadable", message, "restore what it points to, or remove it")


def is_test(file: str) -> bool:
    """Return whether a file holds a policy's tests."""
    return _stem(file).endswith("_test")


def _stem(file: str) -> str:
    return os.path.splitext(os.path.basename(file))[0]


def _policy_error(path: str, code: str, message: str, hint: str = "") -> PolicyError:
    return PolicyError([Finding(path, 1, 1, "error", code, message, hint)])
