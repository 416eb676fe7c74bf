"""`policyengine keys`: list the calls whose outcome is unknown, and resolve them."""

from __future__ import annotations

import argparse

from policyengine._json import NotJson, loads, plain
from policyengine.cli import Misuse
from policyengine.cli.actions import add_action, whereabouts
from policyengine.cli.deployment import open_engine
from policyengine.cli.operations import add_by
from policyengine.engine import Engine
from policyengine.integrations import display
from policyengine.integrations.terminal import ROOM


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's actions and options."""
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    add_action(actions, "list", "list the calls that may or may not have taken effect, oldest first")
    resolving = add_action(actions, "resolve", "record what the backend shows for one call")
    resolving.add_argument("key", metavar="KEY")
    finding = resolving.add_mutually_exclusive_group(required=True)
    finding.add_argument("--happened", action="store_true", help="it took effect, so a repeat is a duplicate")
    finding.add_argument("--did-not-happen", action="store_true", help="it had no effect, so a repeat runs")
    resolving.add_argument("--result", metavar="JSON", help="with --happened: the result that repeats are given")
    add_by(resolving)


def run(options: argparse.Namespace) -> int:
    """Run the chosen action."""
    with open_engine(options) as engine:
        print(_list(engine, options) if options.action == "list" else _resolve(engine, options))
    return 0


def _list(engine: Engine, options: argparse.Namespace) -> str:
    calls = engine.keys.unknown()
    if options.format == "json":
        return display.as_json(calls)
    entries = [f"{call.key}  unknown\n{display.describe_unknown(call, ROOM)}" for call in calls]
    return "\n\n".join(entries) or f"No outcomes are unknown {whereabouts(engine)}."


def _resolve(engine: Engine, options: argparse.Namespace) -> str:
    if options.result is not None and not options.happened:
        raise Misuse("--result goes with --happened: a call that did not happen has no result")
    try:
        result = None if options.result is None else plain(loads(options.result))
    except NotJson as error:
        raise Misuse(f"--result: {error}; text needs JSON's quotes, as in --result '\"sent\"'") from None
    call = engine.keys.get(options.key)
    engine.keys.resolve(options.key, happened=options.happened, by=options.by, result=result)
    if options.format == "json":
        return display.as_json({"key": options.key, "happened": options.happened, "by": options.by})
    return f"Resolved. {display.once_resolved(call, options.happened)}"
