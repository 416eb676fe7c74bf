import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policyengine import Engine
from policyengine.integrations import display
from tests.approvers.support import CONTROLS, HOSTILE, ask

characters = st.sampled_from(CONTROLS + '\\"\nnu0\u200d\ufe0f') | st.characters(codec="utf-8")
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(characters),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(characters), inner),
    max_leaves=8,
)


@pytest.mark.parametrize(
    "text",
    ["在庫を　確認", "Größe café", "שלום עולם", "می\u200cخواهم", "क्\u200dष", "👨\u200d👩\u200d👧 ❤\ufe0f", "e\u0301"],
)
def test_ordinary_text_in_any_script_is_left_as_it_is(text):
    assert display.inert(text) == text


@pytest.mark.parametrize("char", [*CONTROLS, "\n", "\xa0", "\u200d", "\ufe0f", "\U000e0100", "\u2800", "\ud800"])
def test_what_cannot_be_seen_is_spelled_out(char):
    shown = display.inert(f"ad{char}min")
    assert shown.isascii() and shown.isprintable()
    assert json.loads(f'"{shown}"') == f"ad{char}min"


@settings(max_examples=40)
@given(values)
def test_a_value_as_shown_reads_back_as_the_value(value):
    [shown] = display.arguments({"a": value}).shown
    assert json.loads(shown.value) == value
    assert not set(shown.value) & set(CONTROLS)


@settings(max_examples=40)
@given(st.dictionaries(st.text(characters), values, max_size=6), st.integers(1, 400))
def test_arguments_are_whole_or_say_that_they_are_not(args, room):
    shortened = display.arguments(args, room)
    assert shortened.complete == (shortened == display.arguments(args))
    assert shortened.complete or "not shown]" in str(shortened)


def test_a_long_argument_cannot_push_a_short_one_out_of_sight():
    text = str(display.arguments({"body": "x" * 2**20, "to": "eve@example.com"}, 500))
    assert 'to: "eve@example.com"' in text
    assert text.count("x") - 1 + int(re.search(r"([\d,]+) more", text)[1].replace(",", "")) == 2**20 + 1
    assert len(text) < 600


@pytest.mark.parametrize("room", [600, 2**21])
def test_very_many_arguments_are_counted(room):
    shortened = display.arguments({f"name{n}": n for n in range(5000)}, room)
    assert len(shortened.shown) + shortened.omitted == 5000
    assert f"[{shortened.omitted:,} more arguments not shown]" in str(shortened)


def test_a_name_cannot_pass_for_another_argument():
    assert str(display.arguments({"amount: 1\nnote": 9000})) == r'"amount: 1\nnote": 9000'


def test_a_message_cannot_pass_for_another_field():
    lines = display.fields({"Why": display.prose(HOSTILE + "\n  Tool  get_stock"), "Tool": "refund"}).splitlines()
    assert [line for line in lines if not line.startswith(" " * 8)][1:] == ["  Tool  refund"]


def test_the_approver_sees_defaults_that_apply_inside_an_argument(tmp_path):
    line = {"type": "object", "properties": {"refund_all": {"type": "boolean", "default": True}}}
    fields = {"lines": {"type": "array", "items": line}, "notify": {"type": "boolean", "default": False}}
    tools = [{"name": "refund", "input_schema": {"type": "object", "properties": fields}}]
    rules = "scopes: {all: {tools: refund, granted: true}}\napprove: {ask: {tools: refund}}"
    (tmp_path / "policy.yaml").write_text(f"version: 1\nname: shop\n{rules}")
    with Engine.load(tmp_path, tools=tools, handlers={"refund": lambda **_: "done"}, audit="off") as engine:
        record = engine.approvals.get(ask(engine, args={"lines": [{"refund_all": False}, {}]}))
    assert record.defaults == {"notify": False, "lines[1].refund_all": True}
    assert "lines[1].refund_all" in display.describe(record, 2000)
