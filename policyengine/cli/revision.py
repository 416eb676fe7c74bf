"""Checks out a git revision beside the working tree, for `diff --since`.

The old side must be the revision's alone. So no link in the working tree is followed to find it, and any path that
would lead out of the checkout, or into a submodule, is refused.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from policyengine._text import printable
from policyengine.cli import Misuse

_SUBMODULE_MODE = b"160000 "
_MAX_LINKS = 40  # in one path, as on Linux
# Git sets these for a hook. With them, it would take any folder that it is run in for the repository's root.
_LOCATING_VARIABLES = {"GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE"}
_ADVICE = "check out the old version yourself, and give OLD and NEW"


class Checkout:
    """One revision of the repository that holds `path`. It is all checked out, since a base may be anywhere in it."""

    def __init__(self, revision: str, path: str, folder: Path) -> None:
        inside, rest = _split_at_first_link(_working_folder() / path, revision)
        root = Path(_git(inside, "rev-parse", "--show-toplevel").decode().rstrip("\n"))
        if _git(root, "rev-parse", "--show-superproject-working-tree") and not Path.cwd().is_relative_to(root):
            raise Misuse(f"--since: {path} is in the submodule {root.name}, which has revisions of its own; {_ADVICE}")
        commit = _git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
        self._revision = revision
        self._root = root
        self._top = folder.resolve() / "top"  # it stands for the file system's root, so that `..` can be traced back
        self._tree = self._top / root.relative_to(root.anchor)
        self._tree.mkdir(parents=True)
        # The repository's own index is left alone, and the `.gitattributes` in its working tree are not read.
        apart = {"GIT_INDEX_FILE": str(folder / "index"), "GIT_WORK_TREE": str(self._tree)}
        _git(root, "read-tree", commit, variables=apart)
        _git(root, "checkout-index", "--all", "--ignore-skip-worktree-bits", variables=apart)
        entries = _git(root, "ls-files", "--stage", "-z", variables=apart).split(b"\0")
        self._submodules = {
            self._tree / os.fsdecode(each.partition(b"\t")[2]) for each in entries if each.startswith(_SUBMODULE_MODE)
        }
        self.path = self._find(path, inside / rest)

    def old_version(self, file: str) -> str:
        """Return the revision's copy of a file. One that the repository does not track stands for itself."""
        inside, rest = _split_at_first_link(_working_folder() / file, self._revision)
        if not inside.is_relative_to(self._root):
            return file
        is_own = _repository_of(inside) == self._root  # in a submodule, git would answer for that
        first = inside / rest.parts[0]
        if is_own and not _is_tracked(first, self._revision):
            if first.is_symlink():  # what it leads to may be tracked
                return self.old_version(str(inside.joinpath(first.readlink(), *rest.parts[1:])))
            return file
        return str(self._find(file, inside / rest))

    def _find(self, name: str, place: Path) -> Path:
        copy = self._tree / place.relative_to(self._root)
        self._check_route(copy)
        if not copy.exists():
            raise Misuse(f"{name} does not exist at {self._revision}, so there is nothing to compare it with")
        return copy

    def check_holds(self, path: str) -> None:
        """Refuse a file, or a folder with anything in it, whose content would not be the revision's."""
        self._check_route(Path(path))
        seen = set()
        for folder, subfolders, files in os.walk(path, followlinks=True):
            real = os.path.realpath(folder)
            subfolders[:] = [] if real in seen else [name for name in subfolders if not name.startswith(".")]
            seen.add(real)
            for name in (*subfolders, *files):
                if not name.startswith("."):  # a policy ignores these
                    self._check_route(Path(real, name))

    def without_folder(self, message: str) -> str:
        """Return a message with each path in the checkout written as git does, as in `HEAD:policy/policy.yaml`."""
        return message.replace(f"{self._tree}{os.sep}", f"{self._revision}:")

    def _check_route(self, path: Path) -> None:
        if not path.is_relative_to(self._tree):
            raise self._outside(path)
        for place, rest in _route(self._tree, path.relative_to(self._tree)):
            if not place.is_relative_to(self._tree):
                raise self._outside(place / rest)
            if place in self._submodules:
                raise Misuse(f"--since: the policy reads the submodule {place.relative_to(self._tree)}; {_ADVICE}")

    def _outside(self, path: Path) -> Misuse:
        if path.is_relative_to(self._top):  # a relative path has climbed out
            path = self._root.anchor / path.relative_to(self._top)
        elif path.is_relative_to(self._root):
            return Misuse(f"--since: an absolute path or link leads to {path} in the working tree; make it relative")
        return Misuse(f"--since: the policy reads {os.path.normpath(path)}, which is outside the repository; {_ADVICE}")


def _working_folder() -> Path:
    """Return the current folder by the name that the shell gave it, which may pass through a link."""
    named = Path(os.environ.get("PWD", ""))
    return named if named.is_absolute() and named.exists() and named.samefile(".") else Path.cwd()


def _split_at_first_link(path: Path, revision: str) -> tuple[Path, Path]:
    """Return the last real folder on a path before any link that a repository holds, and the rest of the path."""
    folder, rest = Path(path.anchor), path.relative_to(path.anchor)
    for place, after in _route(folder, rest):
        if place.is_symlink():
            repository = _repository_of(place.parent)
            if repository and (
                repository == _repository_of(Path(os.path.realpath(path))) or _is_tracked(place, revision)
            ):
                return place.parent, place.name / after
        elif not place.is_dir():
            return place.parent, place.name / after
        else:
            folder, rest = place, after
    return folder, rest


def _repository_of(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)


def _is_tracked(place: Path, revision: str) -> bool:
    """Return whether the repository around a file or link holds it, now or at the revision."""
    with suppress(Misuse):
        return bool(_git(place.parent, "rev-parse", "--verify", "--end-of-options", f"{revision}:./{place.name}"))
    return bool(_git(place.parent, "--literal-pathspecs", "ls-files", "--", place.name))


def _route(start: Path, path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each place that the system visits to resolve a path, links included, with what is left of the path."""
    place = start
    pending = list(path.parts)
    links = 0
    while pending:
        name = pending.pop(0)
        place = place.parent if name == ".." else place / name
        yield place, Path(*pending)
        if place.is_symlink():
            links += 1
            if links > _MAX_LINKS:
                raise Misuse(f"--since: the link {place.name} leads back to itself; correct it")
            pending[:0] = place.readlink().parts
            place = place.parent


def _git(folder: Path, *words: str, variables: dict[str, str] | None = None) -> bytes:
    inherited = {name: value for name, value in os.environ.items() if name not in _LOCATING_VARIABLES}
    try:
        done = subprocess.run(["git", *words], cwd=folder, env=inherited | (variables or {}), capture_output=True)
    except OSError as error:
        raise Misuse(f"--since needs git: {error}") from None
    if done.returncode:
        cause = printable(done.stderr.decode(errors="replace").strip())
        raise Misuse(f"--since: git failed: {cause}; PATH must be in a repository that has the revision")
    return done.stdout
