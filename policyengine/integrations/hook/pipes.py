"""Follows the names of files from the commands that print them to the command that takes them as arguments."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from policyengine.integrations.hook.listings import FIND_ACTIONS

Command = Mapping[str, Any]

_SUBSTITUTION = re.compile(r"[$<]\((?:[^()]|\([^()]*+\))*+|`[^`]*+`")
# Several commands may then write to one pipe.
_GROUP_BEFORE_PIPE = re.compile(r"([)}]|\b(done|fi|esac))\s*+(\d?>\S++\s*+)?\|(?!\|)|\beval\b|sh -\w*c")

# These match a command's words, each followed by a space.
_PRINTS_NOTHING = re.compile(
    r"(\[\[?|cd|command|env|nice|pushd|read|test|time|timeout|true) .*| ?"
    r"|xargs (-[0rt]+ |-[ILPn] ?\S+ |-d ?\\n |--(null|no-run-if-empty|max-(args|procs)[= ]\d+) )*"
)
_PRINTS_NAMES = re.compile(
    r"(fd|ls|readlink|realpath) .*|find (?!.*-printf ).*|echo [^\\]*|printf %s\\[n0] .*"
    r"|git (-C \S+ |--no-pager )*(ls-files|diff (.* )?--name-only) .*"
)
_KEEPS_LINES = re.compile(r"(cat|sort|tac|uniq) (-[Vdfhnruz]+ )*|(head|tail) (-n ?\+?\d+ |-\d+ )?|tr \\n \\0+ |tee .*")


class Pipes:
    """How the commands of one line are connected. Where that is in doubt, more of them are, never fewer."""

    def __init__(self, text: str, commands: Sequence[Command]) -> None:
        self._commands = commands
        self.has_here_document = "<<" in text
        self._has_group = _GROUP_BEFORE_PIPE.search(text) is not None
        self._substituted = set(re.findall(r"[\w.+-]+", " ".join(_SUBSTITUTION.findall(text))))

    def sources(self, position: int) -> list[int]:
        """Return the positions of the commands whose output may become arguments of the command at a position."""
        commands = self._commands
        if self._has_group:
            return list(range(position))
        start = position
        while start > 0 and commands[start]["piped"]:
            start -= 1
        substituted = [each for each in range(start) if commands[each]["program"] in self._substituted]
        is_run_on_names = any("{}" in word or "/*" in word for word in commands[start]["expansions"])
        runners = [each for each in range(start) if is_run_on_names and _runs_commands(commands[each])]
        return [*substituted, *runners[-1:], *range(start, position)]


def is_known_source(command: Command) -> bool:
    """Return whether a command prints only names that the hook can list, or lines of its input unchanged."""
    text = "".join(f"{word} " for word in [command["program"], *command["words"][1:]])
    return any(kind.fullmatch(text) for kind in (_PRINTS_NOTHING, _PRINTS_NAMES, _KEEPS_LINES))


def _runs_commands(command: Command) -> bool:
    is_find = command["program"] == "find" and not set(FIND_ACTIONS).isdisjoint(command["words"])
    return is_find or command["program"] == "xargs"
