"""`policyengine advise`: suggest what to defer and what to keep loaded, from audit logs."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from typing import Any

import yaml

from policyengine._text import printable
from policyengine.authoring.advise import Advice, advise
from policyengine.cli import Misuse
from policyengine.cli.advise_logs import events_by_policy
from policyengine.cli.options import add_format

_MAX_ROWS = 15  # rows of each list in the text report; JSON has them all
_FEW_SESSIONS = 30  # with fewer sessions than this, a tool in one session of ten may well not have been seen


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
    reports = [advise(name, events, options.share) for name, events in sorted(events_by_policy(options.logs).items())]
    if not reports:
        raise Misuse(f"no sessions in {', '.join(options.logs)}; give the file that the `audit` setting names")
    if options.format == "json":
        print(json.dumps([{**asdict(advice), "yaml": _rules(advice)} for advice in reports], indent=2))
    else:
        print("\n\n".join("\n".join(map(printable, _describe(advice))) for advice in reports))
    return 0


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
