"""`policyengine block`: deny a tool's or a user's calls on every worker."""

from __future__ import annotations

import argparse
import sys
from contextlib import suppress
from fnmatch import fnmatchcase

from policyengine.cli import Misuse
from policyengine.cli.operations import add_operation, describe_block, open_operator, operation_settings
from policyengine.errors import PolicyError
from policyengine.fleet.blocks import Block
from policyengine.fleet.status import Worker
from policyengine.integrations.display import as_json, inert
from policyengine.policy import load
from policyengine.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("--tool", metavar="GLOB", help="a tool's name or a glob (default: every tool)")
    parser.add_argument("--user", metavar="NAME", help="a user (default: every user)")
    parser.add_argument("--for", dest="duration", metavar="TIME", help="such as 2h (default: until `unblock`)")
    parser.add_argument("--reason", default="", metavar="TEXT", help="for operators; the model does not see it")
    add_operation(parser, name=True, by=True)


def run(options: argparse.Namespace) -> int:
    """Add the block, then warn of anything that suggests it has missed."""
    if options.tool is None and options.user is None:
        raise Misuse("give --tool, --user or both; to stop every call, give --tool '*'")
    settings = operation_settings(options)
    with open_operator(settings) as operator:
        fields = {name: getattr(options, name) for name in ("tool", "user", "name", "duration", "reason", "by")}
        block = operator.blocks.add(**fields)
        text = f"Blocked {describe_block(block)}\nTo undo: policyengine unblock {block.id}"
        print(as_json(block) if options.format == "json" else text, flush=True)
        for warning in _warnings(block, operator.status(block.name).workers, settings):
            print(f"Warning: {inert(warning)}", file=sys.stderr)
    return 0


def _warnings(block: Block, workers: list[Worker], settings: Settings) -> list[str]:
    warnings = []
    if not workers:
        which = f" with the policy `{block.name}`" if block.name else ""
        warnings.append(f"no live worker{which} uses this store. Check --config, --store and --name.")
    if block.tool and settings.policy:
        with suppress(PolicyError):
            policy = load(settings.policy, parameters=settings.parameters)
            is_covered = block.name in (None, policy.name)
            if is_covered and policy.tools and not any(fnmatchcase(name, block.tool) for name in policy.tools):
                warnings.append(f"`{block.tool}` matches no tool in the catalog of `{policy.name}`.")
    return warnings
