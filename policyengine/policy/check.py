"""Stage 3: type-check every rule against each tool that it covers."""

from __future__ import annotations

from msgspec.structs import replace

from policyengine.policy.base_checker import BaseChecker, check_injected_arguments
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.checker import RuleChecker
from policyengine.policy.link import Document
from policyengine.policy.provenance import check_provenance
from policyengine.policy.report import Report
from policyengine.policy.section_checks import (
    check_audit,
    check_categories,
    check_exceptions,
    check_idempotency,
    check_logged_facts,
    check_results,
    check_wrapped_results,
    logged_facts,
)
from policyengine.policy.selection import ToolNames
from policyengine.policy.tools import Tools


def check(document: Document, tools: Tools) -> CheckedDocument:
    """Check a document and its bases against tools. Mistakes become findings or quarantines, and are never raised."""
    earlier_findings = (*document.findings, *tools.findings)
    if not document.parsed_ok:  # the names that its rules use may be in the file that could not be parsed
        return CheckedDocument(document, tools, findings=earlier_findings)

    report = Report(tools)
    names = ToolNames(document, tools)
    checked = RuleChecker(document, tools, names, report).run()
    check_idempotency(document.rules["idempotency"], checked.coverage, tools, names, report)
    check_audit(document.rules["audit"], checked.coverage, tools, names, report)
    check_logged_facts(document, report)
    check_categories(document, report)
    check_exceptions(document, report)
    check_results(checked, names, report)
    check_wrapped_results(checked, report)
    check_provenance(checked, report)

    bases = tuple(_check_base(base, tools, names, report) for base in document.bases)
    check_injected_arguments(checked, bases, report)
    return replace(
        _with_logged_facts(checked),
        bases=bases,
        findings=(*earlier_findings, *report.findings.values()),
        quarantined=report.quarantined,
        rule_errors=tuple(report.rule_errors),
    )


def _check_base(base: Document, tools: Tools, names: ToolNames, report: Report) -> CheckedDocument:
    """Check a base strictly against its own catalog, then against the extender's tools. Both go in one report."""
    own = None
    if base.layer in tools.of_bases:
        own = check(base, tools.of_bases[base.layer])
        report.include(own.findings)
    checked = BaseChecker(base, tools, names, report).run()
    return replace(_with_logged_facts(checked), against_own_catalog=own)


def _with_logged_facts(checked: CheckedDocument) -> CheckedDocument:
    return replace(checked, reads=checked.reads.union(*map(logged_facts, checked.document.rules["audit"])))
