"""Warnings about text that looks like a template or an expression, and is used exactly as it is written."""

from __future__ import annotations

import re
from collections.abc import Iterator

from policyengine import cel
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.expression import Expression, Message, finding_at
from policyengine.policy.source import Node
from policyengine.policy.symbols import ROOTS

# An environment or template variable: ${NAME}, ${NAME:-default}, {{ name }}, $NAME or %NAME%\.
_VARIABLE = re.compile(
    r"\$\{[A-Za-z_][^{}]{0,100}\}|\$?\{\{ *[A-Za-z_.][^{}]{0,100}\}\}|(?<![\w\\])\$[A-Z_][A-Z0-9_]{2,}\b|%\w+%(?=[\\/])"
)
# A placeholder of another template language: {x}, {{ x }}, #{x}, $(x), %(x)s, <x> or $x.
_FOREIGN = re.compile(
    r"\{\{([^{}]{1,200})\}\}|[#%]?\{([^{}]{1,200})\}|\$\(([\w. ]{1,200})\)|%\(([\w.]{1,200})\)[sd]"
    r"|<(\w{1,20}\.[\w.]{1,200})>|\$([a-z_]\w*(?:\.\w+)*)"
)
_FIELD_READ = re.compile(rf"(?<![\w.'\"])(?:{'|'.join(sorted(ROOTS))})(?:\.[A-Za-z_]\w*)+")
_LEADING_NAME = re.compile(r"([A-Za-z_]\w*)((?:\.\w+)*)(?: *[:!|][^\"']*)?")  # then a format or a filter


def in_data(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of variables and expressions in constants, in facts' values and in the policy's name."""
    document = checked.document
    paths = _readable_paths(checked)
    nodes = [definition.node for definition in document.groups["constants"].values()]
    for definition in document.groups["facts"].values():
        if isinstance(definition.node.value, dict):
            nodes += [node for key, node in definition.node.value.items() if key in ("default", "enum", "const")]
    for node in _strings(nodes):
        if found := _VARIABLE.search(node.value):
            message = f"`{found[0]}` is not expanded: a policy never reads the environment"
            yield node.warning("not-expanded", message, "write the value, or have the host pass a fact", found.span())
        elif node.value in paths:
            message = f"`{node.value}` is plain text here, and is not evaluated"
            yield node.warning("not-expanded", message, "define it under `variables`")

    name = document.settings["name"]
    if isinstance(name, str) and (found := _VARIABLE.search(name)):
        message = f"`{found[0]}` is not expanded, so every deployment has the same name and shares its records"
        yield document.headings["name"].warning("not-expanded", message, "write the name itself")


def in_literals(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of a path such as `session.user` inside CEL's quotes. Messages are exempt: they may name one on purpose."""
    paths = _readable_paths(checked)
    fields = [value for rule in checked.coverage for value in rule.fields.values() if isinstance(value, Expression)]
    for expression in (*fields, *checked.document.symbols.variables.values()):
        for node in cel.walk(expression.tree):
            if node.kind == "const" and isinstance(node.value, str) and node.value in paths:
                message = f"`{node.value}` is in CEL's quotes, so it is plain text"
                yield finding_at(node, "not-expanded", message, "remove the inner quotes", "warning")


def in_messages(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of placeholders in a message that are not written as `${...}`."""
    declared = {*checked.document.groups["constants"], *checked.document.groups["variables"]}
    for rule, coverage in checked.coverage.items():
        for message in rule.fields.values():
            if not isinstance(message, Message):
                continue
            for found in _placeholders(message):
                content = next(filter(None, found.groups())).strip()
                if meant := _meant(content, declared, checked, coverage.selected):
                    problem = f"`{found[0]}` is sent as it is written: only `${{...}}` is expanded"
                    yield message.node.warning("not-expanded", problem, f"write `${{{meant}}}`", found.span())


def _placeholders(message: Message) -> Iterator[re.Match[str]]:
    """Yield the foreign placeholders that are outside the message's expressions."""
    text = message.node.value
    start = 0
    for part in message.parts:
        if not isinstance(part, str):
            yield from _FOREIGN.finditer(text, start, part.offset - len("${"))
            start = part.offset + len(part.text) + len("}")
    yield from _FOREIGN.finditer(text, start)


def _meant(content: str, declared: set[str], checked: CheckedDocument, tools: frozenset[str]) -> str:
    """Return the expression that a placeholder stands for, or "" if it names nothing in the policy."""
    if leading := _LEADING_NAME.fullmatch(content):
        name, fields = leading.groups()
        if name in declared or (name in ROOTS and fields):
            return name + fields
        if any(name in checked.tools.definitions[tool].arguments for tool in tools):
            return f"args.{name}{fields}"
        return {"tool": "tool.name", "user": "session.user", "args": "args", "now": "now"}.get(name + fields, "")
    return content if _FIELD_READ.search(content) else ""


def _readable_paths(checked: CheckedDocument) -> set[str]:
    """Return the paths, such as `session.user`, that an expression can read."""
    return {
        *(f"session.{field}" for field in ("id", "user", "request", "scopes")),
        *("call.digest", "call.seq", "tool.name", "tool.server", "approver.id", "approver.groups"),
        *(f"facts.{name}" for name in checked.document.groups["facts"]),
        *(f"args.{name}" for tool in checked.tools.definitions.values() for name in tool.arguments),
    }


def _strings(nodes: list[Node]) -> Iterator[Node]:
    """Yield every string in these values, including the keys of mappings."""
    for node in nodes:
        if isinstance(node.value, str):
            yield node
        elif isinstance(node.value, list):
            yield from _strings(node.value)
        elif isinstance(node.value, dict):
            yield from _strings([*node.keys.values(), *node.value.values()])
