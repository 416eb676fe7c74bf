"""Reads from audit logs the events that `policyengine advise` needs."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from policyengine._json import NotJson
from policyengine.authoring.advise import Event
from policyengine.authoring.lines import parse_line, read_lines
from policyengine.cli import Misuse

_TOOLS_IN = {"tools_assembled": "loaded", "tool_search": "hits", "decision": "tool"}


def events_by_policy(paths: list[str]) -> dict[str, list[Event]]:
    """Group events by their policy's name. Several policies, each with many versions, may share a log."""
    names: dict[str, str] = {}
    events: list[Event] = []
    for path in dict.fromkeys(paths):
        for line in _lines(path):
            if line["event"] == "policy_loaded":
                names[str(line.get("policy"))] = str(line.get("name"))
            elif line["event"] in _TOOLS_IN and "session" in line:
                events.append(_event(line))
    # A log that was rotated may have lost the line that names its policy.
    fallback = next(iter(names.values())) if len(set(names.values())) == 1 else "(unnamed)"
    grouped = defaultdict(list)
    for event in events:
        grouped[names.get(event.policy, fallback)].append(event)
    return grouped


def _lines(path: str) -> Iterator[dict[str, Any]]:
    """Yield the audit events. Other lines are skipped: stderr has other output, and a live log may end mid-line."""
    skipped = 0
    try:
        for text in read_lines(path):
            try:
                line = parse_line(text)
            except NotJson:
                line = None
            if isinstance(line, dict) and isinstance(line.get("event"), str):
                yield line
            else:
                skipped += not text.isspace()
    except OSError as error:
        raise Misuse(f"cannot read {path}: {error.strerror or error}") from error
    if skipped:
        print(f"warning: skipped {skipped:,} lines of {path} that are not audit events", file=sys.stderr)


def _event(line: dict[str, Any]) -> Event:
    def listed(key: str, kind: type) -> tuple[Any, ...]:
        value = line.get(key)
        return tuple(item for item in (value if isinstance(value, list) else [value]) if isinstance(item, kind))

    about = (sys.intern(str(line.get(key))) for key in ("event", "policy", "session", "request"))
    kind, policy, session, request = about
    tools = tuple(map(sys.intern, listed(_TOOLS_IN[kind], str)))
    time, costs, query = str(line.get("time")), listed("costs", int), next(iter(listed("query", str)), None)
    denied, defers = line.get("effect") == "deny", bool(line.get("deferred"))
    return Event(kind, time, policy, session, request, tools, costs, query, denied, defers)
