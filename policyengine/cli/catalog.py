"""`policyengine catalog`: save the definitions of MCP servers' tools or Python functions, or report their drift."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from policyengine._text import printable
from policyengine.catalog import UnusableTool, read_catalogs
from policyengine.catalog.definitions import unwrap
from policyengine.catalog.tool import full_name
from policyengine.cli import Misuse
from policyengine.cli.importing import add_from, import_tools
from policyengine.cli.options import add_format
from policyengine.cli.proxy import add_config, load_proxy
from policyengine.policy import catalog_files
from policyengine.settings import Settings

Servers = dict[str, list[Any]]


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("file", nargs="?", metavar="FILE", help="the JSON file (default: the policy's `catalog`)")
    add_from(parser)
    add_config(parser)
    add_format(parser)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the saved lists are stale")


def run(options: argparse.Namespace) -> int:
    """Save or check the catalog, and return the exit code."""
    settings = Settings.load(options.config, policy=options.policy)
    if options.source:
        live = import_tools(options.source)
        files = _files(options.file, settings, live)
    elif settings.mcpServers:
        enabled = [name for name, server in settings.mcpServers.items() if not server.disabled]
        files = _files(options.file, settings, enabled)
        live = load_proxy().list_tools(settings)
    else:
        raise Misuse("no tools are named: give --config FILE with `mcpServers` in it, or --from MODULE:ATTRIBUTE")
    saved = {file: _read(server, file) for server, file in files.items()}
    targets = {server: files.get(server) or files[""] for server in live}
    changes: list[dict[str, Any]] = []
    for server, tools in live.items():
        changes += _drift(server, saved[targets[server]].get(server, []), tools)
    if not options.check:
        for file in set(targets.values()):  # the file's other servers are kept
            _write(file, saved[file] | {server: live[server] for server in live if targets[server] == file})
    if options.format == "json":
        print(json.dumps(changes, indent=2))
    else:
        _report(changes, sum(map(len, live.values())), ", ".join(sorted(set(targets.values()))), options.check)
    return int(options.check and bool(changes))


def _files(given: str | None, settings: Settings, servers: Iterable[str]) -> dict[str, str]:
    """Return the file for each server, where "" stands for the host and for every server without its own."""
    if given:
        return {"": given}
    if not (settings.policy and settings.policy.exists()):
        raise Misuse("there is no policy yet: give FILE, then write one with `policyengine init DIR --tools FILE`")
    files = catalog_files(settings.policy)
    if not files:
        raise Misuse("there is nowhere to save to: give FILE, or add `catalog: tools.json` to the policy")
    missing = [server or "the host's own tools" for server in servers if server not in files]
    if missing and "" not in files:
        raise Misuse(f"the policy's `catalog` names no file for {', '.join(missing)}: add one, or give FILE")
    return files


def _read(server: str, file: str) -> Servers:
    """Return the saved definitions. A missing or empty file has none."""
    saved = read_catalogs([(server, file)]) if Path(file).is_file() and Path(file).stat().st_size else {}
    return {name: tools for name, tools in saved.items() if tools}


def _write(file: str, servers: Servers) -> None:
    lists = {server: {"tools": tools} for server, tools in sorted(servers.items())}
    try:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(json.dumps(servers[""] if servers.keys() == {""} else lists, indent=2) + "\n")
    except OSError as error:
        raise Misuse(f"cannot write {file}: {error.strerror}") from None


def _drift(server: str, saved: list[Any], live: list[Any]) -> Iterator[dict[str, Any]]:
    """Yield each difference. A description counts as much as a schema, since the model follows it."""
    before = _by_name(saved)
    after = _by_name(live)
    for name in sorted(before.keys() | after.keys()):
        tool = full_name(server, name)
        if name not in before or name not in after:
            yield {"tool": tool, "change": "added" if name in after else "removed", "fields": []}
        elif before[name] != after[name]:
            keys = before[name].keys() | after[name].keys()
            fields = sorted(key for key in keys if before[name].get(key) != after[name].get(key))
            yield {"tool": tool, "change": "changed", "fields": fields}


def _by_name(definitions: list[Any]) -> dict[str, Any]:
    named = {}
    for definition in definitions:
        with suppress(UnusableTool):
            inner = unwrap(definition)
            named[inner["name"]] = inner
    return named


def _report(changes: list[dict[str, Any]], count: int, files: str, checking: bool) -> None:
    for change in changes:
        print(printable(f"{change['change']:8}{change['tool']} {', '.join(change['fields'])}".rstrip()))
    if not checking:
        print(f"Saved {count} {'tool' if count == 1 else 'tools'} to {files}.")
    elif changes:
        print(f"Out of date: {files}. Run this without --check, then lint.")
    else:
        print(f"Up to date: {files}.")
