"""Limits on the size of an expression and on the work of one evaluation."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from msgspec import Struct

from policyengine.cel.errors import CostError

# Characters: some 250 full lines, where a long rule has ten. Longer text does not parse.
MAX_LENGTH = 20_000
# Levels of the tree, with variables expanded: three times what CEL requires, and well inside Python's stack.
MAX_DEPTH = 100
# Nodes, with variables expanded: more than the longest text holds. Variables that double each other stop here.
MAX_NODES = 20_000
# Steps in one evaluation: a 20-node body over the 500,000 items that fit in 1 MB of JSON. Past it, a CostError.
MAX_COST = 10_000_000
# Characters to a step: one evaluation may scan 320 MB of text, and build 80 MB.
SCANNED_PER_STEP = 32
BUILT_PER_STEP = 8


class Cost(Struct, frozen=True, eq=False):
    """The steps that a call is charged. With no rates, it is charged for the size of its arguments and result."""

    per_call: int = 0
    per_character: float = 0  # of its string arguments
    always: bool = False  # charged outside comprehensions too, because a single call can be slow or build much

    def metered(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function`, charged at these rates. It takes the meter as its first argument."""
        per_call = self.per_call
        per_character = self.per_character

        def run(meter: Meter, *args: Any) -> Any:
            characters = 0
            for arg in args:
                if isinstance(arg, str):
                    characters += len(arg)
            meter.spend(per_call + int(characters * per_character))
            return function(*args)

        return run


CONSTANT = Cost()  # never charged: its time does not depend on the size of its input
LINEAR = Cost()  # one fast pass over its arguments
GROWING = Cost(always=True)  # its result can be larger than its arguments


class Meter:
    """The steps that one evaluation has left. Work is charged before it is done, so a refusal is quick."""

    __slots__ = ("cache", "left")

    def __init__(self, steps: int = MAX_COST) -> None:
        self.left = steps
        self.cache: dict[Hashable, tuple[Any, Exception | None]] = {}

    def reuse(self) -> Meter:
        """Start another evaluation with the steps that are left."""
        self.cache.clear()
        return self

    def spend(self, steps: int) -> None:
        """Charge steps, and raise `CostError` once there are none left."""
        self.left -= steps
        if self.left < 0:
            raise CostError(f"the expression needs more than {MAX_COST:,} steps; its input is too large for it")

    def charge_size(self, *values: Any) -> Any:
        """Charge for the full size of the values, and return the first.

        A list that holds one list many times is cheap to make, but not to compare.
        """
        steps = 0
        levels: list[Any] = [values]
        while levels and steps <= self.left:
            for item in levels.pop():
                kind = type(item)
                if kind is str or kind is bytes:
                    steps += len(item) // SCANNED_PER_STEP
                elif kind is list or kind is dict or kind is tuple:
                    steps += len(item)
                    levels.append(item.values() if kind is dict else item)
        if steps:
            self.spend(steps)
        return values[0]

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function whose work grows with its arguments and its result."""
        for arg in args:
            if type(arg) is not str or len(arg) >= SCANNED_PER_STEP:  # short text, the usual case, is free
                self.charge_size(*args)
                break
        result = function(*args)
        if type(result) is str or type(result) is bytes:
            self.spend(len(result) // BUILT_PER_STEP)
        elif type(result) is list:
            self.spend(len(result))
        return result

    def charge_text(self, text: str) -> str:
        """Charge for text that `+` has just built. It is no longer than its parts, so charging late is safe."""
        if len(text) >= SCANNED_PER_STEP:  # short text is free
            self.spend(len(text) // BUILT_PER_STEP)
        return text

    def once(self, slot: Hashable, compute: Callable[..., Any], *args: Any) -> Any:
        """Compute a value once in this evaluation, and return it or raise its error on every call."""
        if slot not in self.cache:
            try:
                self.cache[slot] = compute(*args), None
            except Exception as failure:
                self.cache[slot] = None, failure
        value, error = self.cache[slot]
        if error:
            raise error.with_traceback(None)
        return value


def check_size(characters: int) -> None:
    """Refuse, before it is built, text that no evaluation could afford."""
    Meter().spend(characters // BUILT_PER_STEP)
