"""Check every rule against each tool that it covers."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from policyengine import cel
from policyengine.catalog import SEARCH, Tool
from policyengine.errors import Finding
from policyengine.policy.document import Document, Entry
from policyengine.policy.expression import Expression
from policyengine.policy.format import ANSWER, BUDGETS, DISPATCH, OUTCOME, SECTIONS, Field
from policyengine.policy.names import Names, View
from policyengine.policy.selection import Selector, is_glob
from policyengine.policy.source import Node, listing, suggest
from policyengine.policy.values import CEL

Checks = dict[Expression, cel.Checked]
_ANYWHERE = Field(CEL, "", sees=OUTCOME | ANSWER)
_BY_TOOL = ("args.", "tool.", "result")  # the paths whose types or values differ between tools


@dataclass(frozen=True)
class Subject:
    """The tools to check against, and who pays when a rule does not fit one."""

    tools: Mapping[str, Tool] | None  # None: there is no catalog, so any name may be right
    known: Collection[str] = ()  # names that exist and cannot be checked
    excused: Collection[str] = ()  # an error against one of these quarantines it, and is not a finding
    changed: Collection[str] = ()  # the excused tools that pay when an error is no single tool's
    trusted: bool = False  # the policy has loaded before, so rules that cover none of the tools need no look


@dataclass
class Coverage:
    selected: list[str]
    live: dict[str, Checks] = field(default_factory=dict)  # the selected tools for which `when` can hold
    reads: dict[str, set[str]] = field(default_factory=dict)  # by field


class Checker:
    def __init__(self, document: Document, names: Names, subject: Subject) -> None:
        self.document, self.names, self.subject = document, names, subject
        self.findings: list[Finding] = []
        self.broken: dict[str, Finding] = {}
        self.reads: set[str] = set()
        self.coverage: dict[Entry, Coverage] = {}
        self.budgets: dict[str, cel.Checked] = {}
        self._reported: set[tuple[str, int, int, str]] = set()
        ratio = document.budgets["bytes_per_token"]
        self.bytes_per_token = float(ratio if isinstance(ratio, int | float) else BUDGETS["bytes_per_token"].default)
        self.tools = subject.tools or {}
        self.any_tool = View(None, self.bytes_per_token)
        self.views = {name: View(tool, self.bytes_per_token) for name, tool in self.tools.items()}
        self.selector = Selector(self.views)

        self.selector.categories = {rule.id: self._category(rule) for rule in document.rules["categories"]}
        self._hide_injected()
        for rule in document.entries():
            if rule.section != "categories":
                self._rule(rule)
        self._idempotency()
        self._audit()
        self._rest()

    def always(self, rule: Entry, tool: str) -> bool:
        """Whether the rule matches every call to a tool that it covers."""
        when = rule["when"]
        return self.coverage[rule].live[tool][when].constant is True if when else rule.fields["when"] is None

    def covered(self, section: str) -> set[str]:
        """The tools on which some rule of the section is enforced."""
        rules = [rule for rule in self.document.rules[section] if not rule.fields.get("observe")]
        return {name for rule in rules for name in self.coverage[rule].live}

    def always_denied(self) -> set[str]:
        rules = [rule for rule in self.document.rules["deny"] if not rule["observe"]]
        return {name for rule in rules for name in self.coverage[rule].live if self.always(rule, name)}

    def _category(self, rule: Entry) -> list[str]:
        members = []
        for name, checks in self._rule(rule).live.items():
            try:
                if not rule["when"] or _holds(checks[rule["when"]]):
                    members.append(name)
            except Exception as error:
                message = f"`when` fails for `{name}`: {error}"
                self._blame([name], rule["when"].node.finding("always-fails", message, "guard it with has()"))
        if rule.id in self.tools and rule.id not in members:
            message = f"`{rule.id}` is both a category and a tool outside it"
            self._blame([rule.id], rule.key.finding("bad-name", message, "rename the category"))
        return members

    def _hide_injected(self) -> None:
        """Rules are typed against what the model can send, so this comes before any of them."""
        for rule in self.document.rules["idempotency"]:
            if rule["inject"]:
                views = [self.views[name] for name in self._select(rule)]
                if rule["when"]:
                    found = self._check(rule["when"], SECTIONS["idempotency"].fields["when"], views)
                    views = [view for view in views if found[view].constant is not False]
                for view in views:
                    assert view.tool
                    self.views[view.name] = View(view.tool.without([rule["inject"]]), self.bytes_per_token)

    def _select(self, rule: Entry) -> list[str]:
        items = rule["tools"] or []
        for item in items:
            self._check_item(rule, item)
        return sorted(self.selector.select(item.value for item in items))

    def _check_item(self, rule: Entry, item: Node) -> None:
        name, categories = item.value, self.document.groups["categories"].keys
        if name in self.tools or name in self.subject.known or is_glob(name) or self.subject.trusted:
            return
        if name in categories and (name != rule.id or rule.section != "categories"):
            if rule.section == "categories":
                self._report(item.finding("bad-value", "a category may not list another", "list its tools here"))
        elif name == SEARCH:
            if rule.section != "audit":
                self._report(item.finding("unknown-tool", f"only `audit` rules can name `{SEARCH}`", "remove it"))
        elif self.subject.tools is not None:
            self._report(item.finding("unknown-tool", f"there is no tool or category `{name}`", self._nearest(name)))

    def _nearest(self, name: str) -> str:
        if len(self.findings) > 100:  # each suggestion scans the catalog, and so many mean that it is the wrong one
            return ""
        if served := [other for other, tool in self.tools.items() if name in (tool.local_name, tool.wire_name)]:
            return f"did you mean {listing(served)}?"
        return suggest(name, [*self.tools, *self.document.groups["categories"].keys], "check it against the catalog")

    def _rule(self, rule: Entry) -> Coverage:
        coverage = self.coverage[rule] = Coverage(self._select(rule))
        coverage.live = {name: {} for name in coverage.selected}
        for name, expression in rule.expressions():
            spec = SECTIONS[rule.section].fields[name]
            if rule.section == "state" and rule["at"] == "attempt":
                spec = replace(spec, sees=DISPATCH)
            guard = None if name == "when" else rule["when"]
            found = self._check(expression, spec, [self.views[tool] for tool in coverage.live], guard, coverage.live)
            reads = coverage.reads.setdefault(name, set())
            reads |= self._judge(found)
            if not self.subject.trusted and all(tool in self.subject.excused for tool in coverage.live):
                reads |= self._judge(self._check(expression, spec, [self.any_tool], guard))
            for view, checked in found.items():
                coverage.live[view.name][expression] = checked
                if name == "when" and checked.constant is False:
                    del coverage.live[view.name]
        return coverage

    def _check(
        self,
        expression: Expression,
        spec: Field,
        views: list[View],
        guard: Expression | None = None,
        earlier: Mapping[str, Checks] | None = None,
    ) -> dict[View, cel.Checked]:
        """Tools that agree on all that the expression reads share one result, and later one program."""
        shared: dict[tuple[str, ...], dict[Hashable, cel.Checked]] = {}
        found = {}
        for view in views:
            for paths, by_shape in shared.items():
                if checked := by_shape.get(view.shape(paths)):
                    break
            else:
                checked = cel.check(expression.tree, self.names.env(view, spec.sees), spec.gives, guard and guard.tree)
                if len(views) > 1 and not _errors(checked.problems):  # an error's message names its tool
                    reads = checked.reads | earlier[view.name][guard].reads if guard and earlier else checked.reads
                    paths = tuple(sorted(path for path in reads if path.startswith(_BY_TOOL)))
                    shared.setdefault(paths, {})[view.shape(paths)] = checked
            found[view] = checked
        return found

    def _judge(self, found: dict[View, cel.Checked]) -> set[str]:
        """Report one expression's problems, or quarantine for them. Gives what the expression reads."""
        distinct = {}
        for view, checked in found.items():
            if view.name in self.subject.excused and (errors := _errors(checked.problems)):
                self.broken.setdefault(view.name, errors[0].origin.finding(errors[0]))
            else:
                distinct[id(checked)] = checked
        for problem in cel.merge(distinct.values()):
            finding = problem.origin.finding(problem)
            if any(problem in checked.problems for checked in distinct.values()) or problem.severity != "error":
                self._report(finding)
            else:
                self._blame_changed([view.name for view in found], finding)
        reads = set().union(*(checked.reads for checked in distinct.values()))
        self.reads |= reads
        return reads

    def _report(self, finding: Finding) -> None:
        """Once for a place: a variable is checked at each use, and a rule for each tool."""
        place = finding.file, finding.line, finding.column, finding.code
        if place not in self._reported:
            self._reported.add(place)
            self.findings.append(finding)

    def _blame(self, tools: Iterable[str], finding: Finding) -> None:
        for name in tools:
            if name in self.subject.excused:
                self.broken.setdefault(name, finding)
            else:
                self._report(finding)

    def _blame_changed(self, tools: Iterable[str], finding: Finding) -> None:
        if changed := [name for name in tools if name in self.subject.changed]:
            self._blame(changed, finding)
        else:
            self._report(finding)

    def _idempotency(self) -> None:
        first: dict[str, Entry] = {}
        for rule in self.document.rules["idempotency"]:
            live = self.coverage[rule].live
            if rule["retry"] and "inject" not in rule.node.keys:
                message = "`retry` needs `inject`: without a key, the backend cannot tell a retry from a new call"
                self._report(rule.node.keys["retry"].finding("missing-key", message, "add `inject`, or remove `retry`"))
            for item in rule["ignore"] or ():
                if finding := self._undeclared(item, live):
                    self._blame_changed(live, finding)
            for name in live:
                if rule["inject"] and (finding := self._undeclared(rule.node.value["inject"], [name])):
                    self._blame([name], finding)
                if self.always(rule, name) and (other := first.setdefault(name, rule)) is not rule:
                    message = (
                        f"every call to `{name}` matches both `{rule.name}` and `{other.name}` at {other.key.place}"
                    )
                    self._blame([name], rule.key.finding("conflict", message, "narrow `tools` or `when`"))

    def _audit(self) -> None:
        for rule in self.document.rules["audit"]:
            selected, searches = self.coverage[rule].selected, names_search(rule)
            if searches and rule["when"]:
                message = f"a search is not a call, so `when` cannot apply to `{SEARCH}`"
                self._report(rule["when"].node.finding("conflict", message, f"give `{SEARCH}` its own rule"))
            for item in rule["args"] or ():
                if item.value != "*" and not (searches and item.value == "query"):
                    finding = self._undeclared(item, selected)
                    if finding and not any(name in self.subject.changed for name in selected):
                        self._report(finding)

    def _undeclared(self, item: Node, names: Collection[str]) -> Finding | None:
        tools = [self.tools[name] for name in names]
        if not tools or any(
            item.value in tool.arguments or item.value in tool.hidden or not tool.closed for tool in tools
        ):
            return None
        who = f"`{tools[0].name}` has no" if len(tools) == 1 else "no tool of this rule has an"
        declared = sorted({argument for tool in tools for argument in tool.arguments})
        hint = suggest(item.value, declared, f"the arguments are {listing(declared, 10) or 'none'}")
        return item.finding("unknown-argument", f"{who} argument `{item.value}`", hint)

    def _rest(self) -> None:
        """The budgets, and the variables that no rule has brought in."""
        for name, budget in self.document.budgets.items():
            if isinstance(budget, Expression):
                found = self._check(budget, BUDGETS[name], [self.any_tool])
                self._judge(found)
                self.budgets[name] = found[self.any_tool]
        self.unused = [name for name in self.names.variables if name not in self.reads]
        for name in [] if self.subject.trusted else self.unused:
            self._judge(self._check(self.names.variables[name], _ANYWHERE, [self.any_tool]))


def names_search(rule: Entry) -> bool:
    return any(item.value == SEARCH for item in rule["tools"] or ())


def _errors(problems: Iterable[cel.Problem]) -> list[cel.Problem]:
    return [problem for problem in problems if problem.severity == "error"]


def _holds(checked: cel.Checked) -> bool:
    if isinstance(checked.constant, bool) or _errors(checked.problems):
        return checked.constant is True
    return bool(cel.lower(checked, boolean=True)({}))
