"""The list in which steps note what a call would do, for the transactions to commit and the audit log to report."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeVar

T = TypeVar("T")


class Effects(list[object]):
    """Immutable values, found by their class. Each module appends values of its own classes and removes none."""

    __slots__ = ()

    def all(self, kind: type[T]) -> list[T]:
        """Return the effects of one class, in order."""
        return [effect for effect in self if type(effect) is kind] if self else []

    def one(self, kind: type[T]) -> T | None:
        """Return the first effect of one class, if there is any."""
        for effect in self:
            if type(effect) is kind:
                return effect
        return None


class Excepted(NamedTuple):
    """An exception that switched off a rule which would have acted on the call."""

    name: str


class Observation(NamedTuple):
    """What a rule with `observe: true` would have done."""

    rule: str
    effect: Literal["deny", "approve"]
