"""Random edits to a shell line."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from random import Random

_SEPARATORS = (";", ";", "&&", "&&", "|")
_SEPARATOR = re.compile(r"( (?:;|&&|\|) )")
_PROGRAM = re.compile(r"[\w./:\[]")
_EXPANSIONS = ("$x", "$x", '"$x"', "$(x)", "<(x)", "x*")
_PLAIN_WORDS = ("x", "x", "x", "x/x", "./x", ".", "..", "*", "-x", "x=x")
_WRAPPERS = ("xargs COMMAND", "find . -exec COMMAND {} +", "x=x COMMAND", "x=x ; COMMAND", "./COMMAND", "COMMAND ]]")

# The choices, each with its weight.
_LINE_EDITS = {"edit words": 71, "add command": 12, "add other line": 8, "drop command": 5, "wrap": 4}
_WORD_EDITS = {
    "append": 10,
    "program": 5,
    "insert": 3,
    "replace": 3,
    "redirect": 3,
    "extend": 3,
    "start again": 2,
    "assign": 2,
    "blend": 1,
    "splice": 1,
    "drop": 1,
}
_WORD_KINDS = {"fragment": 58, "path": 22, "expansion": 10, "plain": 10}
_QUOTED_SHARE = 0.15


class LineEditor:
    """Edits lines with the rules' fragments, paths, and some shell syntax."""

    def __init__(self, random: Random, fragment: Callable[[], str], path: Callable[[], str]) -> None:
        self._random = random
        self._fragment = fragment
        self._path = path

    def edited(self, line: str, other: str) -> str:
        """Return a line with one edit, which may bring in a part of `other`."""
        random = self._random
        parts = _SEPARATOR.split(line)  # commands, with the separators between them
        at = random.randrange(0, len(parts), 2)
        match self._choose(_LINE_EDITS):
            case "add command":
                parts[at] = self._beside(parts[at], " ".join(self._new_command()))
            case "add other line":
                parts[at] = self._beside(parts[at], other)
            case "drop command" if len(parts) > 1:
                del parts[max(at - 1, 0) : max(at + 1, 2)]
            case "wrap":
                parts[at] = random.choice(_WRAPPERS).replace("COMMAND", parts[at])
            case _:
                parts[at] = " ".join(self._edited_words(parts[at].split(" "), other.split(" "))) or "x"
        return "".join(parts)

    def _edited_words(self, words: list[str], others: list[str]) -> list[str]:
        random = self._random
        at = random.randrange(len(words))
        match self._choose(_WORD_EDITS):
            case "append":
                words.append(self._word())
            case "program":
                words[0] = self._program()
            case "insert":
                words.insert(at + 1, self._word())
            case "replace":
                words[at] = self._word()
            case "redirect":
                words += [random.choice("><"), self._operand()]
            case "extend":
                words[at] = random.choice(("", "", "/")).join(random.sample([words[at], self._word()], 2))
            case "start again":
                words = self._new_command()
            case "assign":
                words[at] = f"{words[at].rstrip('=')}={self._operand()}"
            case "blend":
                first, second = random.sample([words[at], self._word()], 2)
                words[at] = first[: random.randint(0, len(first))] + second[random.randint(0, len(second)) :]
            case "splice":
                words[at + 1 :] = others[random.randrange(len(others)) :]
            case "drop":
                del words[at]
        return words

    def _beside(self, command: str, added: str) -> str:
        return f" {self._random.choice(_SEPARATORS)} ".join(self._random.sample([command, added], 2))

    def _new_command(self) -> list[str]:
        return [self._program(), self._word()][: self._random.randint(1, 2)]

    def _program(self) -> str:
        """Return a fragment that can start a command, if one soon turns up."""
        starts = (self._fragment().strip(" ") for _ in range(5))
        return next(filter(_PROGRAM.match, starts), "x")

    def _operand(self) -> str:
        return self._random.choice([self._path, self._word])()

    def _word(self) -> str:
        kind = self._choose(_WORD_KINDS)
        if kind in ("expansion", "plain"):
            return self._random.choice(_EXPANSIONS if kind == "expansion" else _PLAIN_WORDS)
        text = self._path() if kind == "path" else self._fragment().strip(" ")
        return " ".join(map(shlex.quote, text.split(" "))) if self._random.random() < _QUOTED_SHARE else text

    def _choose(self, weights: dict[str, int]) -> str:
        return self._random.choices(list(weights), list(weights.values()))[0]
