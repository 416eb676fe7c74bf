"""Finds the arguments that a program takes as text and never as a file: patterns, messages and names of branches."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile

from policyengine.integrations.hook.readers import search_patterns

# By how a command starts, the options whose value is text.
_TEXT_OPTIONS = {
    r"git (commit|merge|stash|tag) ": r"-[aqsu]*m|--message",
    r"git (log|rev-list|shortlog) ": r"-[GS]|--(grep|author)",
    r"gh (issue|pr) (comment|create|edit) ": r"-[bt]|--(body|title)",
    r"(python[\d.]* -m )?pytest ": r"-k",
    r"(jest|vitest) ": r"-t|--testNamePattern",
    r"go test ": r"-run",
}
# By how a command starts, the operands that it does not open as a file.
_TEXT_OPERANDS = {
    r"git (branch|checkout|fetch|merge|pull|push|rebase|switch) ": r"\w[\w-]*(/\w[\w-]*)*",
    r"(python[\d.]* -m )?pytest ": r"tests?(/[\w-]+)+/?",
}
# One command of sed that prints, deletes or substitutes. Others can read or write a file.
_SED_ADDRESS = r"(?:\d+|\$|/(?:\\.|[^/\\\n])*+/)"
_SED_PART = r"(?:\\.|(?!\1)[^\\\n])*+\1"
_SED_SCRIPT = re.compile(rf"(?:{_SED_ADDRESS}(?:,{_SED_ADDRESS})?!?)?(?:[dp]|s([/|#,@:]){_SED_PART * 2}[gpiI\d]*)")
_JQ_FLAG = re.compile(r"-[CMPScejnrs]+|--(raw-output|compact-output|exit-status|slurp|sort-keys)")
_JQ_FILTER = re.compile(r"\.[\w.\[\]?| -]*")


def texts_of(program: str, words: Sequence[str]) -> set[str]:
    """Return the arguments of a command that are text wherever they occur in it."""
    if patterns := search_patterns(program, words):
        return patterns
    if program == "sed":
        positions = _sed_scripts(words)
    elif program in ("jq", "yq"):
        others = [position for position, word in enumerate(words) if not _JQ_FLAG.fullmatch(word)]
        positions = {position for position in others[:1] if _JQ_FILTER.fullmatch(words[position])}
    else:
        positions = _listed_texts(program, words)
    files = {word for position, word in enumerate(words) if position not in positions}
    return set(words) - files


def _sed_scripts(words: Sequence[str]) -> set[int]:
    positions = [position + 1 for position, word in enumerate(words[:-1]) if re.fullmatch("-[Enr]*e", word)]
    return {position for position in positions if _SED_SCRIPT.fullmatch(words[position])}


def _listed_texts(program: str, words: Sequence[str]) -> set[int]:
    command = " ".join([program, *words])
    options = [option for start, option in _TEXT_OPTIONS.items() if re.match(start, command)]
    operands = [operand for start, operand in _TEXT_OPERANDS.items() if re.match(start, command)]
    positions = set()
    previous = ""
    for position, word in enumerate(takewhile(lambda word: word != "--", words)):
        option = word.partition("=")[0] if word.startswith("--") and "=" in word else previous
        is_value = any(re.fullmatch(each, option) for each in options)
        if is_value or any(re.fullmatch(each, word) for each in operands):
            positions.add(position)
        previous = word
    return positions
