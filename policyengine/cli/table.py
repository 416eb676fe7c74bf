"""Lays out text in columns."""

from __future__ import annotations

from collections.abc import Container, Sequence

# A longer cell pushes the rest of its own row along, and does not widen every other row.
_MAX_WIDTH = 64


def columns(rows: Sequence[Sequence[str]], right_aligned: Container[int] = ()) -> list[str]:
    """Return a line for each row. `right_aligned` holds the positions of columns, counted from 0."""
    widths = [min(max(map(len, column)), _MAX_WIDTH) for column in zip(*rows, strict=True)]
    formats = [f"{'>' if position in right_aligned else '<'}{width}" for position, width in enumerate(widths)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]
