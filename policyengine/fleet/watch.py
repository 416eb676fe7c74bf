"""The `watch` setting: reload the policy when its files have changed and then held still.

It polls, because file system events miss a ConfigMap's swapped link and do not cross network mounts.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from policyengine._process import Ticker
from policyengine.audit import warn
from policyengine.errors import PolicyError
from policyengine.policy import Policy, input_paths
from policyengine.policy.files import policy_files

Signature = tuple[int, ...] | None  # a file's identity, size and times; None if it is missing
Snapshot = dict[str, Signature]
HeldStill = Callable[[], bool]

MAX_LOGGED_FINDINGS = 20


class Watcher:
    """Follows a policy's files, its bases' and its catalogs."""

    def __init__(self, path: str | os.PathLike[str], interval: timedelta, reload: Callable[[HeldStill], None]) -> None:
        """`reload` must discard what it has read unless the function that it is given then returns true."""
        self.ticker = Ticker("policyengine-watch", interval.total_seconds(), self._check)
        self._path = os.path.abspath(path)
        self._reload = reload
        self._inputs: list[str] = []
        self._previous: Snapshot = {}
        self._tried: Snapshot | None = None  # None at first, since the files may have changed while the engine loaded

    def _check(self) -> None:
        try:
            self._reload_if_settled()
        except PolicyError as error:
            warn(f"the policy was not reloaded, so the last valid one stays in force:\n{errors_only(error)}")
        except Exception as error:  # the thread must live on, to load the next version
            warn(f"the policy was not reloaded, because of {type(error).__name__}")

    def _reload_if_settled(self) -> None:
        current = self._snapshot()
        if current != self._previous or current == self._tried:
            self._previous = current
            return
        inputs = input_paths(self._path)
        if inputs != self._inputs:  # a newly named base or catalog must hold still too
            self._inputs = inputs
            self._previous = self._snapshot()
            return
        try:
            self._reload(lambda: self._snapshot() == current)
        finally:
            self._tried = current if self._snapshot() == current else None

    def _snapshot(self) -> Snapshot:
        return {file: signature(file) for path in self._inputs for file in _files(path)}


def is_same(old: Policy, new: Policy) -> bool:
    """Return whether two policies have the same rules and the same tools."""
    if (old.digest, old.quarantined, old.tools.keys()) != (new.digest, new.quarantined, new.tools.keys()):
        return False
    return all(tool.definition == new.tools[name].definition for name, tool in old.tools.items())


def errors_only(error: PolicyError) -> str:
    """Describe a rejected policy without its warnings, which would bury the cause."""
    return "\n".join(str(finding) for finding in error.findings if finding.severity == "error")


def rejection(in_force: Policy, error: PolicyError) -> dict[str, Any]:
    """Return the fields of a `policy_rejected` event."""
    errors = [finding for finding in error.findings if finding.severity == "error"][:MAX_LOGGED_FINDINGS]
    shown = ("file", "line", "column", "code", "message")
    return {"name": in_force.name, "findings": [{name: getattr(finding, name) for name in shown} for finding in errors]}


def _files(path: str) -> list[str]:
    try:
        return policy_files(path)
    except PolicyError:
        return [path]


def signature(file: str) -> Signature:
    """Return a value that changes when a file does."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
