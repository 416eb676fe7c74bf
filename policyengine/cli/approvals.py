"""`policyengine approvals`: list and answer the calls that wait for a person."""

from __future__ import annotations

import argparse
from datetime import UTC, datetime

from policyengine import Answer, Approval
from policyengine.cli import Misuse
from policyengine.cli.actions import add_action, whereabouts
from policyengine.cli.deployment import open_engine
from policyengine.cli.operations import add_by
from policyengine.engine import Engine
from policyengine.errors import ApprovalError
from policyengine.integrations import display

# Characters of arguments for each call in a list. Past it the list says so, and `show` prints them all.
LIST_ROOM = 300


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's actions and options."""
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    listing = add_action(actions, "list", "list the waiting calls, oldest first")
    source = listing.add_mutually_exclusive_group()
    source.add_argument("--recent", action="store_true", help="list the latest answers instead")
    source.add_argument("--search", metavar="WORDS", help="list only the waiting calls that hold all of these words")
    listing.add_argument("--limit", type=int, metavar="N", help="list N at most (default: all, or 20 with --recent)")
    add_action(actions, "show", "show one call in full").add_argument("id", metavar="ID")
    for name in ("approve", "reject"):
        answering = add_action(actions, name, f"{name} a call")
        answering.add_argument("id", metavar="ID")
        add_by(answering)
        answering.add_argument("--group", action="append", default=[], help="a group of yours; repeat it for each")
        answering.add_argument("--comment", default="", metavar="TEXT", help="the model reads a rejection's comment")
        answering.set_defaults(remember=False)
        if name == "approve":
            answering.add_argument(
                "--remember", action="store_true", help="also cover later calls, as `remember` allows"
            )


def run(options: argparse.Namespace) -> int:
    """Run the chosen action."""
    with open_engine(options) as engine:
        print(_list(engine, options) if options.action == "list" else _one(engine, options))
    return 0


def _list(engine: Engine, options: argparse.Namespace) -> str:
    if options.limit is not None and options.limit < 1:
        raise Misuse("--limit must be 1 or more")
    queue = engine.approvals
    if options.recent:
        records = queue.recent(options.limit or 20)
    else:
        records = queue.search(options.search or "", limit=options.limit or max(1, queue.count())).records
    if options.format == "json":
        return display.as_json(records)
    if not records and options.search:
        return f"No waiting call matches the search {whereabouts(engine)}."
    if not records:
        return f"No calls {'have been answered' if options.recent else 'are waiting'} {whereabouts(engine)}."
    return "\n\n".join(f"{_heading(record)}\n{_describe(record, LIST_ROOM)}" for record in records)


def _one(engine: Engine, options: argparse.Namespace) -> str:
    if options.action == "show":
        record, room = engine.approvals.get(options.id), None
    else:
        record, room = _answer(engine, options), LIST_ROOM
    if options.format == "json":
        return display.as_json(record)
    return f"{_heading(record)}\n{_describe(record, room)}"


def _answer(engine: Engine, options: argparse.Namespace) -> Approval:
    answer = Answer(options.action == "approve", options.by, options.group, options.comment, options.remember)
    try:
        return engine.approvals.answer(options.id, answer)
    except ApprovalError as error:
        record = engine.approvals.get(options.id)
        if record.status == "pending":
            raise
        raise ApprovalError(f"{error}. {display.summary(record)}") from None


def _describe(record: Approval, room: int | None) -> str:
    text = display.describe(record, room)
    offer = display.remember_offer(record) if record.status == "pending" else ""
    return f"{text}\n  With --remember, an approval also covers {offer}." if offer else text


def _heading(record: Approval) -> str:
    if record.status != "pending":
        return f"{record.id}  {display.standing(record)}"
    rules = display.inert(", ".join(record.waiting_on))
    left = display.span(record.expires - datetime.now(UTC))
    return f"{record.id}  waiting on {rules}, {left} left"
