"""`timestamp`, `duration`, and the methods that read their parts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import datetime

from policyengine.cel import times
from policyengine.cel.cost import Cost
from policyengine.cel.errors import Diagnostic
from policyengine.cel.functions.operators import quotient, remainder
from policyengine.cel.functions.registry import Call, Implementation, Range, define
from policyengine.cel.literals import rejected
from policyengine.cel.spans import quoted, source, warning_at
from policyengine.cel.times import nanos, timestamp_at
from policyengine.cel.tree import Typed


def _check_timestamp(call: Call) -> Iterator[Diagnostic]:
    written = call.node.args[0]
    declared = call.args[0].type.format
    if declared in ("date", "time"):
        name = source(written) or "..."
        whole = f"{name} + 'T00:00:00Z'" if declared == "date" else f"'1970-01-01T' + {name}"
        message = f"{quoted(written)} has `format: {declared}`, but `timestamp` needs both a date and a time"
        yield warning_at(written, "bad-timestamp", message, f"write `timestamp({whole})`")


def _check_duration(call: Call) -> Iterator[Diagnostic]:
    written = call.node.args[0]
    if call.args[0].type.format == "duration":
        message = f"{quoted(written)} has `format: duration`, as in `PT1H`, but `duration` reads only the form `1h`"
        yield warning_at(written, "bad-duration", message, "test the text with `in` or `matches`")


def _check_zone(call: Call) -> Iterator[Diagnostic]:
    if len(call.args) == 2:
        hint = "write an IANA name such as `Europe/Paris`, or an offset such as `+01:00`"
        yield from rejected(call.node.args[1], call.args[1], times.zone, "bad-timestamp", hint)


define(
    "timestamp",
    {
        "timestamp -> timestamp": lambda value: value,
        "string -> timestamp": times.parse_timestamp,
        "int -> timestamp": lambda seconds: timestamp_at(seconds * times.SECOND),
    },
    cost=Cost(per_call=60, per_character=0.25),
    check=_check_timestamp,
    failure=("bad-timestamp", "write it as in `2030-01-31T09:00:00Z`"),
)
define(
    "duration",
    {"duration -> duration": lambda value: value, "string -> duration": times.parse_duration},
    cost=Cost(per_call=40, per_character=10, always=True),
    check=_check_duration,
    failure=("bad-duration", "write hours, minutes and seconds, as in `1h30m`; 7 days is `168h`"),
)


def _define_getter(
    name: str, read: Callable[[datetime], int], results: Range, of_nanos: Callable[[int], int] | None = None
) -> None:
    def of_timestamp(value: datetime, zone: str = "UTC") -> int:
        return read(timestamp_at(nanos(value)).astimezone(times.zone(zone)))

    def result_range(args: tuple[Typed, ...]) -> Range | None:
        may_be_duration = of_nanos and len(args) == 1 and "duration" in args[0].type.possible
        return None if may_be_duration else results

    overloads: dict[str, Implementation] = {"timestamp -> int": of_timestamp, "timestamp string -> int": of_timestamp}
    if of_nanos:
        overloads["duration -> int"] = lambda value: of_nanos(nanos(value))
    # Sized for a zone that is not cached, which is looked up on disk.
    define(name, overloads, cost=Cost(per_call=300, per_character=0.25), check=_check_zone, result_range=result_range)


_ELAPSED = "for elapsed time, subtract two timestamps"

_define_getter(".getFullYear", lambda at: at.year, Range(1, 9999, "write the year in four digits"))
_define_getter(".getMonth", lambda at: at.month - 1, Range(0, 11, "January is 0 and December is 11"))
_define_getter(".getDate", lambda at: at.day, Range(1, 31, "it is the day of the month, counted from 1"))
_define_getter(".getDayOfMonth", lambda at: at.day - 1, Range(0, 30, "`getDate` counts from 1"))
_define_getter(".getDayOfWeek", lambda at: at.isoweekday() % 7, Range(0, 6, "Sunday is 0 and Saturday is 6"))
_define_getter(".getDayOfYear", lambda at: at.timetuple().tm_yday - 1, Range(0, 365, "1 January is 0"))
_define_getter(
    ".getHours",
    lambda at: at.hour,
    Range(0, 23, f"midnight is 0; {_ELAPSED}"),
    lambda span: quotient(span, times.UNITS["h"]),
)
_define_getter(
    ".getMinutes", lambda at: at.minute, Range(0, 59, _ELAPSED), lambda span: quotient(span, times.UNITS["m"])
)
_define_getter(".getSeconds", lambda at: at.second, Range(0, 59, _ELAPSED), lambda span: quotient(span, times.SECOND))
_define_getter(
    ".getMilliseconds",
    lambda at: at.microsecond // 1000,
    Range(0, 999, _ELAPSED),
    lambda span: remainder(quotient(span, 10**6), 1000),
)
