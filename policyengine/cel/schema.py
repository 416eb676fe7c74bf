"""Convert JSON Schema 2020-12 to types. Unknown keywords are ignored, so no type is narrower than its schema.

Other dialects and forms of `$ref` are left to `catalog.schema.normalize`, which every schema has been through.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

from msgspec.structs import replace

from policyengine.cel.runtime import kind_of
from policyengine.cel.types import DYN, SIMPLE, STRING, Lazy, Shape, Type, join, loosen

# References and combinators around one value; real schemas use a handful. Deeper ones are not checked.
MAX_NESTING = 24

_KINDS = {
    "null": "null",
    "boolean": "bool",
    "integer": "int",
    "number": "number",
    "string": "string",
    "array": "list",
    "object": "map",
}
_OBJECT_KEYWORDS = {"properties", "required", "additionalProperties", "patternProperties", "unevaluatedProperties"}


def from_schema(
    schema: Any,
    *,
    label: str,
    noun: str = "field",
    closed: bool = False,
    filled: Iterable[str] = (),
    has_default: Callable[[Any], bool] = lambda field: False,
) -> Type:
    """Return the type of the values that fit a schema.

    `closed` says that undeclared top-level keys are refused, and `filled` names those that are always present.
    `has_default` says, given the schema of a nested field, whether it is filled in when it is absent.
    """
    reader = _Reader(schema, has_default)
    found = reader.read(schema)
    closed = closed and not reader.truncated  # a part that was not read may declare more keys
    if not found.shape and not closed:
        return found
    shape = found.shape or Shape(keys=STRING)
    shape = replace(shape, required=shape.required.union(filled), defaulted=frozenset(), label=label, noun=noun)
    if closed:
        return replace(found, kinds=SIMPLE["map"].kinds, shape=replace(shape, rest=None, listed=True, closed=True))
    return replace(found, shape=shape)


def _part(schema: dict[str, Any], keyword: str, kind: type) -> Any:
    value = schema.get(keyword)
    return value if isinstance(value, kind) else kind()


class _Reader:
    def __init__(self, root: Any, has_default: Callable[[Any], bool]) -> None:
        self.root = root
        self.has_default = has_default
        self.known: dict[int, Type] = {}
        self.nullable: dict[int, bool] = {}
        self.truncated = False

    def read(self, schema: Any, within: tuple[int, ...] = ()) -> Type:
        if not isinstance(schema, dict):
            return DYN
        if id(schema) in within or len(within) > MAX_NESTING:
            self.truncated = True
            return DYN
        if id(schema) not in self.known:
            self.known[id(schema)] = self._combined(schema, partial(self.read, within=(*within, id(schema))))
        return self.known[id(schema)]

    def _combined(self, schema: dict[str, Any], read: Callable[[Any], Type]) -> Type:
        parts = [read(self._target(schema["$ref"]))] if "$ref" in schema else []
        parts += map(read, _part(schema, "allOf", list))
        parts += (join(map(read, _part(schema, key, list))) for key in ("anyOf", "oneOf") if key in schema)
        sometimes = [schema[key] for key in ("then", "else") if key in schema]
        sometimes += _part(schema, "dependentSchemas", dict).values()
        parts += (_fields_only(read(each)) for each in sometimes)
        return reduce(_intersect, parts, self._own(schema))

    def _target(self, reference: Any) -> Any:
        if reference == "#":
            return self.root
        return _part(self.root, "$defs", dict).get(str(reference).removeprefix("#/$defs/"))

    def _own(self, schema: dict[str, Any]) -> Type:
        names = _part(schema, "type", list) or [schema.get("type")]
        kinds = frozenset(_KINDS.get(str(name), "dyn") for name in names)
        values = [schema["const"]] if "const" in schema else _part(schema, "enum", list)
        enum = tuple(values) if values and not any(isinstance(value, (list, dict)) for value in values) else None
        if enum and "dyn" in kinds:
            kinds = frozenset("number" if type(value) in (int, float) else kind_of(value) for value in enum)
        items = None
        if "items" in schema and "prefixItems" not in schema:
            items = partial(self.read, schema["items"])
        shape = self._shape(schema) if "map" in kinds or not _OBJECT_KEYWORDS.isdisjoint(schema) else None
        format = _part(schema, "format", str)
        if len(kinds) == 1 and not (enum or items or shape or format):
            return SIMPLE[min(kinds)]
        return Type(kinds, items, shape, enum, format=format)

    def _shape(self, schema: dict[str, Any]) -> Shape:
        properties = _part(schema, "properties", dict)
        required = [name for name in _part(schema, "required", list) if isinstance(name, str)]
        fields = {name: partial(self.read, properties.get(name)) for name in [*properties, *required]}
        others = schema.get("additionalProperties")
        rest = None
        if schema.get("patternProperties") or schema.get("unevaluatedProperties", False) is not False:
            rest = partial(self.read, True)
        elif others is not None and others is not False:
            rest = partial(self.read, others)
        closed = others is False and not rest
        listed = bool(properties) or closed
        null_defaults = frozenset(name for name, each in properties.items() if self._defaults_to_null(each))
        defaulted = frozenset(
            name for name in properties if schema is not self.root and self.has_default(properties[name])
        )
        return Shape(
            fields, frozenset(required), rest, STRING, listed, closed, null_defaults=null_defaults, defaulted=defaulted
        )

    def _defaults_to_null(self, schema: Any) -> bool:
        """Whether a property has `default: null`, and accepts null. A default that breaks its schema is ignored."""
        return isinstance(schema, dict) and schema.get("default", ...) is None and self._accepts_null(schema)

    def _accepts_null(self, schema: Any, depth: int = 0) -> bool:
        """Decide without `read`, which cannot yet finish the type of an object that refers to itself."""
        if not isinstance(schema, dict) or depth > MAX_NESTING:
            return schema is True
        if id(schema) not in self.nullable:
            self.nullable[id(schema)] = False  # until it is known, which ends a cycle of references
            self.nullable[id(schema)] = self._parts_accept_null(schema, depth + 1)
        return self.nullable[id(schema)]

    def _parts_accept_null(self, schema: dict[str, Any], depth: int) -> bool:
        if "null" not in (_part(schema, "type", list) or [schema.get("type", "null")]):
            return False
        if schema.get("const") is not None or None not in (_part(schema, "enum", list) or [None]):
            return False
        groups = [[each] for each in _part(schema, "allOf", list)]
        groups += [_part(schema, key, list) for key in ("anyOf", "oneOf") if key in schema]
        groups += [[self._target(schema["$ref"])]] if "$ref" in schema else []
        return all(any(self._accepts_null(each, depth) for each in group) for group in groups)


def _fields_only(conditional: Type) -> Type:
    """Keep only the field names of a conditional schema, which guarantees nothing about them."""
    if not conditional.shape:
        return DYN
    fields = {name: Lazy(lambda field: loosen(field()), each) for name, each in conditional.shape.fields.items()}
    return Type(DYN.kinds, shape=Shape(fields))


def _intersect(left: Type, right: Type) -> Type:
    """Return the intersection of two types."""
    if left is DYN or right is DYN or left is right:
        return right if left is DYN else left
    if left.loose and right.loose:
        return join([left, right])
    if left.loose or right.loose:  # it holds only sometimes, so it narrows nothing
        return right if left.loose else left
    if "dyn" in left.kinds or "dyn" in right.kinds:
        kinds = right.kinds if "dyn" in left.kinds else left.kinds
    else:
        kinds = left.kinds & right.kinds | left.possible & right.possible & {"int"}
    shape = _intersect_shapes(left.shape, right.shape) if left.shape and right.shape else left.shape or right.shape
    items = _intersect_lazily(left.items, right.items)
    return Type(kinds or DYN.kinds, items, shape, left.enum or right.enum, format=left.format or right.format)


def _intersect_lazily(left: Callable[[], Type] | None, right: Callable[[], Type] | None) -> Any:
    return Lazy(lambda: _intersect(left(), right())) if left and right else left or right


def _intersect_shapes(left: Shape, right: Shape) -> Shape:
    closed = left.closed or right.closed
    return Shape(
        {
            name: _intersect_lazily(left.fields.get(name), right.fields.get(name))
            for name in [*left.fields, *right.fields]
        },
        left.required | right.required,
        rest=None if closed else _intersect_lazily(left.rest, right.rest),
        keys=STRING,
        listed=left.listed or right.listed,
        closed=closed,
        null_defaults=left.null_defaults | right.null_defaults,
        defaulted=left.defaulted | right.defaulted,
    )
