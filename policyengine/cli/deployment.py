"""Options for the commands that work on a running deployment's store."""

from __future__ import annotations

import argparse

from policyengine.cli import Misuse
from policyengine.cli.options import add_tools, read_tools
from policyengine.engine import Engine
from policyengine.settings import Settings


def add_deployment(parser: argparse.ArgumentParser) -> None:
    """Add the options that name the deployment file, the policy and the store."""
    parser.add_argument("--config", metavar="FILE", help="the deployment file (default: $POLICYENGINE_CONFIG)")
    parser.add_argument("--policy", metavar="PATH", help="the policy (default: the `policy` setting)")
    parser.add_argument("--store", metavar="URL", help="the store (default: the `store` setting)")
    add_tools(parser)


def open_engine(options: argparse.Namespace) -> Engine:
    """Load the engine that the options name."""
    settings = Settings.load(options.config, policy=options.policy, store=options.store)
    if settings.policy is None:
        raise Misuse("no policy is named: give --config FILE or --policy PATH, or set POLICYENGINE_CONFIG")
    is_server = options.command in ("serve", "api")
    metrics = None if is_server else False  # nothing could scrape a command that exits at once
    tools = read_tools(options)
    return Engine.load(settings.policy, tools=tools, config=options.config, store=options.store, metrics=metrics)
