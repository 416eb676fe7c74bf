"""Changes to a base that a proof would miss, as it sees only the sample tools and one value of each parameter."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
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
from policyengine.policy.sections import ONLY_RESTRICT


class _Side(NamedTuple):
    """A rule in the old base or in the new."""

    layer: CheckedDocument
    rule: ParsedRule


def base_changes(old: CheckedDocument, new: CheckedDocument, start: datetime) -> Iterator[str]:
    """Describe each change that may permit more in a policy that extends the base."""
    yield from _parameter_changes(old.document, new.document)
    previous, current = (
        {rule.name: _Side(layer, rule) for rule in layer.document.all_rules() if rule.section != "defer"}
        for layer in (old, new)
    )
    for name in dict.fromkeys([*previous, *current]):
        before, after = previous.get(name), current.get(name)
        if _may_loosen_other_tools(before, after, current.values(), start):
            yield f"{name} changed, and may match other tools in the policies that extend it"
        sides = [side for side in (before, after) if side]
        section = sides[0].rule.section
        if section == "exceptions":  # these are compared with their rule
            continue
        parameters = {parameter for side in sides for parameter in parameters_read(*side)}
        if parameters and not (after and (_is_as_strict(before, after, start) if before else section in ONLY_RESTRICT)):
            yield f"{name} changed, and may permit more at another value of {listing(sorted(parameters))}"


def _parameter_changes(old: Document, new: Document) -> Iterator[str]:
    for name, definition in new.groups["parameters"].items():
        before = old.groups["parameters"].get(name)
        if before is None or not is_tightening(before.value.schema, definition.value.schema):
            yield f"`parameters.{name}` accepts values that it did not"
            continue
        defaults = [value_signature(each.node.plain().get("default")) for each in (before, definition)]
        values = [value_signature(document.parameters.get(name)) for document in (old, new)]
        if defaults[0] != defaults[1] and (len(new.groups["parameters"]) > 1 or values != defaults):
            yield f"the default of `parameters.{name}` changed, which other values of the parameters may hide"


def _may_loosen_other_tools(
    before: _Side | None, after: _Side | None, current: Iterable[_Side], start: datetime
) -> bool:
    """Return whether a rule that was added, edited or removed may permit more to a tool that is not in the sample."""
    if before and after:
        return _edit_may_loosen_other_tools(before, after, start)
    if after:
        return _reaches_other_tools(after) and not _only_restricts(after)
    assert before
    if before.rule.section == "exceptions" or not _reaches_other_tools(before):
        return False
    return not any(_is_same(before, each) for each in current)


def _edit_may_loosen_other_tools(before: _Side, after: _Side, start: datetime) -> bool:
    if _digest(*before) == _digest(*after):
        return False
    if not (_reaches_other_tools(before) or _reaches_other_tools(after)):
        return False
    if any(path.partition(".")[0] == "tool" for side in (before, after) for path in _reads(*side)):
        return True
    if _selectors(before.rule) != _selectors(after.rule):
        if before.rule.section == "exceptions":
            return not _covers(before.rule, after.rule) or not _differs_only_in_tools(before, after)
        if not (_only_restricts(after) and _covers(after.rule, before.rule)):
            return True
    if _differs_only_in_tools(before, after):
        return False
    if before.rule.section in ("deny", "approve"):  # another rule may hide the change from every sample tool
        return not _is_as_strict(before, after, start)
    return before.rule.section == "exceptions" or not before.layer.coverage[before.rule].live


def _differs_only_in_tools(old: _Side, new: _Side) -> bool:
    def fields(side: _Side) -> Hashable:
        declarations = side.layer.document.declarations(_declared_reads(*side))
        return _fields_besides(side.rule, "reason"), value_signature(declarations)

    return fields(old) == fields(new)


def _reaches_other_tools(side: _Side) -> bool:
    """Return whether a rule may cover a tool that the base's catalog lacks. An exception is limited to its rule's."""
    layer, rule = side
    if _selectors(rule) <= layer.tools.definitions.keys():
        return False
    if rule.section != "exceptions":
        return True
    return all(
        _reaches_other_tools(_Side(layer, each)) for each in layer.document.all_rules() if each.name == rule["rule"]
    )


def _only_restricts(side: _Side) -> bool:
    """Return whether covering one more tool can only restrict it. For a category, that depends on who names it."""
    layer, rule = side
    if rule.section != "categories":
        return rule.section in ONLY_RESTRICT
    users = [each for each in layer.document.all_rules() if each is not rule and rule.id in _selectors(each)]
    return all(each.section in ONLY_RESTRICT for each in users)


def _is_same(old: _Side, new: _Side) -> bool:
    """Return whether two rules differ only in name, and the new one has no exception."""
    has_exceptions = bool(_exceptions(*new))
    return (
        old.rule.section == new.rule.section != "categories" and _digest(*old) == _digest(*new) and not has_exceptions
    )


def _covers(wide: ParsedRule, narrow: ParsedRule) -> bool:
    return "*" in _selectors(wide) or _selectors(narrow) <= _selectors(wide)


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
    return layer.document.rule_digest(rule, _declared_reads(layer, rule))


def _declared_reads(layer: CheckedDocument, rule: ParsedRule) -> set[str]:
    return _reads(layer, rule) - layer.document.parameters.keys()


def _is_as_strict(old: _Side, new: _Side, start: datetime) -> bool:
    """Return whether a rule stops as much at every value of the parameters, and has no new or changed exception."""
    known = {_digest(old.layer, each) for each in _exceptions(*old)}
    if any(_digest(new.layer, each) not in known for each in _exceptions(*new)):
        return False
    if _digest(*old) == _digest(*new):
        return True
    if old.rule.section not in ("deny", "approve"):
        return False
    may_differ = ("when", "message") if old.rule.section == "deny" else ("when",)
    if _fields_besides(old.rule, *may_differ) != _fields_besides(new.rule, *may_differ):
        return False
    tools = old.layer.coverage[old.rule].selected
    with suppress(*UNTRANSLATABLE):
        return bool(tools) and all(_is_wider(old, new, name, start) for name in sorted(tools))
    return False


def _fields_besides(rule: ParsedRule, *ignored: str) -> Hashable:
    """Return a key for a rule as it is written, less its `tools`, its `description` and the `ignored` fields."""
    left_out = {"tools", "description", *ignored}
    return value_signature({name: value for name, value in rule.node.plain().items() if name not in left_out})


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
