"""Where the audit log goes, when that place is not as it should be."""

import os
import stat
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


def test_a_log_that_anyone_can_read_is_made_private(local):
    local.log.touch()
    local.log.chmod(0o644)
    local.load("")
    assert stat.S_IMODE(local.log.stat().st_mode) == 0o600
