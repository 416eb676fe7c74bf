"""`policyengine catalog`: save the tool lists of MCP servers, or report how they have drifted."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from policyengine._text import printable
from policyengine.catalog.tool import full_name
from policyengine.cli import Misuse
from policyengine.cli.options import add_format
from policyengine.cli.proxy import add_config, load_proxy
from policyengine.policy import catalog_files
from policyengine.policy.files import read_catalogs
from policyengine.settings import Settings

Servers = dict[str, list[Any]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="the JSON file (default: the policy's `catalog`)")
    add_config(parser)
    add_format(parser)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the saved lists are stale")


def run(options: argparse.Namespace) -> int:
    proxy = load_proxy()
    settings = Settings.load(options.config, policy=options.policy)
    if not settings.mcpServers:
        raise Misuse("no servers are named: give --config FILE, with `mcpServers` in it")
    files = {"": options.file} if options.file else _named_by_policy(settings)
    saved = {file: _read(server, file) for server, file in files.items()}
    live: Servers = proxy.list_tools(settings)
    homes = {server: files.get(server) or files[""] for server in live}
    changes = [it for server in live for it in _drift(server, saved[homes[server]].get(server, []), live[server])]
    if not options.check:
        for file in set(homes.values()):  # what the file holds of other servers, or of the host, stays
            _write(file, saved[file] | {server: live[server] for server in live if homes[server] == file})
    count, where = sum(map(len, live.values())), ", ".join(sorted(set(homes.values())))
    if options.format == "json":
        print(json.dumps(changes, indent=2))
    else:
        lines = [f"{it['change']:8}{printable(it['tool'])} {', '.join(it['fields'])}".rstrip() for it in changes]
        verdict = f"Out of date: {where}. Run this without --check, then lint." if changes else f"Up to date: {where}."
        print(*lines, verdict if options.check else f"Saved {count} tools to {where}.", sep="\n")
    return int(options.check and bool(changes))


def _named_by_policy(settings: Settings) -> dict[str, str]:
    """The file for each server, where "" stands for all the others."""
    if not (settings.policy and settings.policy.exists()):
        raise Misuse("there is no policy yet: give FILE, then write one with `policyengine init DIR --tools FILE`")
    if not (files := catalog_files(settings.policy)):
        raise Misuse("there is nowhere to save to: give FILE, or add `catalog: tools.json` to the policy")
    if homeless := [name for name, it in settings.mcpServers.items() if not (it.disabled or {name, ""} & files.keys())]:
        raise Misuse(f"the policy's `catalog` names no file for {', '.join(homeless)}: add one, or give FILE")
    return files


def _read(server: str, file: str) -> Servers:
    """A file that is new or empty holds nothing yet."""
    held = read_catalogs([(server, file)]) if Path(file).is_file() and Path(file).stat().st_size else {}
    return {name: tools for name, tools in held.items() if tools}


def _write(file: str, servers: Servers) -> None:
    lists = {server: {"tools": tools} for server, tools in servers.items()}
    try:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(json.dumps(dict(sorted(lists.items())), indent=2) + "\n")
    except OSError as error:
        raise Misuse(f"cannot write {file}: {error.strerror}") from None


def _drift(server: str, saved: list[Any], live: list[Any]) -> Iterator[dict[str, Any]]:
    """A description counts as much as a schema: the model obeys it."""
    before, after = ({it.get("name"): it for it in tools if isinstance(it, dict)} for tools in (saved, live))
    for name in sorted(before.keys() | after.keys(), key=str):
        old, new = before.get(name), after.get(name)
        if old != new:
            fields = (
                sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key)) if old and new else []
            )
            change = "changed" if old and new else "added" if new else "removed"
            yield {"tool": full_name(server, str(name)), "change": change, "fields": fields}
