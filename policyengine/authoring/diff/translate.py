"""Translates a checked CEL tree to a symbolic value. What has no exact model becomes an unknown function."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

from policyengine.authoring.diff import functions
from policyengine.authoring.diff.containers import (
    Built,
    Container,
    constant,
    contains,
    equal,
    identity,
    index,
    is_readable_whole,
)
from policyengine.authoring.diff.inputs import EVERY_KIND, Input, Place, read
from policyengine.authoring.diff.problem import Problem, Untranslatable
from policyengine.authoring.diff.segments import Entry, Segment, Span
from policyengine.authoring.diff.signatures import function_signature, tree_signature
from policyengine.authoring.diff.summaries import summarize
from policyengine.authoring.diff.terms import BOOL, REF, STRING, Formula, Unsupported, all_of, any_of, implies, negate
from policyengine.authoring.diff.values import CONTAINERS, ERROR, NULL, Case, Value, boolean, choose, integer, merge
from policyengine.cel import DYN, NOT_CONSTANT
from policyengine.cel.functions import FUNCTIONS
from policyengine.cel.tree import Typed
from policyengine.policy.respelling import RESPELLER

Locals = Mapping[int, Value]  # comprehensions' variables

_MAX_OUTLINED_SIZE = 20  # nodes of an expression that builds a text
_TRANSFORMS = ("map", "transformList")
_APPLIED: dict[object, Callable[..., Value]] = {
    "policyengine.cel.functions.operators._divide_exactly": functions.numbers.divide_json_numbers,
    "policyengine.cel.functions.numbers._widen": functions.numbers.widen,
}


class Translator:
    """Translates the expressions of one layer of one policy."""

    def __init__(self, problem: Problem, layer: str, resolve: Callable[[str], Value]) -> None:
        self._problem = problem
        self._layer = layer
        self._resolve = resolve
        self._closed: dict[Typed, Value] = {}

    def visit(self, node: Typed, scope: Locals) -> Value:
        """Return a node's value. One that reads no comprehension's variable is translated once."""
        if not node.is_invariant:
            return self._translate(node, scope)
        if node not in self._closed:
            with self._problem.unquantified():
                self._closed[node] = self._shared(node) if node.kind == "loop" else self._translate(node, {})
        return self._closed[node]

    def _shared(self, node: Typed) -> Value:
        """Translate a comprehension, unless the other policy has the same one over the same values."""
        problem = self._problem
        key = self._identity(node, {})
        if key not in problem.translated:
            value = self._translate(node, {})
            builds_records = node.value[0] in _TRANSFORMS and node.args[-1].kind == "map"
            if problem.is_proof and builds_records and all(case.kind == "list" for case in value.cases):
                value = summarize(problem, value)
            problem.translated[key] = value
        return problem.translated[key]

    def _identity(self, node: Typed, scope: Locals) -> Hashable:
        """Return a key that is equal only for the same expression over the same values."""
        values = [scope[name] if isinstance(name, int) else self._resolve(name) for name in sorted(node.free, key=str)]
        return tree_signature(node), self._layer, *[identity(self._problem, value) for value in values]

    def _translate(self, node: Typed, scope: Locals) -> Value:
        self._problem.count_operation()
        if self._problem.is_outline and node.size > _MAX_OUTLINED_SIZE and _builds_text(node):
            return self._unknown(node, scope, ["string"])
        try:
            return self._exactly(node, scope)
        except Unsupported:
            return self._unknown(node, scope, ["bool"] if _is_test(node) else EVERY_KIND)

    def _unknown(self, node: Typed, scope: Locals, kinds: Sequence[str]) -> Value:
        """Return an error or any value of these kinds: the same one for the same expression over the same values."""
        problem = self._problem
        ref = problem.local_symbol(self._identity(node, scope), REF)
        succeeds = problem.symbol("succeeds", BOOL, ref)
        return read(problem, Place(ref, reached=succeeds, is_json=False, kinds=kinds)).where(succeeds)

    def _exactly(self, node: Typed, scope: Locals) -> Value:
        problem = self._problem
        match node.kind:
            case "const":
                return constant(problem, node.value)
            case "local":
                return scope[node.value]
            case "name":
                return self._resolve(node.value)
            case "loop":
                owners = self.visit(node.args[0], scope).of(*CONTAINERS)
                results = [self._loop(node, scope, each.content).where(each.content.readable) for each in owners]
                return merge(result.where(owner.guard) for owner, result in zip(owners, results, strict=True))
        if any(map(_is_respelled, node.args)):
            return self._respelled_comparison(node, scope)
        args = [self.visit(arg, scope) for arg in node.args]
        match node.kind:
            case "select":
                return self._index(node.args[0], args[0], constant(problem, node.value))
            case "index":
                return self._index(node.args[0], *args)
            case "has":
                return contains(constant(problem, node.value), _maps(args[0]))
            case "in":
                return contains(*args)
            case "==":
                return equal(problem, args[0], args[1])
            case "!":
                return boolean(args[0].is_false, args[0].has_kind("bool"))
            case "&&" | "||":
                decisive = node.kind == "||"
                is_decided = any_of(*[_is(arg, decisive) for arg in args])
                return _combined(decisive, is_decided, all_of(*[arg.has_kind("bool") for arg in args]))
            case "?:":
                return merge([args[1].where(args[0].is_true), args[2].where(args[0].is_false)])
            case "list":
                return self._build("list", [ERROR] * len(args), args).where(all_of(*[arg.ok for arg in args]))
            case "map" if _are_distinct_names(node.args[::2]):
                return self._build("map", args[::2], args[1::2]).where(all_of(*[arg.ok for arg in args]))
            case "map" if not all(map(is_readable_whole, args)):
                raise Untranslatable  # reading an unknown map never fails, but reading `state` through this one may
            case "call":
                return functions.call(problem, node.value, args, self._layer, node.type if node.type_is_exact else DYN)
            case "apply" if model := _APPLIED.get(function_signature(node.value)):
                return model(problem, *args)
        raise Unsupported

    def _respelled_comparison(self, node: Typed, scope: Locals) -> Value:
        """Compare two scalars, with an unknown function applied to each string. Nothing else has an exact model."""
        problem = self._problem
        operands = [self.visit(arg.args[1] if _is_respelled(arg) else arg, scope) for arg in node.args]
        holders = [case for case in operands[0].of(*CONTAINERS) if not isinstance(case.content, Input)]
        if node.kind == "index" and not is_readable_whole(Value(tuple(holders))):
            raise Untranslatable  # the result may be a part of `state`, in which a look-up can fail
        if (
            node.kind != "=="
            or not all(map(_is_respelled, node.args))
            or any(each.of(*CONTAINERS) for each in operands)
        ):
            raise Unsupported

        def respelled(case: Case) -> Case:
            if case.kind != "string":
                return case
            return Case("string", case.guard, problem.symbol("respelled", STRING, case.content))

        left, right = (Value(tuple(map(respelled, operand.cases))) for operand in operands)
        return equal(problem, left, right)

    def _build(self, kind: str, keys: list[Value], values: list[Value]) -> Value:
        return Built(self._problem, kind, [Entry(True, *pair) for pair in zip(keys, values, strict=True)]).value

    def _index(self, owner: Typed, container: Value, key: Value) -> Value:
        """Read a key or a position. A field whose default is null reads as null where it is absent."""
        found = index(container, key)
        for name in sorted(owner.type.null_defaults):
            field = constant(self._problem, name)
            is_sought = equal(self._problem, key, field).is_true
            if is_sought is not False:
                found = choose(all_of(is_sought, contains(field, _maps(container)).is_false), NULL, found)
        return found

    def _loop(self, node: Typed, scope: Locals, container: Container) -> Value:
        problem = self._problem
        macro, variables = node.value
        entries = Built(problem, container.kind, container.numbered() if len(variables) == 2 else container.segments())

        def evaluate(part: Typed, entry: Entry) -> Value:
            values = [entry.key, entry.value] if len(variables) == 2 or container.kind == "map" else [entry.value]
            return self.visit(part, {**scope, **dict(zip(variables, values, strict=False))})

        if macro in ("all", "exists"):

            def verdicts(entry: Entry) -> tuple[Formula, Formula]:
                verdict = evaluate(node.args[1], entry)
                return _is(verdict, macro == "exists"), negate(verdict.has_kind("bool"))

            is_decided, has_error = entries.some_of_two(verdicts)
            return _combined(macro == "exists", is_decided, negate(has_error))

        transforms = macro in _TRANSFORMS
        if not transforms and macro not in ("filter", "exists_one", "existsOne"):
            raise Unsupported
        tests = node.args[1:-1] if transforms else node.args[1:]
        if len(tests) > 1:
            raise Unsupported

        def test(entry: Entry) -> Value:
            return evaluate(tests[0], entry) if tests else boolean(True)

        def result(entry: Entry) -> Value:
            if transforms:
                return evaluate(node.args[-1], entry)
            return entry.key if container.kind == "map" else entry.value

        def succeeds(entry: Entry) -> Formula:
            verdict = test(entry)
            return all_of(verdict.has_kind("bool"), implies(verdict.is_true, result(entry).ok if transforms else True))

        def kept(entry: Entry) -> Entry:
            return Entry(all_of(entry.guard, test(entry).is_true), ERROR, result(entry))

        def convert(segment: Segment) -> Segment:
            if isinstance(segment, Entry):
                return kept(segment)
            return Span(segment.source, lambda at: kept(segment.entry_at(at)), segment.is_dense and not tests)

        built = Built(problem, "list", list(map(convert, entries.segments())))
        value = equal(problem, built.size(), integer(1)) if macro.startswith("exists") else built.value
        return value.where(negate(entries.some(lambda entry: negate(succeeds(entry)))))


def _is_test(node: Typed) -> bool:
    return node.kind in ("==", "in", "has") or (node.kind, node.value) == ("call", "cameFrom")


def _is_respelled(node: Typed) -> bool:
    return node.kind == "apply" and (node.args[0].kind, node.args[0].value) == ("name", RESPELLER)


def _builds_text(node: Typed) -> bool:
    """Return whether a node is computed, and is a string whatever its inputs are."""
    if node.kind == "?:":
        return all(_builds_text(arg) or (arg.kind == "const" and type(arg.value) is str) for arg in node.args[1:])
    return node.kind == "call" and all(each.result == "string" for each in FUNCTIONS[node.value].overloads.values())


def _is(value: Value, truth: bool) -> Formula:
    return value.is_true if truth else value.is_false


def _combined(decisive: bool, is_decided: Formula, are_bools: Formula) -> Value:
    """Return the result of `||` or `exists` (`decisive` is true), or `&&` or `all`, which absorb errors."""
    return boolean(is_decided if decisive else negate(is_decided), any_of(is_decided, are_bools))


def _maps(value: Value) -> Value:
    return Value(tuple(value.of("map")))


def _are_distinct_names(keys: tuple[Typed, ...]) -> bool:
    names = [key.value if key.kind == "const" else NOT_CONSTANT for key in keys]
    return all(type(name) is str for name in names) and len(set(names)) == len(names)
