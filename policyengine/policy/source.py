"""A file's text, and the YAML values read from it, each with its position."""

from __future__ import annotations

import re
from bisect import bisect_right
from typing import Any

from policyengine._process import cached_property
from policyengine.cel.errors import Severity
from policyengine.errors import Finding

# What comes before a scalar's first character: an anchor, then a quote or the header of a block.
_OPENING = re.compile(r"""(?:&\S+\s+(?:#.*\s+)*)?(?:["']|[|>].*)?""")
# How each style spells one character of the value. A match in group 1 stands for white space.
_CHARACTER = {
    '"': re.compile(r"(\\[\snrtvfNLP_]|\\(?:x|u00|U000000)(?:20|0[9aAdD]))|\\x..|\\u.{4}|\\U.{8}|\\.|\S"),
    "'": re.compile(r"''|\S"),
}
_PLAIN_CHARACTER = re.compile(r"\S")


class Source:
    """The text of one file. If it could not be read, `error` says why."""

    def __init__(self, file: str, text: str = "", error: Finding | None = None) -> None:
        self.file = file
        self.text = text
        self.error = error
        self.has_secrets = False  # if so, no message or hint may repeat a value

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer(r"\r\n?|\n", self.text))]

    @cached_property
    def lines(self) -> list[str]:
        return re.split(r"\r\n?|\n", self.text)

    def position(self, offset: int) -> tuple[int, int]:
        """Return the line and column of an offset, counting from 1."""
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def finding(
        self, code: str, message: str, hint: str = "", severity: Severity = "error", start: int = 0, end: int = 0
    ) -> Finding:
        """Return a finding on the text from offset `start` to `end`."""
        line, column = self.position(start)
        excerpt = self.lines[line - 1]
        length = max(1, min(end - start, len(excerpt) - column + 1))
        return Finding(self.file, line, column, severity, code, message, hint, excerpt, length)


class Node:
    """A YAML value. `value` is a scalar, a list of nodes, or a dict of nodes whose keys' own nodes are in `keys`."""

    __slots__ = ("end", "keys", "source", "start", "style", "value")
    keys: dict[str, Node]

    def __init__(self, value: Any, source: Source, start: int, end: int, style: str = "") -> None:
        self.value = value
        self.source = source
        self.start = start
        self.end = end
        self.style = style

    def plain(self) -> Any:
        """Return the value as JSON data, without positions."""
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        return self.value

    def at(self, *path: str | int, key: bool = False) -> Node:
        """Return the value (or its key) at a path such as pydantic's `loc`. A step that does not exist is skipped."""
        node = named = self
        for step in path:
            if isinstance(node.value, dict) and step in node.value:
                node, named = node.value[step], node.keys[str(step)]
            elif isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node = named = node.value[step]
        return named if key else node

    def contains(self, value: object) -> bool:
        """Return whether this object is the node's value, or is nested anywhere in it."""
        if not isinstance(self.value, dict | list):
            return self.value is value
        items = self.value.values() if isinstance(self.value, dict) else self.value
        return any(item.contains(value) for item in items)

    @property
    def place(self) -> str:
        """The position, as `file:line:column`."""
        return "{}:{}:{}".format(self.source.file, *self.source.position(self.start))

    @property
    def written(self) -> str:
        """The value's text in the file."""
        return self.source.text[self.start : self.end]

    def finding(
        self, code: str, message: str, hint: str = "", severity: Severity = "error", span: tuple[int, int] | None = None
    ) -> Finding:
        """Return a finding on this value, or on the `span` of characters within its text."""
        start, end = self.locate(*span) if span else (self.start, self.end)
        return self.source.finding(code, message, hint, severity, start, end)

    def warning(self, code: str, message: str, hint: str = "", span: tuple[int, int] | None = None) -> Finding:
        """Return a finding with the severity `warning`."""
        return self.finding(code, message, hint, "warning", span)

    def locate(self, start: int, end: int) -> tuple[int, int]:
        """Return the file offsets of `value[start:end]`. Folding changes only white space, so this counts the rest."""
        if not isinstance(self.value, str):
            return self.start, self.end
        opening = _OPENING.match(self.source.text, self.start, self.end)
        body = opening.end() if opening else self.start
        pattern = _CHARACTER.get(self.style, _PLAIN_CHARACTER)
        stop = self.end - 1 if self.style in _CHARACTER else self.end  # before a closing quote
        spans = [match.span() for match in pattern.finditer(self.source.text, body, stop) if not match.lastindex]
        first, last = (len("".join(self.value[:offset].split())) for offset in (start, end))
        if first >= len(spans):
            return (spans[-1][1], spans[-1][1]) if spans else (self.start, self.end)
        return spans[first][0], spans[max(first, min(last, len(spans)) - 1)][1]


class ReadError(Exception):
    """One value or file cannot be read. The caller records the finding and continues with the next."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding
