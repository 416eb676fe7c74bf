"""Build diagnostics that point at a part of an expression, and name that part in a message."""

from __future__ import annotations

from policyengine.cel.errors import Diagnostic, Severity
from policyengine.cel.tree import Node


def error_at(node: Node, code: str, message: str, hint: str = "", severity: Severity = "error") -> Diagnostic:
    """Return a diagnostic that spans the whole node."""
    return Diagnostic(node.origin, node.start, node.end, code, message, hint, severity)


def error_at_name(node: Node, code: str, message: str, hint: str = "", severity: Severity = "error") -> Diagnostic:
    """Return a diagnostic that spans only the node's field, function or operator."""
    if node.kind not in ("select", "has", "call"):
        return error_at(node, code, message, hint, severity)
    return Diagnostic(node.origin, node.at, node.at + len(node.value.lstrip(".")), code, message, hint, severity)


def warning_at(node: Node, code: str, message: str, hint: str) -> Diagnostic:
    """Return a warning that spans the whole node."""
    return error_at(node, code, message, hint, "warning")


def warning_at_name(node: Node, code: str, message: str, hint: str) -> Diagnostic:
    """Return a warning that spans only the node's field, function or operator."""
    return error_at_name(node, code, message, hint, "warning")


def source(node: Node) -> str:
    """Return the text of a name with its fields and indexes, or an empty string for any other node."""
    if node.kind == "name":
        return str(node.value)
    owner = source(node.args[0]) if node.kind in ("select", "index") else ""
    if not owner:
        return ""
    if node.kind == "select":
        return f"{owner}.{node.value}"
    key = node.args[1]
    return f"{owner}[{repr(key.value) if key.kind == 'const' else source(key) or '...'}]"


def quoted(node: Node) -> str:
    """Return how a message refers to the node."""
    text = source(node)
    return f"`{text}`" if text else "this value"
