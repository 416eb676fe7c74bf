"""Changes to a base that a proof would miss, as it sees only the sample tools and one value of each parameter."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from policyengine import cel
from policyengine._text import listing
from policyengine.authoring.diff.decision import Evaluator
from policyengine.authoring.diff.names import Call
from policyengine.authoring.diff.problem import UNTRANSLATABLE, Problem
from policyengine.authoring.diff.rules import facts_signature
from policyengine.authoring.diff.signatures import tree_signature, value_signature
from policyengine.authoring.diff.terms import Unsupported, all_of, any_of, negate
from policyengine.authoring.diff.tightening import is_tightening
from policyengine.authoring.diff.values import boolean
from policyengine.policy.checked import EVERY_NAME, CheckedDocument
from policyengine.policy.expression import Expression
from policyengine.policy.link import Document
from policyengine.policy.parse import ParsedRule


class _Side(NamedTuple):
    """A rule in the old base or in the new."""

    layer: CheckedDocument
    rule: ParsedRule


def base_changes(old: CheckedDocument, new: CheckedDocument, start: datetime) -> Iterator[str]:
    """Describe each change that may permit more in a policy that extends the base."""
    yield from _widened_parameters(old.document, new.document)
    current = {rule.name: rule for rule in new.document.all_rules()}
    for before in old.document.all_rules():
        after = current.get(before.name)
        if after and _covers_fewer_tools(before, after):
            yield f"{before.name} changed in `tools`, which may match other tools in the policies that extend it"
        if before.section == "exceptions":  # these are compared with their rule
            continue
        parameters = parameters_read(old, before) | (parameters_read(new, after) if after else set())
        if parameters and not (after and _is_as_strict(_Side(old, before), _Side(new, after), start)):
            names = listing(sorted(parameters))
            yield f"{before.name} changed, and may permit more at another value of {names}"


def _widened_parameters(old: Document, new: Document) -> Iterator[str]:
    for name, definition in new.groups["parameters"].items():
        before = old.groups["parameters"].get(name)
        if before is None or not is_tightening(before.value.schema, definition.value.schema):
            yield f"`parameters.{name}` accepts values that it did not"


def _covers_fewer_tools(old: ParsedRule, new: ParsedRule) -> bool:
    """Return whether a rule lost a name or glob, or an exception gained one."""
    narrow, wide = (new, old) if old.section == "exceptions" else (old, new)
    return "*" not in _selectors(wide) and not _selectors(narrow) <= _selectors(wide)


def _selectors(rule: ParsedRule) -> set[str]:
    written = rule.node.plain().get("tools", "*")
    return {written} if isinstance(written, str) else set(written)


def _exceptions(layer: CheckedDocument, rule: ParsedRule) -> list[ParsedRule]:
    return [each for each in layer.document.rules["exceptions"] if each["rule"] == rule.name]


def _reads(layer: CheckedDocument, rule: ParsedRule) -> set[str]:
    return {path for _, expression in rule.expressions() for path in layer.reads_of(expression)}


def parameters_read(layer: CheckedDocument, rule: ParsedRule) -> set[str]:
    """Return the parameters that a rule or its exceptions read."""
    reads = {path for each in (rule, *_exceptions(layer, rule)) for path in _reads(layer, each)}
    return reads & layer.document.parameters.keys()


def _digest(layer: CheckedDocument, rule: ParsedRule) -> str:
    """Hash a rule as it is written, with all that it reads but the parameters' values."""
    return layer.document.rule_digest(rule, _reads(layer, rule) - layer.document.parameters.keys())


def _is_as_strict(old: _Side, new: _Side, start: datetime) -> bool:
    """Return whether a rule stops as much at every value of the parameters, and has no new or changed exception."""
    known = {_digest(old.layer, each) for each in _exceptions(*old)}
    if any(_digest(new.layer, each) not in known for each in _exceptions(*new)):
        return False
    if _digest(*old) == _digest(*new):
        return True
    if old.rule.section not in ("deny", "approve") or _other_fields(old.rule) != _other_fields(new.rule):
        return False
    tools = old.layer.coverage[old.rule].selected
    with suppress(*UNTRANSLATABLE):
        return bool(tools) and all(_is_wider(old, new, name, start) for name in sorted(tools))
    return False


def _other_fields(rule: ParsedRule) -> Hashable:
    ignored = {"when", "description", "tools", *(["message"] if rule.section == "deny" else [])}
    return value_signature({name: value for name, value in rule.node.plain().items() if name not in ignored})


def _is_wider(old: _Side, new: _Side, name: str, start: datetime) -> bool:
    """Return whether it is proved, for one tool, that only the rule's `when` changed and that it matches no less."""
    if name not in new.layer.coverage[new.rule].selected:
        return False
    tool = new.layer.visible_tool(name)
    if tool.canonical or value_signature(tool.definition) != value_signature(old.layer.visible_tool(name).definition):
        return False
    if old.rule.section == "approve" and _other_expressions(old, name) != _other_expressions(new, name):
        return False
    problem = Problem()
    evaluator = Evaluator(Call(problem, tool, start))
    before, after = (
        evaluator.evaluate(layer, tool, _with_open_parameters(layer, rule["when"], name))
        if rule["when"]
        else boolean(True)
        for layer, rule in (old, new)
    )
    if old.rule.section == "deny":
        return problem.is_impossible(all_of(after.is_false, negate(before.is_false)))
    is_lost = any_of(negate(before.has_kind("bool")), all_of(before.is_true, after.is_false))
    return problem.is_impossible(all_of(after.has_kind("bool"), is_lost))


def _other_expressions(side: _Side, tool: str) -> Hashable:
    others = [expression for field, expression in side.rule.expressions() if field != "when"]
    trees = [_with_open_parameters(side.layer, expression, tool).tree for expression in others]
    return facts_signature(side.layer), *map(tree_signature, trees)


def _with_open_parameters(layer: CheckedDocument, expression: Expression, tool: str) -> cel.Checked:
    """Check an expression with the parameters as names. Raises `Unsupported` where that may change its meaning."""
    env = layer.document.symbols.env(layer.symbols[tool], EVERY_NAME)
    constants = {name: value for name, value in env.constants.items() if name not in env.constant_types}
    names = {**env.names, **env.constant_types}
    validated = (*env.validated, *env.constant_types)
    checked = cel.check(expression.tree, replace(env, names=names, constants=constants, validated=validated))
    # How a number is divided or widened depends on whether it is a constant.
    if any(node.kind == "apply" or (node.kind, node.value) == ("call", "/") for node in cel.walk(checked.tree)):
        raise Unsupported
    if any(problem.severity == "error" for problem in checked.problems):
        raise Unsupported
    return checked
