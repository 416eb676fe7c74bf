"""The hook and its resident engine: starting, following files, exiting and failing closed."""

import os
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.hook.kit import EVENTS, refusal, wait_until


def test_hooks_that_start_together_share_one_engine_with_a_private_socket(machine):
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(machine.prompt, "abcdef")) == [{}] * 6
    assert len(machine.log("policy_loaded")) == 1
    [socket] = machine.state.glob("*.sock")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (machine.state, socket)] == [0o700, 0o600]


def test_a_state_folder_that_others_can_enter_is_refused(machine):
    machine.state.mkdir(parents=True)
    machine.state.chmod(0o755)
    assert "must be yours alone" in refusal(machine.shell("ls"))
    assert machine.engines() == []


def test_the_next_call_follows_each_edit_and_a_broken_file_denies(machine):
    assert machine.shell("ls") == {}
    (machine.rules / "more.yaml").write_text("version: 1\ndeny:\n  all: {tools: shell, message: Closed.}\n")
    assert refusal(machine.shell("ls")) == "Denied (deny.all): Closed."
    (machine.rules / "more.yaml").write_text("version: 1\ndeny:\n  all: {tools: shell, when: args.comand == 'x'}\n")
    for client in EVENTS:
        assert "more.yaml:3" in refusal(machine.shell("ls", client))
        assert "more.yaml:3" in refusal(machine.prompt(client=client))
    (machine.rules / "more.yaml").unlink()
    assert machine.shell("ls") == {}
    machine.config.write_text("polcy: .\n")
    assert "no such setting" in refusal(machine.shell("ls"))


def test_an_idle_engine_exits_and_the_next_one_records_the_outcome(machine):
    assert machine.shell("ls", "claude-code", "--idle", "0.05") == {}
    wait_until(lambda: not machine.engines())
    assert machine.after({"stdout": "a"}) == {}
    assert len(machine.log("policy_loaded")) == 2
    assert [event["status"] for event in machine.log("outcome")] == ["ok"]


def test_a_stuck_engine_denies_and_a_killed_one_is_replaced(machine):
    machine.prompt()
    [engine] = machine.engines()
    os.kill(engine, signal.SIGSTOP)
    for client in EVENTS:
        assert "did not answer in time" in refusal(machine.shell("ls", client, "--timeout", "0.1"))
    machine.kill_engines()
    wait_until(lambda: machine.shell("ls") == {})
    assert machine.engines() != [engine]
    assert "Not that one." in refusal(machine.shell("echo forbidden"))


@pytest.mark.parametrize("client", EVENTS)
@pytest.mark.parametrize("text", ["", "{", "[]", '{"hook_event_name": "Other"}', "[" * 5000], ids=len)
def test_an_unreadable_event_is_denied(shared, client, text):
    assert "could not judge this call" in refusal(shared.send(client, text))


@pytest.mark.parametrize("options", [["--confg", "x"], ["--timeout", "0"], ["--idle"]])
def test_a_wrong_option_is_a_denial(shared, options):
    assert "usage: policyengine-hook" in refusal(shared.shell("ls", "codex", *options))


def test_an_unknown_client_blocks_with_a_reason(shared):
    done = shared.python("-m", "policyengine_hook", "claude", input="")
    assert done.returncode == 2 and "usage" in done.stderr


def test_the_hook_imports_only_the_standard_library(machine):
    code = """
import sys
before = set(sys.modules)
import policyengine_hook.launch, policyengine_hook.replies
print({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert machine.python("-c", code).stdout == "{'policyengine_hook'}\n"
