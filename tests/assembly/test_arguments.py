"""Nested undeclared keys, equal spellings and nulls: rules must see what the tool will get."""

import copy

import pytest

from policyengine.catalog import Tool
from tests.assembly.helpers import tool, with_schema

ID = "6f1c0a52-9d3b-4e7a-8c21-abcdef012345"
STRING = {"type": "string"}
UUID = {"type": "string", "format": "uuid"}
OPTIONS = {"type": "object", "properties": {"force": {"type": "boolean"}}}
REF = {"$ref": "#/$defs/options"}


def taking(schema):
    return Tool.parse(with_schema({"properties": {"a": schema, "b": OPTIONS}, "$defs": {"options": OPTIONS}}))


@pytest.mark.parametrize(
    ("schema", "path", "wrap"),
    [
        (OPTIONS, (), lambda value: value),
        (OPTIONS, ("force",), lambda value: value),
        ({"anyOf": [REF, {"type": "null"}]}, (), lambda value: value),
        ({"allOf": [REF, {"properties": {"other": {}}}]}, (), lambda value: value),
        ({"items": REF}, ("*",), lambda value: [value]),
        ({"prefixItems": [STRING, REF]}, ("*",), lambda value: ["x", value]),
        ({"additionalProperties": REF}, ("*",), lambda value: {"key": value}),
        ({"additionalProperties": REF}, ("key",), lambda value: {"key": value}),
        ({"properties": {"inner": {"oneOf": [REF, STRING]}}}, ("*",), lambda value: {"inner": value}),
    ],
)
def test_a_closed_object_refuses_undeclared_keys(schema, path, wrap):
    original = taking(schema)
    closed = original.closing([("a", *path)])
    undeclared = {"a": wrap({"Force": True})}
    assert original.is_valid(undeclared)
    assert "`Force` is not a field here (fields: [" in closed.problem(undeclared)
    assert closed.is_valid({"a": wrap({"force": True}), "b": {"Force": True}})
    assert (closed.fingerprint, closed.wire_schema) == (original.fingerprint, original.wire_schema)


@pytest.mark.parametrize(
    "schema",
    [
        {},
        True,
        {"type": "object"},
        {**OPTIONS, "additionalProperties": True},
        {**OPTIONS, "patternProperties": {"^x": {}}},
    ],
)
def test_an_object_that_provides_for_other_keys_stays_open(schema):
    assert taking(schema).closing([("a", "*")]).is_valid({"a": {"x": {"y": 1}}})


@pytest.mark.parametrize(
    ("schema", "sent", "seen"),
    [
        *((UUID, text, ID) for text in (ID.upper(), ID.replace("-", ""), f"{{{ID}}}", f"urn:uuid:{ID}")),
        ({"anyOf": [{**UUID, "format": "uuid4"}, {"const": "latest"}, {"type": "null"}]}, ID.upper(), ID),
        ({"prefixItems": [STRING], "items": UUID}, [ID.upper()] * 2, [ID.upper(), ID]),
        ({"propertyNames": UUID, "additionalProperties": UUID}, {ID.upper(): ID.upper()}, {ID: ID}),
        (
            {"properties": {"id": UUID, "next": {"$ref": "#/properties/a"}}},
            {"next": {"next": {"id": ID.upper()}}},
            {"next": {"next": {"id": ID}}},
        ),
        ({"format": "ipv6"}, "0:0:0:0:0:0:0:1", "::1"),
        ({"format": "ipv6"}, "::FFFF:7f00:1", "::ffff:127.0.0.1"),
        ({"format": "hostname"}, "DB.Example.com", "db.example.com"),
        ({"format": "email"}, "Ana@Example.COM", "Ana@example.com"),
    ],
)
def test_equal_values_get_one_spelling(schema, sent, seen):
    args = {"a": copy.deepcopy(sent)}
    assert taking(schema).canonical(args) == {"a": seen}
    assert args == {"a": sent}


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (UUID, "A-1"),
        (UUID, "0x" + "a" * 30),
        ({"anyOf": [UUID, STRING]}, ID.replace("-", "")),
        ({**UUID, "pattern": "^[0-9A-F-]+$"}, ID.upper()),
        ({**UUID, "enum": [ID.upper()]}, ID.upper()),
    ],
)
def test_text_that_may_mean_something_else_keeps_its_spelling(schema, text):
    assert taking(schema).canonical({"a": text}) == {"a": text}


def test_most_tools_need_no_canonical_form():
    assert taking({"format": "date-time"}).canonical is None


@pytest.mark.parametrize(
    "schema",
    [
        {**STRING, "nullable": True},
        {**STRING, "x-nullable": True},
        {**STRING, "enum": ["x"], "nullable": True},
        {"allOf": [STRING], "nullable": True},
        {"oneOf": [STRING, REF], "nullable": True},
        {"type": "STRING", "nullable": True},
    ],
)
def test_openapis_nullable_accepts_null(schema):
    parsed = taking(schema)
    assert [parsed.is_valid({"a": value}) for value in (None, "x", 1)] == [True, True, False]


def test_the_null_defaults_are_those_that_stored_digests_count():
    optional = {"type": ["string", "null"], "default": None}
    parsed = Tool.parse(tool("list", a=optional, b={**STRING, "nullable": True, "default": None}, c={"default": 1}))
    assert parsed.null_defaults == {"a"}
    assert parsed.wire_schema["properties"]["a"] == optional
