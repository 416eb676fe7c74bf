"""The proxy's lifecycle: start the servers, load the policy on their tools, serve, follow changes, and stop."""

from __future__ import annotations

import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from importlib.util import find_spec
from typing import Any

import anyio
from anyio.to_thread import run_sync

from policyengine._extras import needs_extra
from policyengine.audit import warn
from policyengine.engine import Engine
from policyengine.errors import PolicyEngineError
from policyengine.integrations.display import inert
from policyengine.integrations.proxy.asking import Asker
from policyengine.integrations.proxy.catalog import LiveCatalog
from policyengine.integrations.proxy.checks import check_session, require_key_ttls
from policyengine.integrations.proxy.server import Front
from policyengine.integrations.proxy.stderr import STDERR
from policyengine.integrations.proxy.stdio import serve_stdio
from policyengine.integrations.proxy.upstreams import all_tried, configured, connected
from policyengine.policy import Policy, load
from policyengine.settings import Settings

# Seconds between looks at whether `watch` has changed the policy.
WATCH_POLL = 0.25


def serve(settings: Settings, *, http: bool = False) -> None:
    """Serve until the stdio client disconnects, or until SIGTERM or SIGINT. Raises `PolicyError` if it cannot start."""
    _open_standard_streams()
    listen = _http_listener(settings) if http else lambda front, _: serve_stdio(front)
    has_uvloop = find_spec("uvloop") is not None
    try:
        anyio.run(lambda: Proxy(settings).run(listen), backend_options={"use_uvloop": has_uvloop})
    finally:
        STDERR.flush()


def _open_standard_streams() -> None:
    """Put the null device in place of any closed standard stream, or another file would get its descriptor."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _http_listener(settings: Settings) -> Callable[[Front, Engine], Any]:
    with needs_extra("proxy"):
        from policyengine.integrations.proxy.http import Listener  # stdio starts without the token libraries

    return Listener(settings).serve


class _ProxyEngine(Engine):
    """An engine that holds every reloaded policy to the proxy's own requirements."""

    def _read_policy(self) -> Policy:
        return require_key_ttls(self.settings, super()._read_policy())


class Proxy:
    """Connects the upstream servers, the engine and the client-facing server."""

    _engine: Engine
    _front: Front
    _tools: LiveCatalog

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._changed = anyio.Event()
        self._reload_requested = False
        self._upstreams = configured(settings, lambda: self._changed.set())
        self._quarantined: dict[str, str] = {}

    async def run(self, listen: Callable[[Front, Engine], Any]) -> None:
        """Serve with `listen`. The servers stop after it, so calls can finish; signals are handled until the end."""
        handled = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT) if os.name == "posix" else ()
        with anyio.open_signal_receiver(*handled) as signals:
            async with connected(self._upstreams), anyio.create_task_group() as tasks:
                tasks.start_soon(self._handle_signals, signals, tasks.cancel_scope)
                with anyio.move_on_after(self._settings.proxy.startup_wait.total_seconds()):
                    await all_tried(self._upstreams)
                with self._open(), closing(self._front.sessions):
                    tasks.start_soon(self._follow)
                    if self._settings.watch:
                        tasks.start_soon(self._notice_watched_reloads)
                    await listen(self._front, self._engine)
                tasks.cancel_scope.cancel()

    def _open(self) -> Engine:
        settings = self._settings
        self._changed = anyio.Event()
        tools = self._tools = LiveCatalog(settings, self._upstreams)
        policy = load(
            str(settings.policy), tools.catalog, unavailable=tools.unavailable, parameters=settings.parameters
        )
        require_key_ttls(settings, policy)
        check_session(settings, policy)
        slack = _slack(settings)
        asker = Asker(settings.proxy, slack)
        engine = _ProxyEngine(policy, settings, handlers=tools.handlers, approver=asker.consult)
        self._engine = engine
        tools.apply(engine)
        if slack:
            slack.attach(engine)
        asker.queue = engine.approvals
        self._front = Front(engine, asker)
        self._report()
        return engine

    async def _follow(self) -> None:
        """Apply reloads and catalog changes. One task does both, so they apply in order."""
        while True:
            await self._changed.wait()
            self._changed = anyio.Event()
            if self._reload_requested:  # first, so that a server that the new policy admits never runs under the old
                self._reload_requested = False
                await run_sync(self._reload)
            await run_sync(self._tools.update)
            await run_sync(self._tools.apply, self._engine)
            self._report()
            await self._front.announce()

    async def _notice_watched_reloads(self) -> None:
        """Tell clients, and check late servers again, after the engine's `watch` has loaded another policy."""
        digest = self._engine.policy.digest
        while True:
            await anyio.sleep(WATCH_POLL)
            if digest != self._engine.policy.digest:
                digest = self._engine.policy.digest
                self._tools.policy_changed()
                self._changed.set()

    def _reload(self) -> None:
        try:
            self._engine.reload()
        except PolicyEngineError as error:
            warn(f"the policy was not reloaded, so the last valid one stays in force:\n{error}")
        else:
            self._tools.policy_changed()
            warn("the policy was reloaded")

    def _report(self) -> None:
        quarantined = self._engine.policy.quarantined
        for name, why in sorted(quarantined.items() - self._quarantined.items()):
            warn(inert(f"the tool `{name}` is quarantined: {why}"))
        self._quarantined = quarantined
        self._front.unavailable = self._tools.unavailable

    async def _handle_signals(self, signals: AsyncIterator[signal.Signals], serving: anyio.CancelScope) -> None:
        while await anext(signals) == signal.SIGHUP:
            self._reload_requested = True
            self._changed.set()
            for upstream in self._upstreams:
                upstream.refresh()
        serving.cancel()


def _slack(settings: Settings) -> Any:
    if settings.slack is None:
        return None
    with needs_extra("slack"):
        from policyengine.integrations.slack import SlackApprover

    return SlackApprover()
