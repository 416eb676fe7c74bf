"""The engine: a policy, its store and its audit log. A host creates one at startup and shares it."""

from __future__ import annotations

import os
import threading
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

from policyengine._text import closest
from policyengine.assembly import Assembler, load_embedder
from policyengine.audit import AuditLog
from policyengine.catalog import Catalog
from policyengine.dispatch.background import BackgroundTasks
from policyengine.dispatch.caller import Caller, checked_name
from policyengine.dispatch.executor import AsyncExecutor
from policyengine.dispatch.keys import Keys
from policyengine.dispatch.queue import Approval, Approvals
from policyengine.dispatch.runtime import Handler, Runtime, micros, unique_id
from policyengine.errors import Finding, PolicyError, SessionError, StoreError
from policyengine.policy import Policy, load
from policyengine.session import Session
from policyengine.settings import Settings
from policyengine.store import open_store
from policyengine.store.retention import Retention
from policyengine.toolset import CatalogSnapshot, Toolset

Approver = Callable[[Approval], Any]  # returns an `Answer`, or None to leave the record pending; may be async
Clock = Callable[[], datetime]
Handlers = Mapping[str, Handler] | Iterable[Handler]  # by tool name, or functions that are named for their tools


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
    ) -> None:
        """`catalog` holds the host's tools, if the policy was checked against those and not against its own."""
        clock = clock or partial(datetime.now, UTC)
        if clock().utcoffset() is None:
            raise settings.error("clock", message="it must return an aware datetime", hint="use datetime.now(UTC)")
        self.settings = settings
        self._catalog = catalog
        self._handlers = _by_name(handlers, settings)
        _check_handler_names(self._all_handlers(), policy, settings)
        self._embedder = load_embedder(settings.search_model) if settings.search == "hybrid" else None
        self._snapshot = CatalogSnapshot(Assembler(policy, self._embedder))
        self._changing = threading.Lock()
        try:
            store = open_store(settings.store, settings.store_timeout.total_seconds(), settings.store_pool)
            history = store.has_history()
        except StoreError as error:
            raise settings.error("store", message=str(error)) from error
        self._runtime = Runtime(
            policy=policy,
            store=store,
            audit=self._open_audit_log(clock),
            clock=clock,
            lease=settings.lease,
            retention=settings.retention,
            background=BackgroundTasks(tick=min(settings.lease.total_seconds() / 8, 0.25)),
            handlers=self._all_handlers(),
            approver=approver,
            on_store_use=self._poll_retention,
        )
        self._retention = Retention(store, policy.name, micros(settings.retention), self._runtime.now)
        self.approvals = Approvals(self._runtime)
        self.keys = Keys(self._runtime)
        try:
            self._runtime.audit.write("policy_loaded", policy.digest, _summary(policy, history))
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
        handlers: Handlers | None = None,
        approver: Approver | None = None,
        clock: Clock | None = None,
        config: str | os.PathLike[str] | None = None,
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
        checked = load(chosen.policy, catalog)
        return cls(checked, chosen, catalog=catalog, handlers=handlers, approver=approver, clock=clock)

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
        catalog = Catalog.parse(definitions)
        with self._changing:
            policy = self.policy.with_tools(catalog)
            self._catalog = catalog
            self._snapshot.unavailable = frozenset(unavailable)
            self._adopt(policy)

    def reload(self) -> None:
        """Read the policy again, atomically. An invalid one raises `PolicyError`, and the last valid one stays."""
        with self._changing:
            policy = self.policy.reloaded(self._catalog)
            if policy.name != self.policy.name:
                message = f"the name changed to `{policy.name}`, which would hide every stored key and limit"
                hint = f"keep `name: {self.policy.name}`, or restart"
                raise PolicyError([Finding(str(self.settings.policy), 1, 1, "error", "bad-value", message, hint)])
            self._adopt(policy)

    def prune(self) -> None:
        """Delete the records that have outlived `retention`. The engine also does this in the background."""
        self._retention.prune()

    def close(self) -> None:
        """Close the store and the audit log. Later calls are denied."""
        self._runtime.closed = True
        self._retention.close()
        self._runtime.background.flush()
        self._runtime.store.close()
        self._runtime.audit.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _adopt(self, policy: Policy) -> None:
        self._snapshot.assembler = Assembler(policy, self._embedder)
        self._runtime.handlers = self._all_handlers()
        self._runtime.policy = policy
        self._runtime.audit.note("policy_loaded", policy.digest, _summary(policy))

    def _all_handlers(self) -> Mapping[str, Handler]:
        """Return the host's handlers, which it may change later, and behind them the tools given as functions."""
        if self._catalog and self._catalog.handlers:
            return ChainMap(self._handlers, self._catalog.handlers)  # type: ignore[arg-type]  # it is never written to
        return self._handlers

    def _open_audit_log(self, clock: Clock) -> AuditLog:
        return AuditLog(self.settings.audit_target, clock)

    def _poll_retention(self) -> None:
        self._retention.poll()


def _by_name(handlers: Handlers | None, settings: Settings) -> Mapping[str, Handler]:
    if isinstance(handlers, Mapping):
        return handlers
    functions = [handlers] if callable(handlers) else list(handlers or ())
    named = {getattr(function, "__name__", "<lambda>"): function for function in functions}
    if "<lambda>" in named or len(named) < len(functions):
        hint = "pass a map, as in handlers={'refund': function}"
        raise settings.error("handlers", message="each function in a list needs a name of its own", hint=hint)
    return named


def _check_handler_names(handlers: Mapping[str, Handler], policy: Policy, settings: Settings) -> None:
    """Refuse a misspelled name. Any other name may be that of a tool that `set_tools` will bring."""
    unhandled = {name: tool for name, tool in policy.tools.items() if name not in handlers}
    spellings = {spelling: name for name, tool in unhandled.items() for spelling in (tool.local_name, name)}
    for name, handler in handlers.items():
        if not callable(handler):
            raise settings.error("handlers", message=f"the handler for `{name}` is not callable")
        if name not in policy.tools and name not in policy.quarantined and (meant := closest(name, spellings, 0.85)):
            message = f"there is no tool `{name}`"
            raise settings.error("handlers", message=message, hint=f"did you mean `{spellings[meant]}`?")


def _summary(policy: Policy, history: bool = True) -> dict[str, Any]:
    return {"name": policy.name, "tools": len(policy.tools), "quarantined": policy.quarantined, "history": history}
