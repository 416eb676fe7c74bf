"""`commands` and `parses`: the commands that a bash line would run. The parser is imported on first use."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from policyengine._extras import install_command
from policyengine.cel.cost import Cost
from policyengine.cel.errors import CelError, Diagnostic
from policyengine.cel.functions.registry import Call, define
from policyengine.cel.spans import error_at_name
from policyengine.cel.tree import Typed
from policyengine.cel.types import BOOL, STRING, list_of, record

_STRINGS = list_of(STRING)
_OPTIONAL = ("flags", "operands", "redirects_in", "redirects_out")
_COMMAND = record(
    {"program": STRING, **dict.fromkeys([*_OPTIONAL, "words", "expansions", "assignments"], _STRINGS), "piped": BOOL},
    _OPTIONAL,
    label="a command",
    absent_when="a word expands at run time",
)
COMMANDS = list_of(_COMMAND)
_COST = Cost(per_call=500, per_character=20, always=True)
_INSTALL = f"install it: {install_command('shell')}"


# Each rule of a policy asks about the same line. This is more lines than are decided at once.
@lru_cache(maxsize=16)
def read_line(line: str) -> list[dict[str, Any]] | str:
    """Return a line's commands, or why they cannot be known."""
    try:
        from policyengine.cel import shell
    except ImportError:
        raise CelError(f"reading a shell line needs the `shell` extra; {_INSTALL}") from None
    try:
        return shell.commands(line)
    except shell.UnknownCommandsError as error:
        return str(error)


def _commands(line: str) -> list[dict[str, Any]]:
    found = read_line(line)
    if isinstance(found, str):
        raise CelError(f"`commands` cannot tell what this line runs: {found}; write it as plainer commands")
    return found


def _parses(line: str) -> bool:
    return not isinstance(read_line(line), str)


def _typed(call: Typed) -> Typed:
    call.type = COMMANDS
    return call


def _check(call: Call) -> Iterator[Diagnostic]:
    if not (find_spec("tree_sitter") and find_spec("tree_sitter_bash")):
        yield error_at_name(call.node, "unknown-function", f"`{call.node.value}` needs the `shell` extra", _INSTALL)


define("commands", {"string -> list": _commands}, cost=_COST, refine=_typed, check=_check)
define("parses", {"string -> bool": _parses}, cost=_COST, check=_check)
