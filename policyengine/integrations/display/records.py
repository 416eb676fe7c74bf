"""Describes approval records and unknown outcomes in words."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from policyengine import Answer, Approval, Requirement, UnknownCall
from policyengine.integrations.display.escaping import MAX_PROSE, inert, label, prose
from policyengine.integrations.display.layout import arguments

_OUTCOMES = {
    "running": "The call is running.",
    "ok": "The call ran and succeeded.",
    "failed": "The call ran and failed.",
    "unknown": "The call failed or was cut off, and may have taken effect.",
    "duplicate": "The call was not run, since an equal call had been made.",
    None: "The call was started. Its outcome was not recorded.",
}


def standing(record: Approval) -> str:
    """Return a record's status as one word for an approver."""
    if record.delegated_to:
        return "delegated"
    return {"pending": "waiting", "used": "approved"}.get(record.status, record.status)


def verdict(answer: Answer) -> str:
    """Format one answer, with its comment."""
    comment = f": {label(answer.comment, MAX_PROSE)}" if answer.comment else ""
    return _answered_by(answer) + comment


def progress(record: Approval) -> str:
    """Say what a call still waits for, or whether it ran and how it ended."""
    if record.resolved_by is not None:
        finding = "it happened" if record.outcome == "ok" else "it did not happen"
        resolution = f"{label(record.resolved_by)} resolved it at {stamp(record.updated)}"
        return f"The outcome was unknown until {resolution}: {finding}."
    if record.delegated_to:
        return f"Left to {label(record.delegated_to)}, which has not reported an answer."
    match record.status:
        case "pending":
            waiting = [one for one in record.requirements if one.rule in record.waiting_on]
            return f"Waiting on {', '.join(map(tally, waiting))}."
        case "approved":
            return "The call has not run yet."
        case "used":
            return _OUTCOMES[record.outcome]
        case "expired":
            return f"The request expired at {stamp(record.expires)}, and the call did not run."
        case "withdrawn":
            return f"The request was withdrawn at {stamp(record.updated)}, and the call did not run."
    return "The call did not run."


def summary(record: Approval) -> str:
    """Say who answered what and when, and where the call stands."""
    answers = [
        _answered_by(answer) + (f" at {stamp(answer.time)}." if answer.time else ".") for answer in record.answers
    ]
    return " ".join([*answers, progress(record)])


def tally(requirement: Requirement) -> str:
    """Name a rule, with its count of approvals if it has a quorum."""
    count = f" ({len(requirement.approved_by)} of {requirement.quorum} approvals)" if requirement.quorum > 1 else ""
    return inert(requirement.rule) + count


def purpose(requirement: Requirement) -> str:
    """Say why a rule asks: its description, or else its condition."""
    if requirement.description:
        return label(" ".join(requirement.description.split()), MAX_PROSE)
    return f"when {label(' '.join(requirement.condition.split()), MAX_PROSE)}" if requirement.condition else ""


def remember_offer(record: Approval) -> str:
    """Say what a remembered approval would cover, or return "" if no rule allows one."""
    return "; ".join(
        f"this session's calls under {inert(one.rule)} with the key "
        f"{label(json.dumps(one.remember_key, ensure_ascii=False))}, for {span(one.remember_for)}"
        for one in record.requirements
        if one.remember_for
    )


def span(length: timedelta) -> str:
    """Format a duration as `45s`, `14m`, `3h 20m` or `2d 4h`, rounded down."""
    minutes, seconds = divmod(max(0, int(length.total_seconds())), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h" if hours else f"{days}d"
    if hours:
        return f"{hours}h {minutes}m" if minutes else f"{hours}h"
    return f"{minutes}m" if minutes else f"{seconds}s"


def stamp(time: datetime) -> str:
    """Format a time in UTC."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def describe(record: Approval, room: int | None = None) -> str:
    """Format a record as plain text. Without `room`, no argument is truncated."""
    return fields(
        {
            "Tool": inert(record.tool),
            "Asked by": f"{label(record.user)} (session {label(record.session)})",
            "Rule": "\n".join(map(_rule, record.requirements)) or inert(", ".join(record.rules)),
            "Why": prose(record.message),
            "Expires": stamp(record.expires) if record.status in ("pending", "approved") else "",
            "Answers": "\n".join(map(verdict, record.answers)),
            "Outcome": "" if record.status == "pending" else progress(record),
            "Arguments": str(arguments(record.args, room)),
            "Defaults": str(arguments(record.defaults, room)) if record.defaults else "",
        }
    )


def describe_unknown(call: UnknownCall, room: int | None = None) -> str:
    """Format a call whose outcome is unknown as plain text."""
    return fields(
        {
            "Tool": inert(call.tool),
            "Called by": f"{label(call.user)} (session {label(call.session)})",
            "Rule": inert(call.rule or ""),
            "Started": stamp(call.since),
            "Backend key": inert(call.injected or ""),
            "Repeats": until_resolved(call),
            "Arguments": str(arguments(call.args, room)),
        }
    )


def until_resolved(call: UnknownCall) -> str:
    """Say what happens to a repeat of a call while its outcome is unknown."""
    if not call.deduplicated:
        return "No idempotency rule covers this call, so a repeat is a new call and needs a new approval."
    if call.retry is None:
        return "A repeat does not run until this is resolved, unless its rule has `retry: true`."
    if call.retry:
        return "A repeat by the same user runs again with the same backend key, even before this is resolved."
    return "A repeat does not run until this is resolved."


def once_resolved(call: UnknownCall, happened: bool) -> str:
    """Say what resolving an unknown outcome does."""
    if not call.deduplicated:
        return "It stays counted against any limit." if happened else "Any limit on effects is refunded."
    return "A repeat is answered as a duplicate." if happened else "A repeat runs again."


def fields(values: Mapping[str, str]) -> str:
    """Lay out escaped values in a column beside their names, so that none can imitate another field."""
    width = max(map(len, values)) + 4
    rows = (f"  {name}".ljust(width) + textwrap.indent(text, " " * width)[width:] for name, text in values.items())
    return "\n".join(row for row, text in zip(rows, values.values(), strict=True) if text)


def _answered_by(answer: Answer) -> str:
    remember = " (and asked to remember)" if answer.remember else ""
    return f"{'Approved' if answer.approved else 'Rejected'} by {label(answer.by)}{remember}"


def _rule(requirement: Requirement) -> str:
    return f"{tally(requirement)}: {purpose(requirement)}".removesuffix(": ")
