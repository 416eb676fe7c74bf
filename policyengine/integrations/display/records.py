"""Formats approval records as safe text, for every channel.

A model wrote the arguments, possibly under prompt injection. So control, bidirectional and invisible characters are
escaped, values are quoted as JSON, and any truncation is reported. Each channel escapes only its own markup.
"""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from policyengine import Answer, Approval, Requirement, UnknownCall
from policyengine._text import escape

# Letters and marks that Python calls printable and that fonts draw as nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0e\uffa0\U000e0100-\U000e01ef]")
# Persian, the Indic scripts and emoji are spelled with joiners and a selector. Anywhere else these only hide.
_SYMBOL = "\u2190-\u2bff\U0001f000-\U0001faff"
_JOINS = f"\u0620-\u0dff{_SYMBOL}"
_STRAY = re.compile(f"(?<![{_JOINS}\ufe0f])[\u200c\u200d]|[\u200c\u200d](?![{_JOINS}])|(?<![{_SYMBOL}])\ufe0f")
_ORDINARY = frozenset("\u200c\u200d\u3000")
_PART_OF_ESCAPE = re.compile(r"(?<!\\)((?:\\\\)*)\\(?:u[0-9a-f]{0,3})?$")

# Lists and objects of this many characters are laid out on several lines. Longer ones would be mostly indentation.
_INDENTED = range(60, 20_000)
# Characters of a name, a message or a comment: enough for any that a person wrote. The rest is counted.
MAX_LABEL = 120
MAX_PROSE = 1000
# The fewest characters worth showing of an argument. Arguments that cannot have this many are counted instead.
LEAST_SHARE = 60
# Arguments listed within any room. No tool declares as many, and a browser stalls on far more. The rest are counted.
MAX_ROWS = 500
_OUTCOMES = {
    "running": "The call is running.",
    "ok": "The call ran and succeeded.",
    "failed": "The call ran and failed.",
    "unknown": "The call failed or was cut off, and may have taken effect.",
    "duplicate": "The call was not run, since an equal call had been made.",
    None: "The call was started. Its outcome was not recorded.",
}


@dataclass(frozen=True)
class Argument:
    """One formatted argument, which may be truncated."""

    name: str
    value: str  # JSON, or the start of it
    omitted: int  # characters left out

    @property
    def notice(self) -> str:
        return f"{self.omitted:,} more characters not shown" if self.omitted else ""


@dataclass(frozen=True)
class Arguments:
    """A call's formatted arguments."""

    shown: list[Argument]
    omitted: int  # arguments left out whole

    @property
    def complete(self) -> bool:
        return not self.omitted and not any(argument.omitted for argument in self.shown)

    @property
    def notice(self) -> str:
        return f"{self.omitted:,} more arguments not shown" if self.omitted else ""

    def __str__(self) -> str:
        lines = [f"{one.name}: {one.value}" + (f"… [{one.notice}]" if one.omitted else "") for one in self.shown]
        return "\n".join(lines + [f"[{self.notice}]"] * bool(self.omitted)) or "(none)"


def inert(text: str) -> str:
    """Escape control and invisible characters, giving one line. Text in any script stays as it is."""
    if text.isascii() and text.isprintable():
        return text
    visible = text.translate({ord(char): escape(char) for char in _hidden(text)})
    return _STRAY.sub(lambda match: escape(match[0]), visible)


def split_hidden(text: str) -> list[str]:
    """Split text into alternating visible and hidden runs, visible first. Line feeds and tabs count as visible."""
    characters = re.escape("".join(sorted(_hidden(text) - {"\n", "\t"})))
    hidden = f"[{characters}]|{_STRAY.pattern}" if characters else _STRAY.pattern
    return [text] if text.isascii() and not characters else re.split(f"((?:{hidden})+)", text)


def label(text: str, room: int = MAX_LABEL) -> str:
    """Format a name or a comment on one line."""
    return inert(text[:room]) + _rest(text, room)


def prose(text: str, room: int = MAX_PROSE) -> str:
    """Format a rule's message, which may quote arguments. Line breaks are kept, and blank lines are dropped."""
    return "\n".join(inert(line) for line in text[:room].split("\n") if line.strip(" ")) + _rest(text, room)


def arguments(args: Mapping[str, Any], room: int | None = None) -> Arguments:
    """Format every argument in full, or within about `room` characters.

    The room is divided fairly, so that a long argument cannot push a short one out of sight.
    """
    texts = [(argument_name(name), json_text(value)) for name, value in islice(args.items(), room and MAX_ROWS)]
    if room is None:
        return Arguments([Argument(name, _inert_lines(value), 0) for name, value in texts], 0)
    if sum(len(name) + len(value) for name, value in texts) > room:
        texts = texts[: max(1, room // LEAST_SHARE)]
    share = fair_share([len(name) + len(value) for name, value in texts], room)
    return Arguments([_fitted(name, value, share) for name, value in texts], len(args) - len(texts))


def standing(record: Approval) -> str:
    """Return a record's status as one word for an approver."""
    return {"pending": "waiting", "used": "approved"}.get(record.status, record.status)


def verdict(answer: Answer) -> str:
    """Format one answer, with its comment."""
    comment = f": {label(answer.comment, MAX_PROSE)}" if answer.comment else ""
    return f"{'Approved' if answer.approved else 'Rejected'} by {label(answer.by)}{_asked_to_remember(answer)}{comment}"


def progress(record: Approval) -> str:
    """Say what a call still waits for, or whether it ran and how it ended."""
    if record.resolved_by is not None:
        finding = "it happened" if record.outcome == "ok" else "it did not happen"
        resolution = f"{label(record.resolved_by)} resolved it at {stamp(record.updated)}"
        return f"The outcome was unknown until {resolution}: {finding}."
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
        f"{'Approved' if answer.approved else 'Rejected'} by {label(answer.by)}{_asked_to_remember(answer)}"
        + (f" at {stamp(answer.time)}." if answer.time else ".")
        for answer in record.answers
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


def as_json(value: Any) -> str:
    """Serialize records or arguments as JSON. It is ASCII, so it is safe on a terminal too."""
    return json.dumps(value, default=_serializable)


def fields(values: Mapping[str, str]) -> str:
    """Lay out escaped values in a column beside their names, so that none can imitate another field."""
    width = max(map(len, values)) + 4
    rows = (f"  {name}".ljust(width) + textwrap.indent(text, " " * width)[width:] for name, text in values.items())
    return "\n".join(row for row, text in zip(rows, values.values(), strict=True) if text)


def _hidden(text: str) -> set[str]:
    return {char for char in set(text) - _ORDINARY if not char.isprintable() or _BLANK.match(char)}


def _serializable(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    return value.total_seconds() if isinstance(value, timedelta) else vars(value)


def _asked_to_remember(answer: Answer) -> str:
    return " (and asked to remember)" if answer.remember else ""


def _rule(requirement: Requirement) -> str:
    return f"{tally(requirement)}: {purpose(requirement)}".removesuffix(": ")


def _rest(text: str, room: int) -> str:
    return f"… [{len(text) - room:,} more characters]" if len(text) > room else ""


def argument_name(name: str) -> str:
    """Format an argument's name, in quotes unless it is a plain word."""
    return name if re.fullmatch(r"[\w.-]+", name) and inert(name) == name else inert(json_text(name))


def json_text(value: Any) -> str:
    """Format a value as JSON, on several lines if that helps. Hidden characters are not yet escaped."""
    text = json.dumps(value, ensure_ascii=False)
    laid_out = isinstance(value, dict | list) and len(text) in _INDENTED
    return json.dumps(value, ensure_ascii=False, indent=2) if laid_out else text


def _inert_lines(text: str) -> str:
    return "\n".join(map(inert, text.split("\n")))


def fair_share(sizes: list[int], room: int) -> int:
    """Return the most that any one item may take, once the smaller ones have all that they need."""
    for index, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - index)):
            return share
        room -= size
    return max(sizes, default=0)


def _fitted(name: str, value: str, share: int) -> Argument:
    if len(name) + len(value) <= share:
        return Argument(name, _inert_lines(value), 0)
    start = name if len(name) <= share // 2 else name[: share // 2] + "…"
    kept = _PART_OF_ESCAPE.sub(r"\1", value[: max(0, share - len(start) - 1)])
    return Argument(start, _inert_lines(kept), len(name) + len(value) - len(start.removesuffix("…")) - len(kept))
