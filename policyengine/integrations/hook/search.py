"""Lists the files that a search would read. Where its options leave that in doubt, it lists more, never fewer."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from policyengine._extras import needs_extra
from policyengine.integrations.hook.paths import Budget, as_text, expand_braces, resolve
from policyengine.integrations.hook.patterns import may_match

with needs_extra("shell"):
    from pathspec import PathSpec


# Given a path, which ends in a slash for a folder: True to read it, False to skip it, None to leave it to ignore files.
Selector = Callable[[str], bool | None]

_IGNORE_FILES = (".rgignore", ".ignore", ".gitignore")  # in ripgrep's order of precedence
_IGNORED_PATH = re.compile(r"(?!!|\*\*/[^/]*/?$).*/.")  # a line that ignores a path, and not a name in any folder
# The extensions of ripgrep's most used types. Any other type is taken to fit every file.
_TYPES = {
    "py": ("py", "pyi"),
    "python": ("py", "pyi"),
    "js": ("js", "jsx", "cjs", "mjs", "vue"),
    "ts": ("ts", "tsx", "cts", "mts"),
    "typescript": ("ts", "tsx", "cts", "mts"),
    "go": ("go",),
    "rust": ("rs",),
    "java": ("java", "jsp", "jspx", "properties"),
}


@dataclass(frozen=True)
class Search:
    """What a call reads by naming one file, folder or glob."""

    named: str  # the absolute path that the policy was shown
    roots: Sequence[str]  # the files and folders that it stands for
    patterns: Sequence[str] = ()  # a file is shown if one of these matches in it, or if there are none
    ignores_case: bool = True
    selects: Selector = lambda _: None
    recursive: bool = True
    obeys_ignore_files: bool = False
    follows_links: bool = False
    # Given a relative folder, ripgrep 13 misses the paths in the ignore files above it. It still obeys their names.
    obeys_paths_above: bool = True

    def files(self, budget: Budget) -> Iterator[str]:
        """Yield the absolute path of each file. A link is yielded under its own name, and then its target's."""
        real_folder = cache(os.path.realpath)
        seen: set[str] = set()
        for root in budget.counted(self.roots):
            if not os.path.isdir(root):
                folder, name = os.path.split(root)
                yield os.path.join(real_folder(folder), name)
                if os.path.islink(root):
                    yield resolve(root)
            elif self.recursive and real_folder(root) not in seen:
                yield from self._walk(os.path.normpath(root), real_folder(root), seen, budget)

    def may_show(self, file: str) -> bool:
        """Return whether the search could show any of a file's text."""
        return not self.patterns or may_match(self.patterns, file, self.ignores_case)

    def _walk(self, root: str, real_root: str, seen: set[str], budget: Budget) -> Iterator[str]:
        seen.add(real_root)
        above = _Ignores.above(real_root, self.obeys_paths_above) if self.obeys_ignore_files else None
        pending = [(root, real_root, above)]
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
    def above(cls, root: str, with_paths: bool) -> _Ignores:
        """Read those of a folder's parents. A search that is pointed at an ignored folder reads it all the same."""
        ignores = cls()
        for parent in reversed(Path(root).parents):
            names = [name for name in (".git", *_IGNORE_FILES) if os.path.exists(parent / name)]
            ignores = ignores.inside(str(parent), names, with_paths)
        return ignores._replace(files=()) if ignores.exclude(f"{root}/") else ignores

    def inside(self, folder: str, names: Sequence[str], with_paths: bool = True) -> _Ignores:
        """Add those of a folder, given the names in it."""
        is_repository = ".git" in names
        in_repository = self.in_repository or is_repository
        files = [] if is_repository else list(self.files)
        for precedence, name in enumerate(_IGNORE_FILES):
            path = Path(folder, name)
            if name in names and os.path.isfile(path) and (in_repository or name != ".gitignore"):
                with suppress(OSError, ValueError):
                    lines = path.read_text("utf-8").splitlines()
                    spec = _spec([line for line in lines if with_paths or not _IGNORED_PATH.match(line)])
                    files.insert(0, _IgnoreFile(precedence, os.path.join(folder, ""), spec))
        return _Ignores(sorted(files, key=lambda file: file.precedence), in_repository)

    def exclude(self, path: str) -> bool:
        """Return whether the nearest file that mentions a path ignores it."""
        for file in self.files:
            is_ignored = _verdict(file.spec, path.removeprefix(file.prefix))
            if is_ignored is not None:
                return is_ignored
        return False


def by_globs(globs: Sequence[str], types: Sequence[str], cwd: str, roots: Sequence[str], budget: Budget) -> Selector:
    """Select as `rg --glob` does: the last match wins, even over ignore files and `--type`, and `!` excludes."""
    lines = [line for glob in globs if glob for line in expand_braces(glob, budget)]
    try:
        spec = _spec(lines)
    except ValueError:
        return lambda _: True
    has_inclusions = any(not line.startswith("!") for line in lines)
    is_typed = bool(types) and _TYPES.keys() >= set(types)
    endings = tuple(f".{extension}" for name in types for extension in _TYPES[name]) if is_typed else ("",)

    def selects(path: str) -> bool | None:
        is_selected = _verdict(spec, path.removeprefix(os.path.join(cwd, "")))
        if is_selected is not None or path.endswith("/"):
            return is_selected
        return False if has_inclusions or not path.endswith(endings) else None

    if any(selects(f"{os.path.normpath(root)}/") is False for root in roots):  # it is searched, since it is named
        return lambda _: True
    return selects


def by_names(filters: Sequence[tuple[str, str]]) -> Selector:
    """Select as grep's `--include`, `--exclude` and `--exclude-dir` do, given each in order with its glob."""
    folders = [glob.rstrip("/") for option, glob in filters if option == "--exclude-dir"]
    files = [(option == "--include", glob) for option, glob in filters if option != "--exclude-dir"]
    if any(re.search(r"\[\^|\[:|\\", glob) for _, glob in filters):  # Python reads these differently
        return lambda _: True

    def selects(path: str) -> bool:
        name = os.path.basename(path.rstrip("/"))
        if path.endswith("/"):
            return not any(fnmatchcase(name, glob) for glob in folders)
        for is_included, glob in reversed(files):
            if fnmatchcase(name, glob):
                return is_included
        return not files or not files[0][0]

    return selects


def _spec(lines: Sequence[str]) -> PathSpec[Any]:
    """Compile patterns. As written, `logs/*` would match the folder `logs/` itself, and hide a `!logs/kept`."""
    return PathSpec.from_lines("gitignore", [re.sub(r"/\*\*?\s*$", "/?*", as_text(line)) for line in lines])


def _verdict(spec: PathSpec[Any], path: str) -> bool | None:
    """Return whether the last pattern that matches a path is one without `!`, or None if none does."""
    return spec.check_file(as_text(path)).include
