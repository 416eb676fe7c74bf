"""Reads JSON with comments and trailing commas into nodes that know their place in the file."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import json5

from policyengine.policy.source import Node, ReadError, Source

# Sized for about 2,000 servers. The parser is pure Python, so a larger file is refused before it is parsed.
MAX_BYTES = 512 * 1024

# json5 reports no positions, so each value is paired with the next token of the text that it has already accepted.
_TOKEN = re.compile(
    r"""//[^\r\n\u2028\u2029]*|/\*.*?\*/|(?P<value>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[{\[]|[^\s\ufeff,:{}\[\]/]+)""",
    re.DOTALL,
)
_ESCAPE = re.compile(r"""\\(?:["'\\/bfnrtu]|(?P<unknown>.))""", re.DOTALL)
_OLD_LINE_BREAK = re.compile("[\u2028\u2029]")


def read_jsonc(file: str) -> Node:
    """Parse one file. Raises `ReadError` at the first mistake."""
    source = _open(file)
    try:
        value, error, position = json5.parse(source.text, object_pairs_hook=tuple)
    except RecursionError:
        raise ReadError(source.finding("too-large", "values are nested too deeply")) from None
    if error:
        found = repr(source.text[position]) if position < len(source.text) else "end of file"
        hint = "check the commas, quotes and brackets before it; a comment starts with `//`"
        raise ReadError(source.finding("bad-setting", f"invalid JSON: unexpected {found}", hint, start=position))
    tokens = (token for token in _TOKEN.finditer(source.text) if token["value"])
    return _node(value, tokens, source)


def _open(file: str) -> Source:
    source = Source(file)
    try:
        with open(file, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ReadError(source.finding("too-large", f"the file is over {MAX_BYTES >> 10} KiB", "write it as YAML"))
        source.text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ReadError(source.finding("unreadable", f"cannot read the file: {error.strerror}")) from None
    except UnicodeDecodeError as error:
        raise ReadError(
            source.finding("encoding", f"the file is not text: {error.reason}", "save it as UTF-8")
        ) from None
    if hidden := _OLD_LINE_BREAK.search(source.text):
        # The parser ends a comment here and most editors do not, so a comment could hide a setting.
        message = f"U+{ord(hidden[0]):04X} is an invisible line break"
        raise ReadError(source.finding("encoding", message, "remove it", start=hidden.start()))
    return source


def _node(value: Any, tokens: Iterator[re.Match[str]], source: Source) -> Node:
    """Wrap a parsed value, in which an object is a tuple of pairs, consuming its tokens."""
    token = next(tokens)
    node = Node(value, source, token.start(), token.end())
    if isinstance(value, str):
        node.style = '"'
        _check_escapes(token, source)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ReadError(node.finding("bad-value", "this number is not finite", "put it in quotes if it is text"))
    elif isinstance(value, list):
        node.value = [_node(item, tokens, source) for item in value]
    elif isinstance(value, tuple):
        node.value = {}
        node.keys = {}
        for name, item in value:
            key = _node(name, tokens, source)
            if name in node.keys:
                message = f"`{name}` is given twice; the other is at {node.keys[name].place}"
                raise ReadError(key.finding("duplicate-key", message, "remove or rename one"))
            node.keys[name] = key
            node.value[name] = _node(item, tokens, source)
    return node


def _check_escapes(token: re.Match[str], source: Source) -> None:
    """Refuse an escape that JSON lacks. JSON5 drops its backslash, which would corrupt a Windows path."""
    for escape in _ESCAPE.finditer(token[0]):
        if escape["unknown"]:
            start = token.start() + escape.start()
            message = "invalid JSON: this backslash starts no escape"
            raise ReadError(source.finding("bad-setting", message, "write each backslash twice", start=start))
