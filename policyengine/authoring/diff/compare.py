"""Compares two policies tool by tool: a proof that the new one permits no more, or else an example that it does."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from policyengine._text import listing
from policyengine.authoring.diff.changes import Change, ToolChange, depends_on, policy_changes
from policyengine.authoring.diff.containers import constant, index
from policyengine.authoring.diff.examples import BOUNDS, Confirm, any_inputs, constants_in, example_of, find_example
from policyengine.authoring.diff.fuzzing import Fuzzer
from policyengine.authoring.diff.problem import LONG_PROOF_BUDGET, PROOF_BUDGET, UNTRANSLATABLE, Problem
from policyengine.authoring.diff.results import Example, Judgement, ToolDiff
from policyengine.authoring.diff.rules import CheckedRule, fact_schema
from policyengine.authoring.diff.terms import Formula, all_of, any_of, negate
from policyengine.authoring.diff.tightening import is_tightening
from policyengine.authoring.diff.trial import Trial
from policyengine.authoring.diff.values import Value, integer
from policyengine.authoring.diff.variants import without_needless_parts
from policyengine.catalog import Catalog, Tool
from policyengine.policy import Policy

_RANKS = {"deny": 0, "approve": 1, "allow": 2}
# How deep optional arguments are filled in, in the search for a call that only the new schema accepts.
_MAX_FILLED_DEPTH = 4


def compare_tools(old: Policy, new: Policy, start: datetime, other_changes: Sequence[str]) -> list[ToolDiff]:
    """Return a verdict for each tool of either policy, in order of name.

    A host's own definitions replace the catalog's, and it may not have changed them. So a tool whose definition
    changed passes only if the new rules are no looser with the old definition too.
    """
    verdicts = _compare_all(old, new, start, other_changes)
    before, after = old.checked.tools.definitions, new.checked.tools.definitions
    redefined = {
        verdict.name
        for verdict in verdicts
        if verdict.passes and verdict.name in before and _differs(before[verdict.name], after[verdict.name])
    }
    if not redefined:
        return verdicts
    as_hosted = new.with_tools(
        Catalog({name: before[name] if name in redefined else after[name] for name in sorted(new.tools)}, {}, {})
    )
    passing = {verdict.name for verdict in _compare_all(old, as_hosted, start, ()) if verdict.passes}
    reason = "it passes only with its new definition; a host that still supplies the old one may permit more"
    doubtful = redefined - passing
    return [ToolDiff(each.name, "not_compared", reason) if each.name in doubtful else each for each in verdicts]


def _differs(old: Tool, new: Tool) -> bool:
    return repr(old.definition) != repr(new.definition)


def _compare_all(old: Policy, new: Policy, start: datetime, other_changes: Sequence[str]) -> list[ToolDiff]:
    changes = {name: ToolChange(old, new, name, start) for name in sorted(new.tools)}
    general = [*other_changes, *(change.description for change in policy_changes(old, new, start))]
    shared = [change for tool in changes.values() for change in tool.rule_changes if change.writes]
    gone = "it is no longer in the catalog, but a host that supplies it may still run it"
    verdicts = [ToolDiff(name, "not_compared", gone) for name in old.tools.keys() - new.tools.keys()]
    with Trial(old, start) as old_trial, Trial(new, start) as new_trial:
        for tool in changes.values():
            reasons = [*general, *_reasons(tool, shared, changes)]
            verdicts.append(_compare(tool, list(dict.fromkeys(reasons)), old_trial, new_trial))
    return sorted(verdicts, key=lambda verdict: verdict.name)


def _reasons(tool: ToolChange, shared: list[Change], tools: dict[str, ToolChange]) -> list[str]:
    """Describe the changes that bear on a tool and are not modelled, each with the rules that depend on it."""
    reasons = [change.description for change in tool.schema_changes]
    for change in dict.fromkeys(shared):
        is_own = change in tool.rule_changes
        rules = [rule for each in (tools.values() if is_own else [tool]) for rule in each.new_rules.values()]
        dependents = sorted({rule.name for rule in rules if depends_on(rule, change)})
        readers = [name for name in dependents if name != change.writes]
        if readers:
            reasons.append(f"{change.description} (read by {listing(readers)})")
        elif is_own or dependents:
            reasons.append(change.description)
    return reasons


def _compare(tool: ToolChange, reasons: list[str], old: Trial, new: Trial) -> ToolDiff:
    name = tool.name
    is_same = tool.has_same_rules and tool.has_same_schema
    is_modelled = not (tool.schema_changes or tool.rule_changes)
    passed = ToolDiff(name, "unchanged" if is_same else "proved")
    if reasons:
        passed = ToolDiff(name, "not_compared", "; ".join(reasons))
    if is_same or (is_modelled and is_proved(tool, quickly=True)):
        return passed

    def confirm(example: Example) -> Hashable | None:
        after = new.judge(name, example)
        before = old.judge(name, example) if after and after.effect != "deny" else None
        return (before, after) if before and after and _is_looser(tool, before, after) else None

    rules = [*tool.new_rules.values(), *tool.old_rules.values()]
    schemas = [policy.tools[name].normal for policy in (tool.new, tool.old) if name in policy.tools]
    facts = [schema for rules in (tool.new_rules, tool.old_rules) for schema in _facts_read(rules).values()]
    constants = constants_in(rules, [*schemas, *facts])
    if tool.shell_lines:  # the solver cannot write a line that parses as it wants
        example = _fuzzed(tool, confirm, constants)
    else:
        example = find_example(partial(_loosening, tool), confirm, constants)
    if not example and is_modelled and is_proved(tool):  # this is slow where there is no proof, so it comes second
        return passed
    if not (example or tool.shell_lines):  # a boundary value may show a change of schema, or rounding
        example = find_example(partial(_full_call, tool), confirm, constants, BOUNDS[:1])
        example = example or _fuzzed(tool, confirm, constants)
    if example:
        return ToolDiff(name, "looser", "; ".join(reasons), example, old.judge(name, example), new.judge(name, example))
    if reasons := reasons + _changed_facts(tool):
        return ToolDiff(name, "not_compared", "; ".join(reasons))
    return ToolDiff(name, "unknown", f"found neither a proof nor an example for the change to {_changed_rules(tool)}")


def is_proved(tool: ToolChange, quickly: bool = False) -> bool:
    """Return whether the rules that the solver models permit no call more than before.

    A quick proof is an outline that skips the unchanged `approve` rules. Rules for shell lines are too large for
    anything else, so their second attempt is only longer.
    """
    is_outline = quickly or bool(tool.shell_lines)
    budget = LONG_PROOF_BUDGET if is_outline and not quickly else PROOF_BUDGET
    skipped = tool.unchanged_approvals if is_outline else set()

    def holds_without(left_out: set[str]) -> bool:
        problem = Problem(outline=is_outline)
        with suppress(*UNTRANSLATABLE):
            return problem.is_impossible(_loosening(tool, problem, left_out), budget)
        return False

    # In a base, the other rules must hold by themselves too, since an extender may give a parameter any value.
    return holds_without(skipped) and (not tool.parametric_rules or holds_without(skipped | tool.parametric_rules))


def _loosening(tool: ToolChange, problem: Problem, left_out: Collection[str] = ()) -> Formula:
    """Return when the new policy lets a call through that the old one denied, or asks for fewer approvals."""
    evaluator = tool.evaluator(problem)
    assert evaluator.call.arguments  # an example needs its required arguments, whether or not a rule reads them
    new, old = (
        evaluator.decide(policy, tool.name, [rule for name, rule in rules.items() if name not in left_out])
        for policy, rules in ((tool.new, tool.new_rules), (tool.old, tool.old_rules))
    )
    lost = [
        all_of(asked, *[negate(new.asks.get(substitute, False)) for substitute in tool.substitutes[name]])
        for name, asked in old.asks.items()
    ]
    # A proof is tried only if the sections that stop a call are no looser, so what they stopped is still stopped.
    was_stopped = False if problem.is_proof else old.stopped
    problem.avoid(old.errs)
    return all_of(new.permits, any_of(old.denied, was_stopped, *lost))


def _fuzzed(tool: ToolChange, confirm: Confirm, constants: list[Any]) -> Example | None:
    """Return an example that fuzzing finds, starting from a call that is in scope."""

    def in_scope(problem: Problem) -> Formula:
        evaluator = tool.evaluator(problem)
        _prefer_filled(problem, evaluator.call.arguments, 0)
        scopes = [rule for rule in tool.new_rules.values() if rule.section == "scopes"]
        return evaluator.decide(tool.new, tool.name, scopes).permits

    first = any_inputs(in_scope, constants)
    if first is None:
        return None
    facts = _facts_read(tool.old_rules) | _facts_read(tool.new_rules)
    schemas = {path.rpartition(".")[2]: schema for path, schema in facts.items()}
    texts = {name: f"/{name}" for name, schema in schemas.items() if schema.get("type") == "string"}
    lists: dict[str, Any] = {name: [] for name, schema in schemas.items() if schema.get("type") == "array"}
    first["facts"] = texts | lists | first.get("facts", {})
    found = Fuzzer(tool, first).search(lambda inputs: confirm(example_of(inputs)))
    return example_of(without_needless_parts(found, lambda inputs: confirm(example_of(inputs)))) if found else None


def _full_call(tool: ToolChange, problem: Problem) -> Formula:
    """Return when the new policy lets a call through, and prefer one that sets every argument."""
    evaluator = tool.evaluator(problem)
    _prefer_filled(problem, evaluator.call.arguments, 0)
    return evaluator.decide(tool.new, tool.name, tool.new_rules.values()).permits


def _prefer_filled(problem: Problem, value: Value, depth: int) -> None:
    for case in value.of("list", "map") if depth < _MAX_FILLED_DEPTH else ():
        if case.kind == "map":
            keys = [constant(problem, name) for name in case.content.schema.declared]
        else:
            keys = [integer(0)] if case.content.schema.parts else []
        for key in keys:
            part = index(case.alone, key)
            problem.prefer(all_of(part.ok, negate(part.has_kind("null"))))
            _prefer_filled(problem, part, depth + 1)


def _is_looser(tool: ToolChange, old: Judgement, new: Judgement) -> bool:
    if old.effect == new.effect == "approve":
        return any(set(new.rules).isdisjoint(tool.substitutes[name]) for name in old.rules)
    return _RANKS[new.effect] > _RANKS[old.effect]


def _facts_read(rules: dict[str, CheckedRule]) -> dict[str, dict[str, Any]]:
    """Return the schema of each fact that these rules read."""
    return {
        path: fact_schema(rule.layer, name)
        for rule in rules.values()
        for name in rule.layer.document.groups["facts"]
        if (path := f"{rule.layer.document.prefix}facts.{name}") in rule.reads
    }


def _changed_facts(tool: ToolChange) -> list[str]:
    old, new = _facts_read(tool.old_rules), _facts_read(tool.new_rules)
    return [f"the schema of {path} changed" for path in old if path in new and not is_tightening(old[path], new[path])]


def _changed_rules(tool: ToolChange) -> str:
    signatures = [{rule.signature: name for name, rule in rules.items()} for rules in (tool.old_rules, tool.new_rules)]
    changed = signatures[0].items() ^ signatures[1].items()
    return listing(sorted({name for _, name in changed})) or "its schema"
