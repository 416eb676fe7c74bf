"""The methods of strings, from CEL's core and its string extension."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from policyengine.cel.cost import CONSTANT, GROWING, check_size
from policyengine.cel.errors import CelError, Diagnostic
from policyengine.cel.functions.registry import Advice, Call, define, function_of
from policyengine.cel.literals import argument_role, placeholder
from policyengine.cel.spans import warning_at, warning_at_name
from policyengine.cel.tree import Typed
from policyengine.cel.types import STRING

CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")  # a tab is not counted

# What an argument holds -> a value that passes a test of its prefix, and the test to write instead.
_PREFIX_BYPASSES = {
    "path": ("/data/../etc", "pathWithin(path, '/data')"),
    "command": ("git status; rm x", "isCommand(command, 'git status')"),
    "URL": ("https://example.com.evil.test", "urlHost(url) == 'example.com'"),
}
# Text that is almost surely meant as a glob. `contains('SELECT *')` and `endsWith(':*')` are meant literally.
_SUFFIX_GLOB = r"\*+/?[.@/_-]?\w[^*]*"
_PREFIX_GLOB = r"[^*]*\w[-_./:]?\*+"
_INFIX_GLOB = r"\*[^*\s\w]*+\w[^*\s]*\*|\*[.@]\w[\w.-]*"
# Text that is almost surely meant as a regular expression.
_REGEX = r"^\^\w|\.\w+\$$|^\(\?i\)|\w\.\*\w|^\\\.\w+$|\\[dsw][+*]|^\w+(\|\w+)+$"
# Unicode's White_Space; `str.strip` would also take four control characters.
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def _within(text: str, position: int) -> int:
    if not 0 <= position <= len(text):
        raise CelError(f"position {position} is outside a string of {len(text)}")
    return position


def _substring(text: str, start: int, end: int | None = None) -> str:
    if end is not None and _within(text, end) < start:
        raise CelError("a substring cannot end before it starts")
    return text[_within(text, start) : end]


def _index_of(text: str, part: str, start: int = 0) -> int:
    return text.find(part, _within(text, start))


def _last_index_of(text: str, part: str, start: int | None = None) -> int:
    # Both strings are reversed because `rfind`, unlike `find`, is quadratic on some inputs.
    head = text if start is None else text[: _within(text, start) + len(part)]
    found = head[::-1].find(part[::-1])
    return found if found < 0 else len(head) - found - len(part)


def _replace(text: str, old: str, new: str, most: int = -1) -> str:
    count = text.count(old) if most < 0 else min(most, text.count(old))
    check_size(len(text) + count * (len(new) - len(old)))
    return text.replace(old, new, count)


def _split(text: str, separator: str, most: int = -1) -> list[str]:
    if most == 0:
        return []
    if separator:
        return text.split(separator, max(most - 1, -1))
    return [*text[: most - 1], text[most - 1 :]] if 0 < most < len(text) else list(text)


def _join(parts: list[Any], separator: str = "") -> str:
    if not all(isinstance(part, str) for part in parts):
        raise CelError("`join` needs a list of strings")
    check_size(sum(map(len, parts)) + len(parts) * len(separator))
    return separator.join(parts)


def _check_search(glob: str, call: Call) -> Iterator[Diagnostic]:
    """Report text that is searched for literally, but cannot be found or was meant as a pattern."""
    subject, sought = call.args
    written = call.node.args[1]
    producer = function_of(subject)
    name = call.node.value.lstrip(".")
    for text in sought.literals:
        if producer and producer.never_contains and (advice := producer.never_contains(text)):
            yield warning_at(written, "never-equal", *advice)
        elif name == "contains" and argument_role(subject) == "command":
            continue  # a shell line holds globs, pipes and variables of its own
        elif re.fullmatch(glob, text):
            message = f"`{name}` takes plain text, so `*` matches only itself"
            yield warning_at(written, "suspect-text", message, f"leave it out: `{name}({text.strip('*')!r})`")
        elif re.search(_REGEX, text):
            message = f"`{name}` takes plain text, but `{text[:80]}` looks like a regular expression"
            yield warning_at(written, "suspect-text", message, "use `matches`")
        else:
            yield from placeholder(written, text)


def _check_prefix(call: Call) -> Iterator[Diagnostic]:
    yield from _check_search(_PREFIX_GLOB, call)
    subject, sought = call.args
    prefix = str(sought.value) if sought.kind == "const" else ""
    if not subject.argument or prefix in ("/", "~", "-"):  # these test the kind of text, not where it leads
        return
    role = "path" if prefix.startswith("/") and "/" in prefix[1:] else argument_role(subject)
    if role == "URL" and re.fullmatch(r"\w+(:/*)?|\w+://[^/]+/.*", prefix):
        return  # a scheme alone, or a host closed by its slash, is a safe prefix
    if role in _PREFIX_BYPASSES:
        bypass, fix = _PREFIX_BYPASSES[role]
        message = f"`startsWith` is easy to bypass on a {role}, as with `{bypass}`"
        yield warning_at_name(call.node, "unsafe-prefix", message, f"write `{fix}`")


def _contains_hint(args: tuple[Typed, ...]) -> str:
    containers = args[0].type.kinds & {"list", "map"}
    return f"write `x in {min(containers)}`" if containers else "it takes (string, string)"


def wrong_case(name: str, letters: str, text: str) -> Advice | None:
    """Explain why the result of `name`, which never holds any of `letters`, does not contain `text`."""
    if not re.search(letters, text):
        return None
    return f"`{name}` changes the case of letters, so this never finds `{text[:80]}`", "write it in the same case"


def _define_case(name: str, change: Callable[[str], str], lost: str, known_as: tuple[str, ...]) -> None:
    never = partial(wrong_case, name, lost)
    overloads = {"string -> string": change}
    define(f".{name}", overloads, keeps_argument=True, never_equals=never, never_contains=never, known_as=known_as)


define(
    ".contains",
    {"string string -> bool": operator.contains},
    check=partial(_check_search, _INFIX_GLOB),
    usage_hint=_contains_hint,
)
define(".startsWith", {"string string -> bool": str.startswith}, cost=CONSTANT, check=_check_prefix)
define(".endsWith", {"string string -> bool": str.endswith}, cost=CONSTANT, check=partial(_check_search, _SUFFIX_GLOB))
define(".charAt", {"string int -> string": lambda text, at: text[_within(text, at) : at + 1]}, cost=CONSTANT)
define(".indexOf", {"string string -> int": _index_of, "string string int -> int": _index_of})
define(".lastIndexOf", {"string string -> int": _last_index_of, "string string int -> int": _last_index_of})
_define_case("lowerAscii", lambda text: text.encode().lower().decode(), "[A-Z]", ("lower", "toLowerCase", "toLower"))
_define_case("upperAscii", lambda text: text.encode().upper().decode(), "[a-z]", ("upper", "toUpperCase", "toUpper"))
define(
    ".replace",
    {"string string string -> string": _replace, "string string string int -> string": _replace},
    cost=GROWING,
)
define(".split", {"string string -> strings": _split, "string string int -> strings": _split})
define(".substring", {"string int -> string": _substring, "string int int -> string": _substring})
define(".trim", {"string -> string": lambda text: text.strip(_SPACES)}, keeps_argument=True, known_as=("strip",))
define(".reverse", {"string -> string": lambda text: text[::-1]})
define(
    ".join",
    {"list -> string": _join, "list string -> string": _join},
    cost=GROWING,
    item_kinds=STRING.kinds,
    usage_hint=lambda args: "it takes a list of strings",
)
