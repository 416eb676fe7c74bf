"""Warnings about rules that pass the type check and still do less than they seem to say."""

from __future__ import annotations

from collections.abc import Iterator

from policyengine import cel
from policyengine.authoring.lint.queries import path_of
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.expression import Expression, finding_at
from policyengine.policy.parse import ParsedRule


def in_rules(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of rules whose fields make them ineffective."""
    for rule in checked.document.all_rules():
        if suspicion := _suspicion(checked, rule):
            problem, hint = suspicion
            yield rule.key.warning("suspect-rule", f"`{rule.name}` {problem}", hint)


def _suspicion(checked: CheckedDocument, rule: ParsedRule) -> tuple[str, str] | None:
    given = rule.node.keys.keys()
    if not given or given - rule.fields.keys():  # a key is misspelled, and has been reported
        return None
    if rule.section == "defer" and given.isdisjoint({"mode", "priority"}):
        return "changes nothing, since `auto` is the default", "add `mode: always`, `mode: never` or a `priority`"
    if rule.section == "failures" and "when" not in given:
        return "treats every result as a failure, so a repeat runs again", "add a `when` that reads `result`"
    if (by := checked.reads_of(rule["by"])) and "approver" not in by:
        return "does not look at who answers", "write `by` over `approver.id` or `approver.groups`"
    if rule["per"] and rule["per"].text.strip() in ("now", "call.seq"):
        return "starts a new sum with every call", "use `window` for a time span"
    return None


def in_state(checked: CheckedDocument, expression: Expression) -> Iterator[Finding]:
    """Warn of `has()` on keyed state, which is always true."""
    for node in cel.walk(expression.tree):
        if node.kind == "has" and path_of(node.args[0]) == "state" and checked.document.symbols.state.get(node.value):
            message = f"`state.{node.value}` has a `key`, so it is always there, and starts as an empty map"
            yield finding_at(node, "suspect-rule", message, f"write `KEY in state.{node.value}`", "warning")
