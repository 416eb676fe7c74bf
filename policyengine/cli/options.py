"""Options that several commands share."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from policyengine.catalog import read_definitions
from policyengine.cli import Misuse


def add_policy(parser: argparse.ArgumentParser) -> None:
    """Add `options.policy`, a path, and `options.tools`, which `read_tools` reads."""
    parser.add_argument("policy", metavar="POLICY", help="a policy file or folder")
    add_tools(parser)


def add_tools(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tools",
        action="append",
        default=[],
        metavar="[SERVER=]FILE",
        help="tool definitions as JSON; repeat it for each server (default: the policy's catalog)",
    )


def add_format(parser: argparse.ArgumentParser, *extra: str) -> None:
    parser.add_argument("--format", choices=["text", "json", *extra], default="text", help="(default: text)")


def read_tools(options: argparse.Namespace) -> dict[str, list[Any]] | None:
    """The definitions that `--tools` names, by server, or None if it was not given."""
    servers: dict[str, list[Any]] = {}
    for item in options.tools:
        server, _, file = ("", "", item) if "=" not in item or Path(item).exists() else item.partition("=")
        if not file:
            raise Misuse(f"--tools {item!r} names no file; write --tools FILE or --tools SERVER=FILE")
        found = read_definitions(file)
        if isinstance(found, dict) and isinstance(found.get("tools"), list):
            found = found["tools"]
        for name, tools in (found if isinstance(found, dict) else {server: found}).items():
            servers.setdefault(name, []).extend(tools["tools"] if isinstance(tools, dict) else tools)
    return servers or None
