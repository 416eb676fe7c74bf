"""The table of functions. One signature serves the checker, the lowering and dispatch at run time."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from policyengine.cel.errors import CelError
from policyengine.cel.runtime import TypeValue, kind_of

Implementation = Callable[..., Any]


class Overload(NamedTuple):
    result: str  # a kind; `strings` for a list of them; `item` for an item of the first argument
    run: Implementation


class Function:
    """Every overload of one name. A method's name starts with a dot, and its receiver is the first argument."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.overloads: dict[tuple[str, ...], Overload] = {}
        self.signatures: list[str] = []
        self._by_class: dict[tuple[type, ...], Implementation] = {}

    def call(self, *args: Any) -> Any:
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


FUNCTIONS: dict[str, Function] = {}


def define(names: str, signature: str, run: Implementation) -> None:
    """Add overloads. In `string int|uint -> bool`, a bar separates choices; `any` is every kind."""
    parameters, result = signature.split(" -> ")
    choices = [TypeValue.__members__ if each == "any" else each.split("|") for each in parameters.split()]
    for name in names.split():
        function = FUNCTIONS.setdefault(name, Function(name))
        function.signatures.append(f"({', '.join(parameters.split())})")
        function.overloads.update(dict.fromkeys(product(*choices), Overload(result, run)))
