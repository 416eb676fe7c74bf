"""Says how to fix YAML that does not parse, or that does not mean what its author meant."""

from __future__ import annotations

import re
from typing import Any

from policyengine.errors import Finding
from policyengine.policy.source import Source

_ENTRY = re.compile(r"\s*(?:- +)?([\w:.-]+): +(\S.*)")
_BEFORE_COMMENT = re.compile(r"""(?:[^'"]|'[^']*'|"[^"]*")*?(?= +#)""")  # a `#` outside any quotes


def syntax_error(source: Source, error: Any) -> Finding:
    """Return the finding for one of PyYAML's errors, with the likeliest fix."""
    unclosed = error.context_mark and not re.search("block (mapping|collection)", error.context)
    start = (error.context_mark if unclosed else error.problem_mark).index
    line, column = source.position(start)
    text = source.lines[line - 1]
    entry = _ENTRY.match(text)
    if "\t" in text[: len(text) - len(text.lstrip())] or "tab character" in error.problem:
        hint, start = "indent with spaces, not tabs", error.problem_mark.index
    elif "\xa0" in text:
        hint = "this line has a no-break space; type a plain one"
    elif text.startswith("```"):
        hint = "remove the Markdown fence"
    elif entry and column > entry.start(2):
        hint = quoted_form(source, start)
    else:
        hint = "check the indentation, and that each key ends with `: `"
    return source.finding("yaml-syntax", f"{error.problem} {error.context or ''}".strip(), hint, start=start)


def quoted_form(source: Source, offset: int) -> str:
    """Return a hint that shows the line at `offset` with its value in quotes."""
    number, column = source.position(offset)
    line = source.lines[number - 1]
    if source.has_secrets or len(line) > 300 or not (entry := _ENTRY.match(line)):
        return "put the value in quotes"
    code = _BEFORE_COMMENT.match(line, entry.start(2))
    key, value = entry[1], code[0] if code and column <= code.end() else entry[2].rstrip()
    if key not in ("when", "value") and re.match(r"\{\s*[\w-]+: ", value):
        return "inside `{...}`, put quotes around a value that holds `,`, `[`, `{` or `: `, or starts with `!` or `*`"
    if re.fullmatch(r"\[[^\[\]]*\]" if key == "tools" else r"\[[\w\s,*?.-]*\*[\w\s,*?.-]*\]", value):
        items = [item.strip() for item in value[1:-1].split(",")]
        quoted = [_quote(item) if re.match(r"(?!['\"]).*[*!]", item) else item for item in items]
        return f"quote it: {key}: [{', '.join(quoted)}]"
    if re.fullmatch(r'"[^"]*\\[^"]*"', value):
        return f"use single quotes: {key}: {_single_quote(value[1:-1])}"
    return f"quote it: {key}: {_quote(value)}"


def _quote(text: str) -> str:
    return f'"{text}"' if "'" in text and '"' not in text and "\\" not in text else _single_quote(text)


def _single_quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
