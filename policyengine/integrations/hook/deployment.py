"""The engine for one deployment file, loaded again whenever a file has changed.

The files are checked at each event, and an invalid policy denies. The `watch` setting would keep the last valid one,
and whoever had just tightened a rule would believe that it was in force.
"""

from __future__ import annotations

import os
from typing import Any

from policyengine.engine import Engine
from policyengine.fleet.watch import Signature, signature
from policyengine.integrations.hook.tools import Call
from policyengine.integrations.terminal import login_name
from policyengine.policy import files_under, input_paths
from policyengine.settings import Settings
from policyengine.settings.proxy import expanded

_OPEN_SCHEMA = {"type": "object", "additionalProperties": True}


class Deployment:
    """A loaded engine, with the identity that its sessions get."""

    def __init__(self, config: str) -> None:
        self.config = config
        config_signature = signature(config)
        settings = Settings.load(config)
        self._inputs = input_paths(settings.policy) if settings.policy else []
        self._loaded = self._signatures() | {config: config_signature}  # taken first, so no later edit is missed
        stated = expanded(settings, settings.session.model_dump(exclude={"facts"}), "session")
        self.user: str = stated["user"] or login_name()
        self.scopes: list[str] = stated["scopes"]
        self.engine = Engine.load(config=config)
        self._definitions: dict[str, list[Any]] = {}
        for tool in self.engine.policy.checked.tools.saved.values():
            self._definitions.setdefault(tool.server, []).append(tool.definition)
        self.own_paths = [config, *self._inputs, *files_under(self._inputs), *_records(settings)]

    def is_current(self) -> bool:
        """Return whether the files are as they were loaded."""
        return self._signatures() == self._loaded

    def learn(self, call: Call) -> None:
        """Add a call's tool with an open schema, if the catalog lacks it."""
        policy = self.engine.policy
        if call.tool in policy.tools or call.tool in policy.quarantined or call.tool in policy.aliases:
            return
        definition = {"name": call.local_name, "description": "", "inputSchema": _OPEN_SCHEMA}
        definitions = self._definitions | {call.server: [*self._definitions.get(call.server, []), definition]}
        self.engine.set_tools(definitions)
        self._definitions = definitions

    def _signatures(self) -> dict[str, Signature]:
        return {file: signature(file) for file in [self.config, *files_under(self._inputs)]}


class Loader:
    """Holds the current deployment."""

    def __init__(self, config: str) -> None:
        self._config = config
        self._deployment: Deployment | None = None

    def current(self) -> Deployment:
        """Return the deployment as its files now describe it. Raises `PolicyError` for as long as they are invalid."""
        if self._deployment is None or not self._deployment.is_current():
            self.close()
            self._deployment = Deployment(self._config)
        return self._deployment

    def close(self) -> None:
        """Close the engine, if one is loaded."""
        deployment = self._deployment
        self._deployment = None
        if deployment:
            deployment.engine.close()


def _records(settings: Settings) -> list[str]:
    """Return the files of the store and the audit log."""
    database = settings.store.removeprefix("sqlite:///")
    files = [settings.audit_target, *(database + suffix for suffix in ("", "-wal", "-shm", "-journal"))]
    return [file for file in files if os.path.isabs(file)]
