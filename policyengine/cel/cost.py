"""How large an expression may be, and how much work one evaluation may do."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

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
# Steps to compile a pattern that arrives as data, sized for Unicode classes, the slowest: for each character of it,
# and for each instruction that it becomes. The memory that it is given holds about MAX_INSTRUCTIONS.
PATTERN_CHARACTER, PATTERN_INSTRUCTION, MAX_INSTRUCTIONS = 200, 3, 60_000


class Meter:
    """The steps left to one evaluation. Work is paid for before it is done, so a refusal is quick."""

    __slots__ = ("known", "left")

    def __init__(self, steps: int = MAX_COST) -> None:
        self.left = steps
        self.known: dict[Hashable, tuple[Any, Exception | None]] = {}

    def again(self) -> Meter:
        """Go on to another evaluation with the steps that are left."""
        self.known.clear()
        return self

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise CostError(f"the expression needs more than {MAX_COST:,} steps; its input is too large for it")

    def weigh(self, *values: Any) -> Any:
        """Pay for values by their whole size, and return the first.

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
                self.weigh(*args)
                break
        result = function(*args)
        if type(result) is str or type(result) is bytes:
            self.spend(len(result) // BUILT_PER_STEP)
        elif type(result) is list:
            self.spend(len(result))
        return result

    def built(self, text: str) -> str:
        """Pay for text that `+` has just made. It is no longer than its parts, so paying late is safe."""
        if len(text) >= SCANNED_PER_STEP:  # short text is free
            self.spend(len(text) // BUILT_PER_STEP)
        return text

    def once(self, slot: Hashable, compute: Callable[[], Any]) -> Any:
        """The value of a part that is the same each time it is needed."""
        if slot not in self.known:
            try:
                self.known[slot] = compute(), None
            except Exception as failure:
                self.known[slot] = None, failure
        value, error = self.known[slot]
        if error:
            raise error.with_traceback(None)
        return value


def check_size(characters: int) -> None:
    """Refuse, before it is built, text that no evaluation could pay for."""
    Meter().spend(characters // BUILT_PER_STEP)
