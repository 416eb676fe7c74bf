"""Loads a policy by running the compiler's stages, and adapts a loaded policy to new tools or files."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from policyengine.catalog import Catalog, Tool
from policyengine.errors import PolicyError
from policyengine.policy.check import check
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.compile import CompiledPolicy, compile, compile_tool
from policyengine.policy.layers import LoadOptions, read_document
from policyengine.policy.model import ToolRules
from policyengine.policy.reconcile import check_in_isolation, recheck, reconcile, tools_for_reload
from policyengine.policy.selection import Selector
from policyengine.policy.tools import gather_tools


def load(
    path: str | os.PathLike[str],
    tools: Any = None,
    *,
    unavailable: Collection[str] = (),
    parameters: Mapping[str, Any] | None = None,
    alone: bool = False,
    extender: str | None = None,
) -> Policy:
    """Load a policy file or folder with the bases that it extends, and check them against the tools.

    Raises PolicyError, with every finding, on any error. Rules about the `unavailable` servers are checked when
    `with_tools` brings their tools. A text in `parameters` that does not fit its schema is read as JSON.

    A base loads only with `alone`, and then has every tool in scope. An exception for named policies then applies only
    if `extender` is one of them.
    """
    options = LoadOptions(deepcopy(dict(parameters or {})), alone, extender)
    return _load(os.fspath(path), options, tools, unavailable, old=None)


def _load(
    path: str, options: LoadOptions, definitions: Any, unavailable: Collection[str], old: CheckedDocument | None
) -> Policy:
    document = read_document(path, options)
    tools = gather_tools(document, definitions, unavailable)
    if old:
        tools = tools_for_reload(old, tools)
    checked = check(document, tools)
    reconciled = reconcile(old, checked)
    compiled = compile(reconciled)
    return _policy(compiled, os.path.abspath(path), options)


@dataclass(eq=False, repr=False)
class Policy(CompiledPolicy):
    """A compiled policy and its tools. It never changes: `with_tools` and `reloaded` return a new one."""

    _path: str
    _options: LoadOptions
    _selector: Selector

    def select(self, items: str | Iterable[str]) -> frozenset[str]:
        """Return the names of the tools that these categories, names and globs select."""
        return self._selector.select((items,) if isinstance(items, str) else tuple(items))

    def with_tools(self, definitions: Any) -> Policy:
        """Return the same rules with another catalog. A tool that they no longer fit is quarantined."""
        return _policy(compile(recheck(self.checked, Catalog.parse(definitions))), self._path, self._options)

    def rules_for(self, tool: Tool) -> ToolRules:
        """Return the rules for a tool that need not be in the catalog. Raises PolicyError if they do not fit it."""
        checked = check_in_isolation(self.checked.document, {tool.name: tool})
        if checked.quarantined:
            raise PolicyError(checked.quarantined.values())
        return compile_tool(checked, tool.name)

    def reloaded(self, tools: Any = None) -> Policy:
        """Load the files again. A tool that has gone, or that was already quarantined, does not make this fail."""
        return _load(self._path, self._options, tools, self.checked.tools.servers_down, old=self.checked)


def _policy(compiled: CompiledPolicy, path: str, options: LoadOptions) -> Policy:
    callable_names = frozenset(compiled.tools)
    categories = compiled.checked.categories
    callable_members = {members: members & callable_names for members in set(categories.values())}
    selector = Selector(callable_names, {name: callable_members[members] for name, members in categories.items()})
    return Policy(**vars(compiled), _path=path, _options=options, _selector=selector)
