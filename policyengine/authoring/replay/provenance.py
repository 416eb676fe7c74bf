"""Tracks the labels that a replayed session may have, and the sources that may lack values.

Both only grow, so a label that is set and a value that is found are certain. Only their absence can be in doubt.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from policyengine.authoring.layers import split_layer
from policyengine.authoring.replay.records import Recorded
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.sources import USER
from policyengine.store import sources as records

# The names of two sets in the scratch store. No policy's source can have one, since a name is never blank.
_DOUBTFUL_LABELS = ""
_INCOMPLETE_SOURCES = " "


def doubt_labels(caller: Caller, labels: Iterable[str]) -> None:
    """Note labels that a call may or may not have set."""
    records.add_values(caller.runtime.store, caller.key, _DOUBTFUL_LABELS, labels)


def doubt_sources(caller: Caller, sources: Iterable[str]) -> None:
    """Note sources to which a call may have added values that the record does not show."""
    records.add_values(caller.runtime.store, caller.key, _INCOMPLETE_SOURCES, sources)


def may_lack_labels(caller: Caller, record: Recorded, layer: str, known: Collection[str]) -> bool:
    """Return whether the session may have labels of this layer besides the `known` ones."""
    policy = caller.runtime.policy
    names = {label: split_layer(policy, label) for label in policy.labels}
    unset = [label for label, (owner, bare_name) in names.items() if owner == layer and bare_name not in known]
    if record.session_predates_log:
        return bool(unset)
    return bool(records.values_among(caller.runtime.store, caller.key, _DOUBTFUL_LABELS, unset))


def missing_from_source(caller: Caller, record: Recorded, source: str) -> str | None:
    """Return what the record would need for a source to be complete, or None if it is."""
    if source == USER:
        if not record.has_user_text:
            return "user_says"
        return "session.user" if record.user is None else None
    is_incomplete = records.values_among(caller.runtime.store, caller.key, _INCOMPLETE_SOURCES, [source])
    return f"sources.{source}" if is_incomplete or record.session_predates_log else None
