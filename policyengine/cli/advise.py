"""`policyengine advise`: suggest what to defer and what to keep loaded, from audit logs."""

from __future__ import annotations

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import yaml

from policyengine._json import NotJson
from policyengine._text import printable
from policyengine.authoring.advise import Advice, Event, advise
from policyengine.authoring.lines import parse_line, read_lines
from policyengine.cli import Misuse
from policyengine.cli.options import add_format

_MAX_ROWS = 15  # rows of each list in the text report; JSON has them all
_FEW_SESSIONS = 30  # with fewer sessions than this, a tool in one session of ten may well not have been seen
_TOOLS_IN = {"tools_assembled": "loaded", "tool_search": "hits", "decision": "tool"}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("logs", nargs="+", metavar="LOG", help="audit logs, in any order, gzipped or not; - is stdin")
    parser.add_argument(
        "--share",
        type=float,
        default=0.2,
        help="keep a tool loaded if this share of sessions opens with it (default: %(default)s)",
    )
    add_format(parser)


def run(options: argparse.Namespace) -> int:
    """Print the advice for each policy in the logs."""
    if not 0 <= options.share <= 1:
        raise Misuse("--share must be between 0 and 1")
    reports = [advise(name, events, options.share) for name, events in sorted(_by_policy(options.logs).items())]
    if not reports:
        raise Misuse(f"no sessions in {', '.join(options.logs)}; give the file that the `audit` setting names")
    if options.format == "json":
        print(json.dumps([{**asdict(advice), "yaml": _rules(advice)} for advice in reports], indent=2))
    else:
        print("\n\n".join("\n".join(map(printable, _describe(advice))) for advice in reports))
    return 0


def _by_policy(paths: list[str]) -> dict[str, list[Event]]:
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


def _describe(advice: Advice) -> list[str]:
    lines = [f"Policy {advice.policy}. Sessions: {advice.sessions:,}. Searches: {advice.searches:,}."]
    if advice.sessions < _FEW_SESSIONS:
        lines.append("That is few sessions, so a tool that looks unused may only be rare.")
    lines += _section(
        f"Never defer these, which open sessions: {_total(advice.never_defer, 'tokens')} more tokens a request",
        [
            f"{item.tool}: {item.round_trips:,} round trips in {item.of:,} sessions, {_total([item], 'tokens')} tokens"
            for item in advice.never_defer
        ],
    )
    lines += _section(
        f"Defer these, which go unused: {_total(advice.defer, 'tokens')} fewer tokens a request",
        [
            f"{item.tool}: called in {item.sessions:,} of {item.of:,} sessions, {_total([item], 'tokens')} tokens"
            for item in advice.defer
        ],
    )
    lines += _section(
        f"No hit was called after these searches: {_total(advice.fruitless, 'round_trips')} round trips",
        [
            f"{item.round_trips:,} x {'(not logged)' if item.query is None else repr(item.query)}: "
            f"found {', '.join(item.hits) or 'nothing'}"
            for item in advice.fruitless
        ],
    )
    if any(item.query is None for item in advice.fruitless):
        lines.append("  To log queries, add an `audit` rule with `tools: tool_search` and `args: [query]`.")
    if rules := _rules(advice):
        how = "Add these rules to the policy's `defer`, or save them in its folder under `version: 1`."
        return [*lines, "", how, "A `never` rule that it already has still wins.", "", *rules.splitlines()]
    return [*lines, "", "Nothing to change in `defer`."]


def _section(title: str, rows: list[str]) -> list[str]:
    more = [f"and {len(rows) - _MAX_ROWS:,} more"] if len(rows) > _MAX_ROWS else []
    return ["", title, *(f"  {row}" for row in [*rows[:_MAX_ROWS], *more])] if rows else []


def _total(items: list[Any], field: str) -> str:
    figures = [getattr(item, field) for item in items]
    return "?" if None in figures else f"{sum(figures):,}"


def _rules(advice: Advice) -> str:
    lists: dict[str, tuple[list[Any], str]] = {
        "advised-openers": (advice.never_defer, "never"),
        "advised-unused": (advice.defer, "always"),
    }
    rules = {
        id: {"tools": sorted(item.tool for item in items), "mode": mode} for id, (items, mode) in lists.items() if items
    }
    return yaml.safe_dump({"defer": rules}, sort_keys=False, default_flow_style=None, width=100) if rules else ""
