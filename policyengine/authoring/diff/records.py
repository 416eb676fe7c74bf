"""A symbolic map whose fields have fixed names, such as `facts`, `state` and `session`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from policyengine.authoring.diff.containers import Built, Container, constant, equal
from policyengine.authoring.diff.problem import Problem
from policyengine.authoring.diff.segments import Segment
from policyengine.authoring.diff.terms import Unsupported
from policyengine.authoring.diff.values import Case, Value, choose
from policyengine.cel import NOT_CONSTANT


class Field(NamedTuple):
    """The results of `has(record.name)` and of `record.name`."""

    presence: Value
    value: Value


class Record(Container):
    """A map with named fields. Other keys are looked up in `rest`, if there is one."""

    can_fail = True

    def __init__(
        self, problem: Problem, name: Hashable, fields: Mapping[str, Callable[[], Field]], rest: Container | None = None
    ) -> None:
        """`name` must differ between two records whose values may differ."""
        super().__init__(problem, "map")
        self._name = name
        self._fields = fields
        self._rest = rest or Built(problem, "map", [])
        self._known: dict[str, Field] = {}

    def identity(self) -> Hashable:
        return "record", self._name

    def segments(self) -> Sequence[Segment]:
        raise Unsupported

    def contains(self, sought: Case) -> Value:
        return self._look_up(sought, self._rest.contains, lambda field: field.presence)

    def get(self, key: Case) -> Value:
        return self._look_up(key, self._rest.get, lambda field: field.value)

    def _look_up(self, key: Case, in_rest: Callable[[Case], Value], part: Callable[[Field], Value]) -> Value:
        if key.kind != "string":
            return in_rest(key)
        if key.constant is not NOT_CONSTANT:
            return part(self._field(key.constant)) if key.constant in self._fields else in_rest(key)
        found = in_rest(key)
        for name in self._fields:
            is_sought = equal(self.problem, key.alone, constant(self.problem, name)).is_true
            found = choose(is_sought, part(self._field(name)), found)
        return found

    def _field(self, name: str) -> Field:
        if name not in self._known:
            with self.problem.unquantified():
                self._known[name] = self._fields[name]()
        return self._known[name]
