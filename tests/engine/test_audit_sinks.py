"""Where the audit log goes, when that place is not as it should be."""

import json
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.engine.host import in_processes


def test_a_worker_whose_stderr_nobody_reads_denies_its_calls_and_holds_nobody_up(host):
    host.write("approve: {all: {tools: pay}}\nidempotency: {once: {tools: cancel, key: args.order}}")

    def stalled():
        _, pipe = os.pipe()
        os.dup2(pipe, 2)
        session = host.session(audit="stderr")
        os.set_blocking(2, False)
        with suppress(BlockingIOError):
            while True:
                os.write(2, b"x")
        os.set_blocking(2, True)
        outcomes = [session.call("pay", {"amount": 1}), session.call("cancel", {"order": "A"})]
        os.set_blocking(2, False)
        return [(outcome.status, "nothing is reading standard error" in outcome.text) for outcome in outcomes]

    assert in_processes(1, stalled) == [[("denied", True)] * 2]
    assert (host.session().call("cancel", {"order": "A"}).status, host.engine.approvals.count()) == ("ok", 0)


def test_a_line_longer_than_the_pipe_arrives_whole_on_a_stderr_that_does_not_block(local):
    """A parent such as Node.js may hand its child such a pipe."""
    local.write("audit: {all: {tools: cancel, args: [order]}}")
    order = "A " * 200_000

    def logged():
        source, pipe = os.pipe()
        os.set_blocking(pipe, False)
        original = os.dup(2)
        os.dup2(pipe, 2)
        os.close(pipe)
        with open(source) as lines, ThreadPoolExecutor(1) as reader:
            try:
                session = local.session(audit="stderr")
                reader.submit(time.sleep, 0.05)  # so that the pipe fills
                read = reader.submit(lines.readlines)
                status = session.call("cancel", {"order": order}).status
            finally:
                os.dup2(original, 2)
        return status, read.result()

    [(status, lines)] = in_processes(1, logged)
    assert status == "ok"
    assert [event["args"] for event in map(json.loads, lines) if "args" in event] == [{"order": order}]


def test_a_log_that_anyone_can_read_is_made_private(local):
    local.log.touch()
    local.log.chmod(0o644)
    local.load("")
    assert stat.S_IMODE(local.log.stat().st_mode) == 0o600
