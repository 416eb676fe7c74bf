"""Many tools under one set of names. A tool that cannot be used is set aside, and the others go on."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from policyengine.catalog.schema import UnusableTool
from policyengine.catalog.tool import MAX_NAME, Tool, as_mapping, full_name, unwrap
from policyengine.errors import Finding, PolicyError

_SHAPES = "give a list of tool definitions, a `tools/list` result, or a map of server to either"


@dataclass(frozen=True)
class Catalog:
    tools: dict[str, Tool]  # by name, sorted
    quarantined: dict[str, str]  # name -> why; never a name that is in `tools`
    aliases: dict[str, str]  # wire name -> name, where they differ

    @classmethod
    def parse(cls, definitions: Any) -> Catalog:
        if isinstance(definitions, Catalog):
            return definitions
        servers = by_server(definitions)
        tools: dict[str, Tool] = {}
        quarantined: dict[str, str] = {}
        on_wire: dict[str, str] = {}
        for server in sorted(servers):  # the host is first, so no third party can take or spoil one of its names
            for name, given in sorted(_by_name(server, servers[server]).items()):
                if name in tools or name in quarantined or (server and _owner(name, servers) != server):
                    quarantined[f"{name} (from {server})"] = "the name belongs to the host or to another server"
                    continue
                try:
                    tools[name] = _only(given, server, on_wire)
                    on_wire[tools[name].wire_name] = name
                except UnusableTool as error:
                    quarantined[name] = str(error)
        aliases = {alias: name for alias, name in sorted(on_wire.items()) if alias != name}
        return cls(dict(sorted(tools.items())), dict(sorted(quarantined.items())), aliases)


def read_definitions(path: str | os.PathLike[str]) -> Any:
    """The JSON in a catalog file, checked only for being a catalog."""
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
    """Any accepted shape as a map of server to definitions, with the host's own under the empty name."""
    if (listed := _listed(definitions)) is not None:
        if listed and not any(isinstance(as_mapping(item), Mapping) for item in listed):
            raise _refusal(f"the list holds {type(listed[0]).__name__}, not tool definitions", _SHAPES, file)
        return {"": listed}
    if not isinstance(definitions, Mapping):
        raise _refusal(f"a catalog cannot be of type {type(definitions).__name__}", _SHAPES, file)
    servers = {}
    for server, value in definitions.items():
        if not isinstance(server, str) or (listed := _listed(value)) is None:
            raise _refusal(f"{server!r} is not a server with a list of tools", _SHAPES, file)
        servers[server] = listed
    return servers


def _listed(value: Any) -> list[Any] | None:
    """The definitions in a list or a `tools/list` result, or None for anything else."""
    value = as_mapping(value)
    if not isinstance(value, Mapping):
        return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else None
    if "jsonrpc" in value:
        return _listed(value.get("result"))
    # A map of servers may have one that is named `tools`.
    if isinstance(value.get("tools"), list) and all(_listed(value[key]) is None for key in value if key != "tools"):
        return list(value["tools"])
    return None


def _by_name(server: str, definitions: list[Any]) -> dict[str, list[Any]]:
    named: dict[str, list[Any]] = {}
    for definition in definitions:
        try:
            name = unwrap(definition)["name"][: MAX_NAME + 1]
        except UnusableTool:
            name = "(unnamed)"
        named.setdefault(full_name(server, name if name.isprintable() else ascii(name)), []).append(definition)
    return named


def _owner(name: str, servers: Collection[str]) -> str:
    """A rule on `a__b__*` means the server `a__b`, so the server `a` may not name a tool `b__c`."""
    return [name[: gap.start()] for gap in re.finditer("(?=__)", name) if name[: gap.start()] in servers][-1]


def _only(definitions: list[Any], server: str, taken: Collection[str]) -> Tool:
    """To keep the first of two different tools with one name would make the catalog's order matter."""
    tool, *others = (Tool.parse(definition, server) for definition in definitions)
    if any(other.definition != tool.definition for other in others):
        raise UnusableTool("it is defined twice, differently; rename one, or give each its own server")
    if tool.wire_name in taken:
        raise UnusableTool(f"another tool is already sent as `{tool.wire_name}`")
    return tool


def _refusal(message: str, hint: str, file: str) -> PolicyError:
    return PolicyError([Finding(file, 1, 1, "error", "bad-catalog", message, hint)])
