"""Swaps a running engine's policy, when its files or its tools change."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping

from policyengine._process import PerProcess
from policyengine.catalog import Catalog
from policyengine.dispatch.runtime import Handler, Runtime
from policyengine.errors import PolicyError
from policyengine.fleet.heartbeat import Heartbeat
from policyengine.fleet.watch import HeldStill, is_same, rejection
from policyengine.handlers import with_function_tools
from policyengine.policy import Policy
from policyengine.toolset import CatalogSnapshot


class Reloader:
    """Makes one change at a time, so that a reload and a new catalog cannot undo each other."""

    def __init__(
        self,
        runtime: Runtime,
        snapshot: CatalogSnapshot,
        heartbeat: Heartbeat,
        catalog: Catalog | None,
        handlers: Mapping[str, Handler],
        read: Callable[[], Policy],
    ) -> None:
        """`catalog` and `handlers` are the host's, and `read` loads the policy's files again."""
        self._runtime = runtime
        self._snapshot = snapshot
        self._heartbeat = heartbeat
        self.catalog = catalog
        self._handlers = handlers
        self._read = read
        self._changing = PerProcess(threading.Lock)

    def set_tools(self, catalog: Catalog, unavailable: Iterable[str]) -> None:
        """Check the policy in force against another catalog, and adopt the result."""
        with self._changing.get():
            policy = self._runtime.policy.with_tools(catalog)
            self.catalog = catalog
            self._snapshot.unavailable = frozenset(unavailable)
            self._adopt(policy)

    def reload(self, held_still: HeldStill | None = None) -> None:
        """Read the policy and adopt it. A watcher's read counts only if the files held still, and changes something."""
        with self._changing.get():
            in_force = self._runtime.policy
            try:
                policy = self._read()
            except PolicyError as error:
                if held_still and not held_still():
                    return
                self._heartbeat.note_reload(error)
                self._runtime.audit.note("policy_rejected", in_force.digest, rejection(in_force, error))
                raise
            if held_still and (not held_still() or (is_same(in_force, policy) and not self._heartbeat.failed_reload)):
                return
            self._heartbeat.note_reload(None)
            self._adopt(policy)

    def _adopt(self, policy: Policy) -> None:
        self._snapshot.assembler = self._snapshot.assembler.for_policy(policy)
        self._runtime.handlers = with_function_tools(self._handlers, self.catalog)
        self._runtime.policy = policy
        self._runtime.audit.note("policy_loaded", policy.digest, loaded_fields(policy))


def loaded_fields(policy: Policy, history: bool = True) -> dict[str, object]:
    """Return the fields of a `policy_loaded` event. `history` says whether the store already holds records."""
    return {"name": policy.name, "tools": len(policy.tools), "quarantined": policy.quarantined, "history": history}
