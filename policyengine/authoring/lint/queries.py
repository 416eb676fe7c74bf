"""Questions that several lint checks ask of a checked policy."""

from __future__ import annotations

from collections.abc import Iterable

from policyengine import cel
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.parse import ParsedRule


def live_tools(checked: CheckedDocument, rules: Iterable[ParsedRule]) -> set[str]:
    """Return the tools that any of these rules can apply to."""
    return set[str]().union(*{checked.coverage[rule].live for rule in rules})


def enforced_on(checked: CheckedDocument, section: str) -> set[str]:
    """Return the tools on which some rule of the section is enforced, in any layer."""
    return set[str]().union(*(live_tools(layer, _enforced(layer, section)) for layer in checked.layers))


def always_denied(checked: CheckedDocument) -> set[str]:
    """Return the tools for which a `deny` rule of any layer refuses every call."""
    denied: set[frozenset[str]] = set()
    for layer in checked.layers:
        for rule in _enforced(layer, "deny"):
            excepted = live_tools(layer, layer.exceptions_of(rule))
            always = layer.coverage[rule].always
            denied.add(always - excepted if excepted else always)
    return set[str]().union(*denied)


def path_of(node: cel.Node) -> str:
    """Return a path such as `args.sku`, or "" if the node is not a name and its fields."""
    if node.kind == "select" and (owner := path_of(node.args[0])):
        return f"{owner}.{node.value}"
    return str(node.value) if node.kind == "name" else ""


def _enforced(checked: CheckedDocument, section: str) -> list[ParsedRule]:
    return [rule for rule in checked.document.rules[section] if not rule["observe"]]
