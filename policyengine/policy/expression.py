"""Reads CEL from YAML values: an expression, or a message with `${...}` in it."""

from __future__ import annotations

import json
import re

from msgspec import Struct

from policyengine import cel
from policyengine.cel.errors import Severity
from policyengine.errors import Finding
from policyengine.policy.source import Node, ReadError
from policyengine.policy.yaml_hints import quoted_form

# A message is a few sentences for a model or an approver. A longer one is refused.
MAX_MESSAGE = 10_000
# Strings and comments, inside which a brace or a slash means nothing. An unclosed string runs to the end.
_TOKEN = re.compile(
    r"""[rR]('{3}|"{3}|'|")[\s\S]*?(?:\1|\Z)|('{3}|"{3}|'|")(?:\\[\s\S]|[^\\])*?(?:\2|\\?\Z)|//.*|[{}]"""
)
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x85\u2028\u2029]")
_SPACING = re.compile("[\t\n\r]")
_COMMENT = re.compile(r"[ \t]+#(.?)")


class Expression:
    """A parsed expression that starts `offset` characters into a YAML value."""

    __slots__ = ("node", "offset", "text", "tree")

    def __init__(self, node: Node, text: str, offset: int = 0) -> None:
        self.node = node
        self.text = text
        self.offset = offset
        try:
            self.tree = cel.parse(text, self)
        except cel.CelSyntaxError as error:
            raise ReadError(self.finding(error.problem, _cut_short(node))) from None

    def finding(self, problem: cel.Diagnostic, hint: str = "") -> Finding:
        """Convert a diagnostic on this expression to a finding in its file."""
        span = self.offset + problem.start, self.offset + problem.end
        return self.node.finding(problem.code, problem.message, hint or problem.hint, problem.severity, span)


class Message(Struct, frozen=True):
    """A message template: text, and the expressions between."""

    node: Node
    parts: tuple[str | Expression, ...]


def finding_at(node: cel.Node, code: str, message: str, hint: str, severity: Severity = "error") -> Finding:
    """Return a finding that points at one node of an expression's tree."""
    expression: Expression = node.origin
    span = expression.offset + node.start, expression.offset + node.end
    return expression.node.finding(code, message, hint, severity, span)


def read_expression(node: Node) -> Expression:
    """Parse a YAML value as CEL. Raises ReadError, also where YAML has changed what was written."""
    if isinstance(node.value, (list, dict)):
        message = f"YAML reads this as a {'list' if isinstance(node.value, list) else 'mapping'}, not as CEL"
        raise ReadError(node.finding("bad-value", message, quoted_form(node.source, node.start)))
    if not isinstance(node.value, str):
        return Expression(node, json.dumps(node.value))
    if control := _CONTROL.search(node.value) or _unescaped(node):
        message = "inside double quotes, YAML turns this escape into a control character before CEL sees it"
        raise ReadError(node.finding("yaml-escape", message, quoted_form(node.source, node.start), span=control.span()))
    expression = Expression(node, node.value)
    if "//" in node.value:
        _refuse_folded_comments(node)
    return expression


def _unescaped(node: Node) -> re.Match[str] | None:
    """Find a tab or line break that YAML made of a backslash in a raw string, as in `r'C:\\temp'`."""
    tokens = _TOKEN.finditer(node.value) if node.style == '"' else ()
    found = (_SPACING.search(node.value, *token.span()) for token in tokens if token[1] in ("'", '"'))
    return next(filter(None, found), None)


def _refuse_folded_comments(node: Node) -> None:
    for token in _TOKEN.finditer(node.value):
        if token[0].startswith("//") and "\n" in node.source.text[slice(*node.locate(*token.span()))]:
            message = "YAML joins these lines, so the `//` comment swallows the next one"
            raise ReadError(
                node.finding("cut-short", message, "write the expression as a `|` block", span=token.span())
            )


def _cut_short(node: Node) -> str:
    """Return a hint if a YAML comment seems to have cut the value inside a string."""
    if node.style or not _COMMENT.match(node.source.text, node.end):
        return ""
    unclosed = node.written.count("'") % 2 or node.written.count('"') % 2
    return f"YAML reads ` #` as a comment; {quoted_form(node.source, node.end)}" if unclosed else ""


def read_message(node: Node, findings: list[Finding]) -> Message:
    """Parse a message template. Raises ReadError, and adds warnings to `findings`."""
    text: str = node.value
    if len(text) > MAX_MESSAGE:
        raise ReadError(node.finding("too-large", f"a message may have {MAX_MESSAGE:,} characters", "shorten it"))
    comment = _COMMENT.match(node.source.text, node.end)
    if comment and comment[1].strip() and not node.style:
        message, hint = "YAML reads ` #` as a comment, so the message ends here", quoted_form(node.source, node.end)
        findings.append(node.warning("cut-short", message, hint, (len(text), len(text))))
    parts: list[str | Expression] = []
    done = 0
    while (start := text.find("${", done)) >= 0:
        end = _closing_brace(node, start)
        parts += text[done:start], Expression(node, text[start + 2 : end], start + 2)
        done = end + 1
    return Message(node, tuple(part for part in (*parts, text[done:].rstrip("\n")) if part))


def _closing_brace(node: Node, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(node.value, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return token.start()
    hint = _cut_short(node) or "add `}`, or write ${'${'} for the characters themselves"
    raise ReadError(node.finding("bad-template", "this `${` is never closed", hint, span=(start, start + 2)))
