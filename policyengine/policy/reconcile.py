"""Stage 4: compare a check with the one before it, and quarantine each tool whose new definition loosens a rule.

Some changes pass the type check and still switch a rule off, such as renaming an argument that `has()` guards. A server
must not be able to do that.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from policyengine import cel
from policyengine._text import listing
from policyengine.catalog import Catalog, Tool
from policyengine.errors import Finding
from policyengine.policy.check import check
from policyengine.policy.checked import CheckedDocument, History, RuleError
from policyengine.policy.link import Document
from policyengine.policy.parse import ParsedRule
from policyengine.policy.section_checks import missing_field
from policyengine.policy.sections import ONLY_PERMIT, SECTIONS
from policyengine.policy.tools import Tools


def reconcile(old: CheckedDocument | None, new: CheckedDocument) -> CheckedDocument:
    """Return `new` with the quarantines that its changes from `old` call for, and with its history brought up to date.

    On a first load `old` is None, and nothing has changed.
    """
    if not new.document.parsed_ok:
        return new
    history = old.history if old else History()
    replaced = _replaced_definitions(history, new.tools)
    findings = list(new.findings)
    quarantined = dict(new.quarantined)
    if replaced or new.rule_errors:
        before = check_in_isolation(new.document, replaced)
        for error in new.rule_errors:
            culprits = _culprits(error, before)
            quarantined = dict.fromkeys(culprits, error.finding) | quarantined
            if not culprits:
                findings.append(error.finding)
        names = frozenset(replaced.keys() - before.quarantined.keys())
        for layer_before, layer_after in zip(before.layers, new.layers, strict=True):
            for name, finding in _loosened(layer_before, layer_after, names):
                quarantined.setdefault(name, finding)

    definitions = new.tools.definitions
    last_valid = replaced | {name: tool for name, tool in definitions.items() if name not in quarantined}
    first_valid = last_valid
    if old and old.document is new.document:
        first_valid = {**last_valid, **history.first_valid}
        bases = tuple(map(_with_earlier_reads, new.bases, old.bases))
        new = replace(_with_earlier_reads(new, old), bases=bases)
    return replace(
        new,
        findings=tuple(findings),
        quarantined=quarantined,
        rule_errors=(),
        history=History(history.known.union(new.tools.known, definitions), last_valid, first_valid),
    )


def recheck(old: CheckedDocument, catalog: Catalog) -> CheckedDocument:
    """Check and reconcile the same document against another catalog. Any error quarantines a tool."""
    last_valid = old.history.last_valid
    definitions = {**last_valid, **catalog.tools}
    tools = Tools(
        definitions=definitions,
        catalog=catalog,
        known=frozenset(catalog.quarantined),
        servers_down=old.tools.servers_down,
        quarantinable=frozenset(definitions),
        changed=frozenset(name for name, tool in catalog.tools.items() if _differs(tool, last_valid.get(name))),
        already_loaded=True,
    )
    return reconcile(old, check(old.document, tools))


def tools_for_reload(old: CheckedDocument, tools: Tools) -> Tools:
    """Add what `old` knew. A tool that has gone, or that the old rules would quarantine, cannot fail a reload."""
    gone = old.history.last_valid.keys() - tools.definitions.keys()
    quarantinable = frozenset(gone.union(recheck(old, tools.catalog or Catalog.parse([])).quarantined))
    return replace(
        tools,
        definitions={**old.history.last_valid, **tools.definitions} if tools.complete else {},
        known=tools.known | old.history.known,
        quarantinable=quarantinable,
        changed=quarantinable,
    )


def check_in_isolation(document: Document, definitions: Mapping[str, Tool]) -> CheckedDocument:
    """Check a document that has loaded against only these tools, quarantining those that it does not fit."""
    return check(document, Tools(definitions, quarantinable=frozenset(definitions), already_loaded=True))


def _with_earlier_reads(new: CheckedDocument, old: CheckedDocument) -> CheckedDocument:
    return replace(new, reads=new.reads | old.reads)


def _replaced_definitions(history: History, tools: Tools) -> dict[str, Tool]:
    """Return the last valid definition of each tool that has changed.

    Two changes need no comparison: going back to the first definition, and one that the policy's own catalog holds.
    """
    return {
        name: last
        for name, last in history.last_valid.items()
        if (tool := tools.definitions.get(name))
        and all(_differs(tool, other) for other in (last, history.first_valid[name], tools.saved.get(name)))
    }


def _differs(tool: Tool, other: Tool | None) -> bool:
    return other is None or tool.definition != other.definition


def _culprits(error: RuleError, before: CheckedDocument) -> frozenset[str]:
    """Return the changed tools that the rule used to apply to, or failing that the new tools."""
    return error.suspects & before.coverage[error.rule].live or error.suspects.difference(before.tools.definitions)


def _loosened(before: CheckedDocument, after: CheckedDocument, names: frozenset[str]) -> Iterator[tuple[str, Finding]]:
    """Yield each tool that a rule now restricts less. `before` has the same rules and the tools' old definitions."""
    for rule in after.document.all_rules():
        if SECTIONS[rule.section].restrains:
            tests = [_renamed_argument, _changed_type, _changed_annotations, _lost_field]
        elif rule.section in ONLY_PERMIT:  # a tool may leave such a rule, but not enter it
            tests = [_changed_annotations]
        else:
            continue
        for name in (names & before.coverage[rule].live) | (names & after.coverage[rule].live):
            for test in tests:
                if reason := test(before, after, rule, name):
                    yield name, rule.key.finding("conflict", reason)
                    break


def _renamed_argument(before: CheckedDocument, after: CheckedDocument, rule: ParsedRule, name: str) -> str:
    """Detect that `has(args.old)` is now false, which is harmless only if no new argument can replace the old one."""
    old = before.tools.definitions[name]
    new = after.tools.definitions[name]
    paths = {path for tree in before.coverage[rule].trees(name).values() for path in tree.reads}
    read = {path.removeprefix("args.") for path in paths if path.startswith("args.")}
    lost = (old.arguments - new.arguments) & read
    gained = new.arguments - old.arguments
    if lost and (gained or not new.closed) and gained.isdisjoint(read):
        return f"`{after.document.prefix}{rule.name}` reads {listing(sorted(lost))}, which may now have another name"
    return ""


def _changed_type(before: CheckedDocument, after: CheckedDocument, rule: ParsedRule, name: str) -> str:
    """Detect a test that has lost its meaning for this tool but not for others: a type, value or field has changed."""
    old = before.tools.definitions[name]
    new = after.tools.definitions[name]
    # What the schemas describe for the first time had no meaning to lose.
    first_described = {f"args.{argument}" for argument in new.arguments - old.arguments}
    if not old.output_schema:
        first_described.add("result")
    for expression, tree in before.coverage[rule].trees(name).items():
        if not first_described.isdisjoint(tree.reads):
            continue
        old_problems = cel.merge([before.check_alone(expression, name)])
        old_errors = {(problem.origin, problem.start) for problem in old_problems if problem.severity == "error"}
        for problem in cel.merge([after.check_alone(expression, name)]):
            is_new = problem.severity == "error" and (problem.origin, problem.start) not in old_errors
            if is_new and problem.code != "unknown-argument":  # `_renamed_argument` decides those
                return problem.message
    return ""


def _lost_field(before: CheckedDocument, after: CheckedDocument, rule: ParsedRule, name: str) -> str:
    """Detect that a dropped field has left the output schema, since its value may now be under another name."""
    if not rule["drop"] or not before.tools.definitions[name].output_schema:
        return ""
    for item in rule["drop"]:
        had_field = not missing_field(before.symbols[name].result, item.value)
        if had_field and missing_field(after.symbols[name].result, item.value):
            return f"`{after.document.prefix}{rule.name}` drops `{item.value}`, which may now have another name"
    return ""


def _changed_annotations(before: CheckedDocument, after: CheckedDocument, rule: ParsedRule, name: str) -> str:
    """Detect that new annotations or descriptions take a tool out of a restriction, or into a rule that permits."""
    old = before.tools.definitions[name]
    new = after.tools.definitions[name]
    if (old.annotations, old.description) == (new.annotations, new.description):
        return ""
    growth = _reach(after, rule, name) - _reach(before, rule, name)
    looser = growth > 0 if rule.section in ONLY_PERMIT else growth < 0
    return f"its new annotations or description would loosen `{after.document.prefix}{rule.name}`" if looser else ""


def _reach(checked: CheckedDocument, rule: ParsedRule, name: str) -> int:
    """Return a score that grows with the calls that a rule matches: each condition holds never, sometimes or always."""
    coverage = checked.coverage[rule]
    if name not in coverage.live:
        return 0
    trees = coverage.trees(name)
    values = [trees[condition].constant for condition in (rule["when"], rule["granted"]) if condition]
    return 1 + sum(1 if value is cel.NOT_CONSTANT else 2 * (value is True) for value in values)
