"""`policyengine unblock`: remove a block."""

from __future__ import annotations

import argparse

from policyengine.cli.operations import add_operation, describe_block, open_operator, operation_settings
from policyengine.integrations.display import as_json


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("id", metavar="ID", help="the block's id, as `block` and `status` show it")
    add_operation(parser, by=True)


def run(options: argparse.Namespace) -> int:
    """Remove the block."""
    with open_operator(operation_settings(options)) as operator:
        block = operator.blocks.remove(options.id, by=options.by)
    print(as_json(block) if options.format == "json" else f"Unblocked {describe_block(block)}")
    return 0
