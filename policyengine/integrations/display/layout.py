"""Formats a call's arguments as JSON within a size limit, and counts what is left out."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from policyengine.integrations.display.escaping import inert

_PART_OF_ESCAPE = re.compile(r"(?<!\\)((?:\\\\)*)\\(?:u[0-9a-f]{0,3})?$")
# Lists and objects of this many characters are laid out on several lines. Longer ones would be mostly indentation.
_INDENTED = range(60, 20_000)
# The fewest characters worth showing of an argument. Arguments that cannot have this many are counted instead.
LEAST_SHARE = 60
# Arguments listed within any room. No tool declares as many, and a browser stalls on far more. The rest are counted.
MAX_ROWS = 500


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
        if self.omitted:
            lines.append(f"[{self.notice}]")
        return "\n".join(lines) or "(none)"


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


def argument_name(name: str) -> str:
    """Format an argument's name, in quotes unless it is a plain word."""
    return name if re.fullmatch(r"[\w.-]+", name) and inert(name) == name else inert(json_text(name))


def json_text(value: Any) -> str:
    """Format a value as JSON, on several lines if that helps. Hidden characters are not yet escaped."""
    text = json.dumps(value, ensure_ascii=False)
    laid_out = isinstance(value, dict | list) and len(text) in _INDENTED
    return json.dumps(value, ensure_ascii=False, indent=2) if laid_out else text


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


def _inert_lines(text: str) -> str:
    return "\n".join(map(inert, text.split("\n")))
