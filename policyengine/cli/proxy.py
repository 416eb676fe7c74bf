"""`policyengine proxy`: put a policy in front of MCP servers."""

from __future__ import annotations

import argparse
import logging
from importlib import import_module
from typing import Any

from policyengine.cli import Misuse
from policyengine.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add_config(parser)
    parser.add_argument("--store", metavar="URL", help="the store (default: the `store` setting)")
    parser.add_argument("--http", action="store_true", help="serve streamable HTTP instead of stdio")
    parser.add_argument("--host", help="with --http: the address to listen on (default: `proxy.host`)")
    parser.add_argument("--port", type=int, help="with --http: the port (default: `proxy.port`)")


def run(options: argparse.Namespace) -> int:
    """Run the proxy until it is stopped."""
    address = {name: value for name in ("host", "port") if (value := getattr(options, name)) is not None}
    if address and not options.http:
        raise Misuse("--host and --port need --http")
    proxy = load_proxy()
    settings = Settings.load(options.config, policy=options.policy, store=options.store, proxy=address or None)
    if settings.policy is None:
        raise Misuse("no policy is named: give --config FILE, with `policy` and `mcpServers` in it")
    proxy.serve(settings, http=options.http)
    return 0


def add_config(parser: argparse.ArgumentParser) -> None:
    """Add the options that `proxy` and `catalog` share."""
    parser.add_argument("--config", metavar="FILE", help="the file with `mcpServers` (default: $POLICYENGINE_CONFIG)")
    parser.add_argument("--policy", metavar="PATH", help="the policy (default: the `policy` setting)")


def load_proxy() -> Any:
    """Import the integration, and log through its non-blocking handler."""
    proxy = import_module("policyengine.integrations.proxy")
    logging.basicConfig(handlers=[proxy.StderrHandler()])
    return proxy
