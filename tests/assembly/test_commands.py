import gzip
import json
import os
import re

import pytest

from policyengine.cli import main
from tests.assembly.helpers import DEFER_ALL, done, names, resident, tool
from tests.fake_anthropic import FakeAnthropic, count_tokens

TOOLS = [tool("get_stock", "Reads a level."), tool("refund", "Reverses a charge."), tool("export", "Writes a sheet.")]


@pytest.fixture
def run(capsys):
    def run(*words, code=0):
        assert main([str(word) for word in words]) == code
        return capsys.readouterr()

    return run


@pytest.fixture
def plan(run, write_policy, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    return lambda text, *words, **more: run(
        "plan", write_policy(text), "--tools", tmp_path / "tools.json", *words, **more
    )


def test_plan_shows_each_tool_with_its_reason_and_a_bar_and_writes_nothing(plan):
    out = plan("budgets: {schema_tokens: 1000}\ndefer:\n  rare: {tools: export, mode: always}").out
    rows = {line.split()[0]: line.split(None, 2)[2] for line in out.splitlines()[1:5]}
    assert rows["export"] == "deferred  always deferred, by defer.rare"
    assert (rows["refund"], list(rows)[2]) == ("loaded    everything fits", "tool_search")
    assert re.search(r"\[#{12}\.{28}] 3\d\d of 1,000 tokens", out)
    assert os.listdir(os.environ["XDG_STATE_HOME"]) == []


def test_plan_as_json_follows_the_user_scopes_and_facts(plan):
    text = """
visibility: scoped
facts: {room: {type: integer}, zip: {type: string}}
budgets: {schema_tokens: "facts.zip == '10001' && session.user == 'ana' ? facts.room : 1"}
scopes:
  read: {tools: get_stock}
  write: {tools: [refund, export]}
"""
    out = plan(
        text, "--format", "json", "--user", "ana", "--scope", "read", "--fact", "room=900", "--fact", "zip=10001"
    ).out
    entry = {"name": "get_stock", "tokens": 53, "loaded": True, "reason": "everything fits"}
    assert json.loads(out) == {"budget": 900, "tokens": 53, "tools": [entry]}
    assert "--fact" in plan(text, "--user", "ana", code=1).err
    assert "room" in plan(text, "--fact", "room=big", code=2).err


def test_plan_against_says_what_moves_and_whether_the_prefix_changes(plan, write_policy):
    old = write_policy("", "old.yaml")
    assert "prefix is unchanged" in plan("deny:\n  all: {tools: refund}", "--against", old).out
    change = json.loads(plan("defer:\n  a: {tools: export, mode: always}", "--against", old, "--format", "json").out)
    assert change["against"]["prefix_changed"]
    assert change["against"]["tools"] == [{"name": "export", "was": "loaded", "now": "deferred"}]


def test_plan_against_takes_a_fact_that_only_the_old_policy_has(plan, write_policy):
    old = write_policy("facts: {room: {type: integer}}\nbudgets: {schema_tokens: facts.room}", "old.yaml")
    assert "old.yaml: `budgets.schema_tokens`" in plan("", "--against", old, code=1).err
    report = json.loads(plan("", "--against", old, "--fact", "room=900", "--format", "json").out)
    assert report["against"]["budget"] == 900


def test_plan_shows_every_scopes_tools_unless_some_are_named(run, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "a"}, {"name": "b"}]))
    text = "version: 1\nname: x\ncatalog: tools.json\nvisibility: scoped\nscopes: {a: {tools: a}, b: {tools: b}}"
    (policy := tmp_path / "scoped.yaml").write_text(text)
    for words, shown in [([], ["a", "b"]), (["--scope", "b"], ["b"])]:
        assert [it["name"] for it in json.loads(run("plan", policy, "--format", "json", *words).out)["tools"]] == shown


def test_plan_warns_of_a_misspelled_scope(plan):
    assert "did you mean `everyone`" in plan("", "--scope", "evryone").err


def test_plan_exact_asks_the_api_to_count_what_is_resident(plan, monkeypatch):
    api = FakeAnthropic()
    with api.serve() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "fake")
        out = plan("defer:\n  a: {tools: export, mode: always}", "--exact", "--format", "json").out
        assert "bytes a token" in plan("", "--exact").out
        for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        assert "ANTHROPIC_API_KEY" in plan("", "--exact", code=1).err
    bare, _, whole = api.counted[:3]
    exact = json.loads(out)["exact"]
    assert names(whole["tools"]) == ["get_stock", "refund", "tool_search"]
    assert exact["tokens"] + exact["overhead"] == count_tokens(whole) - count_tokens(bare)


LOG_QUERIES = "audit:\n  queries: {tools: tool_search, args: [query]}\n"
START = "defer:\n  most: {tools: [get_stock, refund], mode: always}\n"


def work(engine, sessions=5):
    """Each session opens with `get_stock`, needs `refund` only later, and never calls `export`."""
    for _ in range(sessions):
        session = engine.session(user="ana")
        deferred = {each["name"] for each in session.tools() if each.get("defer_loading")}
        for name in ("get_stock", "refund"):
            session.new_request()
            if name in deferred:
                session.call("tool_search", {"query": name})
            session.call(name, {}, handler=done)
    session.call("tool_search", {"query": "weather\x1b[2J"})


def test_advise_finds_openers_unused_tools_and_fruitless_searches(load, run, tmp_path):
    engine = load(TOOLS, LOG_QUERIES + START, audit=str(tmp_path / "audit.log"))
    work(engine)
    cost = {entry.name: entry.tokens for entry in engine.session(user="ana").plan().tools}
    (advice,) = json.loads(run("advise", tmp_path / "audit.log", "--format", "json").out)
    assert advice["never_defer"] == [{"tool": "get_stock", "round_trips": 5, "of": 5, "tokens": cost["get_stock"]}]
    assert advice["defer"] == [{"tool": "export", "sessions": 0, "of": 5, "tokens": cost["export"]}]
    assert advice["fruitless"] == [{"query": "weather\x1b[2J", "hits": [], "round_trips": 1}]
    assert "\x1b" not in run("advise", tmp_path / "audit.log").out


def test_the_advice_can_be_pasted_and_is_then_not_given_again(load, run, tmp_path):
    log = tmp_path / "audit.log"
    work(load(TOOLS, START, audit=str(log)))
    advised = load(TOOLS, START + run("advise", log).out.partition("\ndefer:\n")[2], audit=str(log))
    assert names(resident(advised.session(user="ana").tools())) == ["get_stock", "tool_search"]
    work(advised)
    assert "Nothing to change" in run("advise", log).out


def test_advise_reads_rotated_logs_in_any_order_and_passes_over_other_lines(load, run, tmp_path):
    log = tmp_path / "audit.log"
    work(load(TOOLS, DEFER_ALL, audit=str(log)))
    whole, lines = run("advise", log).out, log.read_bytes().splitlines(keepends=True)
    (tmp_path / "old.gz").write_bytes(gzip.compress(b"".join(lines[:3])))
    log.write_bytes(b"".join([b"Starting up\n[]\n", *lines[3:], b'{"event": "deci']))
    again = run("advise", log, tmp_path / "old.gz")
    assert (again.out, "skipped 3 lines" in again.err) == (whole, True)


def advice_on(run, log):
    (advice,) = json.loads(run("advise", log, "--format", "json").out)
    return [[it["tool"] for it in advice[kind]] for kind in ("never_defer", "defer")]


def open_with(engine, name):
    """As under an adapter, where the framework's own search leaves no event."""
    for _ in range(3):
        session = engine.session(user="ana")
        session.tools()
        session.call(name, {}, handler=done)


def test_advise_finds_an_opener_that_a_framework_searched_for(load, run, tmp_path):
    open_with(load(TOOLS, DEFER_ALL, audit=str(tmp_path / "audit.log")), "refund")
    assert advice_on(run, tmp_path / "audit.log") == [["refund"], []]


@pytest.mark.parametrize(("words", "deferred"), [(1, []), (200, ["export"])])
def test_advise_defers_nothing_that_costs_less_than_the_search_for_it(load, run, tmp_path, words, deferred):
    open_with(load([TOOLS[1], tool("export", "word " * words)], audit=str(tmp_path / "audit.log")), "refund")
    assert advice_on(run, tmp_path / "audit.log") == [[], deferred]


def test_advise_takes_no_opener_from_a_session_that_began_before_the_log(load, run, tmp_path):
    log = tmp_path / "audit.log"
    engine = load(TOOLS, DEFER_ALL, audit=str(log))
    sessions = [engine.session(user="ana") for _ in range(3)]
    for session in sessions:
        session.tools()
    log.unlink()
    for session in sessions:
        session.call("tool_search", {"query": "refund"})
        session.call("refund", {}, handler=done)
    assert advice_on(run, log) == [[], []]


def test_advise_says_when_there_is_nothing_to_read(run, tmp_path):
    (tmp_path / "empty.log").touch()
    assert "no sessions" in run("advise", tmp_path / "empty.log", code=2).err
    assert "cannot read" in run("advise", tmp_path / "absent.log", code=2).err
