"""Changes to a tool that pass the type check and still loosen a rule. A server must not be able to do that."""

from __future__ import annotations

from collections.abc import Iterator

from policyengine import cel
from policyengine._text import listing
from policyengine.errors import Finding
from policyengine.policy.check import Checker
from policyengine.policy.document import Entry
from policyengine.policy.sections import SECTIONS

_GUARDING = [name for name, section in SECTIONS.items() if section.restrains]


def loosened(before: Checker, after: Checker) -> Iterator[tuple[str, Finding]]:
    """`before` has checked the same rules against the earlier definitions of the tools that changed."""
    names = before.tools.keys() - before.broken.keys()
    for rule in (rule for section in _GUARDING for rule in after.document.rules[section]):
        for name in names.intersection([*before.coverage[rule].live, *after.coverage[rule].live]):
            reasons = (test(before, after, rule, name) for test in (_renames, _retypes, _reclassifies))
            if why := next(filter(None, reasons), ""):
                yield name, rule.key.finding("conflict", why)


def _renames(before: Checker, after: Checker, rule: Entry, name: str) -> str:
    """`has(args.old)` is now false. That is harmless only if no new argument can stand in for the old one."""
    checks = before.coverage[rule].live.get(name, {}).values()
    reads = {path.removeprefix("args.") for checked in checks for path in checked.reads if path.startswith("args.")}
    old, new = before.tools[name], after.tools[name]
    lost, gained = (old.arguments - new.arguments) & reads, new.arguments - old.arguments
    if lost and (gained or not new.closed) and gained.isdisjoint(reads):
        return f"`{rule.name}` reads {listing(sorted(lost))}, which may now have another name"
    return ""


def _retypes(before: Checker, after: Checker, rule: Entry, name: str) -> str:
    """A test that has lost its meaning for this tool, though it keeps it for others: a type, value or field changed."""
    # What the schemas describe for the first time has changed no meaning.
    fresh = {f"args.{argument}" for argument in after.tools[name].arguments - before.tools[name].arguments}
    fresh |= set() if before.tools[name].output_schema else {"result"}
    for expression, checked in before.coverage[rule].live.get(name, {}).items():
        if not fresh.isdisjoint(checked.reads):
            continue
        old, new = (cel.merge([checker.alone(expression, checker.views[name])]) for checker in (before, after))
        known = {(problem.origin, problem.start) for problem in old if problem.severity == "error"}
        for problem in new:
            is_new = problem.severity == "error" and (problem.origin, problem.start) not in known
            if is_new and problem.code != "unknown-argument":  # `_renames` judges those
                return problem.message
    return ""


def _reclassifies(before: Checker, after: Checker, rule: Entry, name: str) -> str:
    old, new = before.tools[name], after.tools[name]
    if (old.annotations, old.description) == (new.annotations, new.description):
        return ""
    growth = _reach(after, rule, name) - _reach(before, rule, name)
    looser = growth > 0 if rule.section == "scopes" else growth < 0
    return f"its new annotations or description would loosen `{rule.name}`" if looser else ""


def _reach(checker: Checker, rule: Entry, name: str) -> int:
    """Greater the more calls the rule takes in: each condition holds never, sometimes or always."""
    if (checks := checker.coverage[rule].live.get(name)) is None:
        return 0
    values = [checks[condition].constant for condition in (rule["when"], rule["granted"]) if condition]
    return 1 + sum(1 if value is cel.NOT_CONSTANT else 2 * (value is True) for value in values)
