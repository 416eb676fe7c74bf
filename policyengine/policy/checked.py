"""The result of the check stage: each rule's typed trees for the tools that it covers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec import Struct, field

from policyengine import cel
from policyengine.catalog import Tool
from policyengine.errors import Finding
from policyengine.policy.expression import Expression
from policyengine.policy.fields import ANSWER, OUTCOME
from policyengine.policy.grouping import Group, Partition
from policyengine.policy.link import Document
from policyengine.policy.parse import ParsedRule
from policyengine.policy.symbols import ToolSymbols
from policyengine.policy.tools import Tools

EVERY_NAME = OUTCOME | ANSWER
Trees = dict[Expression, cel.Checked]  # one rule's expressions, checked for one tool


class Variants(Struct, frozen=True):
    """One expression, checked once for each group of tools that it can tell apart."""

    partition: Partition
    results: tuple[cel.Checked, ...]

    def __iter__(self) -> Iterator[tuple[Group, cel.Checked]]:
        return zip(self.partition.groups, self.results, strict=True)

    def for_tool(self, name: str) -> cel.Checked:
        """Return the result for one of the tools."""
        return self.results[self.partition.index[name]]


class Coverage(Struct, frozen=True):
    """The tools that one rule covers, and its checked expressions."""

    selected: frozenset[str]  # by `tools`
    live: frozenset[str]  # the selected tools for which `when` can be true
    always: frozenset[str]  # the live tools for which it is always true
    never: bool  # `when` is false for every tool, and no reported mistake is the cause
    expressions: dict[Expression, Variants]

    def trees(self, tool: str) -> Trees:
        """Return the rule's checked expressions for one tool, or none if the rule cannot apply to it."""
        if tool not in self.live:
            return {}
        return {expression: variants.for_tool(tool) for expression, variants in self.expressions.items()}


class RuleError(Struct, frozen=True):
    """An error that arises from a rule's tools together, such as an argument that none of them has any longer."""

    rule: ParsedRule
    suspects: frozenset[str]  # the rule's tools that are new or have changed
    finding: Finding


class History(Struct, frozen=True):
    """What earlier catalogs held. The reconcile stage fills it in."""

    known: frozenset[str] = frozenset()  # every tool name seen
    last_valid: Mapping[str, Tool] = field(default_factory=dict)  # each tool's last definition that the rules fitted
    first_valid: Mapping[str, Tool] = field(default_factory=dict)  # the first one since the files were read


class CheckedDocument(Struct, frozen=True, eq=False):
    """A document and what checking it against tools found. Only `findings` is filled if a file could not be parsed."""

    document: Document
    tools: Tools
    symbols: Mapping[str, ToolSymbols] = field(default_factory=dict)  # by tool, without injected arguments
    categories: Mapping[str, frozenset[str]] = field(default_factory=dict)
    coverage: Mapping[ParsedRule, Coverage] = field(default_factory=dict)
    budgets: Mapping[str, cel.Checked] = field(default_factory=dict)
    reads: frozenset[str] = frozenset()  # every name and first field that an expression reads
    findings: tuple[Finding, ...] = ()  # from every stage so far
    quarantined: Mapping[str, Finding] = field(default_factory=dict)
    rule_errors: tuple[RuleError, ...] = ()  # for the reconcile stage to attribute
    history: History = field(default_factory=History)
    # Each base, checked against the same tools. Their findings, quarantines and history are in this object.
    bases: tuple[CheckedDocument, ...] = ()
    against_own_catalog: CheckedDocument | None = None  # for one of those bases, when its files have just been read

    @property
    def layers(self) -> tuple[CheckedDocument, ...]:
        """The bases, then this document. A call must pass every one."""
        return *self.bases, self

    def exceptions_of(self, rule: ParsedRule) -> list[ParsedRule]:
        """Return the exceptions to one of this document's rules that apply to the policy being loaded."""
        return self.document.exceptions.get(rule.name, [])

    def check_alone(self, expression: Expression, tool: str | None = None) -> cel.Checked:
        """Check an expression outside its rule, for one tool or for any."""
        symbols = ToolSymbols(None, self.document.bytes_per_token) if tool is None else self.symbols[tool]
        return cel.check(expression.tree, self.document.symbols.env(symbols, EVERY_NAME))

    def reads_of(self, expression: Expression | None) -> frozenset[str]:
        """Return what an expression reads for any tool, directly or through variables."""
        return self.check_alone(expression).reads if expression else frozenset()

    def visible_tool(self, name: str) -> Tool:
        """Return a tool as the model sees it, without injected arguments."""
        tool = self.symbols[name].tool
        assert tool
        return tool
