"""Checks out a git revision beside the working tree, for `diff --since`."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from policyengine._text import printable
from policyengine.cli import Misuse

_SUBMODULE_MODE = b"160000 "


class Checkout:
    """One revision of the repository that holds `path`. It is all checked out, since a base may be anywhere in it."""

    def __init__(self, revision: str, path: str, folder: Path) -> None:
        given = Path(path).absolute()
        inside = next(parent for parent in (given, *given.parents) if parent.is_dir())
        root = Path(_git(inside, "rev-parse", "--show-toplevel").decode().rstrip("\n")).resolve()
        commit = _git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
        self._root = root
        self._tree = folder.resolve() / "tree"
        # An index of its own, so that the repository's index and working tree are left alone.
        index = {"GIT_INDEX_FILE": str(folder / "index")}
        _git(root, "read-tree", commit, variables=index)
        _git(root, "checkout-index", "--all", "--ignore-skip-worktree-bits", f"--prefix={self._tree}/", variables=index)
        entries = _git(root, "ls-files", "--stage", "-z", variables=index).split(b"\0")
        self._submodules = [
            os.fsdecode(each.partition(b"\t")[2]) for each in entries if each.startswith(_SUBMODULE_MODE)
        ]
        self.path = self._tree / inside.resolve().relative_to(root) / given.relative_to(inside)
        if not self.path.exists():
            raise Misuse(f"{path} does not exist at {revision}, so there is nothing to compare it with")

    def check_holds(self, paths: Iterable[str]) -> None:
        """Refuse files and folders whose content would not be the revision's, and so would hide a change."""
        advice = "check out the revision yourself, and give OLD and NEW"
        for path in (Path(path).resolve() for path in paths):
            if path.is_relative_to(self._root) and not path.is_relative_to(self._tree):
                raise Misuse(f"--since: an absolute path or link leads to {path} in the working tree; make it relative")
            for submodule in self._submodules:
                if (self._tree / submodule).is_relative_to(path):
                    raise Misuse(f"--since: the policy holds the submodule {submodule}; {advice}")


def _git(folder: Path, *words: str, variables: dict[str, str] | None = None) -> bytes:
    try:
        done = subprocess.run(["git", *words], cwd=folder, env={**os.environ, **(variables or {})}, capture_output=True)
    except OSError as error:
        raise Misuse(f"--since needs git: {error}") from None
    if done.returncode:
        cause = printable(done.stderr.decode(errors="replace").strip())
        raise Misuse(f"--since: git failed: {cause}; PATH must be in a repository that has the revision")
    return done.stdout
