"""Values that come from outside a policy. Each part is given symbols, and its schema's facts, when it is first read."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import z3

from policyengine._process import cached_property
from policyengine.authoring.diff.containers import Container, constant, content_identity
from policyengine.authoring.diff.problem import MEMBER, SIZE, Problem
from policyengine.authoring.diff.schemas import JSON_KINDS, Schema
from policyengine.authoring.diff.segments import Entry, Segment, Span
from policyengine.authoring.diff.terms import (
    BOOL,
    INT,
    REAL,
    REF,
    STRING,
    Formula,
    Term,
    Unsupported,
    all_of,
    any_of,
    function,
    implies,
    negate,
    same,
)
from policyengine.authoring.diff.values import CONTAINERS, ERROR, Case, Value, boolean, integer, scalar
from policyengine.cel import NOT_CONSTANT

_SORTS = {
    "bool": BOOL,
    "double": REAL,
    **dict.fromkeys(["string", "bytes", "type"], STRING),
    **dict.fromkeys(["int", "uint", "nonfinite", "timestamp", "duration"], INT),
}
EVERY_KIND = ("null", *_SORTS, *CONTAINERS)
_CODES = {kind: z3.IntVal(code) for code, kind in enumerate(EVERY_KIND)}
_KIND = function("kind", REF, INT)
_ITEM = function("item", REF, INT, REF)
_KEY = function("key", REF, INT, REF)

_MAX_SIZE = 2**53  # no list of this size fits in memory, and so adding to a size cannot overflow
# In an example: the longest list that no rule loops over, and how deep required fields are filled in.
_MAX_EXAMPLE_SIZE = 2000
_MAX_FILLED_DEPTH = 8


@dataclass(frozen=True)
class Place:
    """Where a value comes from, and what is known of it there."""

    ref: Term
    schema: Schema = field(default_factory=Schema)
    reached: Formula = True  # when the value exists; nothing may be assumed of it otherwise
    path: tuple[Any, ...] | None = None  # its keys and positions in an example, as names or cases
    is_json: bool = True
    kinds: Sequence[str] = EVERY_KIND


class Read(NamedTuple):
    """A part of the input that an example must include where `reached` holds."""

    path: tuple[Any, ...]
    reached: Formula
    value: Value


def read(problem: Problem, place: Place) -> Value:
    """Return the value at a place. It is meaningful only where the place is reached."""
    problem.count_operation()
    kinds = [kind for kind in place.kinds if kind in JSON_KINDS or not place.is_json]
    if not problem.is_proof and place.path:
        kinds = [kind for kind in kinds if kind in (*JSON_KINDS, "timestamp")]
    schemas = {kind: schema for kind in kinds if (schema := place.schema.for_kind(kind, guess=not problem.is_proof))}
    actual = _KIND(place.ref)
    tests = {kind: same(actual, _CODES[kind]) for kind in schemas}
    facts = [any_of(*tests.values())]
    cases = []
    for kind, schema in schemas.items():
        guard = tests[kind] if len(schemas) > 1 else True
        content: Any = _content(problem, kind, place.ref) if kind in _SORTS else None
        if kind in CONTAINERS:
            content = Input(problem, kind, replace(place, schema=schema, reached=all_of(place.reached, guard)))
            facts += SIZE(place.ref) >= 0, SIZE(place.ref) < _MAX_SIZE
        if schema.parts:
            measured = SIZE(place.ref) if kind in CONTAINERS else content
            facts.append(implies(guard, schema.constraint(problem, kind, measured)))
        if kind == "nonfinite":
            facts.append(all_of(content >= -1, content <= 1))
        cases.append(Case(kind, guard, content))
    problem.assume(implies(place.reached, all_of(*facts)))
    value = Value(tuple(cases))
    if not problem.is_proof and place.path:
        problem.reads.append(Read(place.path, place.reached, value))
        _prepare_example(problem, place, value)
    return value


def _content(problem: Problem, kind: str, ref: Term) -> Term:
    content = problem.symbol(("content", kind), problem.string_sort if kind == "string" else _SORTS[kind], ref)
    if kind == "string":
        problem.strings.append(content)
    return content


def _prepare_example(problem: Problem, place: Place, value: Value) -> None:
    """Keep a value within what JSON can hold, and read the parts that it must have."""
    assert place.path
    if len(value.cases) > 1:
        problem.avoid(value.has_kind("timestamp"))  # JSON, and so `explain`, would show it as a string
    for case in value.of("double"):
        problem.prefer(implies(case.guard, z3.IsInt(case.content * 4)))
    for case in value.of("list"):
        problem.restrict(SIZE(place.ref) <= _MAX_EXAMPLE_SIZE)
        if case.content.schema.parts and len(place.path) < _MAX_FILLED_DEPTH:
            case.content.get(integer(0).cases[0])
    for case in value.of("map") if len(place.path) < _MAX_FILLED_DEPTH else ():
        for name in case.content.schema.required:
            case.content.get(constant(problem, name).cases[0])


def unknown(
    problem: Problem,
    name: Hashable,
    args: Sequence[Case],
    kinds: Sequence[str] = EVERY_KIND,
    schema: Schema | None = None,
) -> Value:
    """Return the result of a function of which nothing is known but that equal arguments give equal results.

    Doubles count as equal only if they are the same term, since a function can tell 0.0 from -0.0.
    """
    terms = []
    described: list[Hashable] = []
    for arg in args:
        if arg.kind in _SORTS and arg.kind != "double":
            terms.append(arg.content)
            described.append(arg.kind)
        elif arg.kind in CONTAINERS and arg.content.ref is not None:
            terms.append(arg.content.ref)
            described.append(arg.kind)
        else:
            described.append((arg.kind, content_identity(problem, arg)))
    symbol = problem.symbol if len(terms) == len(args) else problem.local_symbol
    ref = symbol((name, *described), REF, *terms)
    succeeds = problem.symbol("succeeds", BOOL, ref)
    return read(problem, Place(ref, schema or Schema(), succeeds, is_json=False, kinds=kinds)).where(succeeds)


class Input(Container):
    """A list or map from outside the policy."""

    def __init__(self, problem: Problem, kind: str, place: Place) -> None:
        super().__init__(problem, kind)
        self.ref = place.ref
        self.schema = place.schema
        self.place = place
        self._children: dict[Hashable, Any] = {}

    def identity(self) -> Hashable:
        return "input", self.problem.identify(self.ref)

    def size(self) -> Value:
        if self.kind == "map":
            self.segments()  # an example then has as many entries as its size says
        return scalar("int", SIZE(self.ref), self.readable)

    def segments(self) -> Sequence[Segment]:
        return [Span(self.ref, self._entry_at)] if self.problem.is_proof else self._first_entries

    def contains(self, sought: Case) -> Value:
        if self.kind == "list":
            return super().contains(sought)
        if sought.kind in self._key_kinds:
            return boolean(self._look_up(sought)[0])
        return boolean(False) if self.place.is_json else self._unknown("in", sought, ["bool"])

    def get(self, key: Case) -> Value:
        if self.kind == "list":
            member = MEMBER(self.ref, key.content)
            self.problem.assume(same(member, all_of(key.content >= 0, key.content < SIZE(self.ref))))
            return self._entry_at(key.content).value.where(member)
        if key.kind in self._key_kinds:
            present, value = self._look_up(key)
            return value.where(present)
        if self.place.is_json:
            return ERROR
        return self._unknown("index", key, EVERY_KIND).where(self._unknown("in", key, ["bool"]).is_true)

    @property
    def _key_kinds(self) -> tuple[str, ...]:
        return ("string",) if self.place.is_json else ("string", "int")

    @cached_property
    def _first_entries(self) -> list[Entry]:
        problem = self.problem
        assert problem.bound
        problem.is_truncated = True
        problem.restrict(implies(self.place.reached, SIZE(self.ref) <= problem.bound))
        entries = []
        for position in map(z3.IntVal, range(problem.bound)):
            member = MEMBER(self.ref, position)
            problem.assume(same(member, position < SIZE(self.ref)))
            entries.append(self._entry_at(position)._replace(guard=member))
        return entries

    def _unknown(self, operation: str, key: Case, kinds: Sequence[str]) -> Value:
        result = unknown(self.problem, operation, [*self.value.cases, key], kinds)
        return result if self.problem.is_proof else ERROR

    def _entry_at(self, position: Term) -> Entry:
        problem = self.problem
        member = MEMBER(self.ref, position)
        if self.kind == "list":
            return Entry(
                True,
                ERROR,
                self._child(_ITEM(self.ref, position), self.schema.item(), member, Case("int", True, position)),
            )
        reached = all_of(self.place.reached, member)
        kinds = ["string"] if self.place.is_json or not problem.is_proof else EVERY_KIND
        key = read(problem, Place(_KEY(self.ref, position), reached=reached, is_json=False, kinds=kinds))
        for case in key.of(*self._key_kinds):
            is_here = all_of(self._has(case), same(self._position(case), position))
            problem.assume(implies(all_of(reached, case.guard), is_here))
        if len(key.cases) == 1:
            return Entry(True, key, self._look_up(key.cases[0])[1])
        return Entry(True, key, self._child(_ITEM(self.ref, position), Schema(), member, Case("int", True, position)))

    def _has(self, key: Case) -> Formula:
        return self.problem.symbol(("has", key.kind), BOOL, self.ref, key.content)

    def _position(self, key: Case) -> Term:
        return self.problem.symbol(("position", key.kind), INT, self.ref, key.content)

    def _look_up(self, key: Case) -> tuple[Formula, Value]:
        """Return when a map has a key, and the value that it then has."""
        problem, reached = self.problem, self.place.reached
        name = key.constant if key.kind == "string" and key.constant is not NOT_CONSTANT else None
        present = self._has(key)
        if name in self.schema.required:
            problem.assume(implies(reached, present))
            present = True
        # A key that is present is at some position. An int may be there as a uint, so a proof knows it only of text.
        if not problem.is_proof or (key.kind == "string" and name not in self.schema.declared):
            position = self._position(key)
            ref = _KEY(self.ref, position)
            is_there = (
                same(_KIND(ref), _CODES[key.kind]),
                same(_content(problem, key.kind, ref), key.content),
            )
            within = MEMBER(self.ref, position), position >= 0, position < SIZE(self.ref)
            problem.assume(implies(all_of(reached, present), all_of(*is_there, *within)))
        ref = problem.symbol(("value", key.kind), REF, self.ref, key.content)
        return present, self._child(ref, self.schema.value(name), present, key)

    def _child(self, ref: Term, schema: Schema, present: Formula, step: Case) -> Value:
        place = self.place
        known = self.problem.identify(ref)
        if known in self._children:
            value: Value = self._children[known]
            return value
        path = place.path and (*place.path, step)
        kinds = self._value_kinds
        value = read(self.problem, Place(ref, schema, all_of(place.reached, present), path, place.is_json, kinds))
        if not self.problem.is_quantified:  # inside a quantifier, the facts hold only for its own positions
            self._children[known] = value
        return value

    @property
    def _value_kinds(self) -> Sequence[str]:
        return EVERY_KIND


STORED_KINDS = tuple(kind for kind in EVERY_KIND if kind != "null")  # storing null deletes


class StateMap(Input):
    """A name under `state` that has keys. Reading an entry that is in doubt is an error."""

    can_fail = True

    @property
    def readable(self) -> Formula:
        return is_certain(self.problem, "entries", self.ref)

    def contains(self, sought: Case) -> Value:
        return super().contains(sought).where(self._is_certain(sought))

    def get(self, key: Case) -> Value:
        return super().get(key).where(self._is_certain(key))

    def _is_certain(self, key: Case) -> Formula:
        return is_certain(self.problem, key.kind, self.ref, key.content) if key.kind in self._key_kinds else True

    @property
    def _value_kinds(self) -> Sequence[str]:
        return STORED_KINDS


def is_certain(problem: Problem, part: str, *args: Term) -> Formula:
    """Return when a part of `state` is not in doubt. In an example, none is."""
    return negate(problem.symbol(("doubt", part), BOOL, *args)) if problem.is_proof else True


class NameSet(Container):
    """A sorted list of distinct strings, such as `session.scopes`. It is held as the keys of a map."""

    def __init__(self, problem: Problem, place: Place) -> None:
        super().__init__(problem, "list")
        schema = Schema.of({"type": "object", "additionalProperties": {"type": "null"}})
        self._keys: Input = read(problem, replace(place, schema=schema)).cases[0].content

    def identity(self) -> Hashable:
        return "keys", self._keys.identity()

    def contains(self, sought: Case) -> Value:
        return self._keys.contains(sought)

    def keyed(self) -> Sequence[Segment]:
        raise Unsupported

    def segments(self) -> Sequence[Segment]:
        return list(map(_keys_of, self._keys.segments()))


def _keys_of(segment: Segment) -> Any:
    if isinstance(segment, Entry):
        return Entry(segment.guard, ERROR, segment.key)
    return Span(segment.source, lambda position: _keys_of(segment.entry_at(position)))
