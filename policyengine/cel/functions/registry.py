"""The table of functions. A definition holds all that the checker and the lowering know about its function."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import Any, NamedTuple

from msgspec import Struct, field

from policyengine.cel.cost import LINEAR, Cost
from policyengine.cel.errors import CelError, Diagnostic
from policyengine.cel.runtime import TypeValue, kind_of
from policyengine.cel.tree import Node, Typed

Implementation = Callable[..., Any]
Advice = tuple[str, str]  # a message and a hint


class Overload(NamedTuple):
    result: str  # a kind; `strings` for a list of them; `item` for an item of the first argument
    run: Implementation


class Call(NamedTuple):
    """A well-typed call, as its function's `check` sees it."""

    node: Node  # as written: diagnostics point here, or at `node.args`
    args: tuple[Typed, ...]


class Range(NamedTuple):
    """The least and the greatest result of a call, and a hint for a comparison that takes no account of them."""

    least: int
    most: int
    hint: str


class Function(Struct, eq=False):
    """A function or operator. A method's name starts with a dot, and its receiver is the first argument."""

    name: str
    signatures: list[str]
    overloads: dict[tuple[str, ...], Overload]

    # Evaluation.
    cost: Cost = LINEAR
    # Runs instead when the last argument is data and not part of the policy. It is given the meter first.
    run_on_data: Implementation | None = None
    comparison: ast.cmpop | None = None  # the Python operator that gives the same answer for numbers and strings
    concatenates: bool = False  # Python's `+` gives the same answer for strings
    context: str = ""  # a run-time name whose value, a map, is passed after the arguments that are written

    # Typing.
    variadic: bool = False  # several arguments are passed as one list
    item_kinds: frozenset[str] | None = None  # what a list argument must hold
    inspects_type: bool = False  # it takes any value: null, or one that does not fit its schema
    keeps_argument: bool = False  # its result is another spelling of its first argument
    convert: Callable[[Node, Typed], Typed] | None = None  # adapts each argument before an overload is chosen
    refine: Callable[[Typed], Typed] | None = None  # adjusts the call after its signature has typed it

    # Diagnostics.
    check: Callable[[Call], Iterable[Diagnostic]] | None = None  # finds mistakes in the arguments
    never_equals: Callable[[str], Advice | None] | None = None  # why no result is this text
    never_contains: Callable[[str], Advice | None] | None = None  # why no result contains this text
    result_range: Callable[[tuple[Typed, ...]], Range | None] | None = None  # for these arguments, if it has one
    usage_hint: Callable[[tuple[Typed, ...]], str] | None = None  # for arguments that fit no overload
    failure: tuple[str, str] | None = None  # the code and hint for a constant argument that it rejects
    known_as: tuple[str, ...] = ()  # its names in other languages, for suggestions

    _by_class: dict[tuple[type, ...], Implementation] = field(default_factory=dict)

    def call(self, *args: Any) -> Any:
        """Run the overload that fits the arguments."""
        classes = tuple(map(type, args))
        run = self._by_class.get(classes)
        if run is None:
            kinds = tuple(map(kind_of, args))
            if kinds not in self.overloads:
                raise CelError(f"`{self.name.lstrip('.')}` does not take ({', '.join(kinds)})")
            run = self._by_class[classes] = self.overloads[kinds].run
        try:
            return run(*args)
        except (ValueError, OverflowError) as error:
            raise CelError(f"`{self.name.lstrip('.')}` failed: {error}") from None

    def call_pair(self, left: Any, right: Any) -> Any:
        """A faster `call` for two arguments. It may raise Python's own errors."""
        run = self._by_class.get((type(left), type(right)))
        return run(left, right) if run else self.call(left, right)


FUNCTIONS: dict[str, Function] = {}


def define(names: str, implementations: Mapping[str, Implementation], **traits: Any) -> None:
    """Define a function under each of the space-separated `names`. `traits` are fields of `Function`.

    `implementations` is keyed by signature. In `string int|uint -> bool` a bar separates alternatives, and `any`
    stands for every kind.
    """
    signatures = []
    overloads: dict[tuple[str, ...], Overload] = {}
    for signature, run in implementations.items():
        parameters, result = signature.split(" -> ")
        choices = [TypeValue.__members__ if each == "any" else each.split("|") for each in parameters.split()]
        if traits.get("context"):
            choices.append(["map"])
        signatures.append(f"({', '.join(parameters.split())})")
        overloads.update(dict.fromkeys(product(*choices), Overload(result, run)))
    for name in names.split():
        if name in FUNCTIONS:
            raise ValueError(f"the CEL function `{name}` is already defined")
        FUNCTIONS[name] = Function(name, signatures, overloads, **traits)


def function_of(node: Typed) -> Function | None:
    """Return the function that a checked node calls, if it is a call."""
    return FUNCTIONS[node.value] if node.kind == "call" else None
