"""Reads strict YAML 1.2 from the events of PyYAML's C parser, so that every value keeps its position."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml.reader import Reader, ReaderError

from policyengine.errors import Finding, PolicyError
from policyengine.policy.source import Node, ReadError, Source
from policyengine.policy.yaml_hints import quoted_form, syntax_error

# 10,000 rules take about 1 MB. A larger file is refused before it is parsed.
MAX_BYTES = 16 * 1024 * 1024
# A nested JSON Schema needs about 20 levels. Deeper values are refused, long before Python's stack runs out.
MAX_DEPTH = 64
# Values that aliases may add to one file: 50 for each of 10,000 rules. Past it, the file is refused.
MAX_ALIASED = 500_000

BROKEN: Any = type("Broken", (), {})()  # replaces an invalid value that has already been reported

_WORDS = {
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
    **dict.fromkeys(["null", "Null", "NULL", "~"]),
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"
)
_OLD_LINE_BREAK = re.compile("[\x85\u2028\u2029]")


def read_yaml(path: str | os.PathLike[str], *, has_secrets: bool = False) -> Node:
    """Read one YAML file, or raise PolicyError. `.plain()` gives its data, and `.at(*path)` locates any part."""
    findings: list[Finding] = []
    source = read_source(os.fspath(path))
    source.has_secrets = has_secrets
    root = parse_yaml(source, findings)
    errors = sorted(finding for finding in findings if finding.severity == "error")
    if errors or root is None:
        raise PolicyError(errors)
    return root


def read_source(file: str) -> Source:
    """Read a file's text. A failure is recorded in the result's `error`, and is not raised."""
    try:
        return _open(file)
    except ReadError as error:
        return Source(file, error=error.finding)


def parse_yaml(source: Source, findings: list[Finding]) -> Node | None:
    """Parse as much as possible, adding mistakes to `findings`. Return None if nothing in the file can be used."""
    if source.error:
        findings.append(source.error)
        return None
    try:
        return _Composer(source, findings).document()
    except ReadError as error:
        findings.append(error.finding)
        return None


def _open(file: str) -> Source:
    source = Source(file)
    try:
        with open(file, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ReadError(
            source.finding("unreadable", f"cannot read the file: {error.strerror}", "check its path and permissions")
        ) from None
    if len(data) > MAX_BYTES:
        raise ReadError(source.finding("too-large", f"the file is over {MAX_BYTES >> 20} MB", "split it into a folder"))
    try:
        source.text = Reader(data).buffer[:-1].removeprefix("\ufeff")
    except ReaderError as error:
        source.text = data.decode(errors="replace")
        message = f"the file is not YAML text: {error.reason} (0x{error.character:02x})"
        raise ReadError(source.finding("encoding", message, "save it as UTF-8", start=error.position)) from None
    if hidden := _OLD_LINE_BREAK.search(source.text):
        # The parser ends a line here and most editors do not, so a comment could hide a rule.
        message, hint = f"U+{ord(hidden[0]):04X} is an invisible line break", "remove it"
        raise ReadError(source.finding("encoding", message, hint, start=hidden.start()))
    return source


class _Composer:
    """Builds nodes from parser events, within the limits on depth and aliases."""

    def __init__(self, source: Source, findings: list[Finding]) -> None:
        self.source = source
        self.findings = findings
        self.next: Any = yaml.CBaseLoader(source.text).get_event
        self.anchors: dict[str, tuple[Node, int, int]] = {}  # each with its count of values and its height
        self.count = 0  # values so far, with aliases expanded
        self.aliased = 0  # those that aliases added
        self.deepest = 0

    def document(self) -> Node:
        try:
            self.next()
            if isinstance(self.next(), yaml.StreamEndEvent):
                raise ReadError(self.source.finding("empty-file", "the file is empty", "restore or remove it"))
            root = self.node(self.next(), 0)
            self.next()
            while not isinstance(self.next(), yaml.StreamEndEvent):
                if getattr(event := self.next(), "value", None) != "":  # a closing `---` is harmless
                    raise self.error(event, "yaml-syntax", "a file holds one document", "move this to its own file")
                self.next()
        except yaml.MarkedYAMLError as error:
            raise ReadError(syntax_error(self.source, error)) from None
        return root

    def error(self, event: Any, code: str, message: str, hint: str = "") -> ReadError:
        return ReadError(
            self.source.finding(code, message, hint, "error", event.start_mark.index, event.end_mark.index)
        )

    def broken(self, node: Node, code: str, message: str, hint: str = "") -> Node:
        self.findings.append(node.finding(code, message, hint))
        node.value = BROKEN
        return node

    def node(self, event: Any, depth: int) -> Node:
        node = Node(None, self.source, event.start_mark.index, event.end_mark.index)
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self.alias(event, node, depth)
        before, deepest = self.count, self.deepest
        self.count, self.deepest = before + 1, depth
        if kind is yaml.ScalarEvent:
            self.scalar(event, node)
        elif depth >= MAX_DEPTH:
            raise self.error(event, "too-large", f"values are nested more than {MAX_DEPTH} deep")
        elif kind is yaml.SequenceStartEvent:
            self.sequence(node, depth + 1)
        else:
            self.mapping(node, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = node, self.count - before, self.deepest - depth
        if deepest > self.deepest:
            self.deepest = deepest
        if event.tag:
            message = "YAML reads a leading `!` as a tag and drops it"
            self.broken(node, "yaml-tag", message, quoted_form(self.source, node.start))
        return node

    def alias(self, event: Any, node: Node, depth: int) -> Node:
        if event.anchor not in self.anchors:
            written = "a leading `*`" if self.source.has_secrets else f"`*{event.anchor}`"
            message = f"YAML reads {written} as an alias, and no anchor above has that name"
            return self.broken(node, "yaml-alias", message, quoted_form(self.source, node.start))
        node, count, height = self.anchors[event.anchor]
        self.count += count
        self.aliased += count
        self.deepest = max(self.deepest, depth + height)
        if self.aliased > MAX_ALIASED or self.deepest > MAX_DEPTH:
            raise self.error(event, "too-large", f"aliases add over {MAX_ALIASED:,} values or {MAX_DEPTH} levels")
        return node

    def scalar(self, event: Any, node: Node) -> None:
        text = node.value = event.value
        node.style = event.style
        self.count += len(text) >> 6  # a long string counts as several values, since an alias repeats it all
        if node.style or event.tag:
            return
        if text in _WORDS:
            node.value = _WORDS[text]
        elif not text:
            self.broken(
                node, "empty-value", "the value is missing", "write one (in quotes, if it has a `#`), or remove the key"
            )
        elif number := _NUMBER.fullmatch(text):
            self.number(node, text, number.lastgroup)

    def number(self, node: Node, text: str, form: str | None) -> None:
        try:
            node.value = int(text, 10 if form == "decimal" else 0) if form else float(text)
            finite = math.isfinite(node.value)
        except (ValueError, OverflowError):
            finite = False
        if not finite:
            self.broken(node, "bad-value", "this number is not finite", "put it in quotes if it is text")
        elif form == "decimal" and text[0] == "0" and len(text) > 1:
            message, hint = f"`{text}` is read as the number {node.value}", f"write '{text}' to keep it as text"
            self.findings.append(node.warning("leading-zero", message, hint))

    def until(self, closing: object, node: Node) -> Iterator[Any]:
        while (event := self.next()).__class__ is not closing:
            yield event
        node.end = event.end_mark.index

    def sequence(self, node: Node, depth: int) -> None:
        node.value = []
        for event in self.until(yaml.SequenceEndEvent, node):
            node.value.append(self.node(event, depth))

    def mapping(self, node: Node, depth: int) -> None:
        node.value, node.keys = {}, {}
        for event in self.until(yaml.MappingEndEvent, node):
            if not hasattr(event, "value") or event.tag or event.anchor:
                hint = quoted_form(self.source, event.start_mark.index)
                raise self.error(event, "yaml-syntax", "a key must be plain text", hint)
            name = event.value
            key = Node(name, self.source, event.start_mark.index, event.end_mark.index, event.style)
            value = self.node(self.next(), depth)
            if name in node.keys:
                message = f"`{name}` is given twice; the other is at {node.keys[name].place}"
                self.findings.append(key.finding("duplicate-key", message, "remove or rename one"))
            else:
                node.keys[name], node.value[name] = key, value
        if "<<" in node.keys and not node.keys["<<"].style:
            self.merge(node, node.keys.pop("<<"), node.value.pop("<<"))

    def merge(self, node: Node, key: Node, merged: Node) -> None:
        for other in merged.value if isinstance(merged.value, list) else [merged]:
            if isinstance(other.value, dict):
                for name in [name for name in other.value if name not in node.value]:
                    node.value[name], node.keys[name] = other.value[name], other.keys[name]
            elif other.value is not BROKEN:
                self.findings.append(key.finding("bad-value", "`<<` merges a mapping or a list of mappings"))
