"""Split text into tokens, in one linear pass.

cel-python's own lexer takes exponential time on an unclosed string and its decoder misreads several escapes, so its
grammar is fed from here.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from policyengine.cel.errors import CelSyntaxError, Diagnostic
from policyengine.cel.runtime import UInt

_TOKEN = re.compile(
    r"""(?:[\t\n\f\r ]++|//[^\n]*+)*+(?:
      (?P<string>[bB]?(?:[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"(?!"")[^"\r\n]*+"|'(?!'')[^'\r\n]*+')
        |"{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}
        |"(?!"")(?:\\.|[^"\\\r\n])*+"|'(?!'')(?:\\.|[^'\\\r\n])*+'))
    | (?P<word>[_a-zA-Z]\w*+)
    | (?P<double>\d*+\.\d++(?:[eE][+-]?\d++)?|\d++[eE][+-]?\d++)
    | (?P<int>(?:0[xX][0-9a-fA-F]++|\d++)[uU]?)
    | (?P<mark>[<>=!]=|&&|\|\||[-+*/%<>!?:.,()\[\]{}])
    | `(?P<quoted>[\w./ -]++)`
    | (?P<end>\Z)
    | (?P<other>.))""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_ESCAPE = r"(?s)\\(?:[xX]([0-9a-fA-F]{2})|([0-3][0-7]{2})|(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|(.))"
_SIMPLE_ESCAPES = dict(zip("abfnrtv\"'\\?`", "\a\b\f\n\r\t\v\"'\\?`", strict=True))
_KEYWORDS = {"true": True, "false": False, "null": None}
_OPERAND_ENDS = ("IDENT", "literal", ")", "]", "}")
_HINTS = {
    "=": "compare with `==`",
    "&": "write `&&`",
    "|": "write `||`",
    "#": "a comment starts with `//`",
    "$": "`${...}` belongs in a message; here, write the expression alone",
    **dict.fromkeys("‘’“”`", "use straight quotes"),
}


class Token:
    """`kind` is `IDENT`, `literal`, `$END` or the mark itself; `type` is the grammar's name for it."""

    __slots__ = ("end", "kind", "origin", "start", "type", "value")

    def __init__(self, kind: str, terminal: str, value: Any, start: int, end: int, origin: Any) -> None:
        self.kind = kind
        self.type = terminal
        self.value = value
        self.start = start
        self.end = end
        self.origin = origin


class _BadTokenError(Exception):
    """A message and a hint."""


def tokenize(text: str, origin: Any, terminals: Mapping[str, str]) -> list[Token]:
    """Return the tokens of `text`. `terminals` maps each kind of token to the grammar's name for it."""
    tokens: list[Token] = []
    for match in _TOKEN.finditer(text):
        group = match.lastgroup or ""
        start, end = match.span(group)
        kind = value = match[group]
        if group == "mark":
            if kind in "]}" and len(tokens) > 1 and tokens[-1].kind == "," and tokens[-2].kind in _OPERAND_ENDS:
                tokens.pop()  # CEL allows a trailing comma; the grammar does not
        elif group == "word":
            kind = "literal" if value in _KEYWORDS else "in" if value == "in" else "IDENT"
            value = _KEYWORDS.get(value, value)
        elif group == "quoted" and tokens and tokens[-1].kind == ".":
            kind = "IDENT"
        elif group == "end":
            break
        else:
            if group in ("int", "double") and _ends_in_sign(tokens) and value[-1] not in "uU":
                start, value = tokens.pop().start, "-" + value  # the smallest int has no positive counterpart
            try:
                kind, value = "literal", _literal(group, value)
            except _BadTokenError as bad:
                raise CelSyntaxError(Diagnostic(origin, start, end, "cel-syntax", *bad.args)) from None
        tokens.append(Token(kind, terminals[kind], value, start, end, origin))
    last = tokens[-1].end if tokens else 0
    return [*tokens, Token("$END", "$END", "", max(last - 1, 0), last, origin)]


def _ends_in_sign(tokens: list[Token]) -> bool:
    return bool(tokens) and tokens[-1].kind == "-" and (len(tokens) == 1 or tokens[-2].kind not in _OPERAND_ENDS)


def _literal(group: str, text: str) -> Any:
    if group == "string":
        return _string(text)
    if group == "int":
        return _integer(text)
    if group == "double":
        if abs(float(text)) == float("inf"):
            raise _BadTokenError("this number is too large for a double")
        return float(text)
    if group == "quoted":
        raise _BadTokenError("backticks only quote a field's name", "put text in straight quotes")
    if text in "'\"":
        raise _BadTokenError("this string is never closed", f"add the closing {text}")
    raise _BadTokenError(f"unexpected character {text!r}", _HINTS.get(text, ""))


def _integer(text: str) -> int:
    digits = text.rstrip("uU")
    if len(digits) < 100:  # Python refuses to read thousands of digits
        value = int(digits, 16 if "x" in digits.lower() else 10)
        if digits == text and -(2**63) <= value < 2**63:
            return value
        if digits != text and value < 2**64:
            return UInt(value)
    raise _BadTokenError("this integer does not fit in 64 bits", "compare a larger id as text, with `string(...)`")


def _string(text: str) -> str | bytes:
    quoted = text.lstrip("bBrR")
    prefix = text[: -len(quoted)].lower()
    width = 3 if quoted[:3] in ('"""', "'''") else 1
    body, is_bytes = quoted[width:-width], "b" in prefix
    if is_bytes:
        body = body.encode("utf-8", "surrogatepass").decode("latin-1")  # one character a byte
    if "\\" in body and "r" not in prefix:
        body = re.sub(_ESCAPE, lambda match: _unescape(match, is_bytes), body)
    return body.encode("latin-1") if is_bytes else body


def _unescape(match: re.Match[str], is_bytes: bool) -> str:
    hexadecimal, octal, unicode, simple = match.groups()
    if hexadecimal or octal:
        return chr(int(hexadecimal, 16) if hexadecimal else int(octal, 8))
    if simple in _SIMPLE_ESCAPES:
        return _SIMPLE_ESCAPES[simple]
    if unicode and not is_bytes:
        point = int(unicode[1:], 16)
        if point <= 0x10FFFF and not 0xD800 <= point <= 0xDFFF:
            return chr(point)
    raise _BadTokenError(f"`{match[0]}` is not an escape in CEL", "double the backslash, or write a raw string: r'...'")
