"""Loads a policy by running the compiler's stages, and adapts a loaded policy to new tools or files."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from policyengine.catalog import Catalog, Tool
from policyengine.errors import PolicyError
from policyengine.policy.check import check
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.compile import CompiledPolicy, compile, compile_tool
from policyengine.policy.files import read_sources
from policyengine.policy.link import link
from policyengine.policy.model import ToolRules
from policyengine.policy.parse import parse
from policyengine.policy.reader import BROKEN
from policyengine.policy.reconcile import check_in_isolation, recheck, reconcile, tools_for_reload
from policyengine.policy.selection import Selector
from policyengine.policy.tools import gather_tools


def load(path: str | os.PathLike[str], tools: Any = None, *, unavailable: Collection[str] = ()) -> Policy:
    """Load a policy file or folder, and check it against the tools.

    Raises PolicyError, with every finding, on any error. Rules about the `unavailable` servers are checked when
    `with_tools` brings their tools.
    """
    return _load(os.fspath(path), tools, unavailable, old=None)


def _load(path: str, definitions: Any, unavailable: Collection[str], old: CheckedDocument | None) -> Policy:
    documents = parse(read_sources(path))
    document = link(documents)
    tools = gather_tools(document, definitions, unavailable)
    if old:
        tools = tools_for_reload(old, tools)
    checked = check(document, tools)
    reconciled = reconcile(old, checked)
    compiled = compile(reconciled)
    return _policy(compiled, os.path.abspath(path))


def catalog_files(path: str | os.PathLike[str]) -> dict[str, str]:
    """Return the files that a policy's `catalog` names, by server, whether or not they exist yet."""
    document = link(parse(read_sources(os.fspath(path))))
    if not document.parsed_ok or document.settings["catalog"] is BROKEN:
        raise PolicyError(sorted(document.findings))
    return document.catalog_files()


@dataclass(eq=False, repr=False)
class Policy(CompiledPolicy):
    """A compiled policy and its tools. It never changes: `with_tools` and `reloaded` return a new one."""

    _path: str
    _selector: Selector

    def select(self, items: str | Iterable[str]) -> frozenset[str]:
        """Return the names of the tools that these categories, names and globs select."""
        return self._selector.select((items,) if isinstance(items, str) else tuple(items))

    def with_tools(self, definitions: Any) -> Policy:
        """Return the same rules with another catalog. A tool that they no longer fit is quarantined."""
        return _policy(compile(recheck(self.checked, Catalog.parse(definitions))), self._path)

    def rules_for(self, tool: Tool) -> ToolRules:
        """Return the rules for a tool that need not be in the catalog. Raises PolicyError if they do not fit it."""
        checked = check_in_isolation(self.checked.document, {tool.name: tool})
        if checked.quarantined:
            raise PolicyError(checked.quarantined.values())
        return compile_tool(checked, tool.name)

    def reloaded(self, tools: Any = None) -> Policy:
        """Load the files again. A tool that has gone, or that was already quarantined, does not make this fail."""
        return _load(self._path, tools, self.checked.tools.servers_down, old=self.checked)


def _policy(compiled: CompiledPolicy, path: str) -> Policy:
    callable_names = frozenset(compiled.tools)
    categories = compiled.checked.categories
    callable_members = {members: members & callable_names for members in set(categories.values())}
    selector = Selector(callable_names, {name: callable_members[members] for name, members in categories.items()})
    return Policy(**vars(compiled), _path=path, _selector=selector)
