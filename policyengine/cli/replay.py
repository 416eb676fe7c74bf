"""`policyengine replay`: judge recorded calls by a policy, without running any tool."""

from __future__ import annotations

import argparse
import json
import os
import sqlite3
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

from policyengine._text import printable
from policyengine.authoring.replay import NOT_JUDGED, Assumed, Reader, Recorded, Replayer, Tally, Verdict
from policyengine.authoring.replay.tally import Row
from policyengine.catalog import SEARCH
from policyengine.cli import Misuse
from policyengine.cli.options import add_format, add_parameters, add_policy
from policyengine.cli.progress import Progress
from policyengine.cli.session import add_now, add_session, load_policies, read_facts, scope_hints
from policyengine.cli.table import columns
from policyengine.errors import PolicyEngineError
from policyengine.policy import Policy

# Enough bad lines to show a pattern. The rest are only counted.
MAX_SHOWN = 20
_REMEDIES = {
    "args": "An audit log holds a call's arguments only if `audit` rules name them all and none is masked.",
    "now": "Give the clock with --now.",
    "session.user": "Give the user with --user.",
    "user_says": "`cameFrom` needs the user's messages. Only a trace can hold them, as `user_says`.",
    "sources": "`cameFrom` needs the results that fill its sources. Only a trace can hold them, as `result`.",
    "facts": "Log facts with `facts` on an `audit` rule, or give one that is the same for every call with --fact.",
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add_policy(parser)
    add_parameters(parser)
    parser.add_argument("files", nargs="+", metavar="FILE", help="traces or audit logs, gzipped or not; - is stdin")
    parser.add_argument("--against", metavar="OLD", help="list the calls whose verdict differs under this policy")
    parser.add_argument("--list", action="store_true", help="list every call that is not allowed, or is filtered")
    add_session(parser)
    add_now(parser)
    add_format(parser)
    parser.epilog = "--user, --scope, --fact and --now apply only where the record says nothing."


def run(options: argparse.Namespace) -> int:
    """Replay the files and print the report. Fails for a bad line, or if there was nothing to judge or compare."""
    if options.list and options.against:
        raise Misuse("give --list or --against, not both")
    for file in options.files:
        if file != "-" and (os.path.isdir(file) or not os.access(file, os.R_OK)):
            raise Misuse(f"cannot read {file}: name a trace or an audit log, in JSON Lines")
    replay = _Replay(options, *_load(options))
    try:
        (_print_json if options.format == "json" else _print_text)(replay)
    except sqlite3.Error as error:
        raise PolicyEngineError(f"replay's temporary file failed: {error}; set TMPDIR to a folder with room") from error
    if not replay.tally.calls:
        raise PolicyEngineError("no calls were found: give a trace, or the file that the `audit` setting names")
    if options.against and replay.not_compared + replay.searches == replay.tally.calls:
        raise PolicyEngineError(
            "no call could be compared: record what the report says is lacking, or use `policyengine diff`"
        )
    return int(replay.bad_lines > 0)


def _load(options: argparse.Namespace) -> list[Policy]:
    paths = [options.policy, *filter(None, [options.against])]
    policies = load_policies(options, paths)
    for path, policy in zip(paths, policies, strict=True):
        if not policy.tools:
            raise Misuse(f"{path} has no tools, so it would deny every call: give --tools FILE")
    return policies


class _Replay:
    """One run of the command. It streams the calls to list, since there may be too many to keep in memory."""

    def __init__(self, options: argparse.Namespace, policy: Policy, old: Policy | None = None) -> None:
        policies = [policy, old] if old else [policy]
        assumed = Assumed(options.user, options.scope, read_facts(options, *policies), options.now)
        for hint in scope_hints(options, *policies):
            print(f"warning: {printable(hint)}", file=sys.stderr)
        self.options = options
        self.policy = policy
        self.old = old
        self._progress = Progress(lambda: f"{self.reader.lines:,} lines read, {self.tally.calls:,} calls replayed")
        self.reader: Reader = Reader(assumed, self._bad_line, self._progress.update)
        self.tally = Tally()
        self.bad_lines = 0
        self.changes: Counter[str] = Counter()
        self.not_compared = 0
        self.searches = 0  # every policy allows these, so they compare nothing
        self.unjudged_results = 0  # calls for which either policy's `results` rules could not be applied

    def listed(self) -> Iterator[tuple[Recorded, Verdict | None, Verdict]]:
        with ExitStack() as stack:
            stack.callback(self._progress.erase)
            new = stack.enter_context(closing(Replayer(self.policy)))
            old = stack.enter_context(closing(Replayer(self.old))) if self.old else None
            for record in self.reader.calls(dict.fromkeys(self.options.files), self.policy.name):
                was = old.judge(record) if old else None
                now = new.judge(record)
                self.tally.add(record, now)
                self.searches += record.tool == SEARCH
                if now.output is None or (was and was.output is None):
                    self.unjudged_results += 1
                self._progress.update()
                is_listed = self._changed(was, now) if was else (self.options.list and _is_notable(now))
                if is_listed:
                    self._progress.erase()
                    yield record, was, now

    def _changed(self, was: Verdict, now: Verdict) -> bool:
        if NOT_JUDGED in (was.effect, now.effect):
            self.not_compared += 1
        elif was.effect != now.effect:
            self.changes[f"{was.effect} -> {now.effect}"] += 1
            return True
        elif None not in (was.output, now.output) and was.output != now.output:
            self.changes["filtered differently"] += 1
            return True
        return False

    def _bad_line(self, file: str, line: int, cause: str) -> None:
        self.bad_lines += 1
        if self.bad_lines <= MAX_SHOWN:
            self._progress.erase()
            print(printable(f"{file}:{line}: {cause}"), file=sys.stderr)


def _is_notable(verdict: Verdict) -> bool:
    return verdict.effect != "allow" or bool(verdict.filtered)


def _print_json(replay: _Replay) -> None:
    print(f'{{\n  "{"changes" if replay.old else "listed"}": [', end="")
    separator = ""
    for record, was, now in replay.listed():
        call = {"file": record.file, "line": record.line, "call": record.number, "tool": record.tool}
        verdicts = {"was": _as_data(was), "now": _as_data(now)} if was else _as_data(now)
        print(f"{separator}\n    {json.dumps(call | verdicts)}", end="")
        separator = ","
    tally = replay.tally
    report = {"calls": tally.calls, "verdicts": tally.effects, "rules": [asdict(row) for row in tally.rows]}
    if replay.old:
        report |= {"changed": replay.changes.total(), "not_compared": replay.not_compared}
    report |= {"unjudged_results": replay.unjudged_results, "bad_lines": replay.bad_lines, "notes": replay.reader.notes}
    print("\n  ]," if separator else "],", json.dumps(report, indent=2).removeprefix("{"), sep="")


def _as_data(verdict: Verdict) -> dict[str, Any]:
    return {name: value for name, value in verdict._asdict().items() if name not in ("observed", "output")}


def _print_text(replay: _Replay) -> None:
    gap = []
    for record, was, now in replay.listed():
        verdicts = f"{_name(was)} -> {_name(now)}" if was else _name(now)
        print(printable(f"{record.place}: {record.tool}: {verdicts}" + (f": {now.message}" if now.message else "")))
        gap = [""]
    lines = [*gap, *_table(replay.tally.rows), *_summary(replay)]
    print(*map(printable, lines), sep="\n")


def _name(verdict: Verdict) -> str:
    name = f"{verdict.effect} ({why})" if (why := _why(verdict)) else verdict.effect
    return f"{name}, filtered ({', '.join(verdict.filtered)})" if verdict.filtered else name


def _why(verdict: Verdict | Row) -> str:
    if verdict.lacks:
        return f"lacks {verdict.lacks}"
    return f"{verdict.rule}, evaluation error" if verdict.error else verdict.rule or ""


def _table(rows: list[Row]) -> list[str]:
    if not rows:
        return []
    cells = [("CALLS", "VERDICT", "RULE", "FIRST")]
    cells += [(f"{row.calls:,}", row.effect + " (observed)" * row.observed, _why(row), row.first) for row in rows]
    return [*columns(cells, right_aligned=[0]), ""]


def _summary(replay: _Replay) -> list[str]:
    tally = replay.tally
    counts = ", ".join(f"{count:,} {effect}" for effect, count in tally.effects.items() if count)
    lines = [f"Calls: {tally.calls:,}" + (f" ({counts})" if counts else "")]
    if replay.old:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in replay.changes.most_common())
        changed = f"Changed since {replay.options.against}: {replay.changes.total():,}"
        lines.append(f"{changed} ({kinds})" if kinds else changed)
    if replay.not_compared:
        lines.append(f"Not compared, since one policy or both could not judge them: {replay.not_compared:,}")
    if replay.bad_lines:
        lines.append(f"Bad lines skipped: {replay.bad_lines:,}. Later calls were judged without them.")
    if replay.unjudged_results:
        lines.append(f"Calls whose `results` rules could not be judged from the record: {replay.unjudged_results:,}")
    lacking = {what for row in tally.rows if row.lacks for what in (row.lacks, row.lacks.partition(".")[0])}
    return [*lines, *(remedy for what, remedy in _REMEDIES.items() if what in lacking), *replay.reader.notes]
