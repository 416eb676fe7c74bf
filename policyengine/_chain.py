"""The audit log's hash chain: how a line is sealed, and how its seal is read back.

A sealed line ends in `,"worker":"ID","seq":N,"mac":"HEX"}`. The MAC is a 16-byte keyed BLAKE2b of the worker's previous
MAC, in hexadecimal, followed by the line's bytes up to `,"mac"`. The key is the BLAKE2b hash of `audit_key`.
"""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable
from hashlib import blake2b
from typing import NamedTuple

FIELDS = ("worker", "seq", "mac")
_SEAL = re.compile(rb',"worker":"([0-9a-f]{16})","seq":([1-9][0-9]{0,17})(,"mac":"([0-9a-f]{32})"\})')


class Link(NamedTuple):
    """The seal of one line, and the bytes that its MAC covers."""

    worker: bytes
    seq: int
    mac: bytes
    covered: bytes


def mac_function(key: str | None) -> Callable[[bytes, bytes], bytes]:
    """Return the function from a previous MAC and a line's covered bytes to that line's MAC."""
    keyed = blake2b(digest_size=16, key=blake2b(os.fsencode(key)).digest() if key else b"")

    def mac(previous: bytes, covered: bytes) -> bytes:
        state = keyed.copy()
        state.update(previous + covered)
        return state.hexdigest().encode()

    return mac


def read_link(line: bytes) -> Link | None:
    """Return the seal of a line that has no surrounding white space, if it has one."""
    seal = _SEAL.fullmatch(line, max(line.rfind(b',"worker":"'), 0))
    return Link(seal[1], int(seal[2]), seal[4], line[: seal.start(3)]) if seal else None


class Chain:
    """One process's chain. It seals each line and writes it under one lock, so the lines are written in order."""

    def __init__(self, write: Callable[[bytes], None], key: str | None) -> None:
        self.worker = os.urandom(8).hex()
        self.started = time.time()
        self.newest = (0, b"")  # the `seq` and `mac` of the last line that was written
        self._write = write
        self._mac = mac_function(key)
        self._template = b'%b,"worker":"' + self.worker.encode() + b'","seq":%d'
        self._lock = threading.RLock()
        self._writing = False
        self._deferred: list[bytes] = []

    def append(self, event: bytes) -> None:
        """Seal and write a JSON object.

        A failed write does not advance the chain. If its line arrives after all, two lines share a `seq`.
        """
        with self._lock:
            if self._writing:  # a signal handler has interrupted this thread's write, as to reload the policy
                self._deferred.append(event)
                return
            try:
                self._writing = True
                seq, previous = self.newest
                covered = self._template % (event[:-1], seq + 1)
                mac = self._mac(previous, covered)
                self._write(covered + b',"mac":"' + mac + b'"}\n')
                self.newest = (seq + 1, mac)
            finally:
                self._writing = False
            if self._deferred:
                self.append(self._deferred.pop(0))
