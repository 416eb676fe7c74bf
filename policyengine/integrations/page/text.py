"""Renders arguments as HTML: text as it would be written or sent, with each hidden character marked."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from markupsafe import Markup

from policyengine._text import escape
from policyengine.integrations import display

# Characters in a block. The browser lays out only the blocks in view, so a long text opens quickly.
_BLOCK = 4000
# Hidden characters marked in one call, since each may be an element. The text after them is counted as left out.
_MAX_MARKS = 20_000
# One-line text that would pass for another type, or whose ends cannot be seen, is shown in quotes.
_NEEDS_QUOTES = re.compile(r"\s.*|.*\s|true|false|null|[-+.\deE]*|[\[{\"].*")


@dataclass(frozen=True)
class Row:
    """One argument, or one part of a nested argument."""

    name: str
    kind: str  # text, quoted or json
    blocks: list[Markup]
    omitted: int  # characters


@dataclass(frozen=True)
class Table:
    """A call's arguments, within a size limit."""

    rows: list[Row]
    omitted: int  # rows

    @property
    def complete(self) -> bool:
        """Whether nothing was left out."""
        return not self.omitted and not any(row.omitted for row in self.rows)


def table(args: Mapping[str, Any], room: int, max_lines: int | None = None) -> Table:
    """Render arguments within about `room` characters, which are divided so that no long one hides a short one."""
    named = [(display.argument_name(name), value) for name, value in args.items()]
    parts = list(islice((part for name, value in named for part in _parts(name, value)), display.MAX_ROWS + 1))
    if len(parts) > display.MAX_ROWS:
        parts = named
    kept = parts[: min(display.MAX_ROWS, room // display.LEAST_SHARE)]
    texts = [value if isinstance(value, str) else display.json_text(value) for _, value in kept]
    share = display.fair_share([len(name) + len(text) for (name, _), text in zip(kept, texts, strict=True)], room)
    marks_left = _MAX_MARKS
    rows = []
    for (name, value), text in zip(kept, texts, strict=True):
        shown_name = name if len(name) + len(text) <= share else name[: share // 2]
        start = text[: share - len(shown_name)]
        if max_lines:
            start = "\n".join(start.split("\n")[:max_lines])
        blocks = []
        omitted = len(name) - len(shown_name) + len(text)
        for block in _blocks(start):
            pieces = display.split_hidden(block)
            marks_left -= sum(map(len, pieces[1::2]))
            if marks_left < 0 and len(pieces) > 1:
                break
            blocks.append(_marked(pieces))
            omitted -= len(block)
        rows.append(Row(shown_name, _kind(value), blocks, omitted))
    return Table(rows, len(parts) - len(kept))


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Take apart a list or an object that holds text which JSON would escape, such as a list of files."""
    if not isinstance(value, dict | list) or "\\" not in json.dumps(value):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _parts(f"{name} › {display.argument_name(key)}", item)
    else:
        for index, item in enumerate(value):
            yield from _parts(f"{name}[{index}]", item)


def _kind(value: Any) -> str:
    if not isinstance(value, str):
        return "json"
    is_ambiguous = len(value) <= _BLOCK and "\n" not in value and _NEEDS_QUOTES.fullmatch(value)
    return "quoted" if is_ambiguous else "text"


def _blocks(text: str) -> Iterator[str]:
    """Split text into blocks, after a line break or else a space where there is one."""
    start = 0
    while len(text) - start > _BLOCK:
        limit = start + _BLOCK
        end = text.rfind("\n", start, limit) + 1 or text.rfind(" ", start, limit) + 1 or limit
        yield text[start:end]
        start = end
    yield text[start:]


def _marked(pieces: list[str]) -> Markup:
    mark = Markup('<mark title="Hidden characters">{}</mark>')
    return Markup().join(
        mark.format("".join(map(escape, piece))) if index % 2 else piece for index, piece in enumerate(pieces)
    )
