"""Questions that several lint checks ask of a checked policy."""

from __future__ import annotations

from collections.abc import Iterable

from policyengine.policy.checked import CheckedDocument
from policyengine.policy.parse import ParsedRule
from policyengine.policy.source import Node


def live_tools(checked: CheckedDocument, rules: Iterable[ParsedRule]) -> set[str]:
    """Return the tools that any of these rules can apply to."""
    return set[str]().union(*{checked.coverage[rule].live for rule in rules})


def enforced_on(checked: CheckedDocument, section: str) -> set[str]:
    """Return the tools on which some rule of the section is enforced."""
    return live_tools(checked, (rule for rule in checked.document.rules[section] if not rule["observe"]))


def always_denied(checked: CheckedDocument) -> set[str]:
    """Return the tools for which a `deny` rule refuses every call."""
    rules = (rule for rule in checked.document.rules["deny"] if not rule["observe"])
    return set[str]().union(*{checked.coverage[rule].always for rule in rules})


def heading(checked: CheckedDocument, key: str) -> Node:
    """Return where to report a finding about a whole section: its key, or else the policy's name."""
    document = checked.document
    return document.headings.get(key) or document.headings.get("name") or Node(None, document.sources[0], 0, 0)
