"""Self-protection: finds calls that visibly change the policy, its records or the settings that run the hook.

This stops an agent that tries the obvious way round a denial. It cannot see what a script or a build does.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any

import policyengine
import policyengine_hook
from policyengine.cel.functions.shell import read_line
from policyengine.integrations.hook.clients import CLIENTS
from policyengine.integrations.hook.events import Event
from policyengine.integrations.hook.line import Line
from policyengine.integrations.hook.listings import FIND_ACTIONS
from policyengine.integrations.hook.paths import Budget, TooManyFilesError, expand_home, resolve, resolve_parent
from policyengine.integrations.hook.tools import Call, patched_paths

# Programs that change no file that they are given. The wrappers among them have their commands listed separately.
_HARMLESS = re.compile(
    r"cat|cd|cmp|cut|diff|du|echo|e?grep|file|head|jq|less|ls|printf|pushd|pwd|readlink|realpath|rg|sha\d+sum|stat"
    r"|tail|test|\[|wc|which|command|env|nice|nohup|sudo|time|timeout"
)
# These only read the files that a glob or another command gives them.
_READS_GIVEN = re.compile(r"basename|cksum|cloc|dirname|find|md5sum|nl|od|shasum|strings|tac|tokei|xargs|\[\[|")
_HARMLESS_GIT = ("add", "blame", "commit", "diff", "grep", "log", "ls-files", "show", "status")
_FIND_CHANGES = {*FIND_ACTIONS, "-delete", "-fprint", "-fprintf", "-fls"}
# Programs that act on everything in a folder, and those whose last operand is where the others go.
_RECURSIVE = ("rm", "mv", "chmod", "chown", "chgrp")
_COPYING = ("cp", "mv", "install", "rsync")
_INTERPRETER = re.compile(r"(python|node|perl|ruby|php|[gm]?awk|sqlite)[\d.]*")
_CHANGES_ENGINE = re.compile(
    r"(^|[ /])(policyengine[-_]hook (claude-code|codex|gemini)|policyengine "
    r"(approvals (?!list|show|-h|--help)|keys (?!list|-h|--help)|(hook|block|unblock|erase|serve|api)( |$)))"
)
_WORD = re.compile(r"""[^\s;&|<>()`'"=,]+""")
_BARE_CD = re.compile(r"\bcd(?= *+[;&|\n])")
# How an MCP tool that changes files is usually named, and its arguments that name them.
_WRITING_TOOL = re.compile(r"(?i)write|edit|move|delete|remove|create|rename|patch|replace|append")
_PATH_ARGUMENT = re.compile(r"(?i)path|file|dir|source|destination|target")
# Sized for any line that a person would read. They keep the work linear in the line's length.
_MAX_FOLDERS = 16
_MAX_MATCHES = 1000
_MAX_PATH = 4096


def protected_paths(own: Iterable[str], event: Event, workspace: str | None) -> list[str]:
    """Return the deployment's own paths, the hook's code and state, and every client's settings."""
    paths = [*own, os.getcwd(), *policyengine.__path__, *policyengine_hook.__path__]
    for client in CLIENTS.values():
        projects = [os.path.join(project, client.folder) for project in {event.cwd, workspace or event.cwd}]
        folders = [client.user_folder(event.variables), *projects]
        paths += [os.path.join(folder, file) for folder in folders for file in client.files]
        paths += client.managed
    return paths


class Protection:
    """Judges calls against the paths that an agent must not change."""

    def __init__(self, paths: Iterable[str]) -> None:
        # A file that is a symbolic link is lost with the folder that holds the link, as well as with its target.
        places = (place for path in paths for place in (os.path.realpath(path), resolve_parent(path)))
        self._paths = {_as_prefix(place): place for place in places}

    def objection(self, call: Call, cwd: str) -> str | None:
        """Return why a call is refused, or None."""
        if call.tool == "shell":
            return self._judge_line(call.args["command"], call.args["cwd"])
        if call.tool == "write":
            return self._judge_paths(call.args["paths"], [cwd])
        if call.server and _WRITING_TOOL.search(call.local_name):
            named = [value for name, value in call.args.items() if _PATH_ARGUMENT.search(name)]
            return self._judge_paths([value for value in named if isinstance(value, str)], [cwd])
        return None

    def _judge_line(self, line: str, cwd: str) -> str | None:
        words = _WORD.findall(line)
        folders = _folders(line, cwd)
        found = read_line(line)
        if isinstance(found, str):  # it cannot be parsed, so any word may be a program, or a file that is written
            found = [{"program": ""}]
        written = patched_paths(line) + [path for command in found for path in command.get("redirects_out", ())]
        removed: list[str] = []
        risky = [command for command in found if not _is_harmless(command)]
        known = [command for command in risky if "operands" in command]
        unknown = [command for command in risky if "operands" not in command]
        spelled = [" ".join([command["program"], *command["operands"]]) for command in known]
        # Where a word expands at run time, the words as they are written stand in for it.
        if unknown:
            spelled.append(" ".join(words))
            known += _file_commands_as_written(line)
        if unknown or any("redirects_out" not in command for command in found):
            written += words
        for command in known:
            written += _written(command["program"], command["operands"], command.get("flags", ()))
            removed += _removed(command["program"], command["operands"])
        with suppress(TooManyFilesError):  # `reach` refuses such a line
            expanded = Line(line, cwd, Budget())  # through globs, braces and the line's own variables
            written += [target for _, target in expanded.changes()]
            removed += [path for program, paths in expanded.named_paths() for path in _removed(program, paths)]
        if any(map(_CHANGES_ENGINE.search, spelled)):
            return "Only a person may answer approvals, or change the engine's records or hooks."
        objection = self._judge_paths(written, folders) or self._judge_paths(removed, folders, with_contents=True)
        return objection or self._judge_given(line, cwd)

    def _judge_given(self, line: str, cwd: str) -> str | None:
        """Judge the paths that a command gets from a glob or from another command, such as `find`."""
        try:
            given = list(Line(line, cwd, Budget()).given_paths(_changes_given))
        except TooManyFilesError as error:
            return str(error)
        objections = (self._judge_path(resolve(path), with_contents) for path, with_contents in given)
        return next(filter(None, objections), None)

    def _judge_paths(self, paths: Iterable[str], folders: Sequence[str], with_contents: bool = False) -> str | None:
        for path in _candidates(paths, folders, expand_globs=with_contents):
            if objection := self._judge_path(path, with_contents):
                return objection
        return None

    def _judge_path(self, path: str, with_contents: bool) -> str | None:
        prefix = _as_prefix(path)
        for protected_prefix, protected in self._paths.items():
            holds_it = with_contents and protected_prefix.startswith(prefix) and os.path.exists(protected)
            if holds_it or prefix.startswith(protected_prefix):
                return f"This call could change {protected}, which governs this agent."
        return None


def _file_commands_as_written(line: str) -> Iterator[dict[str, Any]]:
    """Guess at the commands that remove or copy files, from the line's text alone."""
    for part in re.split(r"[;&|\n]", line):
        words = _WORD.findall(part)
        for program in {*_RECURSIVE, *_COPYING}.intersection(words):
            yield {"program": program, "operands": words[words.index(program) + 1 :]}


def _is_harmless(command: Mapping[str, Any]) -> bool:
    program = command["program"]
    operands = command.get("operands")
    flags = command.get("flags")
    if _HARMLESS.fullmatch(program):
        return True
    if operands is None or flags is None:
        return False
    match program:
        case "git":
            return bool(operands) and operands[0] in _HARMLESS_GIT
        case "sed":
            return "-i" not in flags and "--in-place" not in flags
        case "find":
            return _FIND_CHANGES.isdisjoint(flags)
        case "policyengine":
            writes_files = "init" in operands or "catalog" in operands
            return not (writes_files or _CHANGES_ENGINE.search(" ".join([program, *operands])))
    return False


def _changes_given(command: Mapping[str, Any]) -> bool:
    """Return whether a command has arguments that expand, and may change the files that they name."""
    program = command["program"]
    words = command["words"][1:]
    if not command["expansions"] or _HARMLESS.fullmatch(program) or _READS_GIVEN.fullmatch(program):
        return False
    if program == "git":
        return not words or words[0] not in _HARMLESS_GIT
    if program in ("sed", "awk", "gawk"):
        return any(re.match(r"-[a-zA-Z]*i|--in", word) for word in words)
    return True


def _written(program: str, operands: Sequence[str], flags: Sequence[str]) -> list[str]:
    """Return the operands that may name a file that the command changes."""
    if _INTERPRETER.fullmatch(program):
        return [*operands, *(word for operand in operands for word in _WORD.findall(operand))]
    if program in _COPYING and operands and {"-t", "--target-directory"}.isdisjoint(flags):
        *sources, target = operands
        copies = [os.path.join(target, os.path.basename(source)) for source in sources]
        return [target, *copies, *(sources if program == "mv" else ())]
    return [*operands, *(operand.partition("=")[2] for operand in operands)]


def _removed(program: str, operands: Sequence[str]) -> Sequence[str]:
    """Return the operands whose contents the command changes too."""
    if program == "mv":
        return operands[:-1]
    return operands if program in _RECURSIVE else ()


def _folders(line: str, cwd: str) -> list[str]:
    """Return the folders that a line's relative paths may start from."""
    folders = [cwd]
    for word, following in pairwise(_WORD.findall(_BARE_CD.sub("cd ~", line))):
        if word in ("cd", "pushd", "-C") and len(folders) < _MAX_FOLDERS:
            folders += _candidates([following], [cwd, folders[-1]])
    return list(dict.fromkeys(folders))


def _candidates(paths: Iterable[str], folders: Sequence[str], expand_globs: bool = False) -> Iterator[str]:
    for path in set(paths):
        if not path or len(path) > _MAX_PATH or "\0" in path:
            continue
        path = expand_home(path)
        for folder in set(folders):
            matches = islice(glob.iglob(path, root_dir=folder), _MAX_MATCHES) if expand_globs else ()
            yield from (resolve(each, folder) for each in (path, *matches))


def _as_prefix(path: str) -> str:
    """Return what a path and everything under it start with. Case is ignored, as on macOS."""
    return f"{path.rstrip('/')}/".lower()
