"""Erasure of one user's data from the store."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from policyengine.dispatch.approvals import event_fields
from policyengine.dispatch.caller import checked_name
from policyengine.fleet.blocks import Log
from policyengine.store import Store, erasure


@dataclass(frozen=True)
class Erased:
    """What an erasure found."""

    sessions: int  # ended for good
    approvals: int  # withdrawn
    keys: int  # kept, without their arguments and results


def erase(
    store: Store, user: str, name: str | None, *, by: str, now: int, log: Log, wait_for_workers: Callable[[], None]
) -> Erased:
    """Erase a user's data under one policy name, or under all. It is safe to run again after an interruption.

    The sessions end first, and their rows go only once every worker refuses their calls. Otherwise a call could be
    checked against state that had already gone.
    """
    checked_name("user", user)
    checked_name("by", by)
    if name is not None:
        checked_name("name", name)
    sessions = erasure.end_sessions(store, name, user)
    wait_for_workers()
    withdrawn = 0
    for record in erasure.delete_approvals(store, name, user, now):
        log("approval", event_fields(record) | {"status": "withdrawn", "rule": record.rules[0]})
        withdrawn += 1
    erasure.empty_sessions(store)
    erased = Erased(sessions, withdrawn, erasure.empty_keys(store, name, user))
    log("user_erased", {"user": user, "by": by, **({"name": name} if name else {}), **vars(erased)})
    store.compact()
    return erased
