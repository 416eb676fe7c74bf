"""Asks `find` and `git` which files a command would list. They run with no option that changes or runs anything."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Sequence

from policyengine_hook import HookError

FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
EXPANDS = re.compile(r"^~|\$[\w{(]|\{\}")  # in a word whose value is not what is written

_TIMEOUT = 10  # seconds, well within the hook's own
_FIND_OPERATOR = re.compile(r"[(),!]|-(not|a|and|o|or|prune|empty|depth|xdev|mount|readable|writable|executable)")
_FIND_TEST = re.compile(
    r"-(i?(name|path|wholename|regex)|regextype|type|(min|max)depth|size|perm|newer|[mc](time|min))"
)


def found_files(options: Sequence[str], expression: Sequence[str], cwd: str, roots: Sequence[str]) -> list[str]:
    """List what `find` would print or act on. If that cannot be known, list the roots, which hold all of it."""
    printing = _only_printing(expression)
    if printing is None:
        return list(roots)
    roots = [root if re.match(r"[\w./]", root) else f"./{root}" for root in roots]  # so that none reads as an action
    program = shutil.which("find", path=os.defpath) or "find"
    names, has_failed = _run([program, *options, *roots, *printing], cwd)
    return roots if has_failed and not names else names


def git_files(options: Sequence[str], pathspecs: Sequence[str], cwd: str, folders: Sequence[str]) -> list[str]:
    """List what `git ls-files` would in each folder. A repository's `core.fsmonitor` would run a program."""
    files = []
    for folder in (os.path.join(cwd, each) for each in folders):
        command = ["git", "-C", folder, "-c", "core.fsmonitor=false", "ls-files", "-z", *options, "--", *pathspecs]
        names, _ = _run(command)
        files += [os.path.join(folder, name) for name in names]
    return files


def _only_printing(expression: Sequence[str]) -> list[str] | None:
    """Return an expression of `find` with `-print0` for each action. None if any part of it is not known here."""
    if any(map(EXPANDS.search, expression)) or {"-delete", "-prune"} <= set(expression):  # one cancels the other
        return None
    printing: list[str] = []
    has_action = runs_command = False
    words = iter(expression)
    for word in words:
        if word in (*FIND_ACTIONS, "-delete", "-print", "-print0"):  # `commands` has taken out what follows `-exec`
            printing.append("-print0")
            has_action = True
            runs_command |= word in FIND_ACTIONS
        elif _FIND_TEST.fullmatch(word):
            printing += [word, next(words, "")]
        elif _FIND_OPERATOR.fullmatch(word) and not (word == "-prune" and runs_command):
            printing.append(word)
        else:
            return None
    if has_action:
        return printing
    return ["(", *printing, ")", "-print0"] if printing else None


def _run(command: Sequence[str], cwd: str | None = None) -> tuple[list[str], bool]:
    """Return the names that a command prints, and whether it failed."""
    try:
        done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT)
    except (OSError, subprocess.TimeoutExpired):
        cause = f"`{os.path.basename(command[0])}` could not list the files that this call covers."
        raise HookError(f"{cause} Name a smaller folder, or use grep or rg.") from None
    return os.fsdecode(done.stdout).split("\0")[:-1], done.returncode != 0
