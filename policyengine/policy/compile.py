"""Stage 5: turn checked rules into the programs that run. A tool's rules are lowered when they are first needed."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from policyengine import cel
from policyengine.catalog import Catalog, Tool
from policyengine.errors import PolicyError
from policyengine.policy.checked import EVERY_NAME, CheckedDocument
from policyengine.policy.grouping import Partition
from policyengine.policy.link import Document
from policyengine.policy.model import (
    Budgets,
    Fact,
    Program,
    Rule,
    ToolRules,
)
from policyengine.policy.parse import ParsedRule
from policyengine.policy.section_checks import covers_search, logged_facts
from policyengine.policy.sections import SECTIONS, Defer
from policyengine.policy.translation import Translation

_RUN_TIME_NAMES = EVERY_NAME - {"tool"} | {"sources"}

_Layered = dict[ParsedRule, CheckedDocument]  # rules in the order in which they run, each with its layer


@dataclass(eq=False, repr=False)
class CompiledPolicy:
    """What assembly and dispatch read. Threads and sessions share it, so nothing in it may be changed."""

    checked: CheckedDocument  # the typed trees that the rules are compiled from
    name: str
    digest: str
    is_base: bool  # it is a base that runs alone
    parameters: Mapping[str, Mapping[str, Any]]  # the values, by the name of the base, or "" for its own
    visibility: str
    facts: dict[str, Fact]
    base_facts: Mapping[str, dict[str, Fact]]  # each base's own declarations, by the base's name
    state: dict[str, bool]  # each name under `state`, and whether it has keys
    labels: frozenset[str]
    budgets: Budgets
    tools: dict[str, Tool]  # those that can be called, as the model sees them
    aliases: Mapping[str, str]
    quarantined: dict[str, str]  # the reason, by tool
    rules: Mapping[str, ToolRules]  # filled on demand: read it only as `rules[name]`
    defer: dict[str, tuple[Defer, ...]]
    rule_names: tuple[str, ...]
    exception_names: tuple[str, ...]  # those that apply to this policy
    descriptions: Mapping[str, str]  # by the name of the rule
    scope_names: frozenset[str]
    logs_queries: tuple[str, ...]  # the `audit` rules that log search queries
    untimed_keys: tuple[str, ...]  # the `idempotency` rules whose key reads the request id, and that set no `ttl`
    reads: frozenset[str]  # the run-time names, and their first fields, that any expression reads
    counts_calls: bool  # whether any reads `call.seq`
    state_may_hold_filtered: bool  # whether a `state` rule reads a tool whose results are filtered


def compile(checked: CheckedDocument) -> CompiledPolicy:
    """Compile a checked and reconciled document. Raises PolicyError, with every finding, if any is an error."""
    findings = {*checked.findings, *(error.finding for error in checked.rule_errors)}
    if not checked.tools.already_loaded and any(finding.severity == "error" for finding in findings):
        raise PolicyError(sorted(findings))

    document = checked.document
    catalog = checked.tools.catalog or Catalog.parse([])
    tools = {name: checked.visible_tool(name) for name in catalog.tools if name not in checked.quarantined}
    rules = _rules_that_run(checked)
    filtered = _covered_tools(rules, "results")
    tools |= {name: _without_output_schema(tools[name]) for name in filtered & tools.keys()}
    implicit = document.rules["scopes"] if document.is_base else []
    named = {layer.document.prefix + rule.name: rule for rule, layer in rules.items() if rule not in implicit}
    reads = _run_time_reads(path for layer in checked.layers for path in layer.reads)
    return CompiledPolicy(
        checked=checked,
        name=document.settings["name"],
        digest=document.digest,
        is_base=document.is_base,
        parameters={layer.layer: layer.parameters for layer in document.layers},
        visibility=document.settings["visibility"],
        facts=_facts(document),
        base_facts={base.layer: _facts(base) for base in document.bases},
        state={layer.prefix + name: keyed for layer in document.layers for name, keyed in layer.symbols.state.items()},
        labels=frozenset(layer.prefix + rule.id for layer in document.layers for rule in layer.rules["labels"]),
        budgets=_budgets(checked),
        tools=tools,
        aliases=catalog.aliases,
        quarantined=_quarantine_reasons(checked, catalog),
        rules=_RulesByTool(_RuleCompiler(checked, rules), tools),
        defer=_defer_rules(checked, tools),
        rule_names=tuple(named),
        exception_names=tuple(_exception_names(document)),
        descriptions={name: rule["description"] for name, rule in named.items() if rule["description"]},
        scope_names=frozenset(rule.id for rule in named.values() if rule.section == "scopes"),
        logs_queries=tuple(name for name, rule in named.items() if rule.section == "audit" and _logs_queries(rule)),
        untimed_keys=tuple(rule.name for rule in document.rules["idempotency"] if _is_untimed(checked, rule)),
        reads=reads,
        counts_calls=not reads.isdisjoint({"call.seq", "call.*"}),
        state_may_hold_filtered=not filtered.isdisjoint(_covered_tools(rules, "state")),
    )


def _covered_tools(rules: Mapping[ParsedRule, CheckedDocument], section: str) -> frozenset[str]:
    enforced = [rule for rule in rules if rule.section == section and not rule["observe"]]
    return frozenset[str]().union(*(rules[rule].coverage[rule].live for rule in enforced))


def _without_output_schema(tool: Tool) -> Tool:
    """A filtered result may not fit the schema, and a client that knew the schema would then discard the result."""
    return replace(tool, definition={key: value for key, value in tool.definition.items() if key != "outputSchema"})


def compile_tool(checked: CheckedDocument, name: str) -> ToolRules:
    """Compile the rules of one checked tool, whether or not it can be called."""
    return _RuleCompiler(checked, _rules_that_run(checked)).for_tool(name)


def _rules_that_run(checked: CheckedDocument) -> _Layered:
    return {rule: layer for layer in checked.layers for rule in layer.document.all_rules() if rule.phase != "load"}


def _facts(document: Document) -> dict[str, Fact]:
    return {name: definition.value.fact for name, definition in document.groups["facts"].items()}


def _exception_names(document: Document) -> Iterator[str]:
    for layer in document.layers:
        yield from (layer.prefix + exception.name for exception in filter(layer.applies, layer.rules["exceptions"]))


class _RulesByTool(dict[str, ToolRules]):
    """Compiles a tool's rules on first lookup. Two threads may both compile them, with equal results."""

    def __init__(self, compiler: _RuleCompiler, tools: Mapping[str, Tool]) -> None:
        self._compiler = compiler
        self._tools = tools

    def __missing__(self, name: str) -> ToolRules:
        if name not in self._tools:
            raise KeyError(name)
        return self.setdefault(name, self._compiler.for_tool(name))


@dataclass(eq=False, slots=True)
class _Batch:
    """Rules that apply to the same tools, and the ways in which their expressions tell those tools apart."""

    rules: list[ParsedRule] = field(default_factory=list)
    partitions: set[Partition] = field(default_factory=set)


@dataclass(frozen=True, slots=True)
class _RuleSet:
    """The compiled rules of every tool that no rule tells apart."""

    sections: dict[type[Rule], tuple[Rule, ...]]
    reads: frozenset[str]
    reads_result: bool
    objects: frozenset[tuple[str, ...]]  # the nested objects in the arguments that enforced rules read


class _RuleCompiler:
    """Compiles rules for one tool at a time. Programs, rules and whole rule sets are shared where they are equal."""

    def __init__(self, checked: CheckedDocument, rules: _Layered) -> None:
        self._checked = checked
        self._layers = rules
        self._order = {rule: position for position, rule in enumerate(rules)}
        self._runs_calls = any(rule.phase != "assemble" for rule in rules)
        self._batches = _batches_by_tool(rules)
        self._rule_sets: dict[Hashable, _RuleSet] = {}
        # These two are keyed by the ids of trees, which `checked` keeps alive.
        self._rules: dict[Hashable, Rule] = {}
        self._programs: dict[Hashable, Program] = {}
        self._parts: cel.Parts = {}

    def for_tool(self, name: str) -> ToolRules:
        batches = self._batches.get(name, [])
        tool = self._checked.visible_tool(name)
        respells = self._runs_calls and tool.canonical is not None
        key = respells, *((batch, *(partition.index[name] for partition in batch.partitions)) for batch in batches)
        if key not in self._rule_sets:
            rules = sorted((rule for batch in batches for rule in batch.rules), key=self._order.__getitem__)
            self._rule_sets[key] = self._rule_set(rules, name, respells)
        rule_set = self._rule_sets[key]
        return ToolRules(
            # A tool may accept a field under a second, undeclared name, which a rule on the first name would not see.
            tool=tool.closing(rule_set.objects),
            sections=rule_set.sections,
            reads=rule_set.reads,
            reads_result=rule_set.reads_result,
        )

    def _rule_set(self, rules: list[ParsedRule], name: str, respells: bool) -> _RuleSet:
        sections: dict[type[Rule], list[Rule]] = {}
        reads: set[str] = set()
        objects: set[tuple[str, ...]] = set()
        for rule in rules:
            layer = self._layers[rule]
            trees = layer.coverage[rule].trees(name)
            exceptions = [each for each in layer.exceptions_of(rule) if name in layer.coverage[each].live]
            for exception in exceptions:
                trees |= layer.coverage[exception].trees(name)
            key = rule, respells, *exceptions, *map(id, trees.values())
            if key not in self._rules:
                translation = Translation(layer, trees, self._programs, self._parts, respells)
                self._rules[key] = translation.rule(rule, exceptions)
            sections.setdefault(SECTIONS[rule.section].rule, []).append(self._rules[key])
            if rule.phase != "assemble":
                reads.update(*(tree.reads for tree in trees.values()))
            if rule.section == "audit":
                reads |= logged_facts(rule)
            if SECTIONS[rule.section].restrains and not rule["observe"]:
                objects.update(*(tree.objects for tree in trees.values()))
        frozen = {section: tuple(compiled) for section, compiled in sections.items()}
        reads_result = any(rule.phase == "finalize" for rule in rules)
        return _RuleSet(frozen, _run_time_reads(reads), reads_result, frozenset(objects))


def _batches_by_tool(rules: _Layered) -> dict[str, list[_Batch]]:
    batches: dict[frozenset[str], _Batch] = {}
    for rule, layer in rules.items():
        for each in (rule, *layer.exceptions_of(rule)):  # an exception adds no rule, but it tells tools apart
            coverage = layer.coverage[each]
            batch = batches.setdefault(coverage.live, _Batch())
            partitions = (variants.partition for variants in coverage.expressions.values())
            batch.partitions.update(partition for partition in partitions if len(partition.groups) > 1)
        batches[layer.coverage[rule].live].rules.append(rule)
    by_tool: dict[str, list[_Batch]] = {}
    for names, batch in batches.items():
        for name in names:
            by_tool.setdefault(name, []).append(batch)
    return by_tool


def _run_time_reads(reads: Iterable[str]) -> frozenset[str]:
    """Return the paths that are not folded away, which the engine has to supply."""
    return frozenset(path for path in reads if path.partition(".")[0] in _RUN_TIME_NAMES)


def _defer_rules(checked: CheckedDocument, tools: Iterable[str]) -> dict[str, tuple[Defer, ...]]:
    """Compile the `defer` rules alone, since assembly needs them for every tool at once."""
    rules = checked.document.rules["defer"]
    compiler = _RuleCompiler(checked, dict.fromkeys(rules, checked))
    covered = frozenset[str]().union(*{checked.coverage[rule].live for rule in rules})
    return {name: compiler.for_tool(name).of(Defer) for name in tools if name in covered}


def _budgets(checked: CheckedDocument) -> Budgets:
    programs = {name: cel.lower(tree) for name, tree in checked.budgets.items()}
    ratio = checked.document.bytes_per_token
    return Budgets(programs["schema_tokens"], programs.get("steps"), programs["search_results"], ratio)


def _quarantine_reasons(checked: CheckedDocument, catalog: Catalog) -> dict[str, str]:
    reasons = dict(catalog.quarantined)
    for name, finding in checked.quarantined.items():
        if name in catalog.tools:
            reasons[name] = f"the rule at {finding.file}:{finding.line} no longer fits it: {finding.message}"
    return dict(sorted(reasons.items()))


def _logs_queries(rule: ParsedRule) -> bool:
    return covers_search(rule) and any(item.value in ("query", "*") for item in rule["args"])


def _is_untimed(checked: CheckedDocument, rule: ParsedRule) -> bool:
    if "ttl" in rule.node.keys:
        return False
    return not checked.reads_of(rule["key"]).isdisjoint({"session.request", "session.*"})
