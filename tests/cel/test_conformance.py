"""The cases of cel-expr/cel-spec that need no protobuf messages."""

import base64
import json
import math

import pytest

from policyengine import cel

NOT_CORE = {"optionals", "macros2", "type_deduction"}
LEFT_OUT = ("format", "quote", "bit_")

# The kinds of exception that docs/expressions.md names.
EXCEPTIONS = {
    "a name looked up in a container": lambda case: "container" in case,
    "an int rounded to a double in a comparison": lambda case: "9223372036854775808.0" in case["expr"],
}


def decode(value):
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, body),) = value.items()
    if tag == "map":
        return {decode(key): decode(item) for key, item in body}
    if tag in ("timestamp", "duration"):
        return cel.compile(f"{tag}(text)")({"text": body})
    return {"uint": cel.UInt, "double": float, "bytes": base64.b64decode, "type": cel.TypeValue}[tag](body)


def same(left, right):
    if type(left) is not type(right):
        return False
    if isinstance(left, list):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, float):
        return left == right or (math.isnan(left) and math.isnan(right))
    return left == right and cel.to_text(left) == cel.to_text(right)


def as_written(text, names):
    return cel.compile(text)(names)


def with_nothing_folded(text, names):
    """Each literal becomes a name, so that the compiled code does the work and not the checker."""
    types = {name.partition(".")[0]: cel.DYN for name in names}
    tree = cel.parse(text)
    for number, node in enumerate(node for node in cel.walk(tree) if node.kind == "const"):
        name = f"literal{number}"
        types[name] = cel.check(node, cel.Env({})).type
        names = {**names, name: node.value}
        node.kind, node.value = "name", name
    return cel.lower(cel.check(tree, cel.Env(types, validated=types)))(names)


def passes(case, run):
    try:
        value = run(case["expr"], {name: decode(value) for name, value in case["bindings"].items()})
    except cel.CelError:
        return "error" in case
    return "expected" in case and same(value, decode(case["expected"]))


@pytest.fixture(scope="module")
def cases(data):
    return [json.loads(line) for line in (data / "cel" / "conformance.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("run", [as_written, with_nothing_folded])
def test_core_cases_pass_but_for_the_documented_exceptions(cases, run):
    core = [case for case in cases if not case["file"].endswith("_ext") and case["file"] not in NOT_CORE]
    failed = [case for case in core if not passes(case, run)]
    assert [case for case in failed if not any(applies(case) for applies in EXCEPTIONS.values())] == []
    assert (len(core), len(failed)) == (1094, 7)


@pytest.mark.parametrize("run", [as_written, with_nothing_folded])
@pytest.mark.parametrize("extension", ["string_ext", "math_ext", "macros2"])
def test_every_case_of_a_listed_extension_passes(cases, extension, run):
    listed = [case for case in cases if case["file"] == extension and not case["section"].startswith(LEFT_OUT)]
    assert len(listed) > 40
    assert [case for case in listed if not passes(case, run)] == []
