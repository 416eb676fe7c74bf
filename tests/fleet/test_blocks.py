import gc
import json
import sqlite3
import threading
import weakref
from contextlib import closing

import pytest

from policyengine import Engine, PolicyEngineError
from policyengine.cli import main
from policyengine.store.sqlite import SqliteStore
from tests.engine.host import TOOLS, Host, in_processes
from tests.fleet.support import command, eventually


def test_a_block_reaches_another_worker_and_so_does_its_removal(host, capsys):
    session = host.session("", clock=None)
    _, printed = command(capsys, host, "block", "--tool", "s*", "--reason", "INC-7", "--by", "ops", "--format", "json")
    block = json.loads(printed.splitlines()[0])["id"]
    eventually(lambda: session.decide("send").rule == "blocked")
    outcome = session.call("send")
    assert (outcome.status, outcome.rule, host.ran) == ("denied", "blocked", [])
    assert "INC-7" not in outcome.text
    assert session.call("cancel", {"order": "A"}).status == "ok"
    assert f"{block}  s* for every user (by ops: INC-7)" in command(capsys, host, "status")[1]
    assert command(capsys, host, "unblock", block, "--by", "ben")[0] == 0
    eventually(lambda: session.call("send").status == "ok")
    assert [(event["status"], event["by"]) for event in host.events("block")] == [("added", "ops"), ("removed", "ben")]


@pytest.mark.parametrize(
    ("filters", "blocked"),
    [
        ({"user": "ana"}, {"ana send", "ana pay"}),
        ({"tool": "pay"}, {"ana pay", "ben pay"}),
        ({"tool": "pay", "user": "ben"}, {"ben pay"}),
        ({"tool": "pay", "name": "shop"}, {"ana pay", "ben pay"}),
        ({"tool": "*", "name": "other"}, set()),
    ],
)
def test_a_block_covers_the_calls_that_match_all_its_filters(local, filters, blocked):
    engine = local.load("")
    engine.blocks.add(**filters, by="ops")
    calls = [(user, tool) for user in ("ana", "ben") for tool in ("send", "pay")]
    rules = {f"{user} {tool}": engine.session(user=user).decide(tool, ARGS[tool]).rule for user, tool in calls}
    assert {call for call, rule in rules.items() if rule == "blocked"} == blocked


ARGS = {"send": {}, "pay": {"amount": 1}}


def test_a_new_worker_of_any_policy_is_blocked_from_its_first_call(host):
    host.load("").blocks.add(tool="send", duration="2h", by="ops")
    with Host(host.folder, host.store, "other") as other:
        session = other.session("")
        assert session.call("send").rule == "blocked"
        other.wait(hours=2)
        assert (session.call("send").status, other.engine.blocks.active()) == ("ok", [])


def test_an_approved_call_is_blocked_and_can_run_afterwards(host):
    session = host.session("approve: {all: {tools: pay}}")
    approval = session.call("pay", {"amount": 1}).approval
    host.engine.approvals.approve(approval, by="ben")
    block = host.engine.blocks.add(tool="pay", by="ops")
    assert (session.resume(approval).rule, host.ran) == ("blocked", [])
    host.engine.blocks.remove(block.id, by="ops")
    assert session.resume(approval).status == "ok"


def test_a_forked_worker_reads_blocks_before_its_first_call_and_then_follows_them(host):
    session = host.session("")

    def work():
        other = host.load()
        block = other.blocks.add(tool="send", by="ops")
        first = session.call("send").rule
        other.blocks.remove(block.id, by="ops")
        return first, eventually(lambda: session.call("send").status == "ok")

    assert in_processes(1, work) == [("blocked", True)]


def test_calls_make_no_round_trip_and_known_blocks_hold_while_the_store_is_down(local, monkeypatch):
    session = local.session("")
    local.engine.blocks.add(tool="pay", by="ops")
    with closing(sqlite3.connect(local.folder / "store.db")) as connection:
        connection.executescript("ALTER TABLE pe_meta RENAME TO broken")
    readers = []
    acquire = SqliteStore._acquire
    monkeypatch.setattr(
        SqliteStore, "_acquire", lambda *args: readers.append(threading.current_thread()) or acquire(*args)
    )
    eventually(lambda: len(readers) > 1)
    assert [session.call(tool, args).rule for tool, args in ARGS.items()] == [None, "blocked"]
    assert threading.current_thread() not in readers
    assert not local.engine.is_healthy()


def test_a_memory_store_starts_no_thread_and_an_abandoned_engine_is_collected(local):
    local.write("")
    before = set(threading.enumerate())
    with Engine.load(local.policy, tools=TOOLS, store="memory", audit="off") as engine:
        engine.blocks.add(tool="send", by="ops")
        assert engine.session(user="ana").decide("send").rule == "blocked"
        assert set(threading.enumerate()) <= before
    abandoned = weakref.ref(Engine.load(local.policy, tools=TOOLS, store=local.store, audit="off", watch="1s"))
    eventually(lambda: gc.collect() >= 0 and abandoned() is None and set(threading.enumerate()) <= before)


@pytest.mark.parametrize(
    "options", [{}, {"tool": ""}, {"user": "a\0"}, {"tool": "a", "duration": "soon"}, {"tool": "a", "by": " "}]
)
def test_a_malformed_block_is_refused(local, options):
    engine = local.load("")
    with pytest.raises(PolicyEngineError):
        engine.blocks.add(**{"by": "ops"} | options)
    assert engine.blocks.active() == []


def test_the_command_works_with_a_broken_policy_and_says_when_it_may_have_missed(local, capsys, tmp_path):
    local.load("").close()
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    local.write("catalog: tools.json")
    code, printed = command(capsys, local, "block", "--tool", "refnd")
    assert (code, "no live worker" in printed, "`refnd` matches no tool" in printed) == (0, True, True)
    local.policy.write_text("{")
    assert command(capsys, local, "block", "--user", "ana")[0] == 0
    assert command(capsys, local, "block")[0] == 2
    assert command(capsys, local, "unblock", "nothing")[0] == 1
    assert main(["block", "--user", "ana", "--store", f"sqlite:///{tmp_path}/typo.db"]) == 2
    assert not (tmp_path / "typo.db").exists()
