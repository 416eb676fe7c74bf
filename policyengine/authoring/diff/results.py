"""What `diff` and an invariant's check return. Nothing here needs z3."""

from __future__ import annotations

import json
import shlex
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from policyengine.cel import to_text

Verdict = Literal["unchanged", "proved", "looser", "unknown", "not_compared"]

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

    def to_json(self) -> dict[str, Any]:
        """Return it as JSON data, without the parts that do not matter."""
        parts = {name: value for name, value in vars(self).items() if value or name in ("args", "scopes", "facts")}
        data: dict[str, Any] = json.loads(json.dumps(parts, default=to_text))
        return data

    def command_line(self, tool: str) -> str:
        """Return what to put after `policyengine explain POLICY`."""
        words = [tool, _json(self.args)]
        words += ["--user", self.user] if self.user else []
        words += [word for scope in self.scopes for word in ("--scope", scope)]
        for name, value in self.facts.items():
            is_plain = isinstance(value, str) and value.isprintable()
            words += ["--fact", f"{name}={value if is_plain else _json(value)}"]
        words += [word for name, value in self.state.items() for word in ("--state", f"{name}={_json(value)}")]
        words += [word for name, value in self.assumes.items() for word in _option(name, value)]
        words += ["--now", to_text(self.now)] if self.now else []
        words += ["--extender", self.extender] if self.extender else []
        return shlex.join(words)

    def other_assumptions(self) -> list[str]:
        """Describe what it assumes that `explain` has no option for."""
        others = {name: value for name, value in self.assumes.items() if not _option(name, value)}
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


def _option(name: str, value: Any) -> list[str]:
    """Return the options of `explain` that assume this value, if there are any."""
    root, _, field = name.partition(".")
    prefix, slash, root = root.rpartition("/")
    if (root, field) == ("session", "labels"):
        return [word for label in value for word in ("--label", prefix + slash + label)]
    if root == "sources":
        return [word for text in value for word in ("--source", f"{prefix}{slash}{field}={text}")]
    return []


def _json(value: Any) -> str:
    return json.dumps(value, default=to_text)
