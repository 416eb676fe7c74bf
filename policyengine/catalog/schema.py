"""Rewrite a JSON Schema of any draft as a self-contained 2020-12 one, to validate with and to send.

Keys come out in a fixed order, so that equal schemas give equal bytes.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn

import jsonschema_rs

from policyengine._process import cached_property
from policyengine.catalog.drafts import ANNOTATIONS, upgraded, with_null

if TYPE_CHECKING:
    from policyengine.catalog.references import Scope

Schema = dict[str, Any]

# The largest real schemas have a few dozen definitions. A tool with more is quarantined, since the validator
# follows a chain of references on the native stack.
MAX_DEFINITIONS = 500
# Sized for a choice among every country or currency, written as `oneOf`. A tool with more is quarantined.
MAX_FAN_OUT = 2000

# Only lookaround and backreferences backtrack; other patterns run in linear time. Past this, the value is refused.
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000)

COMBINATORS = ("allOf", "anyOf", "oneOf")
_DECLARING = {*COMBINATORS, "if", "then", "else", "dependentSchemas"}  # these may name more of an object's properties
_SAME_VALUE = {*_DECLARING, "not"}  # these apply to the value itself
_LISTS = {*COMBINATORS, "prefixItems"}
_MAPS = {"properties", "patternProperties", "dependentSchemas"}
_SINGLES = {"if", "then", "else", "not", "items", "contains", "propertyNames"}
_SINGLES |= {"additionalProperties", "unevaluatedProperties", "unevaluatedItems"}
_FIRST = ("type", "title", "description", "enum", "const", "default", "properties", "required")
_PLAIN = {"format", "pattern", "multipleOf", "uniqueItems", "dependentRequired", "$ref", *ANNOTATIONS}
_PLAIN |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "contentEncoding", "contentMediaType"}
_PLAIN |= {end + part for end in ("min", "max") for part in ("Length", "Items", "Properties", "Contains")}
# Anything else asserts nothing, and the newest models refuse keywords that they do not know.
_KEYWORDS = {key: at for at, key in enumerate((*_FIRST, *sorted({*_PLAIN, *_LISTS, *_MAPS, *_SINGLES} - {*_FIRST})))}
_SCALAR_TYPES = ("string", "integer", "number", "boolean")
_LEGAL_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


class UnusableTool(ValueError):
    """The reason why a tool is quarantined."""


def validator(schema: Schema) -> jsonschema_rs.Draft202012Validator:
    """Compile a normalized schema. Raises `UnusableTool` if it is invalid."""
    try:
        return jsonschema_rs.Draft202012Validator(
            schema, retriever=refuse_to_fetch, validate_formats=False, pattern_options=_PATTERNS
        )
    except jsonschema_rs.ValidationError as error:
        place = "/".join(map(str, error.instance_path))
        raise UnusableTool(f"its schema is invalid at `/{place}`: {error.message[:200]}") from None


def is_keyword(key: object) -> bool:
    """Whether a key of a schema means something in any draft."""
    return key in _KEYWORDS or key in ("$defs", "definitions", "dependencies")


def normalize(schema: Schema, hidden: Collection[str] = (), *, sendable: bool = False, nullable: bool = True) -> Schema:
    """Return the 2020-12 form. Every `$ref` in it points into its `$defs`, which holds only what is referenced.

    `hidden` arguments are no longer declared or required. `sendable` restates what a provider would refuse.
    `nullable` says whether to honour OpenAPI's keyword of that name.
    """
    return _Rewrite(schema, hidden, sendable, nullable).run()


def root_parts(schema: Schema, keywords: Collection[str] = _DECLARING) -> Iterator[Schema]:
    """Yield the `branches` of a normalized schema's root."""
    return branches(schema, schema.get("$defs", {}), keywords)


def branches(start: Any, definitions: Schema, keywords: Collection[str] = _DECLARING) -> Iterator[Schema]:
    """Yield a subschema, and each part that applies to the same value through `$ref` or these keywords."""
    waiting = [start]
    for part in waiting:
        if isinstance(part, dict):
            yield part
            if "$ref" in part:
                waiting.append(definitions[part["$ref"].rpartition("/")[2]])
            for key, value in part.items():
                if key in keywords:
                    waiting.extend(value if key in _LISTS else value.values() if key in _MAPS else [value])


def declared(parts: Iterable[Schema]) -> dict[str, list[Any]]:
    """Return each property name, with the schemas that these parts give it. A required name counts as declared."""
    names: dict[str, list[Any]] = {}
    for part in parts:
        for name, given in part.get("properties", {}).items():
            names.setdefault(name, []).append(given)
        for name in (*part.get("required", ()), *part.get("dependentSchemas", ())):
            names.setdefault(name, [])
    return names


def check_normal(schema: Schema) -> None:
    """Raise `UnusableTool` for a normalized schema that is invalid, or on which validation would never end.

    The second has references that are circular, or that double at each step.
    """
    validator(schema)
    definitions = schema.get("$defs", {})
    for start in (schema, *definitions.values()):
        if next(islice(branches(start, definitions, _SAME_VALUE), MAX_FAN_OUT, None), None) is not None:
            raise UnusableTool(f"its schema applies more than {MAX_FAN_OUT:,} subschemas to one value")


def canonical(value: Any) -> Any:
    """Return a JSON value with its keys sorted and its whole numbers as integers."""
    if isinstance(value, dict):
        return {key: canonical(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value


class _Rewrite:
    def __init__(self, root: Schema, hidden: Collection[str], sendable: bool, nullable: bool) -> None:
        self.root = {key: value for key, value in root.items() if key != "$schema"}
        self.hidden = hidden
        self.sendable = sendable
        self.nullable = nullable
        self.dialect = str(root.get("$schema"))
        self.names: dict[tuple[int, str, bool], str] = {}
        self.waiting: list[tuple[str, Any, Scope, bool]] = []

    def run(self) -> Schema:
        result: Schema = self.part(self.root, None, top=True)
        for name, target, scope, top in self.waiting:  # grows as definitions refer to others
            result.setdefault("$defs", {})[name] = self.part(target, scope, top)
        return result

    @cached_property
    def root_scope(self) -> Scope:
        """The scope of subschemas under no `$id`."""
        from policyengine.catalog.references import Scope  # slow to import, and most schemas have no `$ref`

        return Scope.of_root(self.root, self.dialect)

    def part(self, schema: Any, scope: Scope | None, top: bool) -> Any:
        """Rewrite a subschema. `scope` knows any `$id` above it, and `top` says that it applies to the root."""
        if schema == []:  # PHP's and Lua's empty object
            return {}
        if not isinstance(schema, dict):
            return schema
        if leaf := _plain_leaf(schema):
            return leaf
        if "$dynamicRef" in schema or "$recursiveRef" in schema:
            raise UnusableTool("its schema uses a dynamic reference; use `$ref`")
        if isinstance(schema.get("$id"), str) and not schema["$id"].startswith("#"):  # a fragment is only a label
            scope = (scope or self.root_scope).inside(schema)
        schema = upgraded(schema)
        if self.nullable and not top:
            schema = with_null(schema)
        result: Schema = {}
        for key in sorted(schema.keys() & _KEYWORDS.keys(), key=_KEYWORDS.__getitem__):
            value, still_top = schema[key], top and key in _SAME_VALUE
            if key == "$ref":
                result[key] = self.reference(value, scope or self.root_scope, top)
            elif key in _SINGLES:
                result[key] = self.part(value, scope, still_top)
            elif key in _LISTS and isinstance(value, list):
                result[key] = [self.part(item, scope, still_top) for item in value]
            elif key in _MAPS and isinstance(value, dict):
                names = [name for name in _ordered(value, schema) if not (top and name in self.hidden)]
                result[key] = {name: self.part(value[name], scope, still_top) for name in names}
            elif key == "required" and isinstance(value, list):
                result[key] = [name for name in dict.fromkeys(map(str, value)) if not (top and name in self.hidden)]
            else:
                result[key] = canonical(value)
        return _restated(result) if self.sendable else result

    def reference(self, reference: Any, scope: Scope, top: bool) -> str:
        found = scope.lookup(reference)
        if found is None:
            message = f"its schema has a `$ref` that cannot be resolved: {str(reference)[:200]}"
            raise UnusableTool(f"{message} (external references are never fetched)")
        key = (id(found.contents), reference.partition("#")[2], top and bool(self.hidden))
        if key not in self.names:
            if len(self.names) == MAX_DEFINITIONS:
                raise UnusableTool(f"its schema refers to more than {MAX_DEFINITIONS} definitions")
            name = re.sub(r"[^a-zA-Z0-9_.-]", "", reference.rpartition("/")[2])[:56] or "root"
            while name in self.names.values():
                name += f"_{len(self.names)}"
            self.names[key] = name
            target = {**found.contents, "$id": None} if isinstance(found.contents, dict) else found.contents
            self.waiting.append((name, target, found.scope, key[2]))
        return f"#/$defs/{self.names[key]}"


def refuse_to_fetch(uri: str) -> NoReturn:
    """Stand in for a validator's retriever, which by default reads URLs and files."""
    raise ValueError("external references are never fetched")


def _plain_leaf(schema: Schema) -> Schema | None:
    """Copy a subschema that has only a scalar type and perhaps a description. Most do, and need no rewriting."""
    if schema.get("type") not in _SCALAR_TYPES:
        return None
    if len(schema) == 1:
        return {"type": schema["type"]}
    if len(schema) == 2 and isinstance(schema.get("description"), str):
        return {"type": schema["type"], "description": schema["description"]}
    return None


def _ordered(names: Collection[str], schema: Schema) -> list[str]:
    """Order properties as `required` does, then by name. Models write arguments in the order shown."""
    required = schema.get("required")
    first = [name for name in map(str, required) if name in names] if isinstance(required, list) else []
    return list(dict.fromkeys([*first, *sorted(names)]))


def _restated(schema: Schema) -> Schema:
    """Restate one level for providers: Anthropic refuses some property names, and OpenAI an array without `items`."""
    for name in [name for name in schema.get("properties", ()) if not _LEGAL_KEY.fullmatch(name)]:
        pattern = "^" + re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", name) + "$"
        schema.setdefault("patternProperties", {})[pattern] = schema["properties"].pop(name)
    if "array" in schema.get("type", ()) and schema.get("items", True) is True and "unevaluatedItems" not in schema:
        schema["items"] = {}
    return schema
