"""Static types: the kinds that a value may have, and the types of its items or fields."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from policyengine._process import cached_property
from policyengine.cel.runtime import TypeValue, kind_of

_EVERY_KIND = frozenset(TypeValue.__members__)


class Lazy:
    """A type that is computed when it is first needed, since a schema may be large or refer to itself."""

    __slots__ = ("_args", "_make", "_type")

    def __init__(self, make: Callable[..., Type], *args: Any) -> None:
        self._make, self._args = make, args
        self._type: Type | None = None

    def __call__(self) -> Type:
        if self._type is None:
            self._type = self._make(*self._args)
        return self._type


class Shape(Struct, frozen=True, eq=False):
    """The keys of a map, and the types of their values."""

    fields: Mapping[str, Callable[[], Type]] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    rest: Callable[[], Type] | None = None  # the type of other keys' values, where other keys are provided for
    keys: Type | None = None
    listed: bool = False  # `fields` is meant to be all of them
    closed: bool = False  # and no other can be present
    label: str = ""
    noun: str = "field"
    null_defaults: frozenset[str] = frozenset()  # fields that read as null when they are absent
    defaulted: frozenset[str] = frozenset()  # optional fields that are given a default when they are absent
    absent_when: str = ""  # why an optional field is absent, where that means unknown and a rule should match


class Type(Struct, frozen=True, eq=False, dict=True):
    """Beyond CEL's own kinds there are `number`, an int or a double from JSON, and `dyn`, anything."""

    kinds: frozenset[str]
    items: Callable[[], Type] | None = None
    shape: Shape | None = None
    enum: tuple[Any, ...] | None = None
    loose: bool = False  # the intended type, but validation lets other values through
    format: str = ""  # JSON Schema's `format`, for a string

    @cached_property
    def possible(self) -> frozenset[str]:
        """The kinds that a value may have at run time."""
        if "dyn" in self.kinds:
            return _EVERY_KIND
        return self.kinds - {"number"} | {"int", "double"} if "number" in self.kinds else self.kinds

    @property
    def is_definite(self) -> bool:
        """Whether a value of any other kind would break the schema."""
        return not self.loose and "dyn" not in self.kinds

    @property
    def null_defaults(self) -> frozenset[str]:
        """The fields that read as null when they are absent."""
        return self.shape.null_defaults if self.shape else frozenset()

    @property
    def containers(self) -> frozenset[str]:
        """Whether it is meant as a list, a map or either. A schema may give `items` and no `type`."""
        meant_as_list = "dyn" in self.kinds and self.items and not self.shape
        return self.possible & ({"list"} if meant_as_list else {"list", "map"})

    @property
    def item(self) -> Type:
        return self.items() if self.items else DYN

    @property
    def key(self) -> Type:
        return self.shape.keys if self.shape and self.shape.keys else DYN

    @cached_property
    def value(self) -> Type:
        """The type under a key that is not known."""
        if not self.shape:
            return DYN
        known = [each() for each in self.shape.fields.values()]
        if self.shape.rest:
            return join([*known, self.shape.rest()])
        # A root's fields are unrelated and differ between tools, so their types say little of the one that is meant.
        return join(known if self.shape.closed and not self.shape.label else [*known, DYN])

    def __str__(self) -> str:
        return "dyn" if "dyn" in self.kinds else " or ".join(sorted(self.kinds, key=lambda k: (k == "null", k)))


SIMPLE = {kind: Type(frozenset({kind})) for kind in [*_EVERY_KIND, "number", "dyn"]}
SIMPLE["null"] = Type(frozenset({"null"}), enum=(None,))  # so that a nullable enum is still an enum
DYN, BOOL, INT, DOUBLE = SIMPLE["dyn"], SIMPLE["bool"], SIMPLE["int"], SIMPLE["double"]
NUMBER, STRING, TIMESTAMP = SIMPLE["number"], SIMPLE["string"], SIMPLE["timestamp"]
EMPTY_LIST = Type(SIMPLE["list"].kinds)  # joined with another list, it takes nothing from what is known of the items


def list_of(item: Type) -> Type:
    """Return the type of a list of `item`."""
    return Type(SIMPLE["list"].kinds, items=lambda: item)


def map_of(key: Type, value: Type) -> Type:
    """Return the type of a map with any number of keys."""
    return Type(SIMPLE["map"].kinds, shape=Shape(rest=lambda: value, keys=key))


def record(
    fields: Mapping[str, Type], optional: Iterable[str] = (), *, label: str, noun: str = "field", absent_when: str = ""
) -> Type:
    """Return the type of a map with only these fields. Reading another reports "{label} has no {noun} `x`"."""
    types = {name: Lazy(fields.__getitem__, name) for name in fields}
    required = frozenset(fields).difference(optional)
    shape = Shape(
        types, required, keys=STRING, listed=True, closed=True, label=label, noun=noun, absent_when=absent_when
    )
    return Type(SIMPLE["map"].kinds, shape=shape)


def type_of(value: Any) -> Type:
    """Return the type of a constant."""
    kind = kind_of(value)
    if kind == "list":
        return Type(SIMPLE[kind].kinds, items=Lazy(lambda: join(map(type_of, value)))) if value else EMPTY_LIST
    if kind == "map":
        fields = {key: Lazy(type_of, item) for key, item in value.items()}
        named = all(type(key) is str for key in value)
        shape = Shape(fields, frozenset(fields), keys=STRING if named else DYN, listed=True, closed=True)
        return Type(SIMPLE[kind].kinds, shape=shape)
    return SIMPLE[kind]


def loosen(type: Type) -> Type:
    """Return `type` as an intention that validation does not enforce."""
    return replace(type, loose=True)


def join(types: Iterable[Type]) -> Type:
    """Return the union of the types."""
    options = list(dict.fromkeys(types))
    if len(options) < 2:
        return options[0] if options else DYN
    lists = [each for each in options if "list" in each.possible and each is not EMPTY_LIST]
    shapes = [each.shape or Shape() for each in options if each.shape or "map" in each.possible]
    enums = [each.enum for each in options if each.enum is not None]
    formats = {each.format for each in options if "string" in each.possible}
    return Type(
        frozenset().union(*(each.kinds for each in options)),
        items=Lazy(lambda: join(each.item for each in lists)) if lists else None,
        shape=_join_shapes(shapes) if shapes else None,
        enum=tuple({(type(v), v): v for enum in enums for v in enum}.values()) if len(enums) == len(options) else None,
        loose=any(each.loose for each in options),
        format=formats.pop() if len(formats) == 1 else "",
    )


def _join_shapes(shapes: list[Shape]) -> Shape:
    if len(shapes) == 1:
        return shapes[0]

    def field_type(name: str) -> Type:
        declared = [shape.fields[name]() for shape in shapes if name in shape.fields]
        others = [shape for shape in shapes if name not in shape.fields and not shape.closed]
        found = join([*declared, *(shape.rest() for shape in others if shape.rest)])
        return found if all(shape.rest for shape in others) else loosen(found)

    def rest_type() -> Type:
        return join(shape.rest() if shape.rest else DYN for shape in shapes if not shape.closed)

    return Shape(
        {name: Lazy(field_type, name) for shape in shapes for name in shape.fields},
        frozenset.intersection(*(shape.required for shape in shapes)),
        rest=Lazy(rest_type) if any(shape.rest for shape in shapes) else None,
        keys=join(shape.keys or DYN for shape in shapes),
        listed=all(shape.listed for shape in shapes),
        closed=all(shape.closed for shape in shapes),
        null_defaults=frozenset.intersection(*(shape.null_defaults for shape in shapes)),
        defaulted=frozenset.intersection(*(shape.defaulted for shape in shapes)),
    )
