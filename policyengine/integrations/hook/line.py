"""Works out which files on this machine a shell line would read and change, from its commands and the file system."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from policyengine.cel.functions.shell import read_line
from policyengine.integrations.hook.paths import (
    Budget,
    expand_braces,
    expand_glob,
    expand_home,
    resolve,
    resolve_parent,
)
from policyengine.integrations.hook.patterns import may_match_text
from policyengine.integrations.hook.pipes import Command, Pipes, is_known_source
from policyengine.integrations.hook.readers import Reader, reader_of, search_patterns
from policyengine.integrations.hook.search import Search, by_globs, by_names
from policyengine.integrations.hook.texts import texts_of

# Programs that show none of a file's text, though some print its name. A wrapper's command is listed separately.
_BLIND = re.compile(
    r"|\[\[?|basename|cd|chmod|chown|dirname|echo|file|ln|md5sum|mkdir|mv|printf|pushd|readlink|realpath|rm|rmdir"
    r"|sha\d*sum|stat|test|touch|unlink|wc|which|xargs"
)
_PRINTS_NAMES = ("echo", "file", "md5sum", "printf", "readlink", "realpath", "sha256sum", "stat", "wc")
# Programs that change the files that they name. The first kind changes a link itself, and not its target.
_CHANGES_ENTRY = ("rm", "rmdir", "mv", "unlink")
_CHANGES_TARGET = ("chmod", "chown", "curl", "mkdir", "patch", "tee", "touch", "truncate", "unzip", "wget")
_CHANGES_LAST = ("cp", "install", "ln", "mv", "rsync")
_CHANGES_FOLDERS = ("chgrp", "chmod", "chown", "mv", "rm")  # with all that they hold
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_FROM_ANOTHER_COMMAND = re.compile(r"\{\}|\$\(")
# After one of these, a command may run although a `cd` before it failed or did not last.
_FOLDER_IN_DOUBT = re.compile(
    r"""
    [(`] | sh\ -\w*c                              # a subshell
    | (?<![&|<>])&(?![&>])                        # the background, which is a subshell too
    | \|\| | \b(if|case)\b                        # a branch
    | \A(?>.*?&&\s*(cd|pushd)\b).*[;\n]           # `a && cd b; c`
    | \bcd\ ++[^\s;&|]++\ *+\|                    # `cd a | b`
    | \b(popd|OLDPWD)\b | \bcd\ ++-(?![\w-])      # a return to an earlier folder
    """,
    re.VERBOSE | re.DOTALL,
)
_MAX_FOLDERS = 16  # more than any line that a person would read


class _Step(NamedTuple):
    """A command, and one folder that it may run in."""

    command: Mapping[str, Any]
    cwd: str
    position: int  # of the command in the line


class Line:
    """A shell line in its working folder. One whose commands cannot be known has none, and is left to the policy."""

    def __init__(self, text: str, cwd: str, budget: Budget) -> None:
        found = read_line(text)
        commands = [] if isinstance(found, str) else found
        self._budget = budget
        self._pipes = Pipes(text, commands)
        self._variables: dict[str, list[str]] = {}
        for command in commands:
            for name, _, value in (assignment.partition("=") for assignment in command["assignments"]):
                self._variables.setdefault(name, []).append(value)
            if command["program"] == "read":  # its variables come from another command
                self._variables |= {name: ["{}"] for name in command["words"][1:]}
        self._steps: list[_Step] = []
        is_in_doubt = _FOLDER_IN_DOUBT.search(text) is not None
        folders = [cwd]
        for position, command in enumerate(commands):
            steps = [_Step(command, folder, position) for folder in folders]
            self._steps += steps
            if command["program"] in ("cd", "pushd"):
                target = "~" if command["words"] == ["cd"] else command["words"][-1]
                targets = [path for step in steps for path in self._paths(target, step)]
                entered = [os.path.normpath(path) for path in targets if os.path.isdir(path)]
                folders = list(dict.fromkeys(entered + folders if is_in_doubt or not entered else entered))
                del folders[_MAX_FOLDERS:]
        finds = (step for step in self._steps if step.command["program"] == "find")
        self._placeholders = tuple({word for step in finds for word in self._reader(step).placeholders})

    def folders(self) -> list[str]:
        """Return the words that name a folder."""
        words = ((word, step) for step in self._steps for word in step.command["words"][1:])
        return sorted({word for word, step in words if any(map(os.path.isdir, self._paths(word, step)))})

    def texts(self) -> list[str]:
        """Return the words that every command takes as text, such as a pattern, and that name no existing file."""
        texts: set[str] = set()
        others: set[str] = set()
        for command, cwd, _ in self._steps:
            words = command["words"][1:]
            found = texts_of(command["program"], words).intersection(words).difference(command["expansions"])
            texts |= found
            exists = os.path.exists if command["program"] == "git" else os.path.isfile  # git can check out a folder
            others |= {word for word in words if word not in found or exists(os.path.join(cwd, word))}
        return sorted(texts - others)

    def opens_unknown_files(self) -> bool:
        """Return whether a command would show files whose names come from a file, or are changed on their way."""
        for step in self._steps:
            if not (self._takes_names(step) and self._reader(step).shows_text):
                continue
            sources = self._sources(step)
            if self._pipes.has_here_document or not all(map(self._passes_known_names, sources)):
                return True
            for command, _, _ in (*sources, step):
                is_renamed = any("{}" in word and word != "{}" for word in command["expansions"])
                if is_renamed or command.get("redirects_in") != []:
                    return True
        return False

    def given_paths(self, changes_arguments: Callable[[Command], bool]) -> Iterator[tuple[str, bool]]:
        """Yield the paths that `find` deletes, and those that some commands get from a glob or from another command.

        Each comes with whether it also stands for everything under it.
        """
        listers: dict[tuple[int, str], _Step] = {}
        for step in self._steps:
            command = step.command
            if command["program"] == "find" and "-delete" in command["words"]:
                listers[step.position, step.cwd] = step
            is_changer = changes_arguments(command)
            words = self._arguments(command) if is_changer else []
            if command["program"] in ("cp", "install", "rsync") and "-t" not in words:
                words = words[-1:]
            written = [word for word in words if word not in self._placeholders]
            yield from ((path, False) for word in written for path in self._paths(word, step))
            is_redirected = "redirects_out" not in command and self._variables
            if is_redirected or (is_changer and self._takes_names(step, words)):
                listers |= {(source.position, source.cwd): source for source in self._sources(step)}
        changes_folders = any(step.command["program"] in _CHANGES_FOLDERS for step in self._steps)
        for step in listers.values():
            with_contents = changes_folders or step.command["program"] == "find"  # it may be listed as its roots
            yield from ((path, with_contents) for path in self._listed(step))

    def searches(self) -> Iterator[Search]:
        """Yield what each command would show. One that takes its files from another opens all that the line lists."""
        readers = [(self._reader(step), step) for step in self._steps]
        consumers = []
        for reader, step in readers:
            yield from self._searches(Reader(step.command.get("redirects_in", []), recursive=False), step)
            if not reader.shows_text:
                continue
            fed = {
                word for word in step.command["expansions"] if word in self._placeholders or self._is_fed(word, step)
            }
            if any(operand.endswith(tuple(fed)) for operand in reader.operands):
                consumers.append(reader)
            yield from self._searches(replace(reader, operands=[*set(reader.operands) - fed]), step)
        if not consumers:
            return
        patterns = [pattern for consumer in consumers for pattern in consumer.patterns or [""]]
        relays = [reader for reader, step in readers if not reader.shows_text and self._takes_names(step)]
        enters_folders = any(reader.recursive for reader in (*consumers, *relays))
        for reader, step in readers:
            if reader.shows_text:
                continue
            listed = replace(reader, recursive=reader.recursive or enters_folders, follows_links=True)
            if not reader.patterns:
                listed.patterns = patterns
                listed.ignores_case = any(consumer.ignores_case for consumer in consumers)
            yield from self._searches(listed, step)

    def changes(self) -> Iterator[tuple[str, str]]:
        """Yield each path that the line would change: as it is written, and with the links that it passes resolved."""
        for step in self._steps:
            program = step.command["program"]
            operands = self._operands(step.command)
            targets = list(step.command.get("redirects_out", []))
            if program in _CHANGES_TARGET or (program == "sed" and "-i" in step.command.get("flags", ["-i"])):
                targets += operands
            elif program in _CHANGES_LAST and operands:
                last = operands[-1]
                if any(map(os.path.isdir, self._paths(last, step))):
                    targets += [os.path.join(last, os.path.basename(source)) for source in operands[:-1]]
                targets += [last] if program == "cp" else []
            for word in targets:
                yield from ((os.path.normpath(path), resolve(path)) for path in self._paths(word, step))
            for word in operands if program in _CHANGES_ENTRY else ():
                yield from ((os.path.normpath(path), resolve_parent(path)) for path in self._paths(word, step))

    def named_paths(self) -> Iterator[tuple[str, list[str]]]:
        """Yield each command's program, and the paths that its operands may stand for."""
        for step in self._steps:
            paths = [path for word in self._operands(step.command) for path in self._paths(word, step)]
            yield step.command["program"], paths

    def _takes_names(self, step: _Step, words: Sequence[str] | None = None) -> bool:
        """Return whether another command supplies any of these words of a command, or any at all."""
        expansions = set(step.command["expansions"]).intersection(step.command["words"] if words is None else words)
        return any(self._is_fed(word, step) or word.startswith(self._placeholders) for word in expansions)

    def _sources(self, step: _Step) -> list[_Step]:
        positions = set(self._pipes.sources(step.position))
        return [source for source in self._budget.counted(self._steps) if source.position in positions]

    def _passes_known_names(self, step: _Step) -> bool:
        if step.command["program"] not in ("grep", "egrep", "fgrep", "rg") and "grep" not in step.command["words"][1:2]:
            return is_known_source(step.command)
        reader = self._reader(step)
        return not reader.shows_text or (reader.keeps_lines and step.command["piped"])

    def _listed(self, step: _Step) -> Iterator[str]:
        """Yield the paths whose names a command prints, less those that a `grep` right after it is sure to drop."""
        reader = self._reader(step)
        if reader.shows_text:
            return
        is_find = step.command["program"] == "find"
        wanted = self._name_patterns(step)
        for search in self._searches(reader, step):
            paths = search.files(self._budget) if reader.recursive and not is_find else search.roots
            for path in self._budget.counted(paths):
                name = path.removeprefix(os.path.join(step.cwd, ""))
                is_wanted = not wanted or os.path.isdir(path) or may_match_text(wanted, name, ignores_case=True)
                if is_wanted and search.may_show(path):
                    yield path

    def _name_patterns(self, lister: _Step) -> Sequence[str]:
        """Return the patterns of a `grep` that filters the relative names from `git ls-files`."""
        words = lister.command["words"]
        if words[:2] != ["git", "ls-files"] or "--full-name" in words:
            return ()
        following = next((step for step in self._steps if step.position == lister.position + 1), None)
        if following is None or not following.command["piped"]:
            return ()
        reader = self._reader(following)
        return reader.patterns if reader.keeps_lines else ()

    def _operands(self, command: Mapping[str, Any]) -> list[str]:
        return [word for word in self._arguments(command) if not word.startswith("-")]

    def _arguments(self, command: Mapping[str, Any]) -> list[str]:
        """Return the words after the program's name, with their braces expanded."""
        words: list[str] = []
        for word in command["words"][1:]:
            words += expand_braces(word, self._budget) if word in command["expansions"] else [word]
        return words

    def _reader(self, step: _Step) -> Reader:
        command = step.command
        words = self._arguments(command)
        if _BLIND.fullmatch(command["program"]):
            return Reader(words if command["program"] in _PRINTS_NAMES else [], shows_text=False, recursive=False)
        reader = reader_of(command["program"], words, step.cwd)
        if not set(reader.patterns).isdisjoint(command["expansions"]):
            reader.patterns = ()
        if expanding := search_patterns(command["program"], words).intersection(command["expansions"]):
            globs = [word for word in expanding if "*" in word]  # every match but the first is taken for a file
            reader.operands = [*reader.operands, *globs]
        return reader

    def _searches(self, reader: Reader, step: _Step) -> Iterator[Search]:
        for word in reader.operands:
            given = [path for path in self._expand(word, step) if os.path.exists(os.path.join(step.cwd, path))]
            if not given:
                continue
            roots = [os.path.join(step.cwd, path) for path in reader.picks(given)]
            if reader.obeys_ignore_files or reader.globs or reader.types:
                selects = by_globs(reader.globs, reader.types, step.cwd, roots, self._budget)
            else:
                selects = by_names(reader.filters)
            is_written = word in step.command["words"] or word in step.command.get("redirects_in", ())
            yield Search(
                named=os.path.normpath(os.path.join(step.cwd, expand_home(word) if is_written else "")),
                roots=roots,
                patterns=reader.patterns,
                ignores_case=reader.ignores_case,
                selects=selects,
                recursive=reader.recursive,
                obeys_ignore_files=reader.obeys_ignore_files,
                follows_links=reader.follows_links,
                obeys_paths_above=all(os.path.isabs(path) or path in (".", "./") for path in given),
            )

    def _paths(self, word: str, step: _Step) -> list[str]:
        """Return the absolute paths that a word may stand for."""
        return [os.path.join(step.cwd, path) for path in self._expand(word, step)]

    def _expand(self, word: str, step: _Step) -> list[str]:
        """Return the words that the shell may pass for a word."""
        paths = []
        is_literal = word in step.command["words"] and word not in step.command["expansions"]
        for value in [word] if is_literal else self._values(word, step):
            is_glob = not is_literal and re.search(r"[*?\[]", value)
            matches = expand_glob(value, step.cwd, self._budget) if is_glob else []
            paths += matches or [value]
        return paths

    def _values(self, word: str, step: _Step) -> Sequence[str]:
        """Return a word with `~` and its first variable replaced, if the line itself sets that, as `for` does."""
        word = expand_home(word)
        variable = _VARIABLE.search(word)
        if variable is None:
            return [word]
        name = variable[1] or variable[2]
        values = [step.cwd] if name == "PWD" else self._variables.get(name, [variable[0]])
        return [
            expand_home(word[: variable.start()] + value + word[variable.end() :])
            for value in self._budget.counted(values)
        ]

    def _is_fed(self, word: str, step: _Step) -> bool:
        return any(map(_FROM_ANOTHER_COMMAND.search, self._values(word, step)))
