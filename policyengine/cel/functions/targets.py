"""`pathWithin`, `urlHost` and `isCommand`: the tests that `startsWith` gets wrong."""

from __future__ import annotations

import re
from itertools import islice

from policyengine.cel.errors import CelError
from policyengine.cel.functions.registry import define

_CONTROL = r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]"
_URL = (
    r"(?as)[A-Za-z][A-Za-z0-9+.-]*+://(?:[\w.~%!$&'()*+,;=:-]*+@)?"
    r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]++)\]|(?P<name>[\w-]++(?:\.[\w-]++)*+)\.?)(?::\d*+)?(?:[/?#].*)?"
)
# A shell word in which nothing runs, redirects or is substituted.
_WORD = r"""(?:[^ \t;&|<>()$`\\'"]|\\.|'[^']*+'|"(?:[^"$`\\]|\\.)*+")++"""
_QUOTED = r"""\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*+)\""""


def _resolve(path: str) -> tuple[str, list[str]]:
    """Where a path starts from (the root, a home folder, a drive, or here), and its segments from there."""
    if not path or "\0" in path or "\\" in path:
        raise CelError("a path cannot be empty, or hold a backslash or NUL")
    first, *rest = path.split("/")
    anchored = not first or first[0] == "~" or first[1:2] == ":"
    anchor = (first or "/") if anchored else "."
    segments: list[str] = []
    for segment in rest if anchored else [first, *rest]:
        if segment == ".." and segments and segments[-1] != "..":
            segments.pop()
        elif segment not in ("", ".") and (segment, anchor) != ("..", "/"):
            segments.append(segment)
    return anchor, segments


def path_within(path: str, folder: str) -> bool:
    (anchor, segments), (folder_anchor, prefix) = _resolve(path), _resolve(folder)
    if anchor != folder_anchor:
        raise CelError("`pathWithin` cannot compare a relative path with an absolute one")
    return segments[: len(prefix)] == prefix and ".." not in segments[len(prefix) :]


def url_host(url: str) -> str:
    """The host, for the URLs that browsers and HTTP libraries all read alike."""
    from ipaddress import IPv4Address, IPv6Address  # few policies need it, and the import is slow

    match = re.fullmatch(_URL, url)
    if not match or re.search(_CONTROL, url):
        raise CelError("the URL has no host that every parser would agree on")
    if match["ipv6"]:
        address = IPv6Address(match["ipv6"])
        return str(address.ipv4_mapped or address)
    host = match["name"].lower()
    # To a browser, 0x7f.1 and 2130706433 are addresses too; only the usual spelling is taken.
    return str(IPv4Address(host)) if re.fullmatch("[0-9]+|0x[0-9a-f]*", host.rpartition(".")[2]) else host


def _is_plain(line: str) -> bool:
    return bool(re.fullmatch(rf"(?:[ \t]|{_WORD})*+", line)) and not re.search(_CONTROL, line)


def _words(line: str, most: int | None = None) -> list[str]:
    words = islice(re.finditer(_WORD, line), most)
    return [re.sub(_QUOTED, lambda quoted: "".join(quoted.groups("")), word[0]) for word in words]


def is_command(line: str, command: str) -> bool:
    expected = _words(command) if _is_plain(command) else []
    if not expected:
        raise CelError("`isCommand` needs the plain words that a command starts with")
    line = line.rstrip("\n")
    return _is_plain(line) and _words(line, len(expected)) == expected


define("pathWithin", "string string -> bool", path_within)
define("urlHost", "string -> string", url_host)
define("isCommand", "string string -> bool", is_command)
