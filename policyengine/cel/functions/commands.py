"""`isCommand`: whether a shell line is one plain command that starts with given words."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from policyengine.cel.cost import Cost
from policyengine.cel.errors import CelError, Diagnostic
from policyengine.cel.functions.registry import Call, define
from policyengine.cel.functions.strings import CONTROL_CHARACTER
from policyengine.cel.literals import rejected
from policyengine.cel.spans import warning_at

# A shell word in which nothing runs, redirects or is substituted.
_WORD = re.compile(r"""(?:[^ \t;&|<>()$`\\'"]++|\\.|'[^']*+'|"(?:[^"$`\\]++|\\.)*+")++""")
_LINE = re.compile(rf"(?:[ \t]++|{_WORD.pattern})*+")
_QUOTED = re.compile(r"""\\(.)|'([^']*+)'|"((?:[^"\\]++|\\.)*+)\"""")


def _is_plain(line: str) -> bool:
    return bool(_LINE.fullmatch(line)) and not CONTROL_CHARACTER.search(line)


def _words(line: str, most: int | None = None) -> list[str]:
    """Return the first words of a plain line, without their quotes."""
    return ["".join(filter(None, _QUOTED.split(word[0]))) for word in islice(_WORD.finditer(line), most)]


def _expected_words(command: str) -> list[str]:
    words = _words(command) if _is_plain(command) else []
    if not words:
        raise CelError("`isCommand` needs the plain words that a command starts with")
    return words


def _is_command(line: str, command: str) -> bool:
    expected = _expected_words(command)
    line = line.rstrip("\n")
    return _is_plain(line) and _words(line, len(expected)) == expected


def _check(call: Call) -> Iterator[Diagnostic]:
    line, command = call.args
    written = call.node.args[1]
    yield from rejected(written, command, _expected_words, "always-fails", "write only the words, as in `git status`")
    for text in command.literals:
        if re.search(r"\*|^\^", text):
            words = re.sub(r"[ :.]*\*.*", "", text).lstrip("^")
            message = "`isCommand` takes plain words and no pattern, and already allows anything after them"
            yield warning_at(written, "suspect-text", message, f"write `{words or 'git status'}`")
    if line.kind == "const" and command.argument:
        message = "`isCommand` takes the line first, and then the words that it must start with"
        yield warning_at(call.node.args[0], "suspect-text", message, "swap the arguments")


define(
    "isCommand",
    {"string string -> bool": _is_command},
    cost=Cost(per_call=60, per_character=2, always=True),
    check=_check,
)
