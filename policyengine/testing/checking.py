"""Checks that what a test's steps name exists: in the policy, or in an earlier step."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from policyengine._json import integral
from policyengine._text import listing, suggest
from policyengine.authoring.layers import declared_facts, fact_problem
from policyengine.errors import Finding
from policyengine.policy import Node, Policy
from policyengine.testing import format
from policyengine.testing.format import LAST, SessionFields, Step

StepNode = tuple[Step, Node]
ENGINE_RULES = ("unknown_tool", "schema", "restrict", "scopes")
# A hint scans the whole catalog, so only this many findings get one. More usually means the wrong catalog.
_MAX_HINTS = 100


class Checker:
    """Checks steps against one policy, and adds their mistakes to `findings`."""

    def __init__(self, policy: Policy, findings: list[Finding]) -> None:
        self.policy = policy
        self.findings = findings

    def check_names(self, step: Step, node: Node) -> None:
        """Check that each tool, rule, scope and fact that a step names is in the policy."""
        if isinstance(step, format.CallStep):
            self._check_call(step, node)
        match step:
            case format.SetSession():
                self.check_session(step.session, node.at("session"))
            case format.SetFacts():
                self.check_session(SessionFields(facts=step.facts), node)
            case format.Restrict() | format.Placement() | format.Search():
                items = [item for key in node.keys.keys() - {"search"} for item in items_of(node, key)]
                self.check_selection(items)
                if not items and not isinstance(step, format.Restrict):
                    self._report(node, "no-expectation", "this step expects nothing", "name a tool")

    def _check_call(self, step: format.CallStep, node: Node) -> None:
        """Check the rules that a call expects, and that its tool does only one thing."""
        if step.expect == "denied" and not step.rule:
            message = "`expect: denied` needs `rule`, so that a denial for another reason fails the test"
            hint = f"add `rule`: one such as `deny.ID`, or {listing(ENGINE_RULES)}"
            self._report(node.at("expect"), "missing-key", message, hint)
        rules = [*self.policy.rule_names, *ENGINE_RULES]
        keys = [key for key in ("rule", "observed", "remembered", "filtered") if getattr(step, key)]
        for item in (item for key in keys for item in items_of(node, key)):
            self._check_known(
                item, rules, "rule", [rule for rule in rules if rule.endswith((f".{item.value}", f"/{item.value}"))]
            )
        exceptions = self.policy.exception_names
        for item in items_of(node, "excepted") if step.excepted else ():
            likely = [name for name in exceptions if name.endswith(f".{item.value}")]
            self._check_known(item, exceptions, "exception", likely)
        if len(behaviours := [key for key in node.keys if key in ("returns", "fails", "crashes")]) > 1:
            self._report(
                node.keys[behaviours[1]], "conflict", f"a tool cannot do all of {listing(behaviours)}", "keep one"
            )

    def check_session(self, session: SessionFields, node: Node) -> None:
        """Check a session's scopes and facts."""
        for item in items_of(node, "scopes") if session.scopes else ():
            self._check_known(item, self.policy.scope_names, "scope")
        declared = declared_facts(self.policy)
        for name, value in session.facts.items():
            self._check_known(node.at("facts", name, key=True), declared, "fact")
            if value is not None and (problem := fact_problem(declared.get(name, []), integral(value))):
                self._report(node.at("facts", name), "bad-value", f"`{name}` does not fit its schema: {problem}")

    def check_selection(self, items: list[Node]) -> None:
        """Check that each name, glob or category selects a tool."""
        for item in items:
            if not self.policy.select(item.value):
                self.check_tool(item)

    def check_tool(self, node: Node) -> None:
        """Check that a tool is in the catalog, and is not quarantined."""
        policy = self.policy
        if why := policy.quarantined.get(node.value):
            self._report(node, "unknown-tool", f"`{node.value}` is quarantined: {why}")
        elif not policy.tools:
            self._report(node, "unknown-tool", "the policy has no tools", "add `catalog: tools.json`, or pass --tools")
        elif node.value not in policy.aliases:
            served = (name for name, tool in policy.tools.items() if tool.local_name == node.value)
            self._check_known(node, policy.tools, "tool", served)

    def check_references(self, steps: list[StepNode]) -> None:
        """Check that each repeat, resume and answer refers to an earlier call."""
        calls: set[str] = set()
        pending: set[str] = set()
        for step, node in steps:
            match step:
                case format.Repeat() if step.repeat not in calls:
                    self._report_unknown_call(node.at("repeat"), step.repeat, "no earlier call", calls)
                case format.Resume() if step.resume not in pending:
                    self._report_unknown_call(
                        node.at("resume"), step.resume, "no earlier call with `expect: pending`", pending
                    )
                case format.Answer() if step.of not in pending:
                    self._report_unknown_call(node.at("of"), step.of, "no earlier call with `expect: pending`", pending)
            if isinstance(step, format.NewCall):
                calls |= {LAST, step.name or LAST}
                if step.expect == "pending":
                    pending |= {LAST, step.name or LAST}

    def _report_unknown_call(self, node: Node, name: str, missing: str, names: set[str]) -> None:
        message = f"there is {missing}" if name == LAST else f"{missing} has the name `{name}`"
        self._report(node, "unknown-call", message, suggest(name, names, "write `last`" if names else ""))

    def _check_known(self, node: Node, names: Collection[str], noun: str, likely: Iterable[str] = ()) -> None:
        if node.value in names:
            return
        hint = ""
        if len(self.findings) < _MAX_HINTS:
            otherwise = f"the policy has {listing(sorted(names)) or 'none'}"
            hint = suggest(next(iter(likely), node.value), names, otherwise)
        self._report(node, f"unknown-{noun}", f"there is no {noun} `{node.value}`", hint)

    def _report(self, node: Node, code: str, message: str, hint: str = "") -> None:
        self.findings.append(node.finding(code, message, hint))


def items_of(node: Node, key: str) -> list[Node]:
    """Return the items under a key that takes one value or a list."""
    value = node.value[key]
    return value.value if isinstance(value.value, list) else [value]
