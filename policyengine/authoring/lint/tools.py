"""Warnings about tools that can never be called."""

from __future__ import annotations

from collections.abc import Iterator

from policyengine._text import listing
from policyengine.authoring.lint.queries import always_denied, enforced_on
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument


def unusable(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of each quarantined tool, or that there is no catalog."""
    place = checked.document.heading("catalog")
    if checked.tools.catalog:
        for name, reason in checked.tools.catalog.quarantined.items():
            yield place.warning("unusable-tool", f"`{name}` is left out: {reason}")
    elif not any(finding.code == "bad-catalog" for finding in checked.findings):
        message = "there are no tools to check against, so a misspelled tool or argument would not be caught"
        yield place.warning("no-catalog", message, "add `catalog: tools.json`, or pass --tools")


def unscoped(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of tools that no scope covers, unless a `deny` rule shows that this is meant."""
    place = checked.document.heading("scopes")
    if not checked.document.rules["scopes"]:
        hint = "add `scopes`; one with `granted: true` is held by everyone"
        yield place.warning("unscoped-tool", "the policy has no scope, so every call is denied", hint)
    elif names := sorted(checked.tools.definitions.keys() - enforced_on(checked, "scopes") - always_denied(checked)):
        hint = "add to a scope's `tools`, or say so with a `deny` rule"
        yield place.warning("unscoped-tool", f"no scope covers {listing(names)}, so every call is denied", hint)
