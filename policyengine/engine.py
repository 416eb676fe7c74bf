"""The engine: a policy, its store and its audit log. A host creates one at startup and shares it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from policyengine._extras import install_command
from policyengine.assembly import Assembler, load_embedder
from policyengine.audit import AuditLog
from policyengine.catalog import Catalog
from policyengine.dispatch.background import BackgroundTasks
from policyengine.dispatch.caller import Caller, checked_name
from policyengine.dispatch.executor import AsyncExecutor
from policyengine.dispatch.keys import Keys
from policyengine.dispatch.queue import Approval, Approvals
from policyengine.dispatch.runtime import Runtime, micros, unique_id
from policyengine.errors import Finding, PolicyError, SessionError, StoreError
from policyengine.fleet.blocks import Blocks
from policyengine.fleet.erasure import Erased, erase
from policyengine.fleet.heartbeat import STALE_AFTER, Heartbeat
from policyengine.fleet.operator import connect
from policyengine.fleet.status import FleetStatus, read_status
from policyengine.fleet.watch import Watcher
from policyengine.handlers import Handlers as Handlers
from policyengine.handlers import check_handler_names, handlers_by_name, with_function_tools
from policyengine.metrics import Metrics
from policyengine.policy import Policy, load
from policyengine.reloading import Reloader, loaded_fields
from policyengine.session import Session
from policyengine.settings import Settings
from policyengine.store.retention import Retention
from policyengine.toolset import CatalogSnapshot, Toolset

if TYPE_CHECKING:
    from structlog.typing import Processor

Approver = Callable[[Approval], Any]  # returns an `Answer`, or None to leave the record pending; may be async
Clock = Callable[[], datetime]


class Engine:
    """Loads a policy and opens sessions. It is thread-safe and fork-safe."""

    def __init__(
        self,
        policy: Policy,
        settings: Settings,
        *,
        catalog: Catalog | None = None,
        handlers: Handlers | None = None,
        approver: Approver | None = None,
        clock: Clock | None = None,
        audit_processors: Iterable[Processor] = (),
    ) -> None:
        """`catalog` holds the host's tools, if the policy was checked against those and not against its own."""
        clock = clock or partial(datetime.now, UTC)
        if clock().utcoffset() is None:
            raise settings.error("clock", message="it must return an aware datetime", hint="use datetime.now(UTC)")
        self.settings = settings
        own_handlers = handlers_by_name(handlers, settings)
        all_handlers = with_function_tools(own_handlers, catalog)
        check_handler_names(all_handlers, policy, settings)
        embedder = load_embedder(settings.search_model) if settings.search == "hybrid" else None
        self._snapshot = CatalogSnapshot(Assembler(policy, embedder))
        self._audit_processors = list(audit_processors)
        store = connect(settings)
        self._runtime = Runtime(
            policy=policy,
            store=store,
            audit=self._open_audit_log(clock),
            clock=clock,
            lease=settings.lease,
            retention=settings.retention,
            background=BackgroundTasks(tick=min(settings.lease.total_seconds() / 8, 0.25)),
            handlers=all_handlers,
            approver=approver,
            on_store_use=self._poll_retention,
        )
        self._retention = Retention(store, policy.name, micros(settings.retention), self._runtime.now)
        self.approvals = Approvals(self._runtime)
        self.keys = Keys(self._runtime)
        self._heartbeat = Heartbeat(self._runtime, settings.store != "memory")
        self.blocks = Blocks(store, self._runtime.now, self._log, self._heartbeat.refresh_blocks)
        self._metrics = Metrics(self._runtime, self._heartbeat.gauges())
        self._reloader = Reloader(
            self._runtime, self._snapshot, self._heartbeat, catalog, own_handlers, self._read_policy
        )
        try:
            self._start()
            if attach := getattr(approver, "attach", None):  # a channel such as Slack needs the queue and the settings
                attach(self)
        except Exception:
            self.close()
            raise

    @classmethod
    def load(
        cls,
        policy: str | os.PathLike[str] | None = None,
        *,
        tools: Any = None,
        handlers: Handlers | None = None,
        approver: Approver | None = None,
        clock: Clock | None = None,
        config: str | os.PathLike[str] | None = None,
        audit_processors: Iterable[Processor] = (),
        **settings: Any,
    ) -> Self:
        """Read and check a policy. Raises `PolicyError`, which holds every finding.

        `tools` is a list of typed functions or of JSON definitions, or a map of server to list. Without it, the
        policy's `catalog` is used.
        """
        chosen = Settings.load(config, policy=policy, **settings)
        if chosen.policy is None:
            raise chosen.error("policy", message="none is given", hint="pass a path, or set POLICYENGINE_POLICY")
        catalog = None if tools is None else Catalog.parse(tools)
        checked = load(chosen.policy, catalog, parameters=chosen.parameters)
        return cls(
            checked,
            chosen,
            catalog=catalog,
            handlers=handlers,
            approver=approver,
            clock=clock,
            audit_processors=audit_processors,
        )

    @property
    def policy(self) -> Policy:
        """The policy that is in force."""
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

        With `marks_requests=False`, a rejection always lasts for its rule's `timeout`, whatever requests are marked.
        """
        if self._runtime.closed:
            raise SessionError("the engine is closed: load a new one")
        self._heartbeat.catch_up()
        self._metrics.find_host_provider()
        id = unique_id() if id is None else checked_name("id", id)
        held = [scopes] if isinstance(scopes, str) else scopes
        caller = Caller(self._runtime, id, checked_name("user", user), held, facts or {}, marks_requests)
        session = Session(caller, Toolset.open(caller, self._snapshot))
        self._poll_retention()
        return session

    async def asession(self, id: str | None = None, **options: Any) -> Session:
        """The async twin of `session`."""
        return await AsyncExecutor().run(partial(self.session, id, **options))

    def set_tools(self, definitions: Any, *, unavailable: Iterable[str] = ()) -> None:
        """Swap the catalog, atomically. A tool that no longer fits its rules is quarantined.

        `unavailable` names servers that are down, so that a search can say so.
        """
        self._reloader.set_tools(Catalog.parse(definitions), unavailable)

    def reload(self) -> None:
        """Read the policy again, atomically. An invalid one raises `PolicyError`, and the last valid one stays."""
        self._reloader.reload()

    def status(self) -> FleetStatus:
        """Return the live workers that share this policy's name and store, its blocks, and its unsettled calls."""
        self._heartbeat.report()
        return read_status(self._runtime.store, self.blocks, self._runtime.now(), self.policy.name)

    def is_healthy(self) -> bool:
        """Return whether the engine is open and its store answers."""
        return not self._runtime.closed and self._runtime.store.is_reachable()

    def prometheus_metrics(self) -> bytes:
        """Return this process's metrics in Prometheus's text format. It needs the setting `metrics: true`."""
        if not self.settings.metrics:
            raise self.settings.error("metrics", message="it is off", hint="set it to true")
        return self._metrics.prometheus_text()

    def erase(self, user: str, *, by: str, name: str | None = None) -> Erased:
        """Remove a user's data from the store and end their sessions, under the policy `name` or under every policy."""

        def wait() -> None:
            self._heartbeat.refresh_blocks()
            time.sleep(0 if self.settings.store == "memory" else STALE_AFTER)

        runtime = self._runtime
        return erase(runtime.store, user, name, by=by, now=runtime.now(), log=self._log, wait_for_workers=wait)

    def prune(self) -> None:
        """Delete the records that have outlived `retention`. The engine also does this in the background."""
        self._retention.prune()

    def close(self) -> None:
        """Close the store and the audit log. Later calls are denied."""
        self._runtime.closed = True
        self._metrics.close()
        self._retention.close()
        self._runtime.background.flush()
        self._heartbeat.close()
        self._runtime.store.close()
        self._runtime.audit.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> None:
        """Log the policy, and start the heartbeat and whatever else the settings turn on."""
        settings = self.settings
        tickers = []
        if settings.watch:
            if settings.policy is None:
                raise settings.error("watch", message="it needs the `policy` setting, which names the files")
            self._watcher = Watcher(settings.policy, settings.watch, self._reloader.reload)
            tickers.append(self._watcher.ticker)
        try:
            history = self._runtime.store.has_history()
            self._heartbeat.start(*tickers)
        except StoreError as error:
            raise settings.error("store", message=str(error)) from error
        try:
            self._runtime.audit.write("policy_loaded", self.policy.digest, loaded_fields(self.policy, history))
        except StoreError as error:
            raise settings.error("audit", message=str(error), hint=f"check {settings.audit_target}") from error
        if settings.metrics:
            try:
                self._metrics.serve_prometheus()
            except ImportError:
                hint = install_command("metrics")
                raise settings.error("metrics", message="it needs the `metrics` extra", hint=hint) from None
        self._metrics.find_host_provider()

    def _read_policy(self) -> Policy:
        """Load the policy's files again. The proxy overrides this, to add checks of its own."""
        policy = self.policy.reloaded(self._reloader.catalog)
        if policy.name != self.policy.name:
            message = f"the name changed to `{policy.name}`, which would hide every stored key and limit"
            hint = f"keep `name: {self.policy.name}`, or restart"
            raise PolicyError([Finding(str(self.settings.policy), 1, 1, "error", "bad-value", message, hint)])
        return policy

    def _log(self, event: str, fields: dict[str, Any]) -> None:
        self._runtime.audit.note(event, self.policy.digest, fields)

    def _open_audit_log(self, clock: Clock) -> AuditLog:
        """`Sandbox` overrides this, to keep the events in memory."""
        return AuditLog(self.settings.audit_target, clock, self.settings.audit_key, self._audit_processors)

    def _poll_retention(self) -> None:
        """`Sandbox` overrides this, to prune nothing."""
        self._retention.poll()
