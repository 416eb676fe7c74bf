import random

import pytest

from policyengine import SessionError
from tests.assembly.helpers import DEFER_ALL, FORMATS, assert_accepted, done, names, resident, sent, tool


def sized(name, tokens):
    return tool(name, "x" * int(tokens * 2.5))


def loaded(session):
    return names(resident(session.tools()))


def test_tools_that_all_fit_are_sent_as_they_are_with_no_search(load):
    tools = [tool("a", "First.", sku="string"), tool("b", "Second.")]
    assert load(tools).session(user="ana").tools() == tools


def test_each_format_has_its_own_shape(load):
    session = load([{**tool("a", "First."), "annotations": {"readOnlyHint": True}}]).session(user="ana")
    head, schema = {"name": "a", "description": "First."}, {"type": "object", "properties": {}}
    assert session.tools("openai") == [{"type": "function", "function": {**head, "parameters": schema}}]
    assert session.tools("openai-responses") == [{"type": "function", **head, "parameters": schema, "strict": False}]
    assert session.tools("mcp") == [{**head, "inputSchema": schema, "annotations": {"readOnlyHint": True}}]


@pytest.mark.parametrize("form", [("gemini",), ("openai", "native"), ("anthropic", "lazy")])
def test_an_unknown_form_is_refused_with_the_choices(load, form):
    with pytest.raises(ValueError, match="choose from"):
        load([tool("a")]).session(user="ana").tools(*form)


def test_never_beats_always_and_always_holds_under_budget(load):
    session = load([tool("a"), tool("b")], DEFER_ALL + "  opener: {tools: a, mode: never}").session(user="ana")
    assert loaded(session) == ["a", "tool_search"]
    assert names(session.tools(deferral="bridge")) == ["a", "tool_search", "tool_call"]


def test_over_budget_the_highest_priorities_fill_the_room(load):
    tools = [sized("top", 400), sized("large", 600), sized("small", 100), sized("unranked", 1)]
    ranks = "".join(f"  {name}: {{tools: {name}, priority: {n}}}\n" for n, name in enumerate(["small", "large", "top"]))
    session = load(tools, "budgets: {schema_tokens: 1000}\ndefer:\n" + ranks).session(user="ana")
    assert loaded(session) == ["small", "top", "tool_search"]


def test_the_budget_and_defer_rules_follow_the_sessions_facts(load):
    text = """
facts: {channel: {type: string}}
budgets: {schema_tokens: "facts.channel == 'sms' ? 500 : 8000"}
defer:
  desktop: {tools: b, when: "facts.channel == 'cli'", mode: always}
"""
    engine = load([sized("a", 400), sized("b", 400)], text)
    plans = [loaded(engine.session(user="ana", facts={"channel": channel})) for channel in ("web", "cli", "sms")]
    assert plans == [["a", "b"], ["a", "tool_search"], ["tool_search"]]
    with pytest.raises(SessionError, match=r"budgets\.schema_tokens.*channel"):
        engine.session(user="ana").tools()


def test_a_defer_rule_that_errs_is_skipped_and_named(load):
    text = "facts: {slow: {type: boolean}}\ndefer:\n  slow: {tools: a, when: facts.slow, mode: always}"
    session = load([tool("a")], text).session(user="ana")
    assert (loaded(session), session.plan().skipped) == (["a"], ("defer.slow",))


@pytest.mark.parametrize("seed", range(25))
def test_the_budget_caps_every_resident_byte_in_every_format(load, seed):
    chance = random.Random(seed)
    tools = {
        f"server{server}": [tool(f"tool_{n}", "在x\n" * chance.randrange(100)) for n in range(chance.randrange(1, 30))]
        for server in range(chance.randrange(1, 12))
    }
    budget = chance.randrange(200, 5000)
    text = f"budgets: {{schema_tokens: {budget}}}\ndefer:\n  some: {{tools: '*_0', priority: 1}}\n"
    session = load(tools, text + "  first: {tools: server0__tool_0, mode: always}" * (seed % 2)).session(user="ana")
    for format in FORMATS:
        assert len(sent(resident(session.tools(format)))) / 2.5 <= session.plan().tokens <= budget


@pytest.mark.parametrize(
    ("budget", "menu"),
    [(8000, "big__tool_99, small__only"), (2000, "small__: only"), (1000, "more\nsmall__: only"), (225, "big, small")],
)
def test_the_menu_is_shortened_by_server_to_a_quarter_of_the_budget(load, budget, menu):
    tools = {"big": [tool(f"tool_{n}") for n in range(100)], "small": [tool("only")]}
    (search,) = resident(load(tools, f"budgets: {{schema_tokens: {budget}}}\n" + DEFER_ALL).session(user="a").tools())
    assert search["description"].endswith(menu)
    assert len(search["description"]) / 2.5 <= budget / 4


def test_changing_the_result_does_not_change_the_next_one(load):
    session = load([tool("a", n={"maximum": 10**30})]).session(user="ana")
    session.tools()[0]["input_schema"]["properties"].clear()
    assert session.tools()[0]["input_schema"]["properties"] == {"n": {"maximum": 10**30}}


def test_of_79_real_tools_a_twentieth_is_resident_and_every_name_is_on_the_menu(load, four_servers):
    session = load(four_servers).session(user="ana")
    plan, tools = session.plan(), session.tools()
    assert len(plan.tools) == 79
    assert plan.tokens <= 0.05 * sum(entry.tokens for entry in plan.tools)
    assert all(entry.name in tools[0]["description"] for entry in plan.tools)
    assert_accepted(tools, session.call("tool_search", {"query": "open a pull request"}))


def test_2797_real_tools_make_a_valid_request_within_budget(load, thousands):
    session = load(thousands).session(user="ana")
    tools = session.tools()
    assert (len(tools), len(sent(resident(tools))) / 2.5 <= 8000) == (2798, True)
    found = session.call("tool_search", {"query": "airflow: create a DAG run"})
    assert_accepted(tools, found)
    alias = found.references[0]["tool_name"]
    assert alias.startswith("airflow__Create_DAG_Run")
    assert session.call(alias, {"dag_id": "daily"}, handler=done).status == "ok"


@pytest.mark.parametrize(("count", "tokens"), [(10_001, 0), (100, 20_000)])
def test_a_request_past_the_apis_limits_is_refused_naming_bridge(load, count, tokens):
    session = load([sized(f"tool_{n}", tokens) for n in range(count)]).session(user="ana")
    with pytest.raises(SessionError, match="bridge"):
        session.tools()
    assert_accepted(session.tools(deferral="bridge"))


def test_more_loaded_tools_than_openai_takes_are_refused(load):
    with pytest.raises(SessionError, match=r"129 tools.*schema_tokens"):
        load([tool(f"t{n}") for n in range(129)]).session(user="ana").tools("openai")
