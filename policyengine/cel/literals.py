"""Checks of constant text that does not mean what its author thinks. Functions' own checks build on these."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from policyengine.cel.errors import CelError, Diagnostic
from policyengine.cel.spans import error_at, warning_at
from policyengine.cel.tree import Node, Typed

# The last word of an argument's name -> what it holds.
_ROLES = {
    **dict.fromkeys(["path", "filepath", "file", "filename", "dir", "directory", "folder", "cwd"], "path"),
    **dict.fromkeys(["command", "cmd", "cmdline", "commandline"], "command"),
    **dict.fromkeys(["url", "uri"], "URL"),
}
_ESCAPES = dict(zip("\a\b\f\n\r\t\v", "abfnrtv", strict=True))
# A control character that was meant as a backslash and the first letter of a name. Tabs and line breaks have real
# uses, so they count only after a drive, a dot, a variable or a share, or before a file name.
_LOST_BACKSLASH = re.compile(
    r"[\a\b\f\v](?=\w)|^(?:[A-Za-z]:|\.\.?|~|%\w+%|\\+\w\w)(?:[\w\\][\w .\\-]*)?[\n\r\t](?=\w)"
    r"|^[\w\\-]*[\n\r\t](?=[\w-]+\.[a-z]{2,4}$)"
)


def argument_role(value: Typed) -> str:
    """Guess from its name what an argument holds: `path`, `command`, `URL`, or an empty string."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", value.argument)
    return _ROLES.get(words[-1].lower().removesuffix("s"), "") if words else ""


def rejected(place: Node, value: Typed, parse: Callable[[str], Any], code: str, hint: str) -> Iterator[Diagnostic]:
    """Report each constant that `value` may be and that `parse` raises an error for."""
    for text in value.literals:
        try:
            parse(text)
        except (CelError, ValueError) as error:
            yield error_at(place, code, str(error), hint)


def lost_backslash(place: Node, value: Any) -> Iterator[Diagnostic]:
    r"""Report a constant such as `'C:\temp'`, in which `\t` became a tab."""
    for text in value if isinstance(value, list) else [value]:
        if isinstance(text, str) and not text.isprintable() and (found := _LOST_BACKSLASH.search(text)):
            message = f"`\\{_ESCAPES[found[0][-1]]}` in this text is a control character, not a backslash and a letter"
            hint = r"write a raw string, as in r'C:\temp'; in YAML, keep it out of double quotes"
            yield warning_at(place, "suspect-text", message, hint)


def placeholder(place: Node, text: str) -> Iterator[Diagnostic]:
    """Report `${...}` in text that is compared with a value. Only messages expand it."""
    if found := re.search(r"\$\{([\w.]+)\}", text):
        hint = "write the expression outside the quotes, and join text with `+`; pass a host's value as a fact"
        yield warning_at(place, "suspect-text", f"`{found[0][:80]}` is not expanded inside an expression", hint)


def compared_text(subject: Typed, place: Node, text: str) -> Iterator[Diagnostic]:
    """Report a glob or a placeholder that `subject` is tested to be equal to."""
    if re.match(r"\*@\w", text) or (argument_role(subject) and re.search(r"^\*\.\w|\w[/: ]\*+$", text)):
        message = f"this is compared exactly, so the `*` in `{text[:80]}` matches only itself"
        yield warning_at(place, "suspect-text", message, "use `endsWith`, `pathWithin`, `isCommand` or `matches`")
    else:
        yield from placeholder(place, text)
