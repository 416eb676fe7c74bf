"""An operator's access to a store. It loads no policy, so it works when the policy is what is broken."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

from policyengine.audit import AuditLog
from policyengine.errors import StoreError
from policyengine.fleet.blocks import Blocks
from policyengine.fleet.erasure import Erased, erase
from policyengine.fleet.heartbeat import STALE_AFTER
from policyengine.fleet.report import checkpoint, wall_clock
from policyengine.fleet.status import FleetStatus, read_status
from policyengine.settings import Settings
from policyengine.store import Store, open_store, workers
from policyengine.store.workers import WorkerRecord


def connect(settings: Settings) -> Store:
    """Open the store that the settings name. Raises `PolicyError` with the place of the setting."""
    try:
        return open_store(settings.store, settings.store_timeout.total_seconds(), settings.store_pool)
    except StoreError as error:
        raise settings.error("store", message=str(error)) from error


class Operator:
    """Blocks, status, erasure and checkpoints, for every policy in a store."""

    def __init__(self, settings: Settings) -> None:
        self._store = connect(settings)
        self._audit = AuditLog(settings.audit_target, partial(datetime.now, UTC), settings.audit_key)
        self.blocks = Blocks(self._store, wall_clock, self._log, on_change=lambda: None)

    def status(self, name: str | None = None) -> FleetStatus:
        """Return the status of one policy name, or of all."""
        return read_status(self._store, self.blocks, wall_clock(), name)

    def erase(self, user: str, *, by: str, name: str | None = None) -> Erased:
        """Erase a user's data under one policy name, or under all."""
        wait = partial(time.sleep, STALE_AFTER)
        return erase(self._store, user, name, by=by, now=wall_clock(), log=self._log, wait_for_workers=wait)

    def checkpoints(self) -> Iterator[WorkerRecord]:
        """Return the newest link of each worker's hash chain."""
        return workers.every(self._store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        record = checkpoint(self._audit, "")
        if record.seq:
            with suppress(StoreError):
                workers.put(self._store, record)
        self._store.close()
        self._audit.close()

    def _log(self, event: str, fields: dict[str, Any]) -> None:
        self._audit.note(event, "", fields)
