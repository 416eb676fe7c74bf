"""Compares two versions of a base, by an argument that holds for every policy that extends it.

An extender chooses the parameters' values, the tools and their schemas, the members of open categories, and rules of
its own. So nothing here looks at the sample catalog, or at what a parameter happens to be. The argument is:

1. A call must pass every rule, so the new base is no looser if each old rule has a successor that is no looser by
   itself. No rule is excused because another one hides it.
2. A successor stops each call that the old rule stopped, and asks wherever it asked. `AnyExtender` proves this of
   `tools`, `when` and the exceptions together, for a tool of which nothing is known.
3. Each of its other fields is the same, or has changed in a way that `_is_harmless` lists.
4. It still reads the nested arguments that the old rule read, since that is what makes them refuse undeclared keys.
5. A rule that has no predecessor can only restrict.
6. The base accepts no value of a parameter or a fact that it refused.

Any other change is reported. The argument covers the extenders and tools that both versions load with.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from policyengine._text import listing
from policyengine.authoring.diff.expansion import Expanded, cannot_fail, expand, reads_nested_fields, without_thresholds
from policyengine.authoring.diff.extender import NEVER, AnyExtender, Truth, exceptions_to
from policyengine.authoring.diff.rules import INDIRECT_SECTIONS, KNOWN_FIELDS
from policyengine.authoring.diff.signatures import value_signature
from policyengine.authoring.diff.terms import Formula, all_of, any_of, implies, same
from policyengine.authoring.diff.tightening import is_tightening
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.expression import Expression
from policyengine.policy.link import Document
from policyengine.policy.parse import ParsedRule

_RESTRICTING = ("deny", "approve", "limits", "labels", "audit")  # matching one more call can only restrict it
_NAMELESS = ("deny", "approve", "audit")  # these store nothing under the rule's name, so a new name changes nothing
_COMPARED_APART = {"tools", "when", "description", "observe"}


def base_changes(old: CheckedDocument, new: CheckedDocument, start: datetime) -> Iterator[str]:
    """Describe each change that may permit more in a policy that extends the base."""
    yield from _declaration_changes(old.document, new.document)
    comparison = _Comparison(old, new, start)
    before, after = _enforced_rules(old), _enforced_rules(new)
    added = [rule for name, rule in after.items() if name not in before]
    for name, rule in before.items():
        problem = comparison.problem(rule, after.get(name))
        if not problem:
            continue
        renamed = [each for each in added if each.section == rule.section and rule.section in _NAMELESS]
        if successor := next((each for each in renamed if not comparison.problem(rule, each)), None):
            added.remove(successor)  # it succeeds only one, since two rules may need two approvers
        else:
            yield f"{name} {problem}"
    for rule in added:
        if not _only_restricts(rule, old.document):
            yield f"{rule.name} is new, and such a rule can permit more"


def _declaration_changes(old: Document, new: Document) -> Iterator[str]:
    for group in ("parameters", "facts"):
        for name, before in old.groups[group].items():
            after = new.groups[group].get(name)
            if after and not is_tightening(before.value.schema, after.value.schema):
                yield f"`{group}.{name}` is not proved to refuse every value that it did"
            elif not after and group == "facts":
                yield f"`facts.{name}` is no longer declared, so its value is not checked"
    for name in sorted(old.parameters.keys() & new.parameters.keys()):
        values = [value_signature(document.parameters[name]) for document in (old, new)]
        defaults = [value_signature(document.groups["parameters"][name].value.fact.default) for document in (old, new)]
        if values[0] != values[1] and values != defaults:
            yield f"the two sides are given different values of `{name}`"


def _enforced_rules(base: CheckedDocument) -> dict[str, ParsedRule]:
    rules = [rule for rule in base.document.all_rules() if rule.section not in {*INDIRECT_SECTIONS, "scopes"}]
    return {rule.name: rule for rule in rules if not rule["observe"]}


def _only_restricts(rule: ParsedRule, old: Document) -> bool:
    if not rule.node.keys.keys() <= KNOWN_FIELDS.get(rule.section, set()) | _COMPARED_APART:
        return False
    return rule.section in _RESTRICTING or (rule.section == "state" and rule.into not in old.symbols.state)


@dataclass(frozen=True)
class _Comparison:
    """Compares one rule of the old base with one of the new."""

    old: CheckedDocument
    new: CheckedDocument
    start: datetime

    def problem(self, before: ParsedRule, after: ParsedRule | None) -> str:
        """Say why a rule's successor, or its removal, may permit more. The answer is empty if it cannot."""
        extender = AnyExtender(self.new, self.start)
        if after is None:
            is_needless = before.section in _RESTRICTING and not _nested_reads(extender, self.old, before)
            is_needless = is_needless and not _lost(extender, before.section, extender.applies(self.old, before), NEVER)
            return "" if is_needless else "is no longer enforced"
        if problem := self._matching_problem(extender, before, after):
            return problem
        fields = [name for name in before.fields if name not in _COMPARED_APART]
        if loosened := [name for name in fields if not self._is_harmless(extender, name, before, after)]:
            return f"changed in {listing(loosened)}"
        reads = _nested_reads(extender, self.new, after)
        for outline, is_read in _nested_reads(extender, self.old, before).items():
            if not extender.always(implies(is_read, reads.get(outline, False))):
                return "may no longer read a nested argument, which would then accept undeclared keys"
        return ""

    def _matching_problem(self, extender: AnyExtender, before: ParsedRule, after: ParsedRule) -> str:
        if before.section not in _RESTRICTING:  # how a result is verified depends on the form of `when`
            is_same = expand(self.old, before["when"]) == expand(self.new, after["when"])
            covers_same = same(extender.covers(self.old, before), extender.covers(self.new, after))
            return "" if is_same and extender.always(covers_same) else "may match other calls"
        old, new = extender.applies(self.old, before), extender.applies(self.new, after)
        if after["remember"] and not extender.always(implies(new.is_true, old.is_true)):
            return "may match more calls, and a yes that is remembered for one answers for others"
        return _lost(extender, before.section, old, new)

    def _is_harmless(self, extender: AnyExtender, field: str, before: ParsedRule, after: ParsedRule) -> bool:
        """Return whether a field is the same, or has changed in a way that permits no more to any extender."""
        old, new = before[field], after[field]
        match before.section, field:
            case ("deny" | "limits" | "results", "message") | ("audit", "args" | "facts"):
                return True
            case "approve", "message":  # a part that cannot be evaluated denies the call
                kept = _expressions(self.new, after, field)
                return all(cannot_fail(part) or part in kept for part in _expressions(self.old, before, field))
            case "approve", "by" if old is None:  # an edited `by` may become a team's role, and spare an approver
                return True
            case "approve", "quorum":
                return bool(new >= old)
            case "approve", "timeout":
                return bool(new <= old)
            case "approve", "remember" if new is None:
                return True
            case "limits", "max":
                return extender.always(extender.is_at_most(expand(self.new, new), expand(self.old, old)))
            case "limits", "amount":
                return extender.always(extender.is_at_most(expand(self.old, old), expand(self.new, new)))
            case "limits", "window":
                return bool((new or timedelta.max) >= (old or timedelta.max))
            case "limits", "count" if new == "attempts":
                return True
        return _field_key(self.old, before, field) == _field_key(self.new, after, field)


def _lost(extender: AnyExtender, section: str, old: Truth, new: Truth) -> str:
    """Say how a rule may restrict a call less than it did. An error denies the call, or in `labels` sets the label."""
    if section != "audit" and not extender.always(implies(new.is_false, old.is_false)):
        verb = "label" if section == "labels" else "stop"
        return f"is not proved to {verb} every call that it did, for any extender's tools and parameters"
    if section not in ("deny", "labels") and not extender.always(implies(old.errs, new.errs)):
        return "may stop denying a call for which its `when` cannot be evaluated"
    return ""


def _nested_reads(extender: AnyExtender, base: CheckedDocument, rule: ParsedRule) -> dict[Hashable, Formula]:
    """Return the outline of each expression that may read a nested argument, and when it is compiled for the tool."""
    when = without_thresholds(expand(base, rule["when"]))  # a rule is dropped for a tool if this folds to false
    found: dict[Hashable, Formula] = {}
    for each in (rule, *exceptions_to(base, rule)) if rule.section != "audit" else ():
        for _, expression in each.expressions():
            if reads_nested_fields(base, expression):
                outline = when, without_thresholds(expand(base, expression))
                is_compiled = all_of(extender.covers(base, rule), extender.covers(base, each))
                found[outline] = any_of(found.get(outline, False), is_compiled)
    return found


def _expressions(base: CheckedDocument, rule: ParsedRule, field: str) -> list[Expanded]:
    return [expand(base, each) for name, each in rule.expressions() if name.partition(".")[0] == field]


def _field_key(base: CheckedDocument, rule: ParsedRule, field: str) -> Hashable:
    if isinstance(rule[field], str | int | timedelta):  # a default is the same whether or not it is written out
        return value_signature(rule[field])
    written = None if isinstance(rule[field], Expression) else rule.node.plain().get(field)
    return value_signature(written), *_expressions(base, rule, field)
