"""List the commands that a bash line would run. Importing this package needs the `shell` extra.

`statements` walks tree-sitter's tree, `words` reads each simple command, and `programs` knows the programs that run
others. Each accepts only what it knows, and raises `UnknownCommandsError` for the rest.
"""

from __future__ import annotations

from typing import Any

from policyengine.cel.shell.model import Budget, Context, UnknownCommandsError
from policyengine.cel.shell.statements import read_script

__all__ = ["UnknownCommandsError", "commands"]


def commands(line: str) -> list[dict[str, Any]]:
    """Return the commands of a line as CEL values, or raise `UnknownCommandsError`."""
    return [command.as_value() for command in read_script(line, Context(Budget()))]
