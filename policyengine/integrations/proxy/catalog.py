"""The engine's catalog and handlers, as built from the servers' latest lists."""

from __future__ import annotations

from functools import partial
from typing import Any

from policyengine.audit import warn
from policyengine.authoring.lint import lint
from policyengine.catalog import Catalog
from policyengine.engine import Engine
from policyengine.errors import PolicyError
from policyengine.integrations.proxy.calling import call_tool
from policyengine.integrations.proxy.upstream import Upstream
from policyengine.session import Handler
from policyengine.settings import Settings


class LiveCatalog:
    """Follows the servers. One that was down at startup is admitted once the policy's names match its tools."""

    catalog: Catalog
    unavailable: list[str]  # the servers that are down, or not yet admitted
    _lists: dict[str, Any]  # from which the catalog was parsed

    def __init__(self, settings: Settings, upstreams: list[Upstream]) -> None:
        self.handlers: dict[str, Handler] = {}
        self._settings = settings
        self._upstreams = {upstream.name: upstream for upstream in upstreams}
        self._unchecked = {upstream.name for upstream in upstreams if upstream.problem}
        self._misnamed: set[str] = set()  # unchecked servers that the current policy does not match
        self._applied: object = None  # the lists and the unavailable servers that the engine was last given
        self.update()

    def update(self) -> None:
        """Rebuild the catalog and handlers."""
        lists = {name: {"tools": upstream.tools} for name, upstream in self._upstreams.items()}
        down = {name for name, upstream in self._upstreams.items() if upstream.problem}
        for name in self._unchecked - down - self._misnamed:
            self._check_names(name, lists)
        self._lists = lists | {name: {"tools": []} for name in self._unchecked}
        self.catalog = Catalog.parse(self._lists)
        self.unavailable = sorted(down | self._unchecked)
        for name, tool in self.catalog.tools.items():
            self.handlers[name] = partial(call_tool, self._upstreams[tool.server], tool.local_name)
        for name in self.handlers.keys() - self.catalog.tools.keys():
            del self.handlers[name]

    def apply(self, engine: Engine) -> None:
        """Give the engine the catalog if it has changed. Otherwise a failed reload would log `policy_loaded`."""
        latest = (self._lists, self.unavailable)
        if latest != self._applied:
            engine.set_tools(self.catalog, unavailable=self.unavailable)
            self._applied = latest

    def policy_changed(self) -> None:
        """Have the next update check again the servers that the old policy did not match."""
        self._misnamed.clear()

    def _check_names(self, server: str, lists: dict[str, Any]) -> None:
        """Check the policy's tool names against a late server, as loading would have done at startup."""
        findings = lint(str(self._settings.policy), lists, self._settings.parameters)
        unknown = [finding for finding in findings if finding.code == "unknown-tool"]
        if wrong := [finding for finding in unknown if finding.subject.startswith(f"{server}__")]:
            self._misnamed.add(server)
            warn(f"the server `{server}` is left out until this is fixed and reloaded:\n{PolicyError(wrong)}")
        else:
            self._unchecked.remove(server)
