"""What `diff` and an invariant's check return. Nothing here needs z3."""

from __future__ import annotations

import json
import shlex
from dataclasses import dataclass, field
from datetime import datetime
from math import isfinite
from typing import Any, Literal, NamedTuple

from policyengine.cel import to_text
from policyengine.cel.runtime import kind_of

Verdict = Literal["unchanged", "proved", "looser", "unknown", "not_compared"]

_PLAIN_BYTES = set(range(0x20, 0x7F)) - set(b"\\'\"")

ASSUMPTIONS = (
    "A proof covers one call, at any time from today on, to a tool in the catalog. It assumes that the call repeats no "
    "earlier one, that both policies see equal facts, labels and state, and that every expression stays within the "
    "cost limit."
)


class Judgement(NamedTuple):
    """What the real engine decides about one call."""

    effect: str
    rules: tuple[str, ...] = ()  # the one that denies, or all that ask for approval
    errored: bool = False

    def __str__(self) -> str:
        cause = ", ".join(self.rules) + (" cannot be evaluated" if self.errored else "")
        return f"{self.effect} ({cause})" if cause else self.effect


@dataclass(frozen=True)
class Example:
    """One call, with all that it assumes of its session."""

    args: dict[str, Any]
    user: str | None = None
    scopes: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)  # a base's names begin with the base's, as in `security/seen`
    now: datetime | None = None
    assumes: dict[str, Any] = field(default_factory=dict)  # other values, such as `session.labels`, by CEL's name
    extender: str | None = None  # for a base: the policy whose exceptions apply
    parameters: dict[str, Any] = field(default_factory=dict)  # for a base: the values that an extender gives
    is_one_sided: bool = False  # it assumes state, a label or a source that only one of the policies declares

    def to_json(self) -> dict[str, Any]:
        """Return it as JSON data, without the parts that do not matter."""
        parts = {name: value for name, value in vars(self).items() if value or name in ("args", "scopes", "facts")}
        parts.pop("is_one_sided", None)
        data: dict[str, Any] = json.loads(json.dumps(parts, default=to_text))
        return data

    def command_line(self, tool: str) -> str:
        """Return what to put after `policyengine explain POLICY`."""
        options = [("--user", self.user)] if self.user else []
        options += [("--scope", scope) for scope in self.scopes]
        options += [("--facts", _json(self.facts))] if self.facts else []
        options += [("--state", f"{name}={_cel(value)}") for name, value in self.state.items()]
        options += [option for name, value in self.assumes.items() for option in _options(name, value)]
        options += [("--now", to_text(self.now))] if self.now else []
        options += [("--extender", self.extender)] if self.extender else []
        options += [("--set", f"{name}={to_text(value)}") for name, value in self.parameters.items()]
        words = [tool, _json(self.args)]
        for name, value in options:
            words += [f"{name}={value}"] if value.startswith("-") else [name, value]
        words += ["--skip-undeclared"] if self.is_one_sided else []
        return " ".join(map(_quote, words))

    def other_assumptions(self) -> list[str]:
        """Describe what it assumes that `explain` has no option for."""
        others = {name: value for name, value in self.assumes.items() if not _options(name, value)}
        return [f"assuming {name} is {_json(value)}" for name, value in others.items()]


@dataclass(frozen=True)
class ToolDiff:
    """The verdict on one tool. For `looser`, both engines have judged the example."""

    name: str
    verdict: Verdict
    reason: str = ""
    example: Example | None = None
    old: Judgement | None = None
    new: Judgement | None = None

    @property
    def passes(self) -> bool:
        """Whether the tool is known to permit no more than before."""
        return self.verdict in ("unchanged", "proved")

    def to_json(self) -> dict[str, Any]:
        """Return it as JSON data."""
        data: dict[str, Any] = {"name": self.name, "verdict": self.verdict}
        if self.example and self.old and self.new:
            effects = {"old": self.old.effect, "new": self.new.effect}
            rules = {"old_rules": list(self.old.rules), "new_rules": list(self.new.rules)}
            data["example"] = self.example.to_json() | effects | rules
        if self.reason:
            data["reason"] = self.reason
        return data


@dataclass(frozen=True)
class InvariantResult:
    """Whether an invariant holds. Unless it is `proved`, `reason` says why, with any example."""

    verdict: Literal["proved", "refuted", "unknown", "vacuous"]
    tool: str | None = None
    example: dict[str, Any] | None = None
    reason: str = ""


def _options(name: str, value: Any) -> list[tuple[str, str]]:
    """Return the options of `explain` that assume this value, if there are any."""
    root, _, field = name.partition(".")
    prefix, slash, root = root.rpartition("/")
    if (root, field) == ("session", "labels"):
        return [("--label", prefix + slash + label) for label in value]
    if root == "sources":
        return [("--source", f"{prefix}{slash}{field}={text}") for text in value]
    return []


def _quote(word: str) -> str:
    """Quote a word for the shell. One that cannot be shown as it is gets the `$'...'` form of bash and zsh."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + _escaped(word.encode(errors="surrogatepass")) + "'"


def _escaped(data: bytes) -> str:
    return "".join(chr(byte) if byte in _PLAIN_BYTES else f"\\x{byte:02x}" for byte in data)


def _cel(value: Any) -> str:
    """Write a value as JSON, with CEL for the parts that JSON cannot hold."""
    match kind := kind_of(value):
        case "list":
            return "[" + ", ".join(map(_cel, value)) + "]"
        case "map":
            return "{" + ", ".join(f"{_cel(key)}: {_cel(item)}" for key, item in value.items()) + "}"
        case "timestamp" | "duration":
            return f'{kind}("{to_text(value)}")'
        case "double" if not isfinite(value):
            return f'double("{_json(value)}")'
        case "uint":
            return f"{int(value)}u"
        case "bytes":
            return f'b"{_escaped(value)}"'
        case "string":  # CEL, unlike JSON, has no surrogate pairs
            return '"' + "".join(char if ord(char) > 0xFFFF else _json(char)[1:-1] for char in value) + '"'
    return _json(value)


def _json(value: Any) -> str:
    return json.dumps(value, default=to_text)
