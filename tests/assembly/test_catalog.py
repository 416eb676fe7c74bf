import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import jsonschema
import jsonschema_rs
import mcp.types
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policyengine import PolicyError
from policyengine.catalog import Catalog, Tool, read_definitions
from policyengine.catalog.schema import refuse_to_fetch
from tests.assembly.helpers import assert_accepted, done, names, sent, tool, with_schema

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SCHEMA = {"type": "object", "properties": {"sku": STRING}, "required": ["sku"]}
HEAD = {"name": "get", "description": "Reads."}
MCP = {**HEAD, "inputSchema": SCHEMA}


def parse(schema):
    return Tool.parse(with_schema(schema))


@pytest.mark.parametrize(
    "definitions",
    [
        [{"name": "get", "description": "Reads.", "input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}}],
        [{"type": "function", "function": {"name": "get", "description": "Reads.", "parameters": SCHEMA}}],
        [{"type": "function", "name": "get", "description": "Reads.", "parameters": SCHEMA}],
        {"tools": [MCP], "nextCursor": None},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [MCP]}},
        {"": (MCP,)},
        {"result": {"tools": [MCP]}},
        {"functions": [{**HEAD, "parameters": SCHEMA}]},
        {"function_declarations": [{**HEAD, "parameters": SCHEMA}]},
        {"tools": [{"functionDeclarations": [{**HEAD, "parametersJsonSchema": SCHEMA}]}]},
        {
            "toolConfig": {
                "tools": [{"toolSpec": {**HEAD, "inputSchema": {"json": SCHEMA}}}],
                "toolChoice": {"auto": {}},
            }
        },
        [{**HEAD, "parameters_json_schema": SCHEMA, "outer_typed_dict_key": None, "kind": "function"}],
        [mcp.types.Tool.model_validate(MCP)],
        mcp.types.ListToolsResult.model_validate({"tools": [MCP]}),
    ],
)
def test_every_shape_of_catalog_gives_the_same_tool(definitions):
    assert Catalog.parse(definitions).tools["get"].definition == MCP


@pytest.mark.parametrize("definitions", ["tools.json", 3, ["get"], MCP, {"github": None}])
def test_what_is_no_catalog_is_refused_with_the_accepted_shapes(definitions):
    with pytest.raises(PolicyError, match="list of tool definitions"):
        Catalog.parse(definitions)


def test_geminis_schema_dialect_keeps_its_meaning():
    tags = {"type": "ARRAY", "items": {"type": "STRING", "max_length": 1}, "maxItems": "1"}
    parsed = Tool.parse({"name": "tag", "parameters": {"type": "OBJECT", "properties": {"tags": tags}}})
    assert [parsed.is_valid({"tags": value}) for value in (["a"], ["ab"], ["a", "b"])] == [True, False, False]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"args_schema": SCHEMA}, "under 'args_schema'"),
        ({"arguments": [{"name": "sku"}]}, "under 'arguments'"),
        ({"parameters": {"sku": STRING}}, "a map of arguments"),
    ],
)
def test_arguments_in_an_unknown_shape_are_not_read_as_no_arguments(fields, cause):
    assert cause in Catalog.parse([{**HEAD, **fields}]).quarantined["get"]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"inputSchema": []},
        {"inputSchema": {"type": "object", "properties": [], "required": {}}},
        {"inputSchema": {"properties": {"a": [], "b": False, "c": {"type": "array", "items": []}}}},
        {"description": "Cut short \ud83d", "inputSchema": {"properties": {"a": {"description": "\ud83d"}}}},
        *({"outputSchema": odd} for odd in ({}, [], {"type": "array"}, {"type": "object", "properties": []})),
        {"outputSchema": {"$ref": "#"}},
    ],
    ids=range(10),
)
def test_an_odd_tool_is_usable_and_is_listed_as_mcp_clients_require(load, fields):
    session = load([{"name": "odd", **fields}]).session(user="ana")
    [listed] = json.loads(sent(session.tools(format="mcp")))
    assert "outputSchema" not in listed
    assert all(isinstance(part, dict) for part in listed["inputSchema"]["properties"].values())
    assert session.call("odd", {}, handler=done).status == "ok"


@pytest.mark.parametrize(
    ("typed", "args"),
    [
        ({"type": "bash_20250124", "name": "bash"}, {"command": "ls"}),
        (
            {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool", "max_characters": 9},
            {"command": "view", "path": "/a", "view_range": [1, -1]},
        ),
        ({"type": "memory_20250818", "name": "memory"}, {"command": "rename", "old_path": "a", "new_path": "b"}),
        (
            {"type": "computer_20251124", "name": "computer", "display_width_px": 8, "display_height_px": 6},
            {"action": "left_click", "coordinate": [1, 2]},
        ),
    ],
)
def test_anthropics_client_tools_are_sent_typed_and_validated(load, typed, args):
    session = load([typed]).session(user="ana")
    assert session.tools() == [typed]
    assert args.keys() <= session.tools(format="openai")[0]["function"]["parameters"]["properties"].keys()
    assert session.call(typed["name"], args, handler=done).status == "ok"
    assert session.call(typed["name"], {**args, "other": 1}, handler=done).rule == "schema"


def test_a_server_may_be_named_like_a_wrapper():
    assert list(Catalog.parse({"functions": [MCP]}).tools) == ["functions__get"]
    assert list(Catalog.parse({"result": [MCP]}).tools) == ["result__get"]
    assert list(Catalog.parse({"tools": [MCP], "other": [MCP]}).tools) == ["other__get", "tools__get"]
    assert list(Catalog.parse({"tools": {"tools": [MCP]}}).tools) == ["tools__get"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_catalog_file_is_read_as_editors_and_shells_save_it(tmp_path, encoding):
    (tmp_path / "tools.json").write_text(json.dumps([tool("在庫")], ensure_ascii=False), encoding=encoding)
    assert read_definitions(tmp_path / "tools.json") == [tool("在庫")]


def test_a_broken_catalog_file_is_reported_with_its_place(tmp_path):
    (tmp_path / "tools.json").write_text('[\n  {"name": get}\n]')
    with pytest.raises(PolicyError, match=r"tools\.json:2:12 error"):
        read_definitions(tmp_path / "tools.json")


def test_a_server_neither_takes_nor_spoils_a_name_of_the_host():
    catalog = Catalog.parse({"a": [tool("b", "theirs")], "": [tool("a__b", "ours")]})
    assert catalog.tools["a__b"].description == "ours"
    assert list(catalog.quarantined) == ["a__b (from a)"]


def test_a_server_does_not_inherit_the_name_of_a_broken_tool_of_the_host():
    assert not Catalog.parse({"a": [tool("b")], "": [with_schema({"type": "list"}, "a__b")]}).tools


def test_a_server_cannot_name_a_tool_under_another_servers_prefix():
    assert list(Catalog.parse({"a": [tool("b__c"), tool("x__y")], "a__b": []}).tools) == ["a__x__y"]


def test_a_server_cannot_take_the_alias_of_a_tool_of_the_host():
    alias = Tool.parse(tool("a__b.c")).wire_name
    catalog = Catalog.parse({"a": [tool(alias.removeprefix("a__"))], "": [tool("a__b.c")]})
    assert (list(catalog.tools), catalog.aliases) == (["a__b.c"], {alias: "a__b.c"})


def test_a_name_given_twice_is_kept_only_if_both_agree():
    catalog = Catalog.parse([tool("same"), tool("same"), tool("differs", "one"), tool("differs", "two")])
    assert (list(catalog.tools), list(catalog.quarantined)) == (["same"], ["differs"])


@given(st.lists(st.text("ab._ /é在", min_size=1, max_size=70), unique=True, min_size=1, max_size=8))
def test_aliases_are_legal_unique_and_do_not_depend_on_other_tools(given_names):
    tools = Catalog.parse([tool(name) for name in given_names]).tools
    assert len({each.wire_name for each in tools.values()}) == len(given_names)
    for name, each in tools.items():
        assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", each.wire_name)
        assert each.wire_name == Tool.parse(tool(name)).wire_name


def nested(levels):
    return {"properties": {"a": nested(levels - 1)}} if levels else STRING


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}
UNUSABLE = {
    "no name": {"description": "?"},
    "not an object": None,
    "reserved": tool("tool_search"),
    "control characters": tool("a\x1b[2J"),
    "long name": tool("x" * 300),
    "huge": tool("bad", "x" * 300_000),
    "half a surrogate in the name": tool("bad\ud800"),
    "built in": {"type": "web_search_20250305", "name": "web_search"},
    "array root": with_schema({"type": "array"}),
    "schema as text": with_schema("{}"),
    "unknown type": tool("bad", a="str"),
    "NaN": tool("bad", a={"maximum": float("nan")}),
    "broken pattern": tool("bad", a={"pattern": "("}),
    "dangling reference": tool("bad", a={"$ref": "#/$defs/gone"}),
    "circular reference": with_schema({"$ref": "#"}),
    "doubling references": with_schema({"properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": DOUBLING}),
    "too deep": with_schema(nested(200)),
}


@pytest.mark.parametrize("bad", UNUSABLE.values(), ids=UNUSABLE)
def test_one_bad_tool_is_quarantined_and_the_request_stands(load, bad):
    engine = load([tool("good"), bad])
    tools = engine.session(user="ana").tools()
    assert (names(tools), len(engine.policy.quarantined)) == (["good"], 1)
    assert_accepted(tools)


def test_a_reference_is_never_fetched_or_read_from_disk(tmp_path):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    (tmp_path / "schema.json").write_text("{}")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url, file = f"http://127.0.0.1:{server.server_port}/a", (tmp_path / "schema.json").as_uri()
        tools = [tool("web", a={"$ref": url}), tool("disk", a={"$ref": file}), with_schema({"$schema": url}, "meta")]
        catalog = Catalog.parse(tools)
        server.shutdown()
    assert (asked, list(catalog.quarantined), list(catalog.tools)) == ([], ["disk", "web"], ["meta"])


def test_a_root_combinator_is_flat_on_the_wire_and_still_enforced():
    forms = [{"properties": {"id": INTEGER}, "required": ["id"]}, {"properties": {"url": STRING}, "required": ["url"]}]
    either = parse({"oneOf": forms})
    properties = {"id": INTEGER, "url": STRING}
    assert either.wire_schema == {"type": "object", "description": "Give id; or url.", "properties": properties}
    assert [either.is_valid(args) for args in ({"id": 1}, {}, {"id": 1, "url": "u"})] == [True, False, False]
    assert '"id" is a required property, or "url" is' in either.problem({})


def test_a_root_reference_and_all_of_are_merged():
    merged = parse(
        {"allOf": [{"$ref": "#/definitions/a"}, {"properties": {"n": INTEGER}}], "definitions": {"a": SCHEMA}}
    )
    assert merged.wire_schema == {"type": "object", "properties": {"sku": STRING, "n": INTEGER}, "required": ["sku"]}


def test_a_property_name_that_providers_refuse_is_sent_as_a_pattern(load):
    session = load([tool("add", **{"due (date)": "string", "tasks[]": "array"})]).session(user="ana")
    assert_accepted(session.tools())
    as_sent = jsonschema_rs.validator_for(session.tools()[0]["input_schema"])
    assert (as_sent.is_valid({"due (date)": "today"}), as_sent.is_valid({"due (date)": 1})) == (True, False)
    assert session.call("add", {"due (date)": "today"}, handler=done).status == "ok"


@pytest.mark.parametrize(
    ("schema", "fits", "misfits"),
    [
        ({"items": [STRING], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"type": "integer", "minimum": 1, "exclusiveMinimum": True}, 2.0, 1),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"properties": {"a": {"required": True}, "b": {"required": False}}}, {"a": 1}, {"b": 1}),
        ({"type": "object", "properties": [], "description": None, "examples": "none"}, {}, 1),
        ({"type": "string", "format": "email"}, "formats are not asserted", 1),
        ({"pattern": r"^(?!\.)[a-z.]+$"}, "a.b", ".a"),
        ({"pattern": r"^(?=a)(a+)+\1$"}, "aa", "a" * 60 + "b"),
        ({"pattern": "^(a+)+$"}, "aa", "a" * 100_000 + "b"),
        ({"maximum": 10**30}, 10**30, 10**30 + 1),
        ({"items": {"$ref": "#/properties/value"}, "type": "array"}, [[[]]], [[1]]),
        ({"properties": {"a": {"$id": "Name", **STRING}, "b": {"$ref": "Name"}}}, {"b": ""}, {"b": 1}),
    ],
    ids=range(12),
)
def test_schemas_of_any_draft_keep_their_meaning_in_2020_12(schema, fits, misfits):
    parsed = parse({"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"value": schema}})
    assert (parsed.is_valid({"value": fits}), parsed.is_valid({"value": misfits})) == (True, False)
    assert jsonschema_rs.meta.is_valid(parsed.wire_schema)


@pytest.mark.parametrize(
    ("pattern", "fits", "misfits"),
    [
        (r"^[\w-.]+@x$", "a-b.c@x", "a,b@x"),
        (r"^[\\w-z]+$", "x", "-"),
        (r"^\w+\Z", "ab", "ab\n"),
        (r"^{[a-z]{1,2}}$", "{ab}", "{abc}"),
        (r"^\<\p{L}\>$", "<é>", "é"),
    ],
)
def test_a_pattern_that_javascript_or_python_takes_is_read_as_they_do(pattern, fits, misfits):
    parsed = Tool.parse(tool("find", value={"pattern": pattern}))
    assert (parsed.is_valid({"value": fits}), parsed.is_valid({"value": misfits})) == (True, False)


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
A_B = {"properties": {"a": STRING, "b": STRING}}
LABELLED = {"$id": "#/properties/a", "allOf": [{"$ref": "#/definitions/text"}]}
AWKWARD = {
    "all of": {"allOf": [A_B, {"properties": {"a": {"maxLength": 1}}}]},
    "refined": {**A_B, "allOf": [{"properties": {"a": {"enum": ["x"]}}}]},
    "not empty": {**A_B, "minProperties": 1},
    "condition": {"if": {"properties": {"a": {"const": "x"}}}, "then": {"required": ["b"]}},
    "dependent names": {"properties": {"a": STRING}, "dependentRequired": {"a": ["b"]}},
    "dependent schema": {**DRAFT_7, "dependencies": {"a": {"properties": {"b": STRING}, "required": ["b"]}}},
    "unevaluated": {"properties": {"a": STRING}, "unevaluatedProperties": INTEGER},
    "names": {"additionalProperties": True, "propertyNames": {"const": "a"}},
    "reference": {"$ref": "#/$defs/root", "$defs": {"root": {**A_B, "maxProperties": 1}}},
    "anchor": {
        **DRAFT_7,
        "properties": {"a": {"$ref": "#text"}, "b": {}},
        "definitions": {"text": {"$id": "#text", **STRING}},
    },
    "labels": {**DRAFT_7, "$id": "#root", "properties": {"a": LABELLED, "b": {}}, "definitions": {"text": STRING}},
    "null": {"properties": {"a": {**STRING, "nullable": False}, "b": {"type": ["array", "null"]}}},
}


@pytest.mark.parametrize("schema", AWKWARD.values(), ids=AWKWARD)
def test_validation_and_what_is_sent_agree_with_the_jsonschema_package(schema):
    parsed, values = parse(schema), [..., "x", "xy", 1, None, [1]]
    reference, as_sent = (jsonschema.validators.validator_for(it)(it) for it in (schema, parsed.wire_schema))
    assert_accepted([{"name": "tool", "input_schema": parsed.wire_schema}])
    for pair in itertools.product(values, repeat=2):
        args = {name: value for name, value in zip("ab", pair, strict=True) if value is not ...}
        assert parsed.is_valid(args) == as_sent.is_valid(args) == reference.is_valid(args), args


def test_an_array_is_sent_with_the_items_that_openai_demands():
    parsed = Tool.parse(tool("tag", tags="array", pair={"type": "array", "items": [STRING]}))
    assert [each["items"] for each in parsed.wire_schema["properties"].values()] == [{}, {}]


def test_a_hidden_argument_is_not_needed_by_another():
    hidden = parse({**A_B, "dependentRequired": {"a": ["b"]}}).without(["b"])
    assert hidden.is_valid({"a": "x"}) and b'"b"' not in sent(hidden.wire_schema)


def test_slimming_drops_keywords_and_never_a_property_or_a_value_that_looks_like_one():
    properties = {"x-id": {"$ref": "#/$defs/used", "x-order": 1}, "mode": {"const": {"x-a": 1, "$ref": "text"}}}
    slim = parse({"$schema": "any", "properties": properties, "$defs": {"used": STRING, "unused": INTEGER}})
    kept = {"x-id": {"$ref": "#/$defs/used"}, "mode": properties["mode"]}
    assert slim.wire_schema == {"type": "object", "properties": kept, "$defs": {"used": STRING}}


def test_an_invalid_default_is_neither_used_nor_sent():
    parsed = Tool.parse(tool("list", page={**INTEGER, "default": 1.0}, sort={**STRING, "default": None}))
    assert sent(parsed.defaults) == b'{"page":1}'
    assert parsed.wire_schema["properties"]["sort"] == STRING


@pytest.mark.parametrize(
    ("extra", "fits"),
    [
        ({}, False),
        ({"additionalProperties": False}, False),
        ({"additionalProperties": True}, True),
        ({"additionalProperties": INTEGER}, True),
        ({"patternProperties": {"^oth": {}}}, True),
        ({"patternProperties": {"^x": {}}}, False),
        ({"anyOf": [{"properties": {"other": {}}}]}, True),
    ],
)
def test_an_undeclared_argument_is_refused_unless_the_schema_provides_for_it(extra, fits):
    parsed, args = parse({**SCHEMA, **extra}), {"sku": "a", "other": 1}
    assert parsed.is_valid(args) == fits
    assert parsed.problem(args) == ("" if fits else "`other` is not an argument here (arguments: sku)")


def test_a_hidden_argument_is_not_sent_required_or_accepted():
    body = {"properties": {"key": STRING, "inner": {"$ref": "#/$defs/body"}}, "required": ["key"]}
    hidden = parse({"$ref": "#/$defs/body", "$defs": {"body": body}, "additionalProperties": True}).without(["key"])
    assert list(hidden.wire_schema["properties"]) == ["inner"]
    assert [hidden.is_valid(args) for args in ({}, {"key": "k"}, {"inner": {}})] == [True, False, False]


def test_a_problem_names_the_place_and_stays_short():
    problem = Tool.parse(tool("add", rows={"items": {"properties": {"n": INTEGER}}})).problem
    assert re.fullmatch(
        r'`rows\[1\]\.n`: "x.{,300}is not of type "integer"', problem({"rows": [{}, {"n": "x" * 10**6}]})
    )


def test_deep_arguments_to_a_recursive_schema_are_refused_without_trying_every_branch():
    forms = [{"properties": {"op": {"const": op}, "of": {"$ref": "#/properties/filter"}}} for op in "abc"]
    value = {"op": "wrong"}
    for _ in range(40):
        value = {"op": "c", "of": value}
    assert "too deep" in Tool.parse(tool("find", filter={"anyOf": forms})).problem({"filter": value})


KEYWORDS = ["type", "properties", "required", "$ref", "$defs", "$id", "anyOf", "allOf", "items", "default", "if"]
KEYWORDS += ["dependentRequired", "pattern", "not", "then"]
KEYWORDS += ["dependencies", "dependentSchemas", "patternProperties", "propertyNames", "exclusiveMinimum", "a b"]
JUNK = st.recursive(
    st.sampled_from([None, True, 1, "object", "string", "#", "#/$defs/type", "#/properties/items", "a b", "%"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(KEYWORDS), JUNK, max_size=3))
def test_any_schema_is_either_quarantined_or_usable(schema):
    catalog = Catalog.parse([with_schema(schema)])
    assert len(catalog.tools) + len(catalog.quarantined) == 1
    for whole in catalog.tools.values():
        for each in (whole, whole.without(["type"])):
            assert jsonschema_rs.Draft202012Validator(each.wire_schema, retriever=refuse_to_fetch)
            assert_accepted([{"name": "tool", "input_schema": each.wire_schema}])
            assert each.is_valid(each.defaults) == (not each.problem(each.defaults))


def test_no_tool_of_the_real_servers_is_quarantined(data):
    catalog = Catalog.parse({path.stem: read_definitions(path) for path in (data / "catalogs").glob("*.json")})
    assert (len(catalog.tools), catalog.quarantined) == (254, {})


def test_tools_with_equal_schemas_do_not_affect_each_other():
    schema = {"type": "object", "properties": {"sku": STRING, "box": {"properties": {"size": INTEGER}}}}
    first, second = Catalog.parse([{"name": name, "inputSchema": schema} for name in "ab"]).tools.values()
    first.schema["properties"]["sku"]["type"] = "integer"
    args = {"sku": "A", "box": {"colour": "red"}}
    assert not first.without(["sku"]).is_valid(args)
    assert not first.closing([("box",)]).is_valid(args)
    assert second.is_valid(args)
    assert second.schema == second.wire_schema == schema


def test_every_tool_with_an_invalid_schema_is_quarantined():
    catalog = Catalog.parse([{"name": name, "inputSchema": {"type": "object", "minProperties": -1}} for name in "ab"])
    assert list(catalog.quarantined) == ["a", "b"]
