"""Human-in-the-loop approval at the terminal: shows the call, and reads y or n."""

from __future__ import annotations

import getpass
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable

from policyengine import Answer, Approval, Approvals, Eligibility
from policyengine.engine import Engine
from policyengine.integrations import display

# Characters of arguments in a prompt: about a screenful. Past it the prompt says so, and `v` shows the rest.
ROOM = 2000
# Seconds between polls of the queue while the prompt is open.
_POLL_INTERVAL = 0.25
# Seconds for which input is discarded after a prompt is cancelled, since it was not meant for the next prompt.
_REACTION = 2.0

_terminal = threading.Lock()  # a process has one, however many approvers and calls share it


class TerminalApprover:
    """An approver for `Engine.load(approver=...)` that prompts on standard error and reads standard input.

    `by` and `groups` are what a rule's `by` sees; the name defaults to the login name. The reply may come from a pipe.
    At the end of input the call stays pending.
    """

    def __init__(self, by: str | None = None, groups: Iterable[str] = ()) -> None:
        self._by = by or login_name()
        self._groups = [groups] if isinstance(groups, str) else list(groups)
        self._queue: Approvals | None = None
        # Equal calls share a record, and one may reach the prompt before the engine has stored the other's answer.
        self._given: deque[tuple[str, Answer]] = deque(maxlen=100)
        self._abandoned = False

    def attach(self, engine: Engine) -> None:
        """Connect to the engine's queue as it loads, so that a request answered elsewhere is not asked here."""
        self._queue = engine.approvals

    def __call__(self, record: Approval) -> Answer | None:
        with _terminal:
            allowed = self._eligibility(record)
            if self._settled(record):
                return None
            if not allowed.may_approve:
                _say(f"{display.inert(allowed.reason)}. Approval {record.id} waits for someone who may.\n")
                return None
            if answer := dict(self._given).get(record.id) or self._ask(record, allowed.may_remember):
                self._given.append((record.id, answer))
            return answer

    def _eligibility(self, record: Approval) -> Eligibility:
        if self._queue is None:
            return Eligibility(may_approve=True, may_remember=bool(display.remember_offer(record)))
        return self._queue.eligibility(record.id, self._by, self._groups)

    def _ask(self, record: Approval, may_remember: bool) -> Answer | None:
        shortened = not display.arguments(record.args, ROOM).complete
        _say(f"\nApproval needed ({record.id})\n{display.describe(record, ROOM)}\n")
        keys = "y/n"
        if may_remember:
            _say(f"Type r to approve this call and also {display.remember_offer(record)}.\n")
            keys = "y/n/r"
        while True:
            _say(f"Not everything is shown. Approve? [{keys}, v to view all] " if shortened else f"Approve? [{keys}] ")
            if (reply := self._read(record)) is None:
                return None
            word, _, comment = reply.partition(" ")
            word = word.lower()
            if word in ("n", "no") or reply.lower() in ("y", "yes"):
                return Answer(word.startswith("y"), self._by, self._groups, comment.strip())
            if may_remember and reply.lower() in ("r", "remember"):
                return Answer(True, self._by, self._groups, remember=True)
            if word == "v":
                shortened = False
                _say(display.describe(record) + "\n")
            else:
                _say("Type y to approve, or n to reject. After n and a space, add a reason for the model to read.\n")

    def _read(self, record: Approval) -> str | None:
        typed = sys.stdin is not None and sys.stdin.isatty()
        if typed and os.name == "posix" and not self._await_line(record):
            return None
        line = sys.stdin.readline() if sys.stdin else ""
        if not line:
            _say(f"\nNo answer was given, so approval {record.id} stays pending.\n")
            return None
        if not typed:
            _say(display.label(line.strip()) + "\n")  # nothing else echoes a pipe
        return line.strip()

    def _await_line(self, record: Approval) -> bool:
        """Wait for the person, unless the record expires, is withdrawn or is answered elsewhere first."""
        import termios

        if self._abandoned:
            time.sleep(_REACTION)
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            self._abandoned = False
        while not select.select([sys.stdin], [], [], _POLL_INTERVAL)[0]:
            if standing := self._settled(record):
                _say(f"\nNo answer is needed now: the request is {standing}.\n")
                self._abandoned = True
                return False
        return True

    def _settled(self, record: Approval) -> str | None:
        latest = self._queue.get(record.id) if self._queue else record
        return None if latest.status == "pending" else display.standing(latest)


def login_name() -> str:
    """Return the operating system's name for the current user."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run as a user with no name
        return f"uid-{os.getuid()}"


def _say(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
