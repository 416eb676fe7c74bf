"""Warnings about a policy's rules that read what its bases have already removed from a result."""

from __future__ import annotations

import re
from collections.abc import Iterator

from policyengine import cel
from policyengine.authoring.lint.result_fields import Read, is_masked, is_under, result_reads
from policyengine.cel.tree import Typed
from policyengine.errors import Finding
from policyengine.filtering.masking import masker_for
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.expression import finding_at
from policyengine.policy.filters import Mask
from policyengine.policy.parse import ParsedRule

_SECTIONS = ("results", "failures", "state", "sources")
_TEXT_TESTS = (".contains", ".startsWith", ".endsWith", ".matches")
# The `@` of a mail address, at the end or before a domain. `@here` and `@types/node` have none.
_PART_OF_ADDRESS = re.compile(r"@($|[^\s/]*\.)")
# Completes a prefix such as `sk-` or `password=` to something that a detector can match.
_FILLER = "0" * 16
_HINT = "a base filters a result first: use another field, or ask its owners to move this rule into the base"


def reads_after_bases(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of each rule that reads a field that a base drops, or tests text that a base masks."""
    filters = [
        (base, rule)
        for base in checked.bases
        for rule in base.document.rules["results"]
        if not rule["observe"] and (rule["drop"] or rule["mask"])
    ]
    for section in _SECTIONS:
        for rule in checked.document.rules[section]:
            for base, base_rule in filters:
                if finding := next(_conflicts(checked, rule, base, base_rule), None):
                    yield finding


def _conflicts(
    checked: CheckedDocument, rule: ParsedRule, base: CheckedDocument, base_rule: ParsedRule
) -> Iterator[Finding]:
    coverage = checked.coverage[rule]
    shared = coverage.live & base.coverage[base_rule].live
    remover = base.document.prefix + base_rule.name
    for expression, variants in coverage.expressions.items():
        for group, variant in variants:
            if "result" not in variant.reads or shared.isdisjoint(group.names):
                continue
            tool = min(shared & group.names)
            is_condition = expression is rule["when"]
            for node, what, how in _removed(variant.tree, base_rule, is_condition):
                message = f"`{rule.name}` {what} after `{remover}` has {how} it, for `{tool}`"
                yield finding_at(node, "suspect-rule", message, _HINT, "warning")


def _removed(tree: Typed, base_rule: ParsedRule, is_condition: bool) -> Iterator[tuple[Typed, str, str]]:
    """Yield each node that needs something that the base's rule removes, what it does, and how that is removed."""
    reads = result_reads(tree)
    for item in base_rule["drop"] or ():
        dropped = tuple(item.value.split("."))
        yield from ((read.node, f"reads `{item.value}`", "dropped") for read in reads if is_under(read.path, dropped))
    if mask := base_rule["mask"]:
        for node, text in _texts_sought(tree, reads):
            if _masks_text(mask, text):
                yield node, f"looks for `{text[:80]}`", "masked"
        for read in reads:
            is_boolean = is_condition and read.user is None  # no mask changes one
            if not is_boolean and read.uses_content and is_masked(read.path, read.node.type, mask):
                yield read.node, f"reads `{'.'.join(read.path)}`", "masked"


def _texts_sought(tree: Typed, reads: list[Read]) -> Iterator[tuple[Typed, str]]:
    """Yield the constant strings that something from the result is compared with, each with its node."""
    from_result = {read.node for read in reads}
    for test in cel.walk(tree):
        is_test = test.kind in ("==", "in") or (test.kind == "call" and test.value in _TEXT_TESTS)
        if is_test and not from_result.isdisjoint(cel.walk(test)):
            for arg in test.args:
                is_collection = arg.kind == "const" and isinstance(arg.value, list | dict)
                texts = arg.value if is_collection else arg.literals
                yield from ((arg, text) for text in texts if isinstance(text, str))


def _masks_text(mask: Mask, text: str) -> bool:
    """Return whether a constant is, or is plainly a piece of, something that the mask replaces."""
    if "email" in mask.detectors and _PART_OF_ADDRESS.search(text):
        return True
    whole = text if text[-1:].isalnum() else text + _FILLER
    return text not in masker_for(mask.detectors, mask.patterns).mask(whole)
