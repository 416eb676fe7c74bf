"""Options that several commands share."""

from __future__ import annotations

import argparse
import os
from typing import Any

from policyengine.cli import Misuse
from policyengine.policy.files import read_catalogs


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
    return read_catalogs(map(_server_and_file, options.tools)) if options.tools else None


def _server_and_file(item: str) -> tuple[str, str]:
    server, _, file = item.partition("=") if "=" in item and not os.path.exists(item) else ("", "", item)
    if not file:
        raise Misuse(f"--tools {item!r} names no file; write --tools FILE or --tools SERVER=FILE")
    return server, file
