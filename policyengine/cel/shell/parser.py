"""Run tree-sitter-bash, in bounded time. Some invalid text takes it quadratic time, in three different ways."""

from __future__ import annotations

import re

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from policyengine.cel.shell.model import MAX_LENGTH, UnknownCommandsError

_BASH = Language(tree_sitter_bash.language())
# Bytes that the parser is given at a time, and how often it may read a script over. Valid text takes a few passes.
_CHUNK = 256
_MAX_PASSES = 32
# An error after a pipeline costs the square of its length, in one step that cannot be stopped: 0.1 s at this many.
_MAX_BARS = 2500

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


class _Source:
    """Feeds the parser, and ends the text early once it has been read too often."""

    def __init__(self, script: str) -> None:
        # With one byte for each character, the tree's offsets are the script's.
        self.data = _NOT_ASCII.sub("_", script).encode()
        self.reads_left = _MAX_PASSES * (len(script) // _CHUNK + _MAX_PASSES)

    def read(self, offset: int, point: object) -> bytes:
        self.reads_left -= 1
        return self.data[offset : offset + _CHUNK] if self.reads_left > 0 else b""


def parse(script: str) -> Node:
    """Return the root of a script's tree, which has no errors."""
    if len(script) > MAX_LENGTH or script.count("|") > _MAX_BARS:
        raise UnknownCommandsError(f"it has more than {MAX_LENGTH:,} characters, or more than {_MAX_BARS:,} of `|`")
    if _CONTROL.search(script):
        raise UnknownCommandsError("it contains a control character")
    source = _Source(script)
    try:
        tree = Parser(_BASH).parse(source.read, progress_callback=lambda _, has_error: has_error)
    except ValueError:  # it was stopped at an error
        tree = None
    if source.reads_left <= 0:
        raise UnknownCommandsError("it is too complex")
    if tree is None or tree.root_node.has_error:
        raise UnknownCommandsError("it is not valid bash, or uses syntax that is not supported")
    return tree.root_node
