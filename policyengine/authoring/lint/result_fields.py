"""The fields of a result: those that its schema declares, those that an expression reads, and those that get masked."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from policyengine.authoring.naming import split_words
from policyengine.cel import Type
from policyengine.cel.tree import Typed
from policyengine.filtering.detectors import is_secret_key
from policyengine.policy.filters import Mask
from policyengine.policy.section_checks import inside_lists

# Field names from the top of a result. As in `drop`, a path passes through lists.
Path = tuple[str, ...]
ANY_KEY = "*"

# Fields of one output schema that are looked at, nearest first. Shared definitions can multiply them without limit.
_MAX_FIELDS = 500
# The last words of a name that says that its field holds what a detector finds.
_NAMED_FOR = {
    "email": ("email", "emails", "email address", "email addresses"),
    "card": ("card number", "card numbers"),
    "ssn": ("ssn", "ssns"),
}


class Field(NamedTuple):
    """A field that a schema declares."""

    path: Path
    type: Type
    repeats: Path | None = None  # where a schema refers to itself: the enclosing object that has the same type


def declared_fields(result: Type) -> list[Field]:
    """Return a type's fields at every depth, nearest first, without those inside a field that `repeats`."""
    # Each value comes with the paths of the objects around it, by the identity of their fields.
    pending: list[tuple[Path, Type, dict[int, Path]]] = [((), result, {})]
    found = []
    for path, value, enclosing in islice(pending, _MAX_FIELDS):  # the list grows as the loop runs
        shape = inside_lists(value).shape
        repeats = enclosing.get(id(shape.fields)) if shape else None
        found.append(Field(path, value, repeats))
        if shape and repeats is None:
            fields = {**shape.fields, ANY_KEY: shape.rest} if shape.rest else shape.fields
            around = enclosing | {id(shape.fields): path}
            pending += [((*path, name), field(), around) for name, field in fields.items()]
    found += [Field(path, value) for path, value, _ in pending[_MAX_FIELDS:]]
    return found[1:]


def is_under(path: Path, ancestor: Path) -> bool:
    """Return whether a path is `ancestor`, or leads through it."""
    return path[: len(ancestor)] == ancestor


class Read(NamedTuple):
    """A place where an expression uses `result`, or a part of it."""

    path: Path
    node: Typed
    user: Typed | None  # the operation that takes the value; none if it is the expression's own

    @property
    def uses_content(self) -> bool:
        """Whether more matters than that the field is there, its type, its size or a boolean."""
        if self.node.type.kinds == {"bool"}:  # also `has` and `in`
            return False
        user = self.user
        if user is None:
            return True
        if user.kind == "==":
            return not any(arg.kind == "const" and _is_blank_or_boolean(arg.value) for arg in user.args)
        if user.kind == "call":
            return user.value not in ("type", "size", ".size")
        if user.kind == "?:":
            return user.args[0] is not self.node
        if user.kind == "loop":
            return str(user.value[0]).startswith(("map", "transform"))
        return user.kind not in ("!", "&&", "||")


def _is_blank_or_boolean(value: object) -> bool:
    return isinstance(value, bool | None) or value == ""


def result_reads(tree: Typed) -> list[Read]:
    """Return the parts of `result` that an expression uses, also through variables and comprehensions."""
    reads: list[Read] = []

    def use(node: Typed, user: Typed | None, scope: Mapping[int, Path | None]) -> None:
        if (path := trace(node, scope)) is not None:
            reads.append(Read(path, node, user))

    def trace(node: Typed, scope: Mapping[int, Path | None]) -> Path | None:
        """Return the path of the part that a node stands for, if it does, and record what its operands use."""
        if node.kind == "name":
            return () if node.value == "result" else None
        if node.kind == "local":
            return scope.get(node.value)
        if node.kind == "loop":
            macro, variables = node.value
            container = trace(node.args[0], scope)
            inner = {**scope, variables[0]: None, variables[-1]: _member(container, node.args[0].type)}
            for part in node.args[1:]:
                use(part, node, inner)
            return container if macro == "filter" else None
        if node.kind == "index":
            use(node.args[1], node, scope)
            return _member(trace(node.args[0], scope), node.args[0].type)
        if node.kind == "call" and node.value == "dyn":
            return trace(node.args[0], scope)
        if named := _named_field(node):
            owner = trace(named[0], scope)
            return None if owner is None else (*owner, named[1])
        for arg in node.args:
            use(arg, node, scope)
        return None

    use(tree, None, {})
    return reads


def _member(container: Path | None, type: Type) -> Path | None:
    """Return the path of a container's members. One of unknown type is taken for a list."""
    return container if container is None or "list" in type.containers else (*container, ANY_KEY)


def _named_field(node: Typed) -> tuple[Typed, str] | None:
    """Return the object and the name in `x.name`, `has(x.name)` or `'name' in x`."""
    if node.kind in ("select", "has"):
        return node.args[0], node.value
    if node.kind == "in" and "map" in node.args[1].type.containers:
        key = node.args[0]
        if key.kind == "const" and isinstance(key.value, str):
            return node.args[1], key.value
    return None


def is_masked(path: Path, type: Type, mask: Mask) -> bool:
    """Return whether a field's name or format shows that a mask replaces its value."""
    value = inside_lists(type)
    if not path or value.kinds <= {"bool", "null"}:
        return False
    if "secrets" in mask.detectors and any(map(is_secret_key, path)):
        return True
    if "string" not in value.possible:
        return False
    if "email" in mask.detectors and value.format in ("email", "idn-email"):
        return True
    name = " ".join(["", *split_words(path[-1])])
    return any(name.endswith(f" {ending}") for kind in mask.detectors for ending in _NAMED_FOR.get(kind, ()))
