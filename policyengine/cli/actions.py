"""What `approvals` and `keys` share: each has several actions on one deployment."""

from __future__ import annotations

import argparse

from policyengine.cli.deployment import add_deployment
from policyengine.cli.options import add_format
from policyengine.engine import Engine


def add_action(
    actions: argparse._SubParsersAction[argparse.ArgumentParser], name: str, summary: str
) -> argparse.ArgumentParser:
    """Add one action, with the options that select a deployment and an output format."""
    parser = actions.add_parser(name, help=summary, description=summary.capitalize() + ".")
    add_deployment(parser)
    add_format(parser)
    return parser


def whereabouts(engine: Engine) -> str:
    """Name the policy and store, for an empty list. A PostgreSQL URL is omitted, since it may hold a password."""
    store = engine.settings.store
    return f"under `{engine.policy.name}` in {'PostgreSQL' if store.startswith('postgres') else store}"
