"""The engine: a policy, its store and its log. A host makes one at startup and shares it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Self

from policyengine.assembly import Assembler, load_embedder
from policyengine.audit import AuditLog
from policyengine.catalog import Catalog
from policyengine.dispatch.background import BackgroundTasks
from policyengine.dispatch.caller import Caller, Runtime, checked_name, micros, unique_id
from policyengine.dispatch.executor import AsyncExecutor
from policyengine.dispatch.keys import Keys
from policyengine.dispatch.queue import Approval, Approvals
from policyengine.errors import Finding, PolicyError, StoreError
from policyengine.policy import Policy, load
from policyengine.session import Handler, Session
from policyengine.settings import Settings
from policyengine.store import open_store, retention
from policyengine.toolset import CatalogSnapshot

Approver = Callable[[Approval], Any]  # gives an `Answer`, or None to leave the record pending; may be async
Clock = Callable[[], datetime]

# How often one of the workers clears out what has outlived `retention`.
SWEEP_EVERY = timedelta(hours=1)


class Engine:
    """Safe to share between threads and tasks, and to carry across a fork."""

    def __init__(
        self,
        policy: Policy,
        settings: Settings,
        *,
        handlers: Mapping[str, Handler] | None = None,
        approver: Approver | None = None,
        clock: Clock | None = None,
    ) -> None:
        clock = clock or partial(datetime.now, UTC)
        if clock().utcoffset() is None:
            raise settings.error("clock", message="it must return an aware datetime", hint="use datetime.now(UTC)")
        self.settings, handlers = settings, {} if handlers is None else handlers
        self._embedder = load_embedder(settings.search_model) if settings.search == "hybrid" else None
        self._snapshot = CatalogSnapshot(Assembler(policy, self._embedder))
        self._catalog: Catalog | None = None  # the host's tools, where it gave any
        self._changing = threading.Lock()
        self._next_sweep = 0
        try:
            store = open_store(settings.store, settings.store_timeout.total_seconds(), settings.store_pool)
        except StoreError as error:
            raise settings.error("store", message=str(error)) from error
        audit = AuditLog(settings.audit_target, clock)
        background = BackgroundTasks(tick=min(settings.lease.total_seconds() / 8, 0.25))
        self._runtime = Runtime(
            policy, store, audit, clock, settings.lease, settings.retention, background, handlers, approver
        )
        self.approvals = Approvals(self._runtime)
        self.keys = Keys(self._runtime)
        try:
            audit.write("policy_loaded", policy.digest, _summary(policy))
        except StoreError as error:
            self.close()
            raise settings.error("audit", message=str(error), hint=f"check {settings.audit_target}") from error
        if attach := getattr(approver, "attach", None):  # a channel such as Slack needs the queue and the settings
            attach(self)

    @classmethod
    def load(
        cls,
        policy: str | os.PathLike[str] | None = None,
        *,
        tools: Any = None,
        handlers: Mapping[str, Handler] | None = None,
        approver: Approver | None = None,
        clock: Clock | None = None,
        config: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> Self:
        """Read and check a policy. Raises `PolicyError`, which holds every finding.

        `tools` is a list of definitions in Anthropic, MCP or OpenAI shape, or a map of server to list. Without it, the
        policy's `catalog` serves.
        """
        chosen = Settings.load(config, policy=policy, **settings)
        if chosen.policy is None:
            raise chosen.error("policy", message="none is given", hint="pass a path, or set POLICYENGINE_POLICY")
        catalog = None if tools is None else Catalog.parse(tools)
        engine = cls(load(chosen.policy, catalog), chosen, handlers=handlers, approver=approver, clock=clock)
        engine._catalog = catalog
        return engine

    @property
    def policy(self) -> Policy:
        return self._runtime.policy

    def session(
        self,
        id: str | None = None,
        *,
        user: str,
        scopes: Iterable[str] = (),
        facts: Mapping[str, Any] | None = None,
        marks_requests: bool = True,
    ) -> Session:
        """Start a session, or resume one from any worker. Raises `SessionError` if the id is another user's.

        A host that cannot tell where the user's turns begin passes `marks_requests=False`. A rejection then lasts for
        its rule's `timeout` instead of until the next request.
        """
        id = unique_id() if id is None else checked_name("id", id)
        held = [scopes] if isinstance(scopes, str) else scopes
        caller = Caller(self._runtime, id, checked_name("user", user), held, facts or {}, marks_requests)
        session = Session(caller, self._snapshot)
        if caller.verified and self._runtime.now() >= self._next_sweep:
            self._start_sweep()
        return session

    async def asession(self, id: str | None = None, **options: Any) -> Session:
        return await AsyncExecutor().run(partial(self.session, id, **options))

    def set_tools(self, definitions: Any, *, unavailable: Iterable[str] = ()) -> None:
        """Swap the catalog, atomically. A tool that no longer fits its rules is quarantined.

        `unavailable` names servers that are down, so that a search can say so.
        """
        catalog = Catalog.parse(definitions)
        with self._changing:
            self._adopt(self.policy.with_tools(catalog))
            self._catalog, self._snapshot.unavailable = catalog, frozenset(unavailable)

    def reload(self) -> None:
        """Read the policy again, atomically. A bad one raises `PolicyError`, and the last good one stays."""
        with self._changing:
            policy = self.policy.reloaded(self._catalog)
            if policy.name != self.policy.name:
                message = f"the name changed to `{policy.name}`, which would hide every stored key and limit"
                hint = f"keep `name: {self.policy.name}`, or restart"
                raise PolicyError([Finding(str(self.settings.policy), 1, 1, "error", "bad-value", message, hint)])
            self._adopt(policy)

    def prune(self) -> None:
        """Forget what has outlived `retention`. Opening sessions does this in the background, about hourly."""
        runtime, now = self._runtime, self._runtime.now()
        retention.sweep(runtime.store, self.policy.name, now, now - micros(runtime.retention))

    def close(self) -> None:
        self._runtime.background.flush()
        self._runtime.store.close()
        self._runtime.audit.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _adopt(self, policy: Policy) -> None:
        self._snapshot.assembler, self._runtime.policy = Assembler(policy, self._embedder), policy
        self._runtime.audit.note("policy_loaded", policy.digest, _summary(policy))

    def _start_sweep(self) -> None:
        def sweep() -> None:
            with suppress(StoreError):
                self.prune()

        now, interval = self._runtime.now(), micros(SWEEP_EVERY)
        self._next_sweep = now + interval
        with suppress(StoreError):
            if retention.claim_turn(self._runtime.store, self.policy.name, now, interval):
                threading.Thread(target=sweep, name="policyengine-sweep", daemon=True).start()


def _summary(policy: Policy) -> dict[str, Any]:
    return {"name": policy.name, "tools": len(policy.tools), "quarantined": policy.quarantined}
