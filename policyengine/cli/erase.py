"""`policyengine erase`: remove one user's data from the store."""

from __future__ import annotations

import argparse

from policyengine.cli.operations import add_operation, open_operator, operation_settings
from policyengine.integrations.display import as_json, inert


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("--user", required=True, metavar="NAME", help="the user, exactly as the host names them")
    add_operation(parser, name=True, by=True)


def run(options: argparse.Namespace) -> int:
    """Erase the user's data, and say what was found."""
    with open_operator(operation_settings(options)) as operator:
        erased = operator.erase(options.user, by=options.by, name=options.name)
    if options.format == "json":
        print(as_json(erased))
    elif any(vars(erased).values()):
        counts = f"sessions ended {erased.sessions}, approvals withdrawn {erased.approvals}, keys emptied {erased.keys}"
        print(f"Erased {inert(options.user)}: {counts}. The audit log is unchanged.")
    else:
        print(f"This store has no session, open approval or key of {inert(options.user)}.")
    return 0
