"""Lists the files that a search would read. Where its options leave that in doubt, it lists more, never fewer."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from policyengine._extras import needs_extra
from policyengine.integrations.hook.paths import Budget, expand_braces, resolve, resolve_parent

with needs_extra("shell"):
    from pathspec import PathSpec


# Given a path, which ends in a slash for a folder: True to read it, False to skip it, None to leave it to ignore files.
Selector = Callable[[str], bool | None]

_IGNORE_FILES = (".rgignore", ".ignore", ".gitignore")  # in ripgrep's order of precedence
# Bytes. A larger file is assumed to hold whatever is searched for.
_MAX_READ = 1 << 20
# Anchors, classes and punctuation, then the first plain word, then any quantifier on that word's last letter.
_FIRST_WORD = re.compile(r"(?:\\[bBdDsSwW]|\\[^\w({]|[^\w\\(\[{])*+(\w++)(\\?[?*+{])?", re.ASCII)
_OPTIONAL_GROUP = re.compile(r"\)\\?[?*+{]|\(\?")


@dataclass(frozen=True)
class Search:
    """What a call reads by naming one file, folder or glob."""

    named: str  # the absolute path that the policy was shown
    roots: Sequence[str]  # the files and folders that it stands for
    patterns: Sequence[str] = ()  # a file is shown if one of these matches in it, or if there are none
    selects: Selector = lambda _: None
    recursive: bool = True
    obeys_ignore_files: bool = False
    follows_links: bool = False

    def files(self, budget: Budget) -> Iterator[str]:
        """Yield the absolute path of each file. A link is yielded under its own name, and then its target's."""
        for root in self.roots:
            if not os.path.isdir(root):
                yield from dict.fromkeys([resolve_parent(root), resolve(root)])
            elif self.recursive:
                yield from self._walk(os.path.normpath(root), os.path.realpath(root), budget)

    def may_show(self, file: str) -> bool:
        """Return whether the search could show any of a file's text."""
        words = [word for pattern in self.patterns for word in _required_words(pattern)]
        if not words or "" in words or not os.path.isfile(file):
            return True
        try:
            with open(file, "rb") as stream:
                data = stream.read(_MAX_READ)
        except OSError:
            return True
        text = data.replace(b"\0", b"").lower()  # without NUL bytes, a word in UTF-16 is found too
        return len(data) == _MAX_READ or any(word.lower().encode() in text for word in words)

    def _walk(self, root: str, real_root: str, budget: Budget) -> Iterator[str]:
        seen = {real_root}
        pending = [(root, real_root, _Ignores.above(real_root) if self.obeys_ignore_files else None)]
        while pending:
            folder, real_folder, ignores = pending.pop()
            entries = []
            with suppress(OSError), os.scandir(real_folder) as listing:
                entries = list(budget.counted(listing))
            if ignores:
                ignores = ignores.inside(real_folder, [entry.name for entry in entries])
            for entry in entries:
                is_link = entry.is_symlink()
                is_folder = os.path.isdir(entry) if is_link else entry.is_dir()
                ending = "/" if is_folder else ""
                path = os.path.join(folder, entry.name)
                is_selected = self.selects(path + ending)
                if is_selected is None:
                    is_selected = not (ignores and ignores.exclude(entry.path + ending))
                if not is_selected or (is_link and not self.follows_links):
                    continue
                target = os.path.realpath(entry) if is_link else entry.path
                if not is_folder:
                    yield from dict.fromkeys([entry.path, target])
                elif target not in seen:
                    seen.add(target)
                    pending.append((path, target, ignores))


class _IgnoreFile(NamedTuple):
    precedence: int
    prefix: str  # its folder, with a closing slash
    spec: PathSpec[Any]


class _Ignores(NamedTuple):
    """The ignore files that hold in one folder. Outside a git repository, `.gitignore` does not count."""

    files: Sequence[_IgnoreFile] = ()
    in_repository: bool = False

    @classmethod
    def above(cls, root: str) -> _Ignores:
        """Read those of a folder's parents. A search that is pointed at an ignored folder reads it all the same."""
        ignores = cls()
        for parent in reversed(Path(root).parents):
            names = [name for name in (".git", *_IGNORE_FILES) if os.path.exists(parent / name)]
            ignores = ignores.inside(str(parent), names)
        return ignores._replace(files=()) if ignores.exclude(f"{root}/") else ignores

    def inside(self, folder: str, names: Sequence[str]) -> _Ignores:
        """Add those of a folder, given the names in it."""
        is_repository = ".git" in names
        in_repository = self.in_repository or is_repository
        files = [] if is_repository else list(self.files)
        for precedence, name in enumerate(_IGNORE_FILES):
            path = Path(folder, name)
            if name in names and os.path.isfile(path) and (in_repository or name != ".gitignore"):
                with suppress(OSError, ValueError):
                    spec = _spec(path.read_text("utf-8").splitlines())
                    files.insert(0, _IgnoreFile(precedence, os.path.join(folder, ""), spec))
        return _Ignores(sorted(files, key=lambda file: file.precedence), in_repository)

    def exclude(self, path: str) -> bool:
        """Return whether the nearest file that mentions a path ignores it."""
        for file in self.files:
            is_ignored = file.spec.check_file(path.removeprefix(file.prefix)).include
            if is_ignored is not None:
                return is_ignored
        return False


def by_globs(globs: Sequence[str], cwd: str, roots: Sequence[str], budget: Budget) -> Selector:
    """Select as `rg --glob` does: the last match wins, even over ignore files, and `!` excludes."""
    lines = [line for glob in globs if glob for line in expand_braces(glob, budget)]
    try:
        spec = _spec(lines)
    except ValueError:
        return lambda _: True
    has_inclusions = any(not line.startswith("!") for line in lines)

    def selects(path: str) -> bool | None:
        is_selected = spec.check_file(path.removeprefix(os.path.join(cwd, ""))).include
        return False if is_selected is None and has_inclusions and not path.endswith("/") else is_selected

    if any(selects(f"{os.path.normpath(root)}/") is False for root in roots):  # it is searched, since it is named
        return lambda _: True
    return selects


def by_names(included: Sequence[str], excluded: Sequence[str], excluded_folders: Sequence[str] = ()) -> Selector:
    """Select by globs on the last name of a path, as `grep` and `find` do. With no `included`, all files are."""

    def selects(path: str) -> bool:
        name = os.path.basename(path.rstrip("/"))
        if path.endswith("/"):
            return not any(fnmatchcase(name, glob.rstrip("/")) for glob in excluded_folders)
        if any(fnmatchcase(name, glob) for glob in excluded):
            return False
        return not included or any(_may_match(name, glob) for glob in included)

    return selects


def _may_match(name: str, glob: str) -> bool:
    """Match in either case. Python reads brackets and backslashes differently, so a glob with those fits any name."""
    return "[" in glob or "\\" in glob or fnmatchcase(name.lower(), glob.lower())


def _spec(lines: Sequence[str]) -> PathSpec[Any]:
    """Compile patterns. As written, `logs/*` would match the folder `logs/` itself, and hide a `!logs/kept`."""
    return PathSpec.from_lines("gitignore", [re.sub(r"/\*\*?\s*$", "/?*", line) for line in lines])


def _required_words(pattern: str) -> list[str]:
    """Return words of which every match holds at least one, in any dialect of regular expressions. One may be empty."""
    if not _OPTIONAL_GROUP.search(pattern):
        pattern = re.sub(r"(?:^|(?<=[\^|]))\\?\(", "", pattern)
    firsts = (_FIRST_WORD.match(alternative) for alternative in re.split(r"[|\n]", pattern))
    return ["" if first is None else first[1][:-1] if first[2] else first[1] for first in firsts]
