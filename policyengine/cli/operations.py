"""What the operators' commands share. They work on the store alone, and load no policy."""

from __future__ import annotations

import argparse

from policyengine.cli import Misuse
from policyengine.cli.options import add_format
from policyengine.fleet.blocks import Block
from policyengine.fleet.operator import Operator
from policyengine.integrations.display import inert
from policyengine.integrations.terminal import login_name
from policyengine.settings import Settings


def add_operation(parser: argparse.ArgumentParser, *, name: bool = False, by: bool = False) -> None:
    """Add the options that find the store, and optionally `--name` and `--by`."""
    if name:
        parser.add_argument("--name", metavar="POLICY", help="a policy's `name` (default: every policy in the store)")
    if by:
        add_by(parser)
    parser.add_argument("--config", metavar="FILE", help="the deployment file (default: $POLICYENGINE_CONFIG)")
    parser.add_argument("--store", metavar="URL", help="the store (default: the `store` setting)")
    add_format(parser)


def add_by(parser: argparse.ArgumentParser) -> None:
    """Add `--by`, the name that rules and the audit log see."""
    parser.add_argument("--by", default=login_name(), metavar="NAME", help="your name (default: your login name)")


def operation_settings(options: argparse.Namespace) -> Settings:
    """Load the settings that the options name."""
    return Settings.load(options.config, store=options.store)


def open_operator(settings: Settings) -> Operator:
    """Open a store that workers share. Creating a new one would make the command succeed and do nothing."""
    if settings.store == "memory":
        raise Misuse("a `memory` store belongs to one process: give the workers' store with --config or --store")
    if settings.store_is_missing:
        raise Misuse(f"there is no store at {settings.store}: give the workers' store with --config or --store")
    return Operator(settings)


def describe_block(block: Block) -> str:
    """Describe a block in one line."""
    text = "every tool" if block.tool is None else block.tool
    text += " for every user" if block.user is None else f" for {block.user}"
    text += f" under `{block.name}`" if block.name else ""
    text += f" until {block.until:%Y-%m-%d %H:%M:%S} UTC" if block.until else ""
    text += f" (by {block.by}: {block.reason})" if block.reason else f" (by {block.by})"
    return inert(text)
