"""`pathWithin`: whether a path lies in a folder, judged from the text alone. Where that cannot tell, it is an error."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from posixpath import normpath

from policyengine.cel.cost import Cost
from policyengine.cel.errors import CelError, Diagnostic
from policyengine.cel.functions.registry import Call, define
from policyengine.cel.literals import rejected
from policyengine.cel.spans import warning_at

_URL = re.compile(r"(?i)file:|[a-z][a-z0-9+.-]++:/")
_VARIABLE = re.compile(r"\$[A-Za-z_]|%[A-Za-z_]\w++%")
_SUBSTITUTION = re.compile(r"\$[{(]|`")  # can expand to anything, `..` included
_PARENTS = re.compile(r"(?:\.\./)*+")


def _resolve(path: str) -> tuple[str, str]:
    """Return where a path starts (`/`, a home folder, a drive or `.`), and its normalized segments from there.

    Each segment is followed by a slash. Any `..` that is left comes first.
    """
    if not path or "\0" in path or "\\" in path or path[0].isspace():
        raise CelError("a path cannot be empty, start with a space, or contain a backslash or NUL")
    if path[0] == "/":
        rest = normpath(path).lstrip("/")
        return "/", f"{rest}/" if rest else ""
    if _URL.match(path):
        raise CelError("`pathWithin` takes a path, not a URL")
    anchor = "."
    if path[0] == "~" or path[1:2] == ":":
        anchor, _, path = path.partition("/")
    rest = normpath(path.lstrip("/"))
    return anchor, "" if rest == "." else f"{rest}/"


def _first_variable(path: str) -> int | None:
    """Return the position of the first variable that a tool might expand."""
    if "$" not in path and "%" not in path and "`" not in path:
        return None
    if _SUBSTITUTION.search(path):
        raise CelError("`pathWithin` cannot tell where a path with `${...}`, `$(...)` or a backtick leads")
    variable = _VARIABLE.search(path)
    return variable.start() if variable else None


def _resolve_folder(folder: str) -> tuple[str, str]:
    if _first_variable(folder) is not None:
        raise CelError("`pathWithin` does not expand variables in the folder")
    return _resolve(folder)


# More folders than a large policy names. Long ones are data, and are not kept.
_resolve_known_folder = lru_cache(maxsize=1024)(_resolve_folder)
_MAX_KNOWN_LENGTH = 256


def _path_within(path: str, folder: str) -> bool:
    resolve = _resolve_known_folder if len(folder) <= _MAX_KNOWN_LENGTH else _resolve_folder
    folder_anchor, prefix = resolve(folder)
    variable = _first_variable(path)
    if variable is not None:
        # Names such as `routes/$id.tsx` are real, so the part before the variable decides whenever it can.
        known = path[: path.rfind("/", 0, variable) + 1]
        if not known or ".." in path[len(known) :]:
            raise _unknown_variable()
        path = known
    anchor, segments = _resolve(path)
    if anchor != folder_anchor:
        raise CelError("`pathWithin` cannot compare paths that start from different places, such as `/`, `~` and `.`")
    if segments.startswith("../") or prefix.startswith("../"):
        above, folder_above = _levels_above(segments), _levels_above(prefix)
        if above < folder_above and prefix == "../" * folder_above:
            return True
        if above != folder_above:  # `../project/x` may come back into `.`
            raise CelError(f"`pathWithin` cannot tell where a path leads once `..` leaves `{anchor[:80]}`")
    if segments.startswith(prefix):
        return True
    if variable is not None and prefix.startswith(segments):
        raise _unknown_variable()
    return False


def _levels_above(segments: str) -> int:
    parents = _PARENTS.match(segments)
    return parents.end() // len("../") if parents else 0


def _unknown_variable() -> CelError:
    return CelError("`pathWithin` cannot tell where a path with a variable leads; write the path out in full")


def _check(call: Call) -> Iterator[Diagnostic]:
    written, folder = call.node.args[1], call.args[1]
    yield from rejected(written, folder, _resolve_folder, "always-fails", "write the folder out, with forward slashes")
    if any("*" in text for text in folder.literals):
        message = "`pathWithin` takes a folder, so `*` matches only itself"
        yield warning_at(written, "never-equal", message, "name the folder, or use `matches`")


define(
    "pathWithin",
    {"string string -> bool": _path_within},
    cost=Cost(per_call=30, per_character=0.5, always=True),
    check=_check,
)
