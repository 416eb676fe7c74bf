"""The mistakes that the checker reports, and the words for them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from policyengine.cel import times
from policyengine.cel.notes import Note, Notes, problem_at, problem_at_name
from policyengine.cel.overloads import FUNCTIONS, Function
from policyengine.cel.parser import MACROS
from policyengine.cel.problems import CelError, Problem, Severity, did_you_mean, listing
from policyengine.cel.standard import regex
from policyengine.cel.targets import is_command, path_within
from policyengine.cel.tree import Node, Typed
from policyengine.cel.types import Shape, Type, type_of
from policyengine.cel.values import NUMERIC, equal, to_text

# What other languages call things.
_FOREIGN_NAMES = {"True": "true", "False": "false", "None": "null", "nil": "null", "arguments": "args", "input": "args"}
_FOREIGN_FUNCTIONS = {
    **dict.fromkeys(["len", "length", "count"], "size(x)"),
    **dict.fromkeys(["lower", "toLowerCase", "toLower"], "x.lowerAscii()"),
    **dict.fromkeys(["upper", "toUpperCase", "toUpper"], "x.upperAscii()"),
    **dict.fromkeys(["any", "some"], "list.exists(x, ...)"),
    **dict.fromkeys(["includes", "has"], "x in list"),
    "every": "list.all(x, ...)",
    "max": "math.greatest(a, b)",
    "min": "math.least(a, b)",
    "strip": "x.trim()",
    "str": "string(x)",
    "float": "double(x)",
    "get": "has(a.b) ? a.b : default",
    "now": "now",
}
# The last word of an argument's name -> what it holds, how a prefix is fooled, and what to write.
_PREFIX_TRAPS = {
    "(file)?path|file|filename|dir|directory|folder|cwd": ("path", "/data/../etc", "pathWithin(path, '/data')"),
    "command|cmd|cmdline|commandline": ("command", "git status; rm x", "isCommand(command, 'git status')"),
    "url|uri": ("URL", "https://example.com.evil.test", "urlHost(url) == 'example.com'"),
}
_DURATION = ("bad-duration", "write hours, minutes and seconds, as in `1h30m`; 7 days is `168h`")
_TIMESTAMP = ("bad-timestamp", "write it as in `2030-01-31T09:00:00Z`")


def source(node: Node) -> str:
    """A value as it is written, if it is a name with fields and indexes; else nothing."""
    if node.kind == "name":
        return str(node.value)
    owner = source(node.args[0]) if node.kind in ("select", "index") else ""
    if owner and node.kind == "index":
        key = node.args[1]
        return f"{owner}[{repr(key.value) if key.kind == 'const' else source(key) or '...'}]"
    return owner and f"{owner}.{node.value}"


def spelled(node: Node) -> str:
    return f"`{text}`" if (text := source(node)) else "this value"


def unknown_name(node: Node, typed: Mapping[str, Type], others: Iterable[str]) -> Problem:
    name = node.value
    meant = [f"{root}.{name}" for root, each in typed.items() if each.shape and name in each.shape.fields]
    meant += [_FOREIGN_NAMES[name]] if name in _FOREIGN_NAMES else []
    hint = f"did you mean `{meant[0]}`?" if meant else did_you_mean(name, [*typed, *others])
    return problem_at(node, "unknown-name", f"unknown name `{name}`", hint or f"if it is text, write `'{name}'`")


def unknown_function(node: Node) -> Problem:
    name = node.value.lstrip(".")
    bare = name.removeprefix("math.")
    forms = {bare: f"{bare}(x)", f".{bare}": f"x.{bare}(...)", f"math.{bare}": f"math.{bare}(x)"}
    form = next((form for known, form in forms.items() if known in FUNCTIONS), _FOREIGN_FUNCTIONS.get(bare))
    hint = f"write `{form}`" if form else did_you_mean(name, [*(key.lstrip(".") for key in FUNCTIONS), *MACROS, "has"])
    return problem_at_name(node, "unknown-function", f"unknown function `{name}`", hint)


def unknown_field(place: Node, owner: Node, shape: Shape, field: str) -> Problem | None:
    """Where other fields may be present, only a near miss is taken for a mistake outright."""
    names = [name for name in shape.fields if isinstance(name, str)]
    if not shape.listed and not names:
        return None
    near = did_you_mean(field, names)
    strict = shape.listed and not shape.rest
    if not (strict or near):
        return None
    severity: Severity = "error" if shape.closed or (strict and near) else "warning"
    message = f"{shape.label or spelled(owner)} has no {shape.noun} `{field}`"
    hint = near or (f"it has {listing(names)}" if names else f"it has no {shape.noun}s")
    return problem_at_name(place, f"unknown-{shape.noun}", message, hint, severity)


def unguarded(place: Node, owner: Node, field: str) -> Problem:
    name = source(owner) or "(...)"
    guard = f"has({name}.{field})" if field.isidentifier() else f"'{field}' in {name}"
    message = f"`{field}` is optional, and reading it is an error when it is absent"
    return problem_at_name(place, "unguarded-optional", message, f"guard it with `{guard}`", "warning")


def unguarded_null(node: Node) -> Problem:
    message = f"{spelled(node)} may be null, which is an error here"
    return problem_at_name(node, "unguarded-null", message, "guard it with `!= null`", "warning")


def wrong_type(node: Node, found: Type, expected: str, hint: str) -> Problem:
    if expected == "bool":
        message = f"a condition must be true or false, but {spelled(node)} is {found}"
        return problem_at(node, "not-boolean", message, hint or "compare it with something")
    return problem_at(node, "wrong-type", f"expected {expected}, but {spelled(node)} is {_described(found)}", hint)


def instead_of_field(field: str, found: Type) -> str:
    if field in ("length", "len", "size", "count"):
        return "write `size(...)`"
    return "test its items with `.exists(x, ...)` or `.all(x, ...)`" if "list" in found.kinds else ""


def no_overload(node: Node, function: Function, args: tuple[Typed, ...]) -> Problem:
    name, types = function.name.lstrip("."), [_described(arg.type) for arg in args]
    containers = [arg.type.kinds & {"list", "map"} for arg in args]
    if name == "contains" and containers[0]:
        hint = f"write `x in {min(containers[0])}`"
    elif name in ("sum", "math.greatest", "math.least"):
        hint = "it takes numbers"
    elif name[0].isalpha():
        hint = "it takes a list of strings" if name == "join" else f"it takes {' or '.join(function.signatures)}"
    elif "duration" in types or "timestamp" in types:
        hint = "write a time as `timestamp('2030-01-31T09:00:00Z')`, and a length of time as `duration('1h')`"
    elif "string" in types:
        hint = "convert one side, with `int(...)`, `double(...)` or `string(...)`"
    else:
        hint = "use `size(...)` for a length" if any(containers) else ""
    return problem_at_name(node, "wrong-type", f"`{name}` does not take ({', '.join(types)})", hint)


def failure(node: Node, error: Exception) -> Problem:
    """A part made of constants has no value."""
    known = {"duration": _DURATION, "timestamp": _TIMESTAMP}
    if node.kind == "call" and node.value in known:
        code, hint = known[node.value]
        return problem_at(node.args[0], code, str(error), hint)
    return problem_at(node, "always-fails", f"this is always an error: {error}")


def on_call(node: Node, args: tuple[Typed, ...]) -> Iterator[Problem]:
    """Faults in the constant last argument of a call that is otherwise well typed."""
    name, text = node.value.lstrip("."), args[-1].value
    if name == "startsWith":
        yield from _unsafe_prefix(node, args[0].about, text if args[1].kind == "const" else "")
    if len(args) != 2 or args[1].kind != "const" or not isinstance(text, str):
        return
    code, hint = "always-fails", ""
    try:
        if name == "matches":
            code, hint = "bad-regex", "a pattern is RE2, not a glob, and has no lookaround or backreferences"
            regex(text)
            if "\b" in text:
                hint = r"for a word boundary, write a raw string: r'\b'"
                yield problem_at(node.args[1], code, r"in this string, `\b` is a backspace", hint)
        elif name.startswith("get"):
            code, hint = "bad-timestamp", "write an IANA name such as `Europe/Paris`, or an offset such as `+01:00`"
            times.zone(text)
        elif name in ("pathWithin", "isCommand"):
            (path_within if name == "pathWithin" else is_command)(text, text)
    except (CelError, ValueError) as error:
        yield problem_at(node.args[1], code, str(error), hint)


def _unsafe_prefix(node: Node, argument: str, prefix: Any) -> Iterator[Problem]:
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", argument)
    if not words:
        return
    word = "path" if str(prefix).startswith("/") and len(prefix) > 1 and "/" in prefix[1:] else words[-1].lower()
    for pattern, (what, trap, fix) in _PREFIX_TRAPS.items():
        # A scheme alone, or a host closed by its slash, is a sound prefix of a URL.
        sound = what == "URL" and re.fullmatch(r"\w+(:/*)?|\w+://[^/]+/.*", str(prefix))
        if re.fullmatch(f"({pattern})s?", word) and not sound:
            message = f"`startsWith` is easy to get past on a {what}, as with `{trap}`"
            yield problem_at_name(node, "unsafe-prefix", message, f"write `{fix}`", "warning")


def on_equality(node: Node, left: Typed, right: Typed) -> Notes:
    if left.kind == "const" and right.kind != "const":
        return _compared(node.args[1], right.type, node.args[0], left)
    return _compared(node.args[0], left.type, node.args[1], right)


def on_membership(node: Node, item: Typed, container: Typed) -> Notes:
    subject, written = node.args
    kinds = container.type.containers
    if container.kind == "const" and kinds == {"list"}:
        if not container.value:
            severity: Severity = "error" if written.kind == "list" else "warning"
            problem = problem_at(written, "empty-list", "nothing is in an empty list", "list the values", severity)
            return _verdict(written, problem)
        if written.kind == "list" or item.type.enum:
            places = written.args if written.kind == "list" else [written] * len(container.value)
            # A named list may serve several rules, so one value that fits is enough.
            pairs = zip(places, container.value, strict=True)
            notes = [_verdict(at, _mismatch(subject, item.type, at, type_of(value), [value])) for at, value in pairs]
            return [note for each in notes for note in each]
    if len(kinds) != 1:
        return []
    return _compared(None, container.type.item if kinds == {"list"} else container.type.key, subject, item)


def _compared(subject: Node | None, type: Type, place: Node, other: Typed) -> Notes:
    return _verdict(place, _mismatch(subject, type, place, other.type, [other.value] * (other.kind == "const")))


def _verdict(place: Node, problem: Problem | None) -> Notes:
    site = (place.origin, place.start, "equality")
    return [Note(problem, site=site, doubt=True) if problem else site]


def _mismatch(subject: Node | None, type: Type, place: Node, other: Type, known: list[Any]) -> Problem | None:
    """Why a value of `type` never equals what is written at `place`; `known` holds its value, if it is a constant."""
    if not _may_equal(type, other, known):
        name = spelled(subject) if subject else "each member"
        message = f"{name} is {_described(type)}, so it never equals {_described(other)}"
        if "null" in (str(type), str(other)):
            return problem_at(place, "never-equal", message, "to test for absence, use `has(...)`", "warning")
        quoted = (
            known
            and isinstance(known[0], str)
            and re.fullmatch(r"true|false|-?[\d.]+|string|int|double|bool|list|map", known[0])
        )
        hint = "remove the quotes" if quoted else "put it in quotes" if known and str(type) == "string" else ""
        return problem_at(place, "never-equal", message, "use `in` for a list" if str(other) == "list" else hint)
    if type.enum and known and known[0] is not None and not any(equal(known[0], each) for each in type.enum):
        name = spelled(subject) if subject else "a member"
        allowed = [to_text(each) for each in type.enum]
        hint = did_you_mean(to_text(known[0]), allowed) or f"it is one of {listing(allowed)}"
        return problem_at(place, "not-in-enum", f"{name} is never `{to_text(known[0])[:80]}`", hint)
    return None


def _described(type: Type) -> str:
    return f"list of {type.item}" if str(type) == "list" and str(type.item) != "dyn" else str(type)


def _may_equal(type: Type, other: Type, known: list[Any]) -> bool:
    shared = type.possible & other.possible
    if shared == {"list"}:  # two lists of different things are equal only when empty, which nobody means
        mine, theirs = type.item.possible, other.item.possible
        return bool(mine & theirs or (mine & NUMERIC and theirs & NUMERIC))
    if known and isinstance(known[0], float) and not known[0].is_integer():
        return "double" in type.possible
    return bool(shared or (type.possible & NUMERIC and other.possible & NUMERIC))
