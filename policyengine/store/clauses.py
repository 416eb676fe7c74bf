"""Pieces of SQL that several tables use, each valid in both databases."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence, Sized
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")

# Ids are hexadecimal hashes, so 256 ranges split any table evenly. That keeps each statement of a scan short without
# further indexes, which every call would pay for.
ID_RANGES = list(pairwise([f"{n:02x}" for n in range(256)] + ["g"]))

# Values in one statement: well below either database's limit on parameters.
MAX_VALUES = 500
LIKE = "LIKE ? ESCAPE '!'"  # takes a pattern from `containing`


def page(limit: int | None, offset: int) -> str:
    """Return a LIMIT and OFFSET clause. The two databases spell "no limit" differently, but both take a large one."""
    return f"LIMIT {2**62 if limit is None else max(limit, 0):d} OFFSET {min(max(offset, 0), 2**62):d}"


def containing(text: str) -> str:
    """Return the pattern for `LIKE` that finds this text anywhere."""
    return "%" + re.sub("[!%_]", r"!\g<0>", text) + "%"


def placeholders(values: Sized) -> str:
    """Return a `?` for each value, with commas between."""
    return ", ".join("?" * len(values))


def batches(items: Sequence[T], size: int = MAX_VALUES) -> Iterator[Sequence[T]]:
    """Split items into slices of at most `size`."""
    return (items[start : start + size] for start in range(0, len(items), size))


def could_be_id(value: object) -> bool:
    """Return whether a value from outside has the form of an id. PostgreSQL would refuse to look up a NUL."""
    return isinstance(value, str) and value.isascii() and value.isalnum()
