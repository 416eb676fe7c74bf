"""Compares two policies tool by tool: a proof that the new one permits no more, or else an example that it does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from policyengine._text import listing
from policyengine.authoring.diff.bases import base_changes
from policyengine.authoring.diff.changes import Change, ToolChange, depends_on, policy_changes
from policyengine.authoring.diff.gaps import replaced_tools, unmatched_edits, unusable_tools, with_whole_catalog
from policyengine.authoring.diff.loosening import is_proved
from policyengine.authoring.diff.results import Example, ToolDiff
from policyengine.authoring.diff.rules import facts_read
from policyengine.authoring.diff.search import Search
from policyengine.authoring.diff.tightening import is_tightening
from policyengine.authoring.diff.trial import Trial, declares
from policyengine.catalog import Catalog, Tool
from policyengine.policy import Policy


def compare_tools(old: Policy, new: Policy, start: datetime, other_changes: Sequence[str]) -> list[ToolDiff]:
    """Return a verdict for each tool of either policy, in order of name."""
    replaced = replaced_tools(old, new)
    old, new = with_whole_catalog(old), with_whole_catalog(new)
    general = [*other_changes, *(change.description for change in policy_changes(old, new))]
    if old.is_base and new.is_base:
        return _compare_bases(old, new, start, [*general, *base_changes(old.checked, new.checked, start)])
    verdicts = {verdict.name: verdict for verdict in _compare_all(old, new, start, general)}
    passing = {name for name, verdict in verdicts.items() if verdict.passes}
    unmatched = "; ".join(unmatched_edits(old, new))
    doubts = {name: reason for name in passing if (reason := replaced.get(name, unmatched))}
    doubts |= _doubts_about_hosts(old, new, start, passing) | unusable_tools(old, new)
    verdicts |= {name: ToolDiff(name, "not_compared", reason) for name, reason in doubts.items()}
    return [verdicts[name] for name in sorted(verdicts)]


def _compare_bases(old: Policy, new: Policy, start: datetime, reasons: list[str]) -> list[ToolDiff]:
    """A base passes if `bases` has found no reason against it. Its sample tools serve only to find examples."""
    verdicts = []
    with Trial(old, start) as old_trial, Trial(new, start) as new_trial:
        for name in sorted(old.tools.keys() | new.tools.keys()):
            is_shared = name in old.tools and name in new.tools and not _differs(old.tools[name], new.tools[name])
            tool = ToolChange(old, new, name, start)
            if not reasons:
                verdicts.append(ToolDiff(name, "unchanged" if tool.has_same_rules else "proved"))
            elif is_shared:
                verdicts.append(_compare(tool, reasons, old_trial, new_trial))
            else:
                verdicts.append(ToolDiff(name, "not_compared", "; ".join(reasons)))
    return verdicts


def _doubts_about_hosts(old: Policy, new: Policy, start: datetime, passing: set[str]) -> dict[str, str]:
    """Return a reason for each passing tool that may be looser where a host's definition replaces the catalogs'.

    Such a host gives both policies the same definition, which may be the old one or the new.
    """
    before, after = old.checked.tools.definitions, new.checked.tools.definitions
    redefined = {name for name in passing if name in before and _differs(before[name], after[name])}
    if not redefined:
        return {}

    def hosted(policy: Policy, supplied: Mapping[str, Tool]) -> Policy:
        own = policy.checked.tools.definitions
        tools = {name: supplied[name] if name in redefined else own[name] for name in sorted(policy.tools)}
        return policy.with_tools(Catalog(tools, {}, {}))

    hosts = {
        "already supplies the new": (hosted(old, after), new),
        "still supplies the old": (old, hosted(new, before)),
    }
    doubts: dict[str, str] = {}
    for host, policies in hosts.items():
        failing = redefined - {verdict.name for verdict in _compare_all(*policies, start, []) if verdict.passes}
        doubts |= dict.fromkeys(failing, f"its definition changed, and a host that {host} one may permit more")
    return doubts


def _differs(old: Tool, new: Tool) -> bool:
    return repr(old.definition) != repr(new.definition)


def _compare_all(old: Policy, new: Policy, start: datetime, general: list[str]) -> list[ToolDiff]:
    changes = {name: ToolChange(old, new, name, start) for name in sorted(new.tools)}
    shared = [change for tool in changes.values() for change in tool.rule_changes if change.writes]
    gone = "it is no longer in the catalog, but a host that supplies it may still run it"
    verdicts = [ToolDiff(name, "not_compared", gone) for name in old.tools.keys() - new.tools.keys()]
    with Trial(old, start) as old_trial, Trial(new, start) as new_trial:
        for tool in changes.values():
            reasons = [*general, *_reasons(tool, shared, changes)]
            verdicts.append(_compare(tool, list(dict.fromkeys(reasons)), old_trial, new_trial))
    return verdicts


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
    if is_same or (is_modelled and not tool.is_large and is_proved(tool, quickly=True)):
        return passed
    search = Search(tool, old, new)
    example = search.likely()
    if not example and is_modelled and is_proved(tool):  # this is slow where there is no proof, so it comes second
        return passed
    example = example or search.remaining()
    if example:
        example = _reproducible(example, tool)
        return ToolDiff(name, "looser", "; ".join(reasons), example, old.judge(name, example), new.judge(name, example))
    if reasons := reasons + _changed_facts(tool):
        return ToolDiff(name, "not_compared", "; ".join(reasons))
    return ToolDiff(name, "unknown", f"found neither a proof nor an example for the change to {_changed_rules(tool)}")


def _reproducible(example: Example, tool: ToolChange) -> Example:
    """Add what `explain` needs to judge an example as the trial did, under either policy."""
    rules = [*tool.old_rules.values(), *tool.new_rules.values()]
    reads_clock = any(rule.exceptions or rule.layer.document.prefix + "now" in rule.reads for rule in rules)
    is_declared = all(declares(policy, example) for policy in (tool.old, tool.new))
    return replace(example, now=example.now or (tool.start if reads_clock else None), is_one_sided=not is_declared)


def _changed_facts(tool: ToolChange) -> list[str]:
    old, new = facts_read(tool.old_rules), facts_read(tool.new_rules)
    return [f"the schema of {path} changed" for path in old if path in new and not is_tightening(old[path], new[path])]


def _changed_rules(tool: ToolChange) -> str:
    signatures = [{rule.signature: name for name, rule in rules.items()} for rules in (tool.old_rules, tool.new_rules)]
    changed = signatures[0].items() ^ signatures[1].items()
    return listing(sorted({name for _, name in changed})) or "its schema"
