"""Turn checked rules into the programs that run. A tool's rules are lowered when it is first called."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from policyengine import cel
from policyengine.catalog import Tool
from policyengine.policy import model
from policyengine.policy.check import Checker, Checks
from policyengine.policy.document import Entry
from policyengine.policy.expression import Expression, Message
from policyengine.policy.fields import ANSWER, OUTCOME
from policyengine.policy.model import always
from policyengine.policy.sections import SECTIONS

_SUPPLIED = (OUTCOME | ANSWER) - {"tool"}


def supplied(reads: Iterable[str]) -> frozenset[str]:
    """The paths that are not folded away, which the engine has to supply."""
    return frozenset(path for path in reads if path.partition(".")[0] in _SUPPLIED)


class Builder(dict[str, model.ToolRules]):
    """Read it only as `rules[name]`. Two threads may both build a tool's rules; they build equal ones."""

    def __init__(self, checker: Checker, tools: dict[str, Tool]) -> None:
        self._tools = tools
        self._applied: dict[str, list[tuple[Entry, Checks]]] = {name: [] for name in checker.tools}
        for rule, coverage in checker.coverage.items():
            if rule.section != "categories":
                for name, checks in coverage.live.items():
                    self._applied[name].append((rule, checks))
        # Both go by the ids of results that `_applied` keeps alive.
        self._rules: dict[tuple[object, ...], tuple[model.Rule, frozenset[str]]] = {}
        self._programs: dict[int, model.Program] = {}

    def __missing__(self, name: str) -> model.ToolRules:
        sections: dict[type[model.Rule], list[model.Rule]] = {}
        reads: set[str] = set()
        for entry, checks in self._applied[name]:
            rule, paths = self._shared(entry, checks)
            sections.setdefault(type(rule), []).append(rule)
            if SECTIONS[entry.section].phase != "assemble":
                reads |= paths
        frozen = {section: tuple(rules) for section, rules in sections.items()}
        return self.setdefault(name, model.ToolRules(tool=self._tools[name], sections=frozen, reads=frozenset(reads)))

    def defer(self, name: str) -> tuple[Any, ...]:
        """Assembly needs these for every tool at once, so they can be had without the rest."""
        return tuple(self._shared(rule, checks)[0] for rule, checks in self._applied[name] if rule.section == "defer")

    def _shared(self, rule: Entry, checks: Checks) -> tuple[model.Rule, frozenset[str]]:
        """A rule and what it reads, built once for all the tools that it cannot tell apart."""
        key = rule, *map(id, checks.values())
        if key not in self._rules:
            reads = supplied(path for checked in checks.values() for path in checked.reads)
            self._rules[key] = self._rule(rule, checks), reads
        return self._rules[key]

    def _rule(self, rule: Entry, checks: Checks) -> model.Rule:
        fields = {name: value for name, value in rule.fields.items() if name != "tools"}
        for name, value in fields.items():
            if isinstance(value, Expression):
                fields[name] = self._program(checks[value], SECTIONS[rule.section].fields[name].gives is cel.BOOL)
            elif isinstance(value, Message):
                fields[name] = self._template(value, checks)
            elif isinstance(value, list):
                fields[name] = frozenset(item.value for item in value)
        fields["when"] = fields["when"] or always
        if rule.section == "audit" and "*" in fields["args"]:
            fields["args"] = None
        if rule.section == "state":
            fields["into"] = fields["into"] or rule.id
            fields |= {f"late_{name}": _is_late(checks.get(rule[name])) for name in ("when", "key")}
        return SECTIONS[rule.section].rule(name=rule.name, id=rule.id, **fields)

    def _program(self, checked: cel.Checked, boolean: bool = False) -> model.Program:
        if checked.constant is True:
            return always
        if id(checked) not in self._programs:
            self._programs[id(checked)] = cel.lower(checked, boolean=boolean)
        return self._programs[id(checked)]

    def _template(self, message: Message, checks: Checks) -> model.Template:
        parts = [part if isinstance(part, str) else self._program(checks[part]) for part in message.parts]
        if len(parts) == 1 and isinstance(text := parts[0], str):
            return lambda names: text
        return lambda names: "".join([part if isinstance(part, str) else cel.to_text(part(names)) for part in parts])


def _is_late(checked: cel.Checked | None) -> bool:
    if checked is None:
        return False
    needs = checked.tree.free  # unlike `reads`, this leaves out what only the rule's `when` reads
    return "result" in needs or ("call" in needs and not checked.reads.isdisjoint({"call.errored", "call.*"}))
