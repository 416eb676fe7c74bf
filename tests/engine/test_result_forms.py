"""Whatever a handler returns, the model reads its data and rules see its numbers."""

import dataclasses
import enum
import io
import json
import math
import os
import sqlite3
from collections import namedtuple
from decimal import Decimal
from types import MappingProxyType
from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, create_model

from policyengine.authoring.lint import lint
from policyengine.testing import Sandbox
from tests.engine.host import OPEN, tool


def rows():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute("SELECT 'Ana' AS name").fetchall()


Row = namedtuple("Row", "name")


class Table(BaseModel):
    rows: dict[str, list[Row]] = Field(serialization_alias="all")


class Price(BaseModel):
    amount: Decimal


@pytest.mark.parametrize(
    ("make", "data"),
    [
        (rows, [{"name": "Ana"}]),
        (lambda: [Row("Ana")], [{"name": "Ana"}]),
        (lambda: Table(rows={"a": [Row("Ana")]}), {"all": {"a": [{"name": "Ana"}]}}),
        (lambda: np.arange(2000), list(range(2000))),
        (lambda: b"Error: not found", "Error: not found"),
        (lambda: b"\xff\xfe", "__4="),
        (lambda: io.BytesIO(b"one\ntwo"), "one\ntwo"),
        (lambda: {"rows": map(str, range(3))}, {"rows": ["0", "1", "2"]}),
        (lambda: {os.fsdecode(b"caf\xe9"): 1, 2: {3}}, {"caf?": 1, "2": [3]}),
        (lambda: [Price(amount="1.50"), Decimal("2.50"), math.inf], [{"amount": "1.50"}, "2.50", "Infinity"]),
        (lambda: 10**5000, "1" + "0" * 5000),
    ],
)
def test_the_model_and_a_repeat_get_the_data(host, make, data):
    session, value = host.session("idempotency: {once: {tools: send, key: session.id}}"), make()
    outcome = session.call("send", handler=lambda: value)
    assert (outcome.status, outcome.result is value, outcome.data) == ("ok", True, data)
    assert outcome.text == outcome.text == (data if isinstance(data, str) else json.dumps(data, separators=(",", ":")))
    assert session.call("send").result == data


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize("make", [object, circular, lambda: {"rows": (1 / n for n in (1, 0))}])
def test_a_result_that_cannot_be_sent_is_reported_and_the_call_is_not_repeated(host, make):
    session = host.session("idempotency: {once: {tools: send, key: session.id}}")
    assert session.call("send", handler=make).text.startswith("The call ran, but its result cannot be sent")
    assert session.call("send").status == "duplicate"


ACCOUNT = {
    "type": "object",
    "properties": {"balance": {"type": "number"}, "frozen": {"type": "boolean"}},
    "required": ["balance", "frozen"],
}
CONDITIONS = [
    "{}.balance == 0",
    "{}.balance != 5",
    "{}.balance < 1",
    "!({}.balance >= 2.5)",
    "{}.balance in [0, 2.5]",
    "{}.balance / 2 == 2.5",
    "{}.frozen",
    "{}.frozen == true",
    "{}.frozen != false",
]
NUMBERS = [Decimal, np.float64, np.float32, lambda n: Decimal(f"{n:.2f}"), lambda n: np.array([n])[0]]
NUMBERS += [lambda n: enum.Enum("Level", {"LOW": n}).LOW, lambda n: np.int64(n) if n == int(n) else n]
OFF_SCHEMA = [str, lambda value: [value], lambda value: object()]
CONTAINERS = [
    dict,
    dataclasses.make_dataclass("Account", ["balance", "frozen"]),
    create_model("Account", balance=(Any, ...), frozen=(Any, ...)),
    create_model("Account", balance=(Decimal, ...), frozen=(bool, ...)).model_construct,
]


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    """One engine for each condition and schema. `pay` reads the saved result, and `send` a saved verdict on it."""
    made = {}
    for condition in CONDITIONS:
        file = tmp_path_factory.mktemp("policy") / "policy.yaml"
        rules = {
            "state": {
                "account": {"tools": "get", "value": "result"},
                "bad": {"tools": "get", "value": condition.format("result")},
            },
            "deny": {
                "saved": {"tools": "pay", "when": condition.format("state.account")},
                "judged": {"tools": "send", "when": "state.bad"},
            },
        }
        file.write_text(f"version: 1\nname: t\n{OPEN}" + "".join(f"{k}: {json.dumps(v)}\n" for k, v in rules.items()))
        for typed in (False, True):
            tools = [tool("get") | ({"outputSchema": ACCOUNT} if typed else {}), tool("pay"), tool("send")]
            made[condition, typed] = Sandbox(file, tools=tools)
    return made


def allowed(engine, result):
    session = engine.session(user="ana")
    assert session.call("get", handler=lambda: result).status == "ok"
    return {name for name in ("pay", "send") if session.decide(name).effect == "allow"}


RESULTS = {
    "condition": st.sampled_from(CONDITIONS),
    "balance": st.sampled_from([0, 0.5, 2.5, 5, -3]),
    "frozen": st.booleans(),
    "container": st.sampled_from(CONTAINERS),
}


@settings(max_examples=300)
@given(**RESULTS, typed=st.booleans(), number=st.sampled_from(NUMBERS), flag=st.sampled_from([bool, np.bool_]))
def test_numbers_and_booleans_of_any_class_are_judged_as_their_json(
    engines, condition, balance, frozen, container, typed, number, flag
):
    engine = engines[condition, typed]
    plain = allowed(engine, {"balance": balance, "frozen": frozen})
    assert allowed(engine, container(balance=number(balance), frozen=flag(frozen))) == plain


@settings(max_examples=200)
@given(**RESULTS, spoil=st.sampled_from(OFF_SCHEMA))
def test_a_result_that_breaks_its_schema_allows_nothing(engines, condition, balance, frozen, container, spoil):
    assert allowed(engines[condition, True], container(balance=spoil(balance), frozen=spoil(frozen))) == set()


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("nan", [math.nan, Decimal("NaN"), np.float32("nan")])
def test_nan_is_never_within_a_bound(engines, container, nan):
    assert allowed(engines["{}.balance < 1", False], container(balance=nan, frozen=False)) == set()


@pytest.mark.parametrize(
    "make", [MappingProxyType, lambda fields: dataclasses.make_dataclass("Reply", fields, slots=True)(**fields)]
)
def test_an_error_is_recognised_in_any_kind_of_record(local, make):
    assert local.session("").call("send", handler=lambda: make({"content": [], "isError": True})).status == "failed"


def test_a_generator_from_an_async_handler_is_part_of_the_call(local):
    async def handler():
        return (1 / n for n in (1, 0))

    assert local.session("").call("send", handler=handler).status == "failed"


def wrapping(hint):
    """Return a definition as MCP's Python SDK makes it for a function whose result is not an object."""
    schema = create_model("Output", result=(hint, ...)).model_json_schema()
    return [tool("read") | {"outputSchema": schema}, tool("send")]


class Person(BaseModel):
    vip: bool


@pytest.mark.parametrize(
    ("hint", "value", "condition"),
    [
        (str, "Error: not found", "type(result) == string && result.startsWith('Error')"),
        (str, '{"vip": true}', "result.vip"),
        (list[str], ["a", "SECRET"], "result.exists(line, line == 'SECRET')"),
        (list[Person], [{"vip": True}], "result.exists(person, person.vip)"),
        (Person | None, {"vip": True}, "result != null && result.vip"),
        (int, 0, "result == 0"),
    ],
)
def test_rules_see_inside_the_wrapper_that_an_mcp_server_puts_around_a_result(local, hint, value, condition):
    rules = f"failures: {{bad: {{tools: read, when: {json.dumps(condition)}}}}}"
    session = local.session(rules, tools=wrapping(hint), handlers={})
    wrapped = {"content": [{"type": "text", "text": "?"}], "structuredContent": {"result": value}}
    for result in wrapped, value:  # some frameworks have unwrapped it already
        outcome = session.call("read", handler=lambda result=result: result)
        assert (outcome.status, outcome.rule) == ("failed", "failures.bad")


@pytest.mark.parametrize(("hint", "severity"), [(str, "warning"), (list[Person], "error"), (int, "error")])
def test_a_rule_that_names_the_wrapper_is_reported(local, hint, severity):
    local.write("state: {last: {tools: read, value: result.result}}\ndeny: {d: {tools: send, when: has(state.last)}}")
    findings = [each for each in lint(local.policy, wrapping(hint)) if each.line == 4]
    assert [each.severity for each in findings] == [severity]
