"""`policyengine audit verify`: check that an audit log is as its workers wrote it."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from policyengine.cli.operations import add_operation, open_operator, operation_settings
from policyengine.fleet.verify import Verification, verify
from policyengine.integrations.display import as_json, inert

# Problems that the text format lists. JSON has them all.
MAX_SHOWN = 20


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    summary = "Check an audit log for edits, gaps, reordering and cut ends."
    action = actions.add_parser("verify", help=summary.lower().rstrip("."), description=summary)
    action.add_argument("files", nargs="+", metavar="FILE", help="the log and its rotated files, in any order")
    action.add_argument("--partial", action="store_true", help="the oldest files were deleted on purpose")
    action.add_argument("--allow-unchained", action="store_true", help="accept events that release 0.1.0 wrote")
    add_operation(action)


def run(options: argparse.Namespace) -> int:
    """Verify the files, and exit with 1 if there is any problem."""
    settings = operation_settings(options)
    checkpoints = []
    has_store = settings.store != "memory" and ("store" in settings.model_fields_set or not settings.store_is_missing)
    if has_store:
        with open_operator(settings) as operator:
            checkpoints = list(operator.checkpoints())
    key = settings.audit_key
    result = verify(options.files, key, checkpoints, partial=options.partial, allow_unchained=options.allow_unchained)
    notes = list(_notes(result, key is not None, has_store, options.partial))
    if options.format == "json":
        print(as_json({"intact": not result.problems, **vars(result), "notes": notes}))
    else:
        print("\n".join(map(inert, [*_verdict(result), *notes])))
    return int(bool(result.problems))


def _verdict(result: Verification) -> Iterator[str]:
    for problem in result.problems[:MAX_SHOWN]:
        place = f"{problem.file}:{problem.line}" if problem.line else problem.file
        yield f"{place} {problem.kind}: {problem.message}"
    counts = f"lines verified {result.verified:,}, workers {result.workers:,}"
    if not result.problems:
        yield f"Intact: {counts}."
    elif all(problem.kind == "unchained" for problem in result.problems):
        yield f"NOT VERIFIED: the log has unchained events; {counts}."
    else:
        yield f"NOT INTACT: problems {len(result.problems):,}, {counts}."


def _notes(result: Verification, has_key: bool, has_store: bool, partial: bool) -> Iterator[str]:
    """Say what may explain the problems, and what this run could not have detected."""
    kinds = {problem.kind for problem in result.problems}
    if "edit" in kinds and not result.verified:
        yield "No line matches its `mac`: check that `audit_key` is the one that the workers have."
    if "gap" in kinds or "cut" in kinds:
        yield "Give every rotated file. If the oldest were deleted on purpose, add --partial."
    if "cut" in kinds:
        yield "A copy of a log that is still in use looks cut: verify the original, or the copy with `--store memory`."
    if partial:
        yield "With --partial, a worker that started before these files may have lost its first lines, or all."
    if result.unchained:
        hint = " If release 0.1.0 wrote them, add --allow-unchained." if "unchained" in kinds else ""
        yield f"Unchained events, which cannot be verified: {result.unchained:,}.{hint}"
    if result.unreadable:
        yield f"Lines that are not events, such as half of one that a crash left: {result.unreadable:,}."
    if not has_key:
        yield "Without `audit_key`, anyone who can write the log can recompute its chain after an edit."
    if not has_store:
        yield "Without the store, a cut end or the removal of all of one worker's lines cannot be detected."
    elif result.open_ended:
        yield (
            f"Workers that have not recorded their last line in this store: {result.open_ended:,}. A cut after their "
            f"last checkpoint cannot be detected; lines after one: {result.unanchored:,}."
        )
