"""Timestamps and durations, exact to the nanosecond as CEL's are."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from policyengine.cel.errors import CelError

SECOND = 10**9
UNITS = {"h": 3600 * SECOND, "ms": 10**6, "m": 60 * SECOND, "s": SECOND, "us": 1000, "µs": 1000, "ns": 1}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_TIMESTAMP = r"(?a)(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[+-]\d\d:[0-5]\d)"
_DURATION_PART = rf"(?=\.?[0-9])([0-9]*+)\.?([0-9]*+)({'|'.join(UNITS)})"


class _FineTimestamp(datetime):
    extra_nanos = 0


class _FineDuration(timedelta):
    extra_nanos = 0


def nanos(value: datetime | timedelta) -> int:
    """Return in nanoseconds a duration's length, or a timestamp's distance from 1970."""
    if isinstance(value, datetime) and value.tzinfo is None:
        raise CelError("a timestamp has no time zone")
    span = value - _EPOCH if isinstance(value, datetime) else value
    return span // _MICROSECOND * 1000 + getattr(value, "extra_nanos", 0)


def timestamp_at(count: int) -> datetime:
    """Return the timestamp `count` nanoseconds after 1970 began."""
    micros, extra = divmod(count, 1000)
    try:
        moment = _EPOCH + timedelta(microseconds=micros)
    except OverflowError:
        raise CelError("timestamp out of range") from None
    if not extra:
        return moment
    fine = _FineTimestamp.combine(moment.date(), moment.timetz())
    fine.extra_nanos = extra
    return fine


def duration_of(count: int) -> timedelta:
    """Return a duration of `count` nanoseconds."""
    if not -(2**63) <= count < 2**63:
        raise CelError("duration out of range")
    micros, extra = divmod(count, 1000)
    if not extra:
        return timedelta(microseconds=micros)
    fine = _FineDuration(microseconds=micros)
    fine.extra_nanos = extra
    return fine


def parse_timestamp(text: str) -> datetime:
    """Parse an RFC 3339 timestamp."""
    match = re.fullmatch(_TIMESTAMP, text)
    if not match:
        raise CelError("the text is not an RFC 3339 timestamp")
    whole, fraction, offset = match.groups("")
    return timestamp_at(nanos(datetime.fromisoformat(whole + offset)) + _fraction_of(fraction, SECOND))


def parse_duration(text: str) -> timedelta:
    """Parse a duration such as `1h30m`."""
    if not re.fullmatch(f"[+-]?(?:(?:{_DURATION_PART})+|0)", text):
        raise CelError("the text is not a duration")
    parts = re.findall(_DURATION_PART, text)
    total = sum(int(whole or 0) * UNITS[unit] + _fraction_of(fraction, UNITS[unit]) for whole, fraction, unit in parts)
    return duration_of(-total if text[0] == "-" else total)


def _fraction_of(decimals: str, unit: int) -> int:
    return int(decimals[:18].ljust(18, "0")) * unit // 10**18


def _decimals(count: int) -> str:
    """Format the fraction of a second with 0, 3, 6 or 9 digits, as protobuf does."""
    return re.sub(r"\.?(000)+$", "", f".{count % SECOND:09}")


def timestamp_text(value: datetime) -> str:
    """Format a timestamp as RFC 3339, in UTC."""
    count = nanos(value)
    return f"{timestamp_at(count).isoformat()[:19]}{_decimals(count)}Z"


def duration_text(value: timedelta) -> str:
    """Format a duration in seconds."""
    count = nanos(value)
    return f"{'-' if count < 0 else ''}{abs(count) // SECOND}{_decimals(abs(count))}s"


def zone(name: str) -> tzinfo:
    """Return an IANA time zone, or a fixed offset such as `-02:30`."""
    if name == "UTC":
        return UTC
    if match := re.fullmatch(r"(?a)([+-]?)([01]?\d|2[0-3]):([0-5]\d)", name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(-offset if match[1] == "-" else offset)
    from zoneinfo import ZoneInfo  # few policies name a zone, and the import is slow

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise CelError("the text is not a time zone") from None
