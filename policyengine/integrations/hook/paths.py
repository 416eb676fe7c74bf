"""Resolves the paths that a call names, as the shell and the file system would."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

from policyengine_hook import HookError

T = TypeVar("T")

# Folder entries that the hook looks at for one call. A large repository has fewer, without its ignored folders.
MAX_ENTRIES = 100_000

_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})(?=/|$)")
_STREAM = re.compile(r"/dev/(std(in|out|err)|fd/\d+)")  # resolved here, these would lead to the engine's own
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")


class TooManyFilesError(HookError):
    """A call covers more than `MAX_ENTRIES` files and folders."""


class Budget:
    """The folder entries that one call has left."""

    def __init__(self) -> None:
        self._left = MAX_ENTRIES

    def counted(self, entries: Iterable[T]) -> Iterator[T]:
        """Yield entries, and raise `TooManyFilesError` once there have been too many."""
        for entry in entries:
            self._left -= 1
            if self._left < 0:
                raise TooManyFilesError(f"It covers over {MAX_ENTRIES:,} files, which is too many to check.")
            yield entry


def resolve(path: str, cwd: str = "/") -> str:
    """Return a path as an absolute one, with its symbolic links resolved."""
    if "\0" in path:
        raise HookError("A path cannot hold a NUL character.")
    path = os.path.join(cwd, path)
    return path if _STREAM.fullmatch(path) else os.path.realpath(path)


def resolve_parent(path: str) -> str:
    """Return a path with its folders resolved, but not its last name. For a link, that is the link itself."""
    folder, name = os.path.split(path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def as_text(path: str) -> str:
    """Return a path that can be encoded, with `?` for each byte of its name that is not UTF-8."""
    return path.encode(errors="replace").decode()


def expand_home(word: str) -> str:
    """Replace a leading `~` or `$HOME`."""
    return _HOME.sub(lambda _: os.path.expanduser("~"), word)


def expand_braces(word: str, budget: Budget) -> list[str]:
    """Return the words that `a.{js,ts}` stands for."""
    expanded = []
    pending = [word]
    for each in budget.counted(pending):  # the list grows as the loop runs
        if braces := _BRACES.search(each):
            pending += [each[: braces.start()] + part + each[braces.end() :] for part in braces[1].split(",")]
        else:
            expanded.append(each)
    return expanded


def expand_glob(pattern: str, cwd: str, budget: Budget) -> list[str]:
    """Return the words that a glob expands to. It goes a segment at a time, so that all its work is counted."""
    paths = ["/" if pattern.startswith("/") else ""]
    for segment in pattern.split("/"):
        paths = [
            os.path.join(folder, name)
            for folder in paths
            for name in budget.counted(
                glob.iglob(segment, root_dir=os.path.join(cwd, folder), recursive=True) if segment else [""]
            )
        ]
    return paths
