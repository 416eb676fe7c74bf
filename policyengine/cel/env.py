"""What the checker is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from policyengine.cel.errors import Diagnostic
from policyengine.cel.objects import ObjectPath, objects_read
from policyengine.cel.pending import Pending, PendingDiagnostic, standing
from policyengine.cel.tree import Node, Typed
from policyengine.cel.types import Type

NOT_CONSTANT: Any = object()


@dataclass(frozen=True)
class Env:
    """What an expression can see. Its mappings must not change once it is in use."""

    names: Mapping[str, Type]
    constants: Mapping[str, Any] = field(default_factory=dict)
    definitions: Mapping[str, Node] = field(default_factory=dict)  # named expressions, without cycles
    hidden: Mapping[str, str] = field(default_factory=dict)  # name -> a hint on why it is not visible here
    validated: Collection[str] = ("args",)  # names whose values are known to fit their types
    # Each definition is checked once, when it is first used: its tree, its notes and what it reads.
    checked: dict[str, tuple[Typed, Pending, set[str]]] = field(default_factory=dict, init=False, repr=False)


@dataclass(frozen=True)
class Checked:
    tree: Typed
    reads: frozenset[str]  # names and their first fields; `args.*` when one is used whole or with a computed key
    notes: Pending

    @property
    def type(self) -> Type:
        return self.tree.type

    @property
    def constant(self) -> Any:
        return self.tree.value if self.tree.kind == "const" else NOT_CONSTANT

    @cached_property
    def objects(self) -> frozenset[ObjectPath]:
        """The paths of the objects nested in `args` whose fields are read or tested. `*` is any item or map value."""
        return objects_read(self.tree, "args")

    @property
    def problems(self) -> list[Diagnostic]:
        """What is wrong for this tool, whatever others the expression covers. `merge` gives the rest."""
        return standing([note for note in self.notes if isinstance(note, PendingDiagnostic) and not note.doubt])


def merge(results: Iterable[Checked]) -> list[Diagnostic]:
    """The problems of one expression over several tools. A test that makes sense for one of them is no mistake."""
    return standing([note for result in results for note in result.notes])
