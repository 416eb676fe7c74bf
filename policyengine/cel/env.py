"""The checker's input and output."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from policyengine._process import cached_property
from policyengine.cel.errors import Diagnostic
from policyengine.cel.objects import ObjectPath, objects_read
from policyengine.cel.pending import Pending, PendingDiagnostic, resolve
from policyengine.cel.tree import NOTHING, Node, Path, Typed
from policyengine.cel.types import Type

NOT_CONSTANT: Any = object()


@dataclass(frozen=True)
class Env:
    """The names that an expression can use. Its mappings must not change once it is in use."""

    names: Mapping[str, Type]
    constants: Mapping[str, Any] = field(default_factory=dict)
    definitions: Mapping[str, Node] = field(default_factory=dict)  # named expressions, without cycles
    hidden: Mapping[str, str] = field(default_factory=dict)  # name -> a hint on why it is not visible here
    validated: Collection[str] = ("args",)  # names whose values are known to fit their types
    # Names whose values are checked against their types as they are read. A result is checked whole when it is
    # saved to `state`, which has no types of its own.
    verified: Collection[str] = ("result",)
    json_values: bool = True  # the names hold JSON, so a whole number with no type may stand for a double
    constant_types: Mapping[str, Type] = field(default_factory=dict)  # for constants whose type is declared
    # The types of other constants' values, if the caller has them. A table's is too large to build at each use.
    value_types: Mapping[str, Type] = field(default_factory=dict)
    # Each definition is checked once, when it is first used: its tree, its diagnostics and what it reads.
    checked: dict[str, tuple[Typed, Pending, set[str]]] = field(default_factory=dict, init=False, repr=False)


class Checked(Struct, frozen=True, dict=True):
    """An expression as checked for one tool."""

    tree: Typed
    reads: frozenset[str]  # names and their first fields; `args.*` when one is used whole or with a computed key
    pending: Pending
    type_tested: frozenset[Path] = NOTHING  # values whose type the rule tests itself, which are not verified

    @property
    def type(self) -> Type:
        """The type of the expression's value."""
        return self.tree.type

    @property
    def constant(self) -> Any:
        """The expression's value if it is known at load time, or else `NOT_CONSTANT`."""
        return self.tree.value if self.tree.kind == "const" else NOT_CONSTANT

    @cached_property
    def objects(self) -> frozenset[ObjectPath]:
        """The paths of the objects nested in `args` whose fields are read or tested. `*` is any item or map value."""
        return objects_read(self.tree, "args")

    @property
    def problems(self) -> list[Diagnostic]:
        """The diagnostics that hold for this tool whatever others the expression covers. `merge` adds the rest."""
        return resolve([each for each in self.pending if isinstance(each, PendingDiagnostic) and not each.tentative])


def merge(results: Iterable[Checked]) -> list[Diagnostic]:
    """Combine one expression's diagnostics over several tools. A test need only make sense for one of them."""
    return resolve([each for result in results for each in result.pending])
