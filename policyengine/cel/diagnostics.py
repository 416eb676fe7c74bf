"""The mistakes that the checker reports, and the words for them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from policyengine._text import listing
from policyengine.cel.errors import CelError, Diagnostic, Severity, did_you_mean
from policyengine.cel.functions import times
from policyengine.cel.functions.registry import FUNCTIONS, Function
from policyengine.cel.functions.standard import regex
from policyengine.cel.functions.targets import is_command, path_within
from policyengine.cel.parser import MACROS
from policyengine.cel.pending import Pending, PendingDiagnostic, problem_at, problem_at_name
from policyengine.cel.tree import Node, Typed
from policyengine.cel.types import Shape, Type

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


def unknown_name(node: Node, typed: Mapping[str, Type], others: Iterable[str]) -> Diagnostic:
    name = node.value
    meant = [f"{root}.{name}" for root, each in typed.items() if each.shape and name in each.shape.fields]
    meant += [_FOREIGN_NAMES[name]] if name in _FOREIGN_NAMES else []
    hint = f"did you mean `{meant[0]}`?" if meant else did_you_mean(name, [*typed, *others])
    return problem_at(node, "unknown-name", f"unknown name `{name}`", hint or f"if it is text, write `'{name}'`")


def unknown_function(node: Node) -> Diagnostic:
    name = node.value.lstrip(".")
    bare = name.removeprefix("math.")
    forms = {bare: f"{bare}(x)", f".{bare}": f"x.{bare}(...)", f"math.{bare}": f"math.{bare}(x)"}
    form = next((form for known, form in forms.items() if known in FUNCTIONS), _FOREIGN_FUNCTIONS.get(bare))
    hint = f"write `{form}`" if form else did_you_mean(name, [*(key.lstrip(".") for key in FUNCTIONS), *MACROS, "has"])
    return problem_at_name(node, "unknown-function", f"unknown function `{name}`", hint)


def unknown_field(place: Node, owner: Node, shape: Shape, field: str) -> Diagnostic | None:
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


def unguarded(place: Node, owner: Node, field: str) -> Diagnostic:
    name = source(owner) or "(...)"
    guard = f"has({name}.{field})" if field.isidentifier() else f"'{field}' in {name}"
    message = f"`{field}` is optional, and reading it is an error when it is absent"
    return problem_at_name(place, "unguarded-optional", message, f"guard it with `{guard}`", "warning")


def unguarded_null(node: Node) -> Diagnostic:
    message = f"{spelled(node)} may be null, which is an error here"
    return problem_at_name(node, "unguarded-null", message, "guard it with `!= null`", "warning")


def wrong_type(node: Node, found: Type, expected: str, hint: str) -> Diagnostic:
    if expected == "bool":
        message = f"a condition must be true or false, but {spelled(node)} is {found}"
        return problem_at(node, "not-boolean", message, hint or "compare it with something")
    return problem_at(node, "wrong-type", f"expected {expected}, but {spelled(node)} is {described(found)}", hint)


def instead_of_field(field: str, found: Type) -> str:
    if field in ("length", "len", "size", "count"):
        return "write `size(...)`"
    return "test its items with `.exists(x, ...)` or `.all(x, ...)`" if "list" in found.kinds else ""


def no_overload(node: Node, function: Function, args: tuple[Typed, ...]) -> Diagnostic:
    name, types = function.name.lstrip("."), [described(arg.type) for arg in args]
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


def failure(node: Node, error: Exception) -> Diagnostic:
    """A part made of constants has no value."""
    known = {"duration": _DURATION, "timestamp": _TIMESTAMP}
    if node.kind == "call" and node.value in known:
        code, hint = known[node.value]
        return problem_at(node.args[0], code, str(error), hint)
    return problem_at(node, "always-fails", f"this is always an error: {error}")


def on_call(node: Node, args: tuple[Typed, ...]) -> Iterator[Diagnostic]:
    """Faults in the constant last argument of a call that is otherwise well typed."""
    name, text = node.value.lstrip("."), args[-1].value
    if name == "startsWith":
        yield from _unsafe_prefix(node, args[0].about, text if args[1].kind == "const" else "")
    if len(args) != 2 or args[1].kind != "const" or not isinstance(text, str):
        return
    if name == "pathWithin" and "*" in text:
        message = "`pathWithin` takes a folder, so `*` matches only itself"
        yield problem_at(node.args[1], "never-equal", message, "name the folder, or use `matches`", "warning")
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


def _unsafe_prefix(node: Node, argument: str, prefix: Any) -> Iterator[Diagnostic]:
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", argument)
    if not words or prefix in ("/", "~", "-"):  # these ask what sort of text it is, not where it leads
        return
    word = "path" if str(prefix).startswith("/") and len(prefix) > 1 and "/" in prefix[1:] else words[-1].lower()
    for pattern, (what, trap, fix) in _PREFIX_TRAPS.items():
        # A scheme alone, or a host closed by its slash, is a sound prefix of a URL.
        sound = what == "URL" and re.fullmatch(r"\w+(:/*)?|\w+://[^/]+/.*", str(prefix))
        if re.fullmatch(f"({pattern})s?", word) and not sound:
            message = f"`startsWith` is easy to get past on a {what}, as with `{trap}`"
            yield problem_at_name(node, "unsafe-prefix", message, f"write `{fix}`", "warning")


def on_division(node: Node, args: tuple[Typed, ...], validated: Collection[str]) -> Pending:
    """A whole number from JSON is an int, so without a schema to say `number`, 5 / 2 is 2 where 4.5 / 2 is 2.25."""
    if not all("int" in arg.type.possible for arg in args):
        return []
    for written, arg in zip(node.args, args, strict=True):
        if "double" in arg.type.possible and any(isinstance(name, str) for name in arg.free.difference(validated)):
            message = f"{spelled(written)} has no declared type, so `/` drops the fraction when it is a whole number"
            hint = "put it in `double(...)` to keep the fraction, or in `int(...)` to drop it"
            return [PendingDiagnostic(problem_at(written, "wrong-type", message, hint, "warning"))]
    return []


def described(type: Type) -> str:
    return f"list of {type.item}" if str(type) == "list" and str(type.item) != "dyn" else str(type)
