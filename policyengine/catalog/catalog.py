"""A set of tools with unique names. An unusable tool is quarantined, and does not affect the others."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from policyengine.catalog.arguments import InputSchema
from policyengine.catalog.callables import FunctionTool, function_error, is_function
from policyengine.catalog.definitions import listed, unwrap
from policyengine.catalog.schema import UnusableTool
from policyengine.catalog.tool import MAX_NAME, Tool, full_name
from policyengine.errors import Finding, PolicyError

_SHAPES = "give a list of tool definitions or functions, a `tools/list` result, or a map of server to either"


class Catalog(Struct, frozen=True):
    """The tools that a policy governs."""

    tools: dict[str, Tool]  # by name, sorted
    quarantined: dict[str, str]  # name -> reason; never a name that is in `tools`
    aliases: dict[str, str]  # wire name -> name, where they differ
    handlers: dict[str, Callable[..., Any]] = field(default_factory=dict)  # for the tools given as functions

    @classmethod
    def parse(cls, definitions: Any) -> Catalog:
        """Read definitions and functions. Raises `PolicyError` for what is no catalog, and for an unusable function."""
        if isinstance(definitions, Catalog):
            return definitions
        servers = by_server(definitions)
        tools: dict[str, Tool] = {}
        quarantined: dict[str, str] = {}
        handlers: dict[str, Callable[..., Any]] = {}
        by_wire_name: dict[str, str] = {}
        schemas: dict[str, InputSchema] = {}
        for server in sorted(servers):  # the host is first, so no server can take or quarantine one of its names
            for name, entries in sorted(_by_name(server, servers[server]).items()):
                if name in tools or name in quarantined or (server and _owner(name, servers) != server):
                    quarantined[f"{name} (from {server})"] = "the name belongs to the host or to another server"
                    continue
                function = _only_function(name, entries)
                try:
                    versions = [function.definition] if function else entries
                    tools[name] = _only_tool([Tool.parse(each, server, schemas) for each in versions], by_wire_name)
                except UnusableTool as error:
                    quarantined[name] = str(error)
                    continue
                by_wire_name[tools[name].wire_name] = name
                if function:
                    handlers[name] = function.handler
        aliases = {alias: name for alias, name in sorted(by_wire_name.items()) if alias != name}
        return cls(dict(sorted(tools.items())), dict(sorted(quarantined.items())), aliases, handlers)


def read_catalogs(files: Iterable[tuple[str, str]]) -> dict[str, list[Any]]:
    """Read (server, file) pairs into definitions by server. A file that names its own servers keeps them."""
    servers: dict[str, list[Any]] = {}
    for server, file in files:
        for own, definitions in by_server(read_definitions(file)).items():
            servers.setdefault(own or server, []).extend(definitions)
    return servers


def read_definitions(path: str | os.PathLike[str]) -> Any:
    """Return the JSON in a catalog file. Raises `PolicyError` unless it has the shape of a catalog."""
    file = os.fspath(path)
    try:
        definitions = json.loads(Path(path).read_bytes())
    except json.JSONDecodeError as error:
        line = error.doc.split("\n")[error.lineno - 1].rstrip()
        excerpt = line if len(line) <= 200 and line.isprintable() else ""
        message = f"this is not JSON: {error.msg}"
        finding = Finding(file, error.lineno, error.colno, "error", "bad-catalog", message, excerpt=excerpt)
        raise PolicyError([finding]) from None
    except OSError as error:
        raise _refusal(f"cannot read the catalog: {error.strerror}", "check the path", file) from None
    except (ValueError, RecursionError) as error:
        raise _refusal(f"cannot read the catalog: {error}", "save it as plain JSON in UTF-8", file) from None
    by_server(definitions, file)
    return definitions


def by_server(definitions: Any, file: str = "<tools>") -> dict[str, list[Any]]:
    """Return any accepted shape as a map of server to definitions, with the host's own under the empty name."""
    if (entries := listed(definitions)) is not None:
        if entries and not any(isinstance(entry, Mapping) or is_function(entry) for entry in entries):
            raise _refusal(f"the list holds {type(entries[0]).__name__}, not tool definitions", _SHAPES, file)
        return {"": entries}
    if not isinstance(definitions, Mapping):
        raise _refusal(f"a catalog cannot be of type {type(definitions).__name__}", _SHAPES, file)
    servers = {}
    for server, value in definitions.items():
        if not isinstance(server, str) or (entries := listed(value)) is None:
            raise _refusal(f"{server!r} is not a server with a list of tools", _SHAPES, file)
        servers[server] = entries
    return servers


def json_definitions(definitions: Any) -> dict[str, list[Any]]:
    """Return a catalog by server, with each function replaced by its definition, ready to be saved."""
    servers: dict[str, list[Any]] = {}
    for server, entries in by_server(definitions).items():
        servers[server] = []
        for name, group in _by_name(server, entries).items():
            function = _only_function(name, group)
            servers[server] += [function.definition] if function else group
    return servers


def _by_name(server: str, entries: list[Any]) -> dict[str, list[Any]]:
    """Group a server's entries by full name, with each function as a `FunctionTool`."""
    named: dict[str, list[Any]] = {}
    for entry in entries:
        function = None
        if is_function(entry):
            from policyengine.catalog.functions import function_tool  # keeps Pydantic out of `lint`

            function = function_tool(entry)
        try:
            name = unwrap(function.definition if function else entry)["name"][: MAX_NAME + 1]
        except UnusableTool:
            name = "(unnamed)"
        named.setdefault(full_name(server, name if name.isprintable() else ascii(name)), []).append(function or entry)
    return named


def _owner(name: str, servers: Collection[str]) -> str:
    """Return the server that a name belongs to. `a__b__*` means the server `a__b`, so `a` cannot have a tool `b__c`."""
    return [name[: gap.start()] for gap in re.finditer("(?=__)", name) if name[: gap.start()] in servers][-1]


def _only_function(name: str, entries: list[Any]) -> FunctionTool | None:
    """Return the function among the entries of one name, if any. A clash is a bug in the host, so it is an error."""
    function = next((entry for entry in entries if isinstance(entry, FunctionTool)), None)
    if function and not all(isinstance(entry, FunctionTool) and entry.source == function.source for entry in entries):
        hint = "rename one, or put them under different servers; to run a JSON definition, use `handlers`"
        raise function_error(function.source, f"two tools are named `{name}`", hint)
    return function


def _only_tool(versions: list[Tool], wire_names: Collection[str]) -> Tool:
    """Return the tool of one name, whose definitions must agree: keeping the first would make their order matter."""
    tool, *others = versions
    if any(other.definition != tool.definition for other in others):
        raise UnusableTool("it is defined twice, differently; rename one, or give each its own server")
    if tool.wire_name in wire_names:
        raise UnusableTool(f"another tool is already sent as `{tool.wire_name}`")
    return tool


def _refusal(message: str, hint: str, file: str) -> PolicyError:
    return PolicyError([Finding(file, 1, 1, "error", "bad-catalog", message, hint)])
