import gzip
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from uuid import uuid4

import pytest
import structlog

from policyengine._chain import Chain
from policyengine.fleet.verify import verify
from tests.engine.host import in_processes, in_threads
from tests.fleet.support import command, eventually

KEY = "0123456789abcdef"


@pytest.fixture
def check(local, capsys):
    """Verify every file of the log, and return the kinds of problem."""

    def run(*options):
        files = sorted(local.folder.glob("audit.*"))
        code, printed = command(capsys, local, "audit", "verify", *files, *options, "--format", "json")
        kinds = {problem["kind"] for problem in json.loads(printed)["problems"]}
        assert code == bool(kinds)
        return kinds

    return run


@pytest.fixture
def lines(local, monkeypatch):
    """The keyed log of two workers that took turns and have stopped."""
    monkeypatch.setenv("POLICYENGINE_AUDIT_KEY", KEY)
    sessions = [local.session(""), local.session()]
    for session in sessions * 3:
        session.call("send")
    for engine in local.engines:
        engine.close()
    return local.log.read_bytes().splitlines(keepends=True)


def test_a_log_of_threads_forks_kills_and_rotation_verifies(local, check):
    session = local.session("audit: {all: {tools: send, args: '*'}}")

    def call():
        for turn in range(40):
            session.call("send", {"to": "line\n" * 900}, handler=lambda to: None)
            if turn == 20:
                with suppress(FileNotFoundError):  # another writer has just rotated it
                    local.log.rename(local.folder / f"audit.{uuid4()}")

    def work():
        in_threads(2, call)
        local.engine.status()  # a checkpoint
        session.call("send", handler=lambda: os.kill(os.getpid(), signal.SIGKILL))

    in_processes(3, work)
    session.call("send")
    rotated = next(file for file in local.folder.glob("audit.*") if file != local.log)
    rotated.with_name(f"{rotated.name}.gz").write_bytes(gzip.compress(rotated.read_bytes()))
    rotated.unlink()
    assert check() == set()
    result = verify(map(str, local.folder.glob("audit.*")))
    assert (result.workers, result.verified) == (4, 3 * 161 + 3)


def test_every_edit_deletion_repeat_swap_and_cut_is_found(local, lines, check):
    def after(changed):
        local.log.write_bytes(b"".join(changed))
        return check()

    chance = random.Random(1)
    assert after(lines) == set()
    for index, line in enumerate(lines):
        before, rest = lines[:index], lines[index + 1 :]
        at = chance.randrange(len(line) - 1)
        assert after([*before, line[:at] + bytes([line[at] ^ 1]) + line[at + 1 :], *rest])
        assert after([*before, line.replace(b"2030", b"2031", 1), *rest]) == {"edit"}
        assert after(before + rest) in ({"gap"}, {"cut"})
        assert after([*before, line, line, *rest]) == {"reordering"}
        assert after(before) == {"cut"}
        worker = json.loads(line)["worker"].encode()
        if any(worker in later for later in rest):
            assert after([*before, *rest, line]) == {"reordering"}
    assert after([line for line in lines if worker not in line]) == {"cut"}


def test_a_chain_that_is_recomputed_without_the_key_is_found(local, lines, check, monkeypatch):
    local.log.unlink()
    monkeypatch.delenv("POLICYENGINE_AUDIT_KEY")
    local.session().call("send")
    monkeypatch.setenv("POLICYENGINE_AUDIT_KEY", KEY)
    assert "edit" in check()


def test_deleted_old_files_pass_only_as_partial(local, lines, check):
    local.log.write_bytes(b"".join(lines[5:]))
    assert (check(), check("--partial")) == ({"gap"}, set())
    local.log.write_bytes(b"".join(lines[5:7] + lines[8:]))
    assert check("--partial") == {"gap"}


def test_events_of_release_0_1_0_are_unchained(local, lines, check):
    old = {name: value for name, value in json.loads(lines[2]).items() if name not in ("worker", "seq", "mac")}
    local.log.write_bytes(b"".join([json.dumps(old).encode() + b"\n", *lines]))
    assert (check(), check("--allow-unchained")) == ({"unchained"}, set())


@pytest.mark.parametrize(
    "debris", [b'{"event":"deci', b'{"event":"deci \n', b"   ", b'{"event":"a","args":{"to":"}"},', b"KeyError: {}\n"]
)
def test_what_a_crash_or_a_full_disk_leaves_is_no_problem(local, lines, check, debris):
    for index in (0, 4):
        local.log.write_bytes(b"".join([*lines[:index], debris, *lines[index:]]))
        assert check() == set()


@pytest.mark.parametrize(
    "forged",
    [
        b'{"event":"approval"}{"event":"approval"}\n',
        b'{"event":"approval"} {"event":"approval"}',
        b'{\n "event": "approval"\n}\n',
        b'{"event":"approval",\n"args":{"n":-1e3,"ok":true}}\n',
        b'{"event":"approval","by":"\xff","n":01}\n',
        b'text\r{"event":"approval"}\n',
    ],
)
def test_a_forged_event_is_found_however_it_is_laid_out(local, lines, check, forged):
    local.log.write_bytes(b"".join([*lines[:4], forged, *lines[4:]]))
    assert check() in ({"unchained"}, {"edit"})


def test_a_forked_child_of_multiprocessing_records_its_last_line(local, check):
    session = local.session("")
    child = multiprocessing.get_context("fork").Process(target=session.call, args=["send"])
    before = local.log.read_bytes()
    child.start()
    child.join()
    assert check() == set()
    assert [worker.pid for worker in local.engine.status().workers] == [os.getpid()]
    local.log.write_bytes(before)
    assert check() == {"cut"}


def test_exit_closes_an_engine_s_connections(host):
    script = (
        "import atexit, sys, threading\n"
        "atexit.register(lambda: print([each.name for each in threading.enumerate() if 'pool' in each.name]))\n"
        "from policyengine import Engine\n"
        "engine = Engine.load('policies/inventory', store=sys.argv[1], audit=sys.argv[2])"
    )
    done = subprocess.run([sys.executable, "-c", script, host.store, host.log], capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"[]\n", b"")


def test_a_copy_of_a_log_in_use_verifies_without_the_store(local, check):
    session = local.session("")
    copy = local.log.read_bytes()
    session.call("send")
    local.engine.close()
    local.log.write_bytes(copy)
    assert (check(), check("--store", "memory")) == ({"cut"}, set())


def test_failed_and_interrupted_writes_leave_the_chain_whole(tmp_path):
    written = []

    def write(line):
        if b"lost" not in line:
            written.append(line)
        if b"signal" in line:
            chain.append(b'{"event":"from a handler"}')
        if b"lost" in line or b"late" in line:
            raise OSError

    chain = Chain(write, None)
    for name in ("late", "one", "lost", "two", "late", "three", "signal", "four"):
        with suppress(OSError):
            chain.append(b'{"event":"%b"}' % name.encode())
    for split in range(len(written)):
        (tmp_path / "a").write_bytes(b"".join(written[:split]))
        (tmp_path / "b").write_bytes(b"".join(written[split:]))
        result = verify([str(tmp_path / "b"), str(tmp_path / "a")])
        assert (result.problems, result.verified) == ([], 8)


def test_a_running_worker_s_checkpoint_shows_a_cut(local, check):
    local.session("").call("send")
    local.log.write_bytes(local.log.read_bytes().splitlines(keepends=True)[0])
    eventually(lambda: check() == {"cut"})


def test_an_empty_log_does_not_pass(local):
    local.log.touch()
    assert [problem.kind for problem in verify([str(local.log)]).problems] == ["cut"]


def test_memory_does_not_grow_with_the_lines(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        chain = Chain(file.write, None)
        for _ in range(20_000):
            chain.append(b'{"event":"decision"}')
    tracemalloc.start()
    try:
        assert verify([str(tmp_path / "log")]).verified == 20_000
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()


def test_processors_change_or_drop_events_before_they_are_sealed(local, check):
    def enrich(logger, method, event):
        if event["event"] == "outcome":
            raise structlog.DropEvent
        event.get("scopes", []).append("admin")
        return event | {"region": "eu", "seq": 0}

    session = local.session(
        "deny: {admin: {tools: send, when: \"'admin' in session.scopes\"}}", audit_processors=[enrich]
    )
    assert [session.call("send").status for _ in range(2)] == ["ok", "ok"]
    assert [(event["region"], event["seq"]) for event in local.events()] == [("eu", 1), ("eu", 2), ("eu", 3)]
    assert check() == set()


def test_a_processor_that_fails_denies_the_call_even_with_the_log_off(local):
    def ship(logger, method, event):
        if event["event"] == "decision":
            raise ConnectionError("hunter2")
        return event

    outcome = local.session("", audit="off", audit_processors=[ship]).call("send")
    assert (outcome.status, local.ran) == ("denied", [])
    assert "processor failed with ConnectionError" in outcome.text
    assert "hunter2" not in outcome.text
