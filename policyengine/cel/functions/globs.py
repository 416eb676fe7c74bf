"""`pathMatches`: whether a path matches a glob, segment by segment. The glob becomes an RE2 pattern."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from posixpath import normpath
from typing import Any

from policyengine.cel.cost import Cost, Meter
from policyengine.cel.errors import CelError, Diagnostic
from policyengine.cel.functions.patterns import matches, matches_data
from policyengine.cel.functions.registry import FUNCTIONS, Call, define
from policyengine.cel.literals import rejected
from policyengine.cel.spans import warning_at

_COST = Cost(per_call=30, per_character=0.5, always=True)
# The longest path that Linux accepts.
_MAX_GLOB_LENGTH = 4096
_TOKEN = re.compile(r"\*+|\[([!^]?+)([^\[\]]++)\]|.", re.DOTALL)


def _split(path: str) -> tuple[str, list[str]]:
    """Return where a path or a glob starts (`/`, a home folder or `.`), and its normalized segments."""
    if not path or "\0" in path or "\\" in path:
        raise CelError("a path or a glob cannot be empty, or contain a backslash or NUL")
    start = "/" if path[0] == "/" else "."
    if path[0] == "~":
        start, _, path = path.partition("/")
        path = path.lstrip("/")
    return start, [segment for segment in normpath(path).split("/") if segment not in ("", ".")]


def _translate_token(token: re.Match[str]) -> str:
    if token[2]:
        members = re.escape(token[2]).replace(r"\-", "-")
        return f"[^/{members}]" if token[1] else f"[{members}]"
    if token[0].startswith("*"):
        return "[^/]*"
    return "[^/]" if token[0] == "?" else re.escape(token[0])


def _translate(glob: str) -> tuple[str | None, str]:
    """Return where a glob starts, or None for anywhere, and a pattern for segments that each end in a slash."""
    if len(glob) > _MAX_GLOB_LENGTH:
        raise CelError(f"a glob cannot be longer than {_MAX_GLOB_LENGTH:,} characters")
    start, segments = _split(glob)
    parts = ["(?:[^/]+/)*" if each == "**" else _TOKEN.sub(_translate_token, each) + "/" for each in segments]
    return None if glob.partition("/")[0] == "**" else start, f"^{''.join(parts)}$"


# More globs than a large policy has.
_translate_known = lru_cache(maxsize=1024)(_translate)


def _subject(path: str, glob_start: str | None) -> str:
    start, segments = _split(path)
    if glob_start is not None and (start != glob_start or segments[:1] == [".."]):
        raise CelError("`pathMatches` cannot compare a path and a glob that start from different places")
    return "".join(f"{segment}/" for segment in segments)


def _path_matches(path: str, glob: str) -> bool:
    start, pattern = _translate_known(glob)
    return matches(_subject(path, start), pattern)


def _path_matches_data(meter: Meter, path: Any, glob: Any) -> Any:
    """Match a glob that arrives as data, and charge for compiling it."""
    if not (isinstance(path, str) and isinstance(glob, str)):
        return FUNCTIONS["pathMatches"].call(path, glob)
    meter.spend(_COST.per_call + len(path) + len(glob))
    start, pattern = _translate(glob)
    return matches_data(meter, _subject(path, start), pattern)


def _compile(glob: str) -> None:
    matches("", _translate_known(glob)[1])


def _check(call: Call) -> Iterator[Diagnostic]:
    written, globs = call.node.args[1], call.args[1]
    yield from rejected(written, globs, _compile, "always-fails", "write a glob such as `**/*.pem`")
    for glob in globs.literals:
        if re.search(r"\{.*,.*\}", glob):
            message = "a glob has no alternatives, so these braces match only braces"
            yield warning_at(written, "suspect-text", message, "list the globs, and test them with `exists`")
        elif glob and glob != "**" and "/" not in glob:
            message = "a glob covers the whole path, so this one matches nothing inside a folder"
            yield warning_at(written, "suspect-text", message, f"write `**/{glob}`, or `./{glob}` if that is meant")


define(
    "pathMatches",
    {"string string -> bool": _path_matches},
    cost=_COST,
    run_on_data=_path_matches_data,
    check=_check,
)
