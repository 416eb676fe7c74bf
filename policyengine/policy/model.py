"""A checked, compiled policy: what assembly and dispatch read.

Each rule is specialised to one tool, with `tool.*`, constants and variables already folded in. A program takes the
remaining names (`session`, `facts`, `args`, `state`, `now`, `call`, `result`, `approver`) as `Names`, and raises an
`Exception` where CEL has an error.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from msgspec import Struct

from policyengine.catalog import Tool
from policyengine.cel import Names

Program = Callable[[Names], Any]
Condition = Callable[[Names], bool]  # a value that is not a bool is an error
Template = Callable[[Names], str]

OWN_LAYER = ""  # every other layer is named for its base


def layered(layer: str, name: str) -> str:
    """Return a name as it is known outside its layer, such as `security/state`."""
    return f"{layer}/{name}" if layer else name


def always(names: Names) -> bool:
    """The condition of a rule that has none, or whose condition folds to true."""
    return True


class ConstantText(Struct, frozen=True):
    """A message template with no expression in it."""

    text: str

    def __call__(self, names: Names) -> str:
        return self.text


class Rule(Struct, frozen=True, kw_only=True):
    """One compiled rule. Each section has a subclass in `sections.py`."""

    name: str  # `section.id`, or `base/section.id`
    id: str  # `id`, or `base/id`
    when: Condition
    layer: str = ""  # the name of the base that it comes from, or "" for the policy's own
    description: str | None = None


class RuleException(Struct, frozen=True, kw_only=True):
    """Switches off one rule for the calls that meet `when`, before `until`. If `when` errs, it does not apply."""

    name: str  # `exceptions.id`, or `base/exceptions.id`
    when: Condition
    until: datetime


T = TypeVar("T")
R = TypeVar("R", bound=Rule)


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolRules:
    """Every rule that covers one tool. Rules whose condition folds to false are left out."""

    tool: Tool  # as the model sees it: without injected arguments
    sections: Mapping[type[Rule], tuple[Rule, ...]]  # only those that have a rule, each in order of id
    reads: frozenset[str]  # what the dispatch sections read: roots and their first field, as `state`, `session.request`
    reads_result: bool  # whether a section that is evaluated after the handler covers the tool
    _derived: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def of(self, section: type[R]) -> tuple[R, ...]:
        """Return one section's rules, given their class."""
        return self.sections.get(section, ())  # type: ignore[return-value]  # `cast` would cost every call

    def has(self, *sections: type[Rule]) -> bool:
        """Return whether a rule of any of these sections covers the tool."""
        return not self.sections.keys().isdisjoint(sections)

    def derive(self, build: Callable[[ToolRules], T]) -> T:
        """Return `build(self)`, which is computed once and lives as long as these rules do."""
        try:
            derived: T = self._derived[build]
        except KeyError:
            derived = self._derived[build] = build(self)
        return derived


class Fact(Struct, frozen=True):
    """A value that the host supplies. `problem` says why a value does not fit the fact's schema, or gives None."""

    problem: Callable[[Any], str | None]
    has_default: bool
    default: Any


@dataclass(frozen=True, slots=True)
class Budgets:
    """The first three are programs over `session` and `facts`."""

    schema_tokens: Program
    steps: Program | None
    search_results: Program
    bytes_per_token: float
