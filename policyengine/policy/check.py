"""Check every rule against each tool that it covers."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from policyengine import cel
from policyengine._text import listing, suggest
from policyengine.catalog import SEARCH, Tool
from policyengine.errors import Finding
from policyengine.policy.document import Document, Entry
from policyengine.policy.expression import Expression
from policyengine.policy.fields import ANSWER, DISPATCH, OUTCOME, Field
from policyengine.policy.kinds import CEL
from policyengine.policy.sections import SECTIONS
from policyengine.policy.selection import Selector, could_start, is_glob, respellings
from policyengine.policy.source import Node
from policyengine.policy.spec import BUDGETS
from policyengine.policy.symbols import SymbolTable, ToolSymbols

Checks = dict[Expression, cel.Checked]
Found = dict[ToolSymbols, cel.Checked]
_ANYWHERE = Field(CEL, "", sees=OUTCOME | ANSWER)
# Names compared for suggestions, about a second's work. Past it, an unknown tool is reported without one.
_SUGGESTION_WORK = 30_000
_BY_TOOL = ("args.", "tool.", "result")  # the paths whose types or values differ between tools


@dataclass(frozen=True)
class Subject:
    """The tools to check against, and who pays when a rule does not fit one."""

    tools: Mapping[str, Tool] | None  # None: there is no catalog, so any name may be right
    known: Collection[str] = ()  # names that exist and cannot be checked
    quarantinable: Collection[str] = ()  # an error against one of these quarantines it, and is not a finding
    changed: Collection[str] = ()  # the quarantinable tools that pay when an error is no single tool's
    unavailable: Collection[str] = ()  # servers whose tools are not known just now
    trusted: bool = False  # the policy has loaded before, so rules that cover none of the tools need no look


@dataclass
class Coverage:
    selected: list[str]
    live: dict[str, Checks] = field(default_factory=dict)  # the selected tools for which `when` can hold
    never: bool = False  # `when` is false for every tool, and not through a mistake that has been reported


class Checker:
    def __init__(self, document: Document, names: SymbolTable, subject: Subject, before: Checker | None = None) -> None:
        """`before` has checked the same rules against the earlier definitions of the tools that changed."""
        self.document, self.names, self.subject, self.before = document, names, subject, before
        self.findings: list[Finding] = []
        self.broken: dict[str, Finding] = {}
        self.reads: set[str] = set()
        self.coverage: dict[Entry, Coverage] = {}
        self.budgets: dict[str, cel.Checked] = {}
        self._reported: set[Hashable] = set()
        self._compared = 0
        ratio = document.budgets["bytes_per_token"]
        self.bytes_per_token = float(ratio if isinstance(ratio, int | float) else BUDGETS["bytes_per_token"].default)
        self.tools = subject.tools or {}
        self.any_tool = ToolSymbols(None, self.bytes_per_token)
        self.views = {name: ToolSymbols(tool, self.bytes_per_token) for name, tool in self.tools.items()}
        self.selector = Selector(self.views)

        self._categories = {rule.id: rule["tools"] or [] for rule in document.rules["categories"]}
        self.selector = Selector(self.views, {rule.id: self._category(rule) for rule in document.rules["categories"]})
        self._hide_injected()
        for rule in document.entries():
            if rule.section != "categories":
                self._rule(rule)
        self._idempotency()
        self._audit()
        self._rest()

    def alone(self, expression: Expression, view: ToolSymbols) -> cel.Checked:
        """One expression for one tool, out of its rule."""
        return cel.check(expression.tree, self.names.env(view, _ANYWHERE.sees))

    def reads_of(self, expression: Expression | None) -> frozenset[str]:
        """What one expression reads for any tool, through variables too."""
        return self.alone(expression, self.any_tool).reads if expression else frozenset()

    def always(self, rule: Entry, tool: str) -> bool:
        """Whether the rule matches every call to a tool that it covers."""
        when = rule["when"]
        return self.coverage[rule].live[tool][when].constant is True if when else rule.fields["when"] is None

    def covered(self, section: str) -> set[str]:
        """The tools on which some rule of the section is enforced."""
        rules = [rule for rule in self.document.rules[section] if not rule["observe"]]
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
        if is_glob(rule.id):
            self._report(rule.key.finding("bad-name", f"`{rule.id}` would take the place of a glob", "rename it"))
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
                    self.views[view.name] = ToolSymbols(view.tool.without([rule["inject"]]), self.bytes_per_token)

    def _select(self, rule: Entry) -> list[str]:
        items = rule["tools"] or []
        for item in items:
            self._check_item(rule, item)
        return sorted(self.selector.select(tuple(item.value for item in items)))

    def _check_item(self, rule: Entry, item: Node) -> None:
        name, categories = item.value, self._categories
        if name in self.tools or name in self.subject.known or self.subject.trusted:
            return
        if is_glob(name) and ("," not in name or self.selector.select((name,))):  # or else it is a list in quotes
            return
        if name in categories and (name != rule.id or rule.section != "categories"):
            if rule.section == "categories":
                self._report(item.finding("bad-value", "a category may not list another", "list its tools here"))
        elif name == SEARCH:
            if rule.section != "audit":
                self._report(item.finding("unknown-tool", f"only `audit` rules can name `{SEARCH}`", "remove it"))
        elif self.subject.tools is not None and not self._may_be_unavailable(name):
            finding = item.finding("unknown-tool", f"there is no tool or category `{name}`", self.nearest(name))
            self._report(replace(finding, subject=name))

    def _may_be_unavailable(self, item: str) -> bool:
        return any(could_start(item, f"{server}__") for server in self.subject.unavailable)

    def _is_partial(self, rule: Entry) -> bool:
        """Whether the rule may cover tools that are not known just now. What no known tool has, they might."""
        items = (inner for item in rule["tools"] or () for inner in self._categories.get(item.value, [item]))
        return bool(self.subject.unavailable) and any(self._may_be_unavailable(item.value) for item in items)

    def nearest(self, name: str) -> str:
        """A hint for a name or glob that selects nothing."""
        self._compared += len(self.tools)
        if self._compared > _SUGGESTION_WORK + len(self.tools):
            return ""
        if "," in name:
            return "write several as a list, each in its own quotes: ['get_*', 'list_*']"
        if name.startswith("!"):
            return "to leave a tool out, write `when: tool.name != '...'`"
        if meant := next((glob for glob in respellings(name) if self.selector.select((glob,))), ""):
            return f"did you mean `{meant}`?"
        if served := [other for other, tool in self.tools.items() if name in (tool.local_name, tool.wire_name)]:
            return f"did you mean {listing(served)}?"
        return suggest(name, [*self.tools, *self._categories], "check it against the catalog")

    def _rule(self, rule: Entry) -> Coverage:
        coverage = self.coverage[rule] = Coverage(self._select(rule))
        live = coverage.live = {name: {} for name in coverage.selected}
        for name, expression in rule.expressions():
            spec = SECTIONS[rule.section].fields[name]
            if rule.section == "state" and rule["at"] == "attempt":
                spec = replace(spec, sees=DISPATCH)
            guard, reported = None if name == "when" else rule["when"], len(self.findings)
            found = self._check(expression, spec, [self.views[tool] for tool in live], guard)
            if self._is_partial(rule):
                found |= self._check(expression, spec, [self.any_tool], guard)
            self._judge(expression, spec, found, rule)
            if not self.subject.trusted and all(tool in self.subject.quarantinable for tool in live):
                alone = self._check(expression, spec, [self.any_tool], guard)
                self._judge(expression, spec, alone, rule)
                found = found or alone
            for tool in list(live):
                checked = live[tool][expression] = found[self.views[tool]]
                if name == "when" and checked.constant is False:
                    del live[tool]
            if name == "when" and reported == len(self.findings):
                coverage.never = all(checked.constant is False for checked in found.values())
        return coverage

    def _check(
        self, expression: Expression, spec: Field, views: list[ToolSymbols], guard: Expression | None = None
    ) -> Found:
        """Tools that agree on all that the expression reads share one result, and later one program."""
        shared: dict[tuple[str, ...], dict[Hashable, cel.Checked]] = {}
        found = {}
        for view in views:
            for paths, by_shape in shared.items():
                if checked := by_shape.get(view.shape(paths)):
                    break
            else:
                env = self.names.env(view, spec.sees)
                checked = cel.check(expression.tree, env, spec.gives, guard.tree if guard else None)
                if len(views) > 1 and not (view.name in self.subject.quarantinable and _errors(checked)):
                    paths = tuple(sorted(path for path in checked.reads if path.startswith(_BY_TOOL)))
                    shared.setdefault(paths, {})[view.shape(paths)] = checked
            found[view] = checked
        return found

    def _judge(self, expression: Expression, spec: Field, found: Found, rule: Entry | None = None) -> None:
        """Report one expression's problems, or quarantine the tools that are quarantinable."""
        results: dict[int, cel.Checked] = {}
        for view, checked in found.items():
            if id(checked) in results:
                continue
            if view.name in self.subject.quarantinable and (errors := _errors(checked)):
                self.broken.setdefault(view.name, errors[0].origin.finding(errors[0]))
                continue
            results[id(checked)] = checked
            self.reads |= checked.reads
            if why := spec.refuses(checked.constant):
                self._report(expression.node.finding("bad-value", why))
        tools = [view.name for view in found if view.tool]
        for problem in cel.merge(results.values()):
            finding = problem.origin.finding(self._across(problem, tools))
            if rule and problem.severity == "error" and not any(problem in each.problems for each in results.values()):
                self._blame_changed(rule, tools, finding)
            else:
                self._report(finding)

    def _across(self, problem: cel.Diagnostic, tools: list[str]) -> cel.Diagnostic:
        """The CEL checker speaks of one tool. With several, the fix depends on whether another has the argument."""
        if problem.code != "unknown-argument" or len(tools) < 2:
            return problem
        name = problem.origin.text[problem.start : problem.end].strip("'\"")
        if any(name in self.tools[tool].arguments for tool in tools):
            return replace(problem, hint=f"other tools have it: guard it with `has(args.{name})`, or narrow `tools`")
        message, hint = self._no_argument(name, tools)
        return replace(problem, message=message, hint=hint)

    def _report(self, finding: Finding) -> None:
        """Once for a place: a variable is checked at each use, and a rule for each tool."""
        place = finding.file, finding.line, finding.column, finding.code, finding.severity
        if place not in self._reported:
            self._reported.add(place)
            self.findings.append(finding)

    def _blame(self, tools: Iterable[str], finding: Finding) -> None:
        for name in tools:
            if name in self.subject.quarantinable:
                self.broken.setdefault(name, finding)
            else:
                self._report(finding)

    def _blame_changed(self, rule: Entry, tools: Iterable[str], finding: Finding) -> None:
        """For an error that is no single tool's: those that the rule did apply to pay, or else those that are new."""
        changed = [name for name in tools if name in self.subject.changed]
        applied, seen = (self.before.coverage[rule].live, self.before.tools) if self.before else ({}, {})
        if guilty := [name for name in changed if name in applied] or [name for name in changed if name not in seen]:
            self._blame(guilty, finding)
        else:
            self._report(finding)

    def _idempotency(self) -> None:
        rules = self.document.rules["idempotency"]
        total = {name: rule for rule in rules[::-1] for name in self.coverage[rule].live if self.always(rule, name)}
        for rule in rules:
            live = self.coverage[rule].live
            if rule["retry"] and "inject" not in rule.node.keys:
                message = "`retry` needs `inject`: without a key, the backend cannot tell a retry from a new call"
                self._report(rule.node.keys["retry"].finding("missing-key", message, "add `inject`, or remove `retry`"))
            for item in rule["ignore"] or ():
                if not self._is_partial(rule) and (finding := self._undeclared(item, live)):
                    self._blame_changed(rule, live, finding)
            for name in live:
                if rule["inject"]:
                    self._inject(rule.node.value["inject"], self.tools[name])
                if (other := total.get(name, rule)) is not rule:
                    message = f"every call to `{name}` also matches `{other.name}`, at {other.key.place}"
                    if self.always(rule, name):
                        self._blame([name], rule.key.finding("conflict", message, "narrow `tools` or `when`"))
                    else:
                        message += ", so a call that matches this rule is denied"
                        self._report(rule.key.warning("conflict", message, "give that rule the opposite `when`"))

    def _inject(self, item: Node, tool: Tool) -> None:
        """The host's own handler may take a keyword that its definition leaves out. A near miss is still a mistake."""
        if finding := self._undeclared(item, [tool.name]):
            if tool.server or suggest(item.value, tool.arguments):
                self._blame([tool.name], finding)
            else:
                self._report(replace(finding, severity="warning", hint="declare it, and let the handler take it"))

    def _audit(self) -> None:
        for rule in self.document.rules["audit"]:
            selected, searches = self.coverage[rule].selected, names_search(rule)
            if searches and rule["when"]:
                message = f"a search is not a call, so `when` cannot apply to `{SEARCH}`"
                self._report(rule["when"].node.finding("conflict", message, f"give `{SEARCH}` its own rule"))
            for item in rule["args"] or ():
                if item.value != "*" and not (searches and item.value == "query") and not self._is_partial(rule):
                    finding = self._undeclared(item, selected)
                    if finding and not any(name in self.subject.changed for name in selected):
                        self._report(finding)

    def _undeclared(self, item: Node, names: Collection[str]) -> Finding | None:
        tools = [self.tools[name] for name in names]
        if tools and all(tool.closed and item.value not in tool.arguments | tool.hidden for tool in tools):
            return item.finding("unknown-argument", *self._no_argument(item.value, names))
        return None

    def _no_argument(self, name: str, tools: Collection[str]) -> tuple[str, str]:
        who = f"{listing(tools)} has no" if len(tools) == 1 else "no tool of this rule has an"
        declared = sorted({argument for tool in tools for argument in self.tools[tool].arguments})
        return f"{who} argument `{name}`", suggest(name, declared, f"the arguments are {listing(declared) or 'none'}")

    def _rest(self) -> None:
        """The budgets, and the variables that no rule has brought in."""
        for name, budget in self.document.budgets.items():
            if isinstance(budget, Expression):
                found = self._check(budget, BUDGETS[name], [self.any_tool])
                self._judge(budget, BUDGETS[name], found)
                self.budgets[name] = found[self.any_tool]
        for name, variable in self.names.variables.items():
            if name not in self.reads and not self.subject.trusted:
                self._judge(variable, _ANYWHERE, self._check(variable, _ANYWHERE, [self.any_tool]))


def names_search(rule: Entry) -> bool:
    return any(item.value == SEARCH for item in rule["tools"] or ())


def _errors(checked: cel.Checked) -> list[cel.Diagnostic]:
    return [problem for problem in checked.problems if problem.severity == "error"]


def _holds(checked: cel.Checked) -> bool:
    if isinstance(checked.constant, bool) or _errors(checked):
        return checked.constant is True
    return bool(cel.lower(checked, boolean=True)({}))
