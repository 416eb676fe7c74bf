"""Checks labels and sources: that each one that is read exists, and that a label can only restrict a call."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from policyengine import cel
from policyengine._text import listing, suggest
from policyengine.cel.functions.provenance import may_hold_text
from policyengine.cel.tree import Typed
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.expression import Expression, finding_at
from policyengine.policy.expression_checker import field_of
from policyengine.policy.fields import Field
from policyengine.policy.polarity import signed_nodes
from policyengine.policy.report import Report
from policyengine.policy.sections import ONLY_PERMIT, ONLY_RESTRICT
from policyengine.policy.spec import BUDGETS

USER = "user"  # the built-in source

# The conditions that may test a label, each with the way in which a label must push it so as to restrict.
_RESTRICTING_SIGN = {
    **{(section, "when"): 1 for section in ONLY_RESTRICT},
    **{(section, "when"): -1 for section in ONLY_PERMIT},
    ("approve", "by"): -1,
}


def check_provenance(checked: CheckedDocument, report: Report) -> None:
    """Report the mistakes in `sources` rules, in calls of `cameFrom`, and in uses of `session.labels`."""
    _check_source_rules(checked, report)
    if checked.tools.already_loaded:  # the rest does not depend on the tools
        return
    document = checked.document
    labels = [rule.id for rule in document.rules["labels"]]
    sources = sorted({USER, *document.sources_filled})
    watched = {"sources", "session.labels", *(["session.*"] if labels else [])}
    if watched.isdisjoint(checked.reads):
        return
    for section, name, field, expression in _expressions(checked):
        result = checked.check_alone(expression)
        if watched.isdisjoint(result.reads):
            continue
        findings = list(_source_findings(result.tree, sources, field))
        if "args" in field.sees:  # elsewhere, the type check has refused `session.labels`
            findings += _label_findings(result.tree, labels, section, name)
        for finding in findings:
            report.add(finding)


def label_tests(tree: Typed) -> Iterator[tuple[Typed, int]]:
    """Yield each `LABEL in session.labels`, with the way in which the label pushes the expression."""
    return ((node, sign) for node, sign in signed_nodes(tree) if node.kind == "in" and _is_labels(node.args[1]))


def _expressions(checked: CheckedDocument) -> Iterator[tuple[str, str, Field, Expression]]:
    for rule in checked.document.all_rules():
        yield from ((rule.section, name, field_of(rule, name), expression) for name, expression in rule.expressions())
    for name, budget in checked.document.budgets.items():
        if isinstance(budget, Expression):
            yield "budgets", name, BUDGETS[name], budget


def _check_source_rules(checked: CheckedDocument, report: Report) -> None:
    for rule in checked.document.rules["sources"]:
        if rule.into == USER:
            place = rule.node.value["into"] if rule["into"] else rule.key
            report.add(
                place.finding("bad-name", f"`{USER}` is the built-in source of the user's own words", "rename it")
            )
        for group, result in checked.coverage[rule].expressions.get(rule["values"], ()):
            if not may_hold_text(result.type):
                hint = "give a string or a list of strings, as in `result.map(item, item.id)`"
                finding = rule["values"].node.finding("wrong-type", "`values` holds no strings", hint)
                report.add_for_tools(group.names, finding)


def _source_findings(tree: Typed, sources: Collection[str], field: Field) -> Iterator[Finding]:
    for node in cel.walk(tree):
        if node.kind != "call" or node.value != "cameFrom":
            continue
        names = node.args[1]
        if "args" not in field.sees:
            yield finding_at(node, "hidden-name", "`cameFrom` cannot be used here", "use it in a rule about a call")
        elif names.kind != "const" or not isinstance(names.value, list) or not names.value:
            hint = "write their names, as in `['user', 'payee']`"
            yield finding_at(names, "unknown-source", "`cameFrom` needs a constant list of sources", hint)
        else:
            for name in map(cel.to_text, names.value):
                if name not in sources:
                    hint = suggest(name, sources, f"the sources are {listing(sources)}")
                    yield finding_at(names, "unknown-source", f"this policy has no source `{name}`", hint)


def _label_findings(tree: Typed, labels: Collection[str], section: str, field: str) -> Iterator[Finding]:
    tests = list(label_tests(tree))
    for test, _ in tests:
        sought = test.args[0]
        for name in sought.literals:
            if name not in labels:
                hint = suggest(name, labels, "add a rule with that id under `labels`; a base's labels are its own")
                yield finding_at(sought, "unknown-label", f"this policy has no label `{name}`", hint)
    if field == "message":
        return
    wanted = _RESTRICTING_SIGN.get((section, field))
    for test, sign in tests:
        if wanted is None:
            hint = "test it in the `when` of a `deny`, `approve` or `limits` rule"
            yield finding_at(
                test, "loosening-label", f"a label in `{field}` of `{section}` could loosen the policy", hint
            )
        elif sign != wanted:
            form = "LABEL in session.labels" if wanted > 0 else "!(LABEL in session.labels)"
            hint = f"labels only restrict: write `{form}`, joined to the rest by `&&` or `||`"
            yield finding_at(test, "loosening-label", "setting this label could loosen the rule", hint)
    for node in _other_uses(tree, [test for test, _ in tests], bool(labels)):
        message = "this reads the session's labels in a way that could loosen the rule"
        yield finding_at(node, "loosening-label", message, "test one label with `LABEL in session.labels`")


def _other_uses(node: Typed, tests: list[Typed], has_labels: bool) -> Iterator[Typed]:
    """Yield each use of `session.labels` other than these tests, and of the whole `session` if it holds labels."""
    if _is_labels(node) or (has_labels and _is_session(node)):
        yield node
    elif node.kind not in ("select", "has") or not _is_session(node.args[0]):
        for operand in node.args[:1] if node in tests else node.args:
            yield from _other_uses(operand, tests, has_labels)


def _is_labels(node: Typed) -> bool:
    return node.kind == "select" and node.value == "labels" and _is_session(node.args[0])


def _is_session(node: Typed) -> bool:
    return node.kind == "name" and node.value == "session"
