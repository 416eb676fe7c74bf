"""The tree of an expression, as parsed (`Node`) and as checked (`Typed`)."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from policyengine.cel.types import Type

# A name and the fields under it. A comprehension's variable is a number, so it cannot collide with a name.
Path = tuple[Any, ...]
# ("present" | "not null" | "type tested", path)
Guard = tuple[str, Path]
NOTHING: frozenset[Any] = frozenset()


class Node:
    """One operation. `start` and `end` span all of it; `at` is where its own name or operator starts.

    | kind                  | value                                          | args                     |
    |-----------------------|------------------------------------------------|--------------------------|
    | const                 | the value                                      |                          |
    | name                  | the name; `.x` skips comprehensions' variables |                          |
    | select, has           | the field                                      | the object               |
    | index                 |                                                | the container, the key   |
    | call                  | `size`, `+`, `math.abs`; `.size` for a method  | the receiver comes first |
    | ==, in                |                                                | left, right              |
    | !, &&, ||, ?:         |                                                | the operands             |
    | list, map             |                                                | items; keys and values   |
    | loop                  | the macro and its variables                    | the container, the rest  |

    `a != b` is `!(a == b)`. Checking adds `local` (a comprehension's variable) and `apply` (a Python function).
    """

    __slots__ = ("args", "at", "depth", "end", "kind", "origin", "start", "value")

    def __init__(self, kind: str, value: Any, args: tuple[Node, ...], start: int, end: int, at: int, origin: Any):
        self.kind = kind
        self.value = value
        self.args = args
        self.start = start
        self.end = end
        self.at = at
        self.origin = origin
        self.depth = 1
        for arg in args:
            if arg.depth >= self.depth:
                self.depth = arg.depth + 1


class Typed(Node):
    """A node with its type, and everything else that the checker inferred about it."""

    __slots__ = (
        "argument",
        "cannot_fail",
        "free",
        "from_json",
        "if_false",
        "if_true",
        "item_guards",
        "path",
        "ranges_over",
        "size",
        "type",
        "type_is_exact",
        "unverified",
    )
    args: tuple[Typed, ...]

    def __init__(
        self, source: Node, kind: str, value: Any, args: tuple[Typed, ...], type: Type, type_is_exact: bool = True
    ):
        Node.__init__(self, kind, value, args, source.start, source.end, source.at, source.origin)
        self.type = type
        self.type_is_exact = type_is_exact and not type.loose  # any value that it has at run time fits `type`
        self.cannot_fail = kind == "const"  # it is never an error
        self.path: Path = ()
        self.argument = ""  # the name of the argument that it comes from
        self.if_true: frozenset[Guard] = NOTHING
        self.if_false: frozenset[Guard] = NOTHING
        self.item_guards: frozenset[Guard] = NOTHING  # holds of every item; paths are from the item
        self.free: frozenset[str | int] = NOTHING  # the names and comprehension variables that it needs
        self.from_json = False  # it is computed from JSON data, and not from the policy's constants alone
        self.unverified = False  # it is computed from data whose type is checked only when it is read
        self.ranges_over: Iterable[Any] = ()  # for a comprehension's variable over a constant: its values
        self.size = 1
        for arg in args:
            self.size += arg.size
            self.from_json |= arg.from_json
            self.unverified |= arg.unverified
            if arg.free:
                self.free = self.free | arg.free if self.free else arg.free

    @property
    def truth(self) -> bool | None:
        """True or False, if it is that constant."""
        return self.value if self.kind == "const" and type(self.value) is bool else None

    @property
    def is_invariant(self) -> bool:
        """Whether it reads no comprehension's variable, and so has one value throughout an evaluation."""
        return all(isinstance(name, str) for name in self.free)

    @property
    def literals(self) -> list[str]:
        """The constant strings that it may be: its own value, or those that a comprehension gives it."""
        return [each for each in ([self.value] if self.kind == "const" else self.ranges_over) if type(each) is str]

    @property
    def may_be_json_number(self) -> bool:
        """Whether it may be a JSON number that no schema calls an integer, so that 5 stands for 5.0 too."""
        return "number" in self.type.kinds or (self.from_json and "dyn" in self.type.kinds)

    def has_kind(self, kinds: frozenset[str]) -> bool:
        """Whether its value is certain to be of one of these kinds."""
        return self.type_is_exact and self.type.kinds <= kinds


_Tree = TypeVar("_Tree", bound=Node)


def walk(tree: _Tree) -> Iterator[_Tree]:
    """Yield every node, parents first, from left to right."""
    pending: list[Any] = [tree]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(node.args))
