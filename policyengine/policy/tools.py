"""The tools that a document is checked against: those in its `catalog` setting, and those that the host gives."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any

from msgspec import Struct, field

from policyengine._process import cached_property
from policyengine.catalog import Catalog, Tool, read_catalogs
from policyengine.errors import Finding, PolicyError
from policyengine.policy.link import Document


class Tools(Struct, frozen=True, eq=False, dict=True):
    """The tools to check against, and what happens when a rule does not fit one of them."""

    definitions: Mapping[str, Tool]  # includes tools that cannot be called now: a rule about one is not a mistake
    catalog: Catalog | None = None  # the tools that can be called
    complete: bool = True  # false if there is no catalog at all, so that any tool name may be right
    saved: Mapping[str, Tool] = field(default_factory=dict)  # the definitions in the policy's own catalog files
    known: frozenset[str] = frozenset()  # names that exist, but have no usable definition
    servers_down: frozenset[str] = frozenset()  # the servers that were unreachable when the policy first loaded
    quarantinable: frozenset[str] = frozenset()  # an error against one of these quarantines it, and is not a finding
    changed: frozenset[str] = frozenset()  # the quarantinable tools that may have caused an error of a whole rule
    already_loaded: bool = False  # the document has passed a check before, so only quarantines matter
    findings: tuple[Finding, ...] = ()
    of_bases: Mapping[str, Tools] = field(default_factory=dict)  # each base's own catalog, by the base's name

    @cached_property
    def unavailable(self) -> frozenset[str]:
        """The servers whose tools are still unknown."""
        return self.servers_down - {tool.server for tool in self.definitions.values()}


def gather_tools(document: Document, given: Any = None, unavailable: Collection[str] = ()) -> Tools:
    """Read the document's catalog files and the host's definitions. If the host gives any, only those can be called."""
    findings: list[Finding] = []
    saved = _saved_catalog(document, findings)
    offered = saved if given is None else _parse_catalog(given, findings)
    catalogs = [catalog for catalog in (saved, offered) if catalog is not None]
    return Tools(
        definitions={name: tool for catalog in catalogs for name, tool in catalog.tools.items()},
        catalog=offered,
        complete=bool(catalogs),
        saved={} if saved is None else saved.tools,
        known=frozenset(name for catalog in catalogs for name in catalog.quarantined),
        servers_down=frozenset(unavailable),
        findings=tuple(findings),
        of_bases={base.layer: gather_tools(base) for base in document.bases},
    )


def _saved_catalog(document: Document, findings: list[Finding]) -> Catalog | None:
    files = document.catalog_files()
    missing = [server for server, file in files.items() if not os.path.isfile(file)]
    for server in missing:
        node = document.settings["catalog"][server]
        hint = "the path is relative to this file; `policyengine catalog` saves a server's tools"
        findings.append(node.finding("bad-catalog", f"there is no file {files[server]}", hint))
    if missing or not files:
        return None
    try:
        return Catalog.parse(read_catalogs(files.items()))
    except PolicyError as error:
        findings += error.findings
        return None


def _parse_catalog(definitions: Any, findings: list[Finding]) -> Catalog | None:
    try:
        return Catalog.parse(definitions)
    except PolicyError as error:
        findings += error.findings
        return None
