"""The `policyengine` command. Each subcommand is a module with `configure(parser)` and `run(options)`."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from policyengine._extras import MissingExtra
from policyengine.errors import PolicyEngineError

COMMANDS = {
    "init": "write a starter policy with tests",
    "lint": "find mistakes in a policy",
    "test": "run a policy's *_test.yaml cases",
    "diff": "show what a policy change newly permits",
    "plan": "show what tools[] costs and what is deferred",
    "explain": "show how each rule judges one call",
    "replay": "run recorded calls through a policy",
    "advise": "suggest what to defer, from audit logs",
    "catalog": "save the tool definitions of MCP servers or Python functions",
    "approvals": "list and answer waiting calls",
    "keys": "list and resolve calls whose outcome is unknown",
    "status": "show the live workers, their policies and the blocks in force",
    "block": "deny a tool's or a user's calls on every worker",
    "unblock": "remove a block",
    "erase": "remove one user's data from the store",
    "audit": "verify an audit log",
    "serve": "serve the approval page",
    "api": "serve the HTTP API, for hosts in other languages",
    "proxy": "put a policy in front of MCP servers",
    "hook": "put a policy in front of a coding agent",
}


class Misuse(PolicyEngineError):
    """A usage error. The command exits with 2."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a narrow terminal encoding must not turn a report into a traceback
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = _parse(list(sys.argv[1:] if argv is None else argv))
        return int(options.run(options))
    except (PolicyEngineError, MissingExtra) as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, Misuse | MissingExtra) else 1
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="policyengine", description="Govern the tool use of LLM agents.")
    version = import_module("importlib.metadata").version("agent-policyengine") if "--version" in words else ""
    parser.add_argument("--version", action="version", version=f"agent-policyengine {version}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if words[:1] == [name]:  # importing only the chosen command keeps `lint` quick to start
            module = import_module(f"{__name__}.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(words)
