"""The names that rules read, as symbolic values. Both policies see one call, each through its own declarations."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from policyengine._process import cached_property
from policyengine.authoring.diff.containers import constant, contains, index
from policyengine.authoring.diff.inputs import STORED_KINDS, NameSet, Place, Read, StateMap, is_certain, read
from policyengine.authoring.diff.patterns import length
from policyengine.authoring.diff.problem import SIZE, Problem
from policyengine.authoring.diff.records import Field, Record
from policyengine.authoring.diff.rules import digest_signature, fact_schema, facts_signature
from policyengine.authoring.diff.schemas import Schema, defaults_in
from policyengine.authoring.diff.signatures import value_signature
from policyengine.authoring.diff.terms import BOOL, INT, REF, Formula, Term, all_of, implies
from policyengine.authoring.diff.tightening import essence, has_nested_default, is_tightening
from policyengine.authoring.diff.values import ERROR, Value, boolean, choose, scalar
from policyengine.catalog import Tool
from policyengine.cel.times import SECOND, nanos
from policyengine.policy.checked import CheckedDocument

# A proof covers every time until this one, which leaves room to add a duration without overflow.
_END_OF_TIME = datetime(9000, 1, 1, tzinfo=UTC)
_LAST_TIME = datetime.max.replace(tzinfo=UTC)  # the end for a later start, since an empty range would prove anything

_NAME = {"type": "string", "minLength": 1}
_SHARED_FIELDS = {
    "session": {"id": _NAME, "user": _NAME, "request": _NAME},
    "call": {"seq": {"type": "integer", "minimum": 1}},
}
_FIELDS = {"session": ["id", "user", "request", "scopes", "labels"], "call": ["seq", "digest"]}  # any other is unknown
_APPROVER = {
    "type": "object",
    "properties": {"id": {"type": "string"}, "groups": {"type": "array", "items": {"type": "string"}}},
    "required": ["id", "groups"],
}
_SOURCES = {"type": "object", "additionalProperties": {"type": "object", "additionalProperties": {"type": "null"}}}


class Call:
    """One call to one tool, with its session, at some time from `start` on."""

    def __init__(self, problem: Problem, tool: Tool, start: datetime) -> None:
        """The arguments fit the schema of `tool`. In a proof, their nested defaults are already filled in."""
        filled = defaults_in(tool.normal) if problem.is_proof and has_nested_default(tool.normal) else {}
        self.problem = problem
        self._schema = Schema(({"type": "object"}, tool.normal), tool.normal.get("$defs", {}), defaults=filled)
        self._start = start
        self.respells = problem.is_proof and tool.canonical is not None
        self._values: dict[Hashable, Value] = {}
        self._fact_schemas: dict[str, list[tuple[dict[str, Any], Formula]]] = {}

    @cached_property
    def arguments(self) -> Value:
        """The arguments as they are sent."""
        return read(self.problem, Place(self._ref("args"), self._schema, path=("args",)))

    @cached_property
    def scopes(self) -> Value:
        """The scopes that the host gave the session."""
        return NameSet(self.problem, Place(self._ref("scopes"), path=("session", "scopes"))).value

    @cached_property
    def now(self) -> Term:
        """The time, in nanoseconds."""
        problem = self.problem
        now = problem.symbol("now", INT) * (1 if problem.is_proof else SECOND)
        end = _END_OF_TIME if self._start < _END_OF_TIME else _LAST_TIME
        problem.assume(all_of(now >= nanos(self._start), now < nanos(end)))
        problem.prefer(now == nanos(self._start))
        problem.reads.append(Read(("now",), True, scalar("timestamp", now)))
        return now

    def resolve(self, layer: CheckedDocument, tool: Tool, name: str) -> Value:
        """Return a name's value for one layer of one policy. Of a name that is not known here, nothing is assumed."""
        return self._once((id(layer), name), lambda: self._resolve(layer, tool, name))

    def _resolve(self, layer: CheckedDocument, tool: Tool, name: str) -> Value:
        problem, prefix = self.problem, layer.document.prefix
        fields: dict[str, Callable[[], Field]]
        match name:
            case "args" if not tool.defaults:
                return self.arguments
            case "args":
                defaults = tool.with_defaults({})
                fields = {key: partial(self._argument, key, value) for key, value in defaults.items()}
                sent = self.arguments.cases[0].content
                return Record(problem, (name, value_signature(defaults)), fields, sent).value
            case "facts":
                fields = {key: partial(self._fact, layer, key) for key in layer.document.groups["facts"]}
                return Record(problem, (name, facts_signature(layer)), fields).value
            case "state":
                declared = layer.document.symbols.state
                fields = {key: partial(self._state, prefix, key, is_map) for key, is_map in declared.items()}
                return Record(problem, (prefix, name, value_signature(declared)), fields).value
            case "session" | "call":
                fields = {key: partial(self._field, layer, tool, name, key) for key in _FIELDS[name]}
                digest = digest_signature(layer, tool) if name == "call" else None
                others = read(problem, Place(self._ref((prefix, name)), is_json=False, kinds=["map"]))
                return Record(problem, (prefix, name, digest), fields, others.cases[0].content).value
            case "now":
                return scalar("timestamp", self.now)
            case "approver":
                return self._input((name,), _APPROVER)
            case "sources":
                return self._input((prefix + name,), _SOURCES)
        return read(problem, Place(self._ref((prefix, name)), is_json=False))

    def _argument(self, name: str, default: Any) -> Field:
        key = constant(self.problem, name)
        is_sent = contains(key, self.arguments).is_true
        return _present(choose(is_sent, index(self.arguments, key), constant(self.problem, default)))

    def _fact(self, layer: CheckedDocument, name: str) -> Field:
        """A fact that is missing takes its default. One that does not fit its schema is an error."""
        problem = self.problem
        schema = fact_schema(layer, name)
        is_supplied = problem.symbol(("supplied", name), BOOL)
        is_valid = problem.symbol(("valid", name, essence(schema)), BOOL)
        others = self._fact_schemas.setdefault(name, [])
        if not others:
            problem.restrict(is_valid)
        problem.prefer(all_of(is_supplied, is_valid))
        for other, fits_other in others:
            problem.assume(implies(all_of(is_valid, is_tightening(other, schema)), fits_other))
            problem.assume(implies(all_of(fits_other, is_tightening(schema, other)), is_valid))
        others.append((schema, is_valid))
        place = Place(self._ref(("fact", name)), Schema.of(schema), all_of(is_supplied, is_valid), ("facts", name))
        supplied = self._once(("fact", name, essence(schema)), lambda: read(problem, place)).where(is_valid)
        fact = layer.document.groups["facts"][name].value.fact
        default = constant(problem, fact.default) if fact.has_default else ERROR
        return Field(boolean(True if fact.has_default else is_supplied), choose(is_supplied, supplied, default))

    def _state(self, prefix: str, name: str, is_map: bool) -> Field:
        problem = self.problem
        ref = self._ref((prefix, "state", name, is_map))
        path = (f"{prefix}state", name)
        if is_map:
            return _present(self._once((path, is_map), lambda: self._state_map(Place(ref, path=path, is_json=False))))
        is_set = problem.symbol("is set", BOOL, ref)
        is_readable = is_certain(problem, "value", ref)
        place = Place(ref, reached=is_set, path=path, is_json=False, kinds=STORED_KINDS)
        value = self._once((path, is_map), lambda: read(problem, place))
        return Field(boolean(is_set, is_readable), value.where(all_of(is_set, is_readable)))

    def _state_map(self, place: Place) -> Value:
        assert place.path
        value = StateMap(self.problem, "map", place).value
        self.problem.assume(SIZE(place.ref) >= 0)
        self.problem.reads.append(Read(place.path, True, value))
        return value

    def _field(self, layer: CheckedDocument, tool: Tool, root: str, name: str) -> Field:
        """Return a field of `session` or `call`."""
        problem = self.problem
        path = (layer.document.prefix + root, name)
        if name in _SHARED_FIELDS[root]:
            return _present(self._input((root, name), _SHARED_FIELDS[root][name]))
        if name == "scopes":
            return _present(self.scopes)
        if name == "labels":
            return _present(self._once(path, lambda: NameSet(problem, Place(self._ref(path), path=path)).value))
        digest = problem.symbol(("digest", digest_signature(layer, tool)), problem.string_sort)
        problem.assume(length(problem, digest) > 0)
        return _present(scalar("string", digest))

    def _input(self, path: tuple[str, ...], schema: dict[str, Any]) -> Value:
        return self._once(path, lambda: read(self.problem, Place(self._ref(path), Schema.of(schema), path=path)))

    def _ref(self, name: Hashable) -> Term:
        return self.problem.symbol(("input", name), REF)

    def _once(self, key: Hashable, build: Callable[[], Value]) -> Value:
        if key not in self._values:
            with self.problem.unquantified():
                self._values[key] = build()
        return self._values[key]


def _present(value: Value) -> Field:
    return Field(boolean(True), value)
