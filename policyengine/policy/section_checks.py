"""Checks that only one section needs, beyond the types of its expressions."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from policyengine import cel
from policyengine._json import WRAPPER
from policyengine._text import listing, suggest
from policyengine.catalog import SEARCH
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument, Coverage
from policyengine.policy.filters import Mask
from policyengine.policy.link import Document
from policyengine.policy.parse import ParsedRule
from policyengine.policy.reader import BROKEN
from policyengine.policy.report import Report, describe_missing_argument
from policyengine.policy.sections import EXCEPTABLE, ONLY_RESTRICT
from policyengine.policy.selection import ToolNames
from policyengine.policy.source import Node
from policyengine.policy.tools import Tools

# Lists of lists in a schema are followed this far. A schema may refer to itself.
_MAX_NESTING = 10


def check_idempotency(
    rules: list[ParsedRule], coverage: Mapping[ParsedRule, Coverage], tools: Tools, names: ToolNames, report: Report
) -> None:
    """Check `retry`, `ignore` and `inject`, and that no two rules are sure to match one call."""
    matches_every_call = {name: rule for rule in reversed(rules) for name in coverage[rule].always}
    for rule in rules:
        live = coverage[rule].live
        if rule["retry"] and "inject" not in rule.node.keys:
            message = "`retry` needs `inject`: without a key, the backend cannot tell a retry from a new call"
            report.add(rule.node.keys["retry"].finding("missing-key", message, "add `inject`, or remove `retry`"))
        for item in rule["ignore"] or ():
            if not names.covers_unavailable(rule) and (finding := _undeclared(item, live, tools)):
                report.add_for_rule(rule, live, finding)
        if rule["inject"]:
            for name in sorted(live):
                _check_injected(rule.node.value["inject"], name, tools, report)
        for name in sorted(live & matches_every_call.keys()):
            other = matches_every_call[name]
            if other is rule:
                continue
            message = f"every call to `{name}` also matches `{other.name}`, at {other.key.place}"
            if name in coverage[rule].always:
                report.add_for_tools([name], rule.key.finding("conflict", message, "narrow `tools` or `when`"))
            else:
                message += ", so a call that matches this rule is denied"
                report.add(rule.key.warning("conflict", message, "give that rule the opposite `when`"))


def check_audit(
    rules: list[ParsedRule], coverage: Mapping[ParsedRule, Coverage], tools: Tools, names: ToolNames, report: Report
) -> None:
    """Check that the logged arguments exist, and that a rule for searches has no condition."""
    for rule in rules:
        if rule.node.keys and rule.node.keys.keys() <= rule.fields.keys() - {"args", "facts"}:
            message = f"`{rule.name}` needs `args` or `facts`"
            report.add(rule.key.finding("missing-key", message, "name the values that the log may hold"))
        selected = coverage[rule].selected
        searches = covers_search(rule)
        if searches and rule["when"]:
            message = f"a search is not a call, so `when` cannot apply to `{SEARCH}`"
            report.add(rule["when"].node.finding("conflict", message, f"give `{SEARCH}` its own rule"))
        # If a changed tool has lost a logged argument, less is logged. That is no reason to quarantine it.
        if names.covers_unavailable(rule) or not selected.isdisjoint(tools.changed):
            continue
        for item in rule["args"] or ():
            if item.value == "*" or (searches and item.value == "query"):
                continue
            if finding := _undeclared(item, selected, tools):
                report.add(finding)


def check_logged_facts(document: Document, report: Report) -> None:
    """Check that the facts that `audit` rules name are declared."""
    declared = document.groups["facts"]
    for rule in document.rules["audit"]:
        for item in rule["facts"] or ():
            if item.value != "*" and item.value not in declared:
                hint = suggest(item.value, declared, "declare it under `facts`")
                report.add(item.finding("unknown-fact", f"the policy has no fact `{item.value}`", hint))


def check_results(checked: CheckedDocument, names: ToolNames, report: Report) -> None:
    """Check that each `results` rule does something, and that the fields that it drops can exist."""
    for rule in checked.document.rules["results"]:
        is_readable = rule.node.keys and rule.node.keys.keys() <= rule.fields.keys() and not rule.node.contains(BROKEN)
        masks = rule.fields["mask"] not in (None, Mask((), ()))
        if is_readable and not (masks or any(rule.fields[name] for name in ("drop", "withhold", "max_tokens"))):
            hint = "add `drop`, `mask`, `withhold: true` or `max_tokens`"
            report.add(rule.key.finding("missing-key", f"`{rule.name}` does nothing", hint))
        elif rule["message"] and rule.fields["withhold"] is False:
            message = "only a withheld result has a `message`"
            report.add(rule.node.keys["message"].finding("missing-key", message, "add `withhold: true`, or remove it"))
        live = checked.coverage[rule].live
        if live and not names.covers_unavailable(rule):
            for item in rule["drop"] or ():
                if finding := _undroppable(item, checked, live):
                    report.add_for_rule(rule, live, finding)


def _undroppable(item: Node, checked: CheckedDocument, names: Collection[str]) -> Finding | None:
    """Return a finding if none of the named tools can return the field at a path."""
    missing = []
    for name in sorted(names):
        found = missing_field(checked.symbols[name].result, item.value)
        if found is None:
            return None
        missing.append(found)
    fields = sorted({field for _, declared in missing for field in declared})
    hint = suggest(missing[0][0], fields, f"the fields there are {listing(fields) or 'none'}")
    return item.finding("unknown-field", f"the result of {listing(sorted(names))} has no field `{item.value}`", hint)


def missing_field(result: cel.Type, path: str) -> tuple[str, list[str]] | None:
    """Return the first step of a path that a result's schema does not provide for, and the fields that it has there."""
    for step in path.split("."):
        result = inside_lists(result)
        shape = result.shape
        if shape and step in shape.fields:
            result = shape.fields[step]()
        elif shape and shape.fields and not shape.rest:
            return step, list(shape.fields)
        elif result.possible.isdisjoint({"map", "list", "string"}):  # a string may hold JSON
            return step, []
        else:
            break
    return None


def inside_lists(value: cel.Type) -> cel.Type:
    """Return the type of a list's innermost items, or any other type as it is."""
    for _ in range(_MAX_NESTING):
        if value.containers != {"list"}:
            break
        value = value.item
    return value


def check_wrapped_results(checked: CheckedDocument, report: Report) -> None:
    """Warn of `result.result` for a tool that wraps a text. For any other wrapped value, its type refuses the field."""
    path = f"result.{WRAPPER}"
    if path not in checked.reads:
        return
    for coverage in checked.coverage.values():
        tools = (checked.tools.definitions[name] for name in sorted(coverage.live))
        tool = next((tool for tool in tools if tool.wraps_result and not tool.result_schema), None)
        for expression, tree in coverage.trees(tool.name).items() if tool else ():
            if tool and path in tree.reads:
                message = f"rules already see inside the wrapper around the result of `{tool.name}`"
                report.add(expression.node.warning("unknown-field", message, f"write `result` for `{path}`"))


def check_categories(document: Document, report: Report) -> None:
    """Check that only a base has open categories, and that adding a tool to one can only restrict that tool."""
    opened = {rule.id: rule for rule in document.rules["categories"] if rule["open"]}
    if not opened:
        return
    if not document.is_base:
        for rule in opened.values():
            report.add(_only_in_a_base(rule, "open"))
        return
    for rule in document.all_rules():
        if rule.section in (*ONLY_RESTRICT, "categories"):
            continue
        for item in rule["tools"] or ():
            if item.value in opened:
                message = f"`{item.value}` is open, so a policy could loosen this base by adding a tool to it"
                hint = f"list the tools here; an open category is for {listing(ONLY_RESTRICT)}"
                report.add(item.finding("bad-category", message, hint))


def check_exceptions(document: Document, report: Report) -> None:
    """Check that each exception names a rule of its own layer that can be switched off."""
    for exception in document.rules["exceptions"]:
        if exception["policies"] is not None and not document.is_base:
            report.add(_only_in_a_base(exception, "policies"))
        if exception["rule"] and not document.excepted_rule(exception):
            message, hint = _describe_unknown_rule(exception["rule"], document)
            report.add(exception.node.value["rule"].finding("unknown-rule", message, hint))


def _describe_unknown_rule(name: str, document: Document) -> tuple[str, str]:
    for base in document.bases:
        if name.startswith(base.prefix) or any(rule.name == name for rule in base.all_rules()):
            message = f"`{name}` is a rule of the base `{base.layer}`, and only a base can make exceptions to its rules"
            return message, f"ask its owners to add one to {base.heading('exceptions').source.file}"
    if any(rule.name == name for rule in document.all_rules()):
        return f"an exception can switch off only a rule under {listing(EXCEPTABLE)}", "change that rule's `when`"
    names = [rule.name for section in EXCEPTABLE for rule in document.rules[section]]
    return f"this policy has no rule `{name}`", suggest(name, names, "write the section and the id, as in `deny.leak`")


def _only_in_a_base(rule: ParsedRule, key: str) -> Finding:
    return rule.node.keys[key].finding("bad-base", f"only a base may have `{key}`", "remove it, or add `base: true`")


def logged_facts(rule: ParsedRule) -> set[str]:
    """Return what a rule reads by naming facts for the log, as the paths that an expression would read."""
    paths = {f"facts.{item.value}" for item in rule["facts"] or ()}
    return {"facts", *paths} if paths else paths


def covers_search(rule: ParsedRule) -> bool:
    """Return whether a rule names the built-in search tool."""
    return any(item.value == SEARCH for item in rule["tools"] or ())


def _check_injected(item: Node, name: str, tools: Tools, report: Report) -> None:
    """A host's own handler may take a keyword that its definition leaves out, but a near miss is still an error."""
    if finding := _undeclared(item, [name], tools):
        tool = tools.definitions[name]
        if tool.server or suggest(item.value, tool.arguments):
            report.add_for_tools([name], finding)
        else:
            report.add(replace(finding, severity="warning", hint="declare it, and let the handler take it"))


def _undeclared(item: Node, names: Collection[str], tools: Tools) -> Finding | None:
    """Return a finding if none of the named tools can take the argument."""
    for name in names:
        tool = tools.definitions[name]
        if not tool.closed or item.value in tool.arguments or item.value in tool.hidden:
            return None
    if not names:
        return None
    message, hint = describe_missing_argument(item.value, [tools.definitions[name] for name in names])
    return item.finding("unknown-argument", message, hint)
