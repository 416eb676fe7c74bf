import json
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from policyengine import SessionError
from tests.assembly.helpers import DEFER_ALL, FORMATS, assert_accepted, done, names, sent, tool, with_schema

SHOP = {
    "": [
        tool("getStockLevel", "Reports how many units remain.", sku="string"),
        tool("stock_report", "getStockLevel for every item: stock, levels and stock levels."),
        tool("zaiko", "商品の在庫を確認します"),
        tool("tianqi", "查询城市的天气预报"),
        tool("jumun", "주문을 취소합니다"),
        tool("lights_off", "Switches the café's lights."),
        tool("lights_on", "Switches the café's lights."),
        tool(
            "ship", parcel={"properties": {"postcode": {"description": "Of the recipient"}, "by": {"enum": ["ferry"]}}}
        ),
    ],
    "billing": [tool("refund", "Reverses a transaction.", amount="number"), tool("list_repositories")],
}


@pytest.fixture
def engine(load):
    return load(SHOP, DEFER_ALL)


@pytest.fixture
def session(engine):
    return engine.session(user="ana")


def search(session, query, **more):
    return session.call("tool_search", {"query": query, **more})


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("getStockLevel", "getStockLevel"),
        ("`get_stock_level`", "getStockLevel"),
        ("is stock_report the getStockLevel one", "stock_report"),
        ("REFUND", "billing__refund"),
        ("reversing transactions", "billing__refund"),
        ("billing amount", "billing__refund"),
        ("reposit", "billing__list_repositories"),
        ("在庫", "zaiko"),
        ("北京天气", "tianqi"),
        ("주문 취소", "jumun"),
        ("ＳＫＵ", "getStockLevel"),
        ("turn the cafe on", "lights_on"),
        ("turn the cafe off", "lights_off"),
        ("recipient", "ship"),
        ("ferry", "ship"),
        ("select:units remain", "getStockLevel"),
    ],
)
def test_the_right_tool_comes_first(session, query, first):
    assert session.search(query)[0].name == first


def test_select_gives_just_the_named_tools_in_order_whatever_the_limit(session):
    hits = session.search("select: zaiko, billing__refund,nothing,ship", limit=1)
    assert [hit.name for hit in hits] == ["zaiko", "billing__refund", "ship"]


@pytest.mark.parametrize("query", ["translate", "the of and", "", "select:", "(((*", "x" * 10**6], ids=range(6))
def test_a_miss_says_how_to_ask_again(session, query):
    session.tools()
    outcome = search(session, query)
    assert (outcome.status, outcome.references) == ("ok", None)
    assert "Search again" in outcome.text


def test_a_hit_that_is_loaded_is_said_to_be(load):
    session = load(SHOP, DEFER_ALL + "  opener: {tools: zaiko, mode: never}").session(user="ana")
    session.tools()
    outcome = search(session, "在庫")
    assert (outcome.text, outcome.references) == ("Already loaded, so call directly: zaiko.", None)


def test_a_child_finds_only_its_own_tools(session):
    child = session.child("clerk", tools=["lights_*"])
    assert [hit.name for hit in child.search("zaiko lights", limit=1)] == ["lights_off"]
    assert child.search("select:zaiko") == []


@pytest.mark.parametrize("scoped", [True, False], ids=["scoped", "child"])
def test_a_model_does_not_learn_the_names_of_tools_or_servers_that_it_cannot_see(load, scoped):
    rules = "visibility: scoped\nscopes:\n  lights: {tools: 'lights_*', granted: true}\n  all: {tools: '*'}"
    engine = load(SHOP, DEFER_ALL + (rules if scoped else ""))
    engine.set_tools(SHOP, unavailable=["billing"])
    session = engine.session(user="ana") if scoped else engine.session(user="ana").child("clerk", tools="lights_*")
    read = [json.dumps(session.tools(deferral="bridge")), session.call("billing__refund", "[]").text]
    read += [search(session, query).text for query in ("lights", "select:refund", "transaction")]
    assert "lights_on" in read[2] and "unavailable" in read[3]
    assert not [word for word in ("billing", "refund", "amount", "zaiko") if word in "".join(read)]


@pytest.mark.parametrize(("limit", "hits"), [(None, 30), (0, 30), (-1, 30), (2, 2), (1000, 30)])
def test_a_search_returns_as_many_as_the_policy_says_unless_the_model_asks_for_fewer(load, limit, hits):
    engine = load([tool(f"light{n}", "A lamp.") for n in range(40)], DEFER_ALL + "budgets: {search_results: 30}")
    session = engine.session(user="ana")
    session.tools()
    assert len(search(session, "lamp", limit=limit).references) == hits


def test_appending_past_what_openai_takes_is_refused_naming_bridge(load):
    session = load([tool(f"light{n}", "A lamp.") for n in range(128)], DEFER_ALL).session(user="ana")
    session.search("lamp", limit=128)
    with pytest.raises(SessionError, match="bridge"):
        session.tools("openai", "append")


def test_a_schema_that_was_learned_from_an_error_goes_stale_like_one_that_was_found(engine, session):
    session.tools()
    assert '"amount"' in session.call("billing__refund", {"sum": 5}).text
    engine.set_tools({**SHOP, "billing": [tool("refund", amount={"description": "In cents now"})]})
    stale = engine.session(session.id, user="ana").call("billing__refund", {"amount": 5}, handler=done)
    assert (stale.status, "In cents now" in stale.text) == ("denied", True)


def test_bridge_returns_schemas_and_append_extends_tools(engine):
    bridge, append = engine.session(user="ana"), engine.session(user="ana")
    bridge.tools("openai")
    assert json.loads(search(bridge, "refund").text.splitlines()[1]) == {
        **SHOP["billing"][0],
        "name": "billing__refund",
    }
    assert bridge.call("tool_call", {"name": "billing__refund", "arguments": {}}, handler=done).status == "ok"
    before = append.tools(deferral="append")
    search(append, "refund")
    assert append.tools(deferral="append") == [*before, {**SHOP["billing"][0], "name": "billing__refund"}]


def test_threads_that_search_at_once_get_the_same_answers(engine):
    queries = ["stock levels", "switching lights", "在庫", "refunds"] * 50
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda query: engine.session(user="ana").search(query), queries))
    assert answers == answers[:4] * 50


def backwards(value):
    if isinstance(value, dict):
        return {key: backwards(value[key]) for key in reversed(value)}
    return [backwards(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("format", FORMATS)
def test_the_bytes_are_the_same_from_any_catalog_order_and_after_a_search(load, four_servers, format):
    shuffled = {server: backwards(four_servers[server])[::-1] for server in reversed(four_servers)}
    text = "defer:\n  pulls: {tools: 'github__*pull*', priority: 1}"
    one, other = (load(tools, text).session(user="ana") for tools in (four_servers, shuffled))
    before = sent(one.tools(format))
    assert search(one, "take a screenshot").status == "ok"
    assert sent(one.tools(format)) == before == sent(other.tools(format))


def test_the_bytes_and_the_ranking_are_the_same_in_any_process(write_policy):
    script = f"""
from policyengine import Engine
session = Engine.load({str(write_policy(DEFER_ALL))!r}, tools={SHOP!r}, store="memory", audit="off").session(user="ana")
print(ascii((session.tools(), session.search("lights stock billing"))))
"""
    runs = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": n}) for n in "12"
    ]
    assert runs[0] == runs[1]


def test_a_found_tool_that_is_then_removed_leaves_the_request_valid_and_cannot_be_called(engine, session):
    before, found = session.tools(), search(session, "refund")
    assert found.references == [{"type": "tool_reference", "tool_name": "billing__refund"}]
    engine.set_tools({"": SHOP[""]})
    assert session.tools() == before
    assert_accepted(session.tools(), found, search(session, "refund"))
    assert session.call("billing__refund", {}, handler=done).rule == "unknown_tool"


def test_a_found_tool_that_then_changes_is_refused_once_with_its_new_schema(engine, session):
    before, found = session.tools(), search(session, "select:billing__refund,ship")
    engine.set_tools({**SHOP, "billing": [tool("refund", amount={"description": "In cents now"})]})
    stale = session.call("billing__refund", {"amount": 5}, handler=done)
    assert (stale.status, "In cents now" in stale.text) == ("denied", True)
    assert [session.call(name, {}, handler=done).status for name in ("ship", "billing__refund")] == ["ok", "ok"]
    again = search(session, "refund")
    assert (again.references, "In cents now" in again.text, session.tools()) == (None, True, before)
    assert_accepted(before, found, again)


def test_a_tool_added_later_travels_as_text(engine, session):
    before = session.tools()
    engine.set_tools({**SHOP, "mail": [tool("send", "Sends a letter.")]})
    found = search(session, "letter")
    assert "mail__send" in found.text
    assert_accepted(before, found)


@pytest.mark.parametrize("deferral", ["native", "bridge"])
def test_a_model_that_has_forgotten_a_schema_gets_it_from_the_error_and_from_search(session, deferral):
    session.tools(deferral=deferral)
    first = search(session, "refund")
    guess = session.call("billing__refund", {"sum": 5}, handler=done)
    assert (guess.status, '"amount":{"type":"number"}' in guess.text) == ("denied", True)
    assert search(session, "refund") == first


@pytest.mark.parametrize("catalog", [SHOP, {"": SHOP[""]}], ids=["still listed", "never listed"])
def test_a_server_that_is_down_is_unavailable_rather_than_no_match(engine, session, catalog):
    engine.set_tools(catalog, unavailable=["billing"])
    session.tools()
    outcome = search(session, "refund")
    assert (outcome.references, "unavailable" in outcome.text, "match" in outcome.text) == (None, True, False)
    assert search(session, "在庫").references


@pytest.mark.parametrize("text", ["", DEFER_ALL], ids=["loaded", "deferred"])
def test_awkward_tools_make_a_request_that_the_api_accepts(load, text):
    either = with_schema({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, "either")
    engine = load([either, *map(tool, ["x" * 69 + "a", "x" * 69 + "b", "files.read", "files_read"])], text)
    session = engine.session(user="ana")
    tools = session.tools()
    assert_accepted(tools, search(session, "files.read"))
    assert len(set(names(tools)) - {"tool_search"}) == 5
    assert max(map(len, names(tools))) <= 64
    for alias in engine.policy.aliases:
        assert session.call(alias, {}, handler=done).status == "ok"


def test_a_worker_can_search_wherever_another_thread_was_when_it_was_forked(load):
    def work(session):
        session.search("refund")
        session.decide("billing__refund", {"amount": 5})

    work(load(SHOP, DEFER_ALL).session(user="ana"))  # so that nothing is being imported at a fork
    session = load(SHOP, DEFER_ALL).session(user="ana")
    exit_codes = {}

    def fork(function):
        child = multiprocessing.get_context("fork").Process(target=work, args=[session], daemon=True)
        child.start()
        child.join(20)
        exit_codes[function] = child.exitcode
        child.kill()

    def fork_at_each_function(frame, event, argument):
        module = frame.f_globals["__name__"]
        function = f"{module}.{frame.f_code.co_qualname}"
        is_watched = module.startswith(("policyengine.assembly", "policyengine.catalog"))
        if is_watched and function not in exit_codes and None not in exit_codes.values():
            other_thread = threading.Thread(target=fork, args=[function])
            other_thread.start()
            other_thread.join()

    sys.setprofile(fork_at_each_function)
    try:
        work(session)
    finally:
        sys.setprofile(None)
    assert len(exit_codes) > 20
    assert {function: code for function, code in exit_codes.items() if code != 0} == {}
