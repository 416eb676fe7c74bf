"""Loading a policy, and fitting it to a catalog that changes."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from policyengine import cel
from policyengine.catalog import Catalog, Tool
from policyengine.errors import Finding, PolicyError
from policyengine.policy.check import Checker, Subject, names_search
from policyengine.policy.compile import Builder, supplied
from policyengine.policy.document import Document
from policyengine.policy.files import read_catalogs
from policyengine.policy.model import Budgets, Fact, ToolRules
from policyengine.policy.reader import BROKEN
from policyengine.policy.reconcile import loosened
from policyengine.policy.sections import Defer
from policyengine.policy.selection import Selector
from policyengine.policy.symbols import SymbolTable

_NO_TOOLS = Catalog({}, {}, {})


def load(path: str | os.PathLike[str], tools: Any = None, *, unavailable: Collection[str] = ()) -> Policy:
    """Read a file or folder and check it against the tools. Raises PolicyError, with every finding, on any error.

    Rules about the `unavailable` servers are checked when `with_tools` brings their tools.
    """
    return Draft(os.fspath(path), tools, unavailable).policy()


def catalog_files(path: str | os.PathLike[str]) -> dict[str, str]:
    """The files that a policy's `catalog` names, by server, whether or not they exist yet."""
    document = Document(os.fspath(path))
    if not document.parsed_ok or document.settings["catalog"] is BROKEN:
        raise PolicyError(sorted(document.findings))
    return document.catalog_files()


class Draft:
    """A policy that has been read and checked, and may be wrong. `checker` is None if a file could not be parsed."""

    def __init__(self, path: str, tools: Any, unavailable: Collection[str] = (), before: Policy | None = None) -> None:
        self.document = Document(path)
        self.checker: Checker | None = None
        stated = self._stated_catalog()
        self.catalog = stated if tools is None else self._parse(lambda: tools)
        if self.document.parsed_ok:
            self.checker = self._check(stated, unavailable, before)
        self.findings = sorted({*self.document.findings, *(self.checker.findings if self.checker else ())})

    def policy(self) -> Policy:
        if not self.checker or any(finding.severity == "error" for finding in self.findings):
            raise PolicyError(self.findings)
        return Policy(self.checker, self.catalog or _NO_TOOLS)

    def _stated_catalog(self) -> Catalog | None:
        files = self.document.catalog_files()
        missing = [server for server, file in files.items() if not os.path.isfile(file)]
        for server in missing:
            node = self.document.settings["catalog"][server]
            hint = "the path is relative to this file; `policyengine catalog` saves a server's tools"
            self.document.findings.append(node.finding("bad-catalog", f"there is no file {files[server]}", hint))
        return None if missing or not files else self._parse(lambda: read_catalogs(files.items()))

    def _parse(self, definitions: Callable[[], Any]) -> Catalog | None:
        try:
            return Catalog.parse(definitions())
        except PolicyError as error:
            self.document.findings += error.findings
            return None

    def _check(self, stated: Catalog | None, unavailable: Collection[str], before: Policy | None) -> Checker:
        """Tools that are absent just now are still checked: a rule about them is not a mistake."""
        catalogs = [catalog for catalog in (stated, self.catalog) if catalog]
        tools = {name: tool for catalog in catalogs for name, tool in catalog.tools.items()}
        known = {name for catalog in catalogs for name in catalog.quarantined}
        quarantinable: set[str] = set()
        earlier: dict[str, Tool] = {}
        if before:
            quarantinable = {
                *before.with_tools(self.catalog or _NO_TOOLS)._broken,
                *(before._last_valid.keys() - tools.keys()),
            }
            # To save a tool's new definition in the policy's own catalog is to accept it.
            saved = stated.tools if stated else {}
            earlier = before._earlier({name: it for name, it in tools.items() if _differs(it, saved.get(name))})
            tools, known = before._last_valid | tools, known | before._known
        subject = Subject(
            tools if catalogs else None, known, quarantinable, quarantinable, _still_away(unavailable, tools)
        )
        return _check(self.document, SymbolTable(self.document), subject, earlier)


class Policy:
    """A checked policy and its tools. It never changes: `with_tools` and `reloaded` give a new one."""

    def __init__(self, checker: Checker, catalog: Catalog, before: Policy | None = None) -> None:
        document = self._document = checker.document
        self._names = checker.names
        self._broken = checker.broken
        self._path: str = before._path if before else os.path.abspath(document.path)
        self._unavailable: Collection[str] = before._unavailable if before else checker.subject.unavailable
        self._known: set[str] = {*checker.subject.known, *checker.tools, *(before._known if before else ())}
        # The last definition of each tool that the rules did fit, whether or not it is here now.
        self._last_valid: dict[str, Tool] = dict(checker.before.tools if checker.before else {})
        self._last_valid |= {name: tool for name, tool in checker.tools.items() if name not in checker.broken}
        # The first such definition since the files were read. A tool may always go back to it.
        self._first: dict[str, Tool] = self._last_valid | (before._first if before else {})

        self.name: str = document.settings["name"]
        self.digest: str = before.digest if before else document.digest()
        self.visibility: str = document.settings["visibility"]
        self.facts: dict[str, Fact] = {name: fact for name, (fact, _) in document.facts.items()}
        self.state = checker.names.state
        self.budgets = _budgets(checker)
        self.rule_names = tuple(rule.name for rule in document.entries() if rule.section != "categories")
        self.scope_names = frozenset(rule.id for rule in document.rules["scopes"])
        self.logs_queries = tuple(
            rule.name
            for rule in document.rules["audit"]
            if names_search(rule) and any(item.value in ("query", "*") for item in rule["args"])
        )
        self.reads: frozenset[str] = supplied(checker.reads) | (before.reads if before else frozenset())
        self.counts_calls = not self.reads.isdisjoint({"call.seq", "call.*"})
        self.untimed_keys: tuple[str, ...] = tuple(
            sorted({*_untimed(checker), *(before.untimed_keys if before else ())})
        )

        usable = [checker.views[name].tool for name in catalog.tools if name not in checker.broken]
        self.tools = {tool.name: tool for tool in usable if tool}
        self.aliases = catalog.aliases
        broken = {name: _why(finding) for name, finding in checker.broken.items() if name in catalog.tools}
        self.quarantined = dict(sorted((catalog.quarantined | broken).items()))
        builder = Builder(checker, self.tools)
        self.rules: Mapping[str, ToolRules] = builder
        deferred = {name for rule in document.rules["defer"] for name in checker.coverage[rule].live}
        self.defer: dict[str, tuple[Defer, ...]] = {
            name: builder.defer(name) for name in self.tools if name in deferred
        }
        categories = {id: self.tools.keys() & members for id, members in checker.selector.categories.items()}
        self._selector = Selector(self.tools, categories)

    def select(self, items: str | Iterable[str]) -> frozenset[str]:
        """The names of the tools that these categories, names and globs select."""
        return self._selector.select((items,) if isinstance(items, str) else tuple(items))

    def with_tools(self, definitions: Any) -> Policy:
        """The same rules on another catalog. A tool that they no longer fit is quarantined."""
        catalog = Catalog.parse(definitions)
        tools, earlier = self._last_valid | catalog.tools, self._earlier(catalog.tools)
        changed = {name for name, tool in catalog.tools.items() if _differs(tool, self._last_valid.get(name))}
        unavailable = _still_away(self._unavailable, tools)
        subject = Subject(tools, catalog.quarantined, tools, changed, unavailable, trusted=True)
        return Policy(_check(self._document, self._names, subject, earlier), catalog, self)

    def rules_for(self, tool: Tool) -> ToolRules:
        """The rules for a tool that need not be in the catalog. Raises PolicyError if they do not fit it."""
        checker = _recheck(self._document, self._names, {tool.name: tool})
        if checker.broken:
            raise PolicyError(checker.broken.values())
        return Builder(checker, {tool.name: checker.views[tool.name].tool or tool})[tool.name]

    def reloaded(self, tools: Any = None) -> Policy:
        """Read the files again. A tool that has gone, or that was already in quarantine, does not block this."""
        return Draft(self._path, tools, self._unavailable, self).policy()

    def _earlier(self, tools: dict[str, Tool]) -> dict[str, Tool]:
        """The last sound definition of each of these tools that has changed, other than by going back."""
        return {
            name: old
            for name, old in self._last_valid.items()
            if name in tools and _differs(tools[name], old) and _differs(tools[name], self._first[name])
        }


def _check(document: Document, names: SymbolTable, subject: Subject, earlier: dict[str, Tool]) -> Checker:
    before = _recheck(document, names, earlier) if earlier else None
    checker = Checker(document, names, subject, before)
    for name, finding in loosened(before, checker) if before else ():
        checker.broken.setdefault(name, finding)
    return checker


def _recheck(document: Document, names: SymbolTable, tools: dict[str, Tool]) -> Checker:
    return Checker(document, names, Subject(tools, quarantinable=tools, trusted=True))


def _still_away(servers: Collection[str], tools: dict[str, Tool]) -> set[str]:
    return set(servers) - {tool.server for tool in tools.values()}


def _budgets(checker: Checker) -> Budgets:
    programs = {name: cel.lower(checked) for name, checked in checker.budgets.items()}
    return Budgets(
        programs["schema_tokens"], programs.get("steps"), programs["search_results"], checker.bytes_per_token
    )


def _untimed(checker: Checker) -> Iterable[str]:
    for rule in checker.document.rules["idempotency"]:
        if "ttl" not in rule.node.keys and checker.reads_of(rule["key"]) & {"session.request", "session.*"}:
            yield rule.name


def _differs(tool: Tool, other: Tool | None) -> bool:
    return other is None or tool.definition != other.definition


def _why(finding: Finding) -> str:
    return f"the rule at {finding.file}:{finding.line} no longer fits it: {finding.message}"
