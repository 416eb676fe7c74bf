"""Verification of audit logs against their hash chains, and against the workers' checkpoints in the store.

Each file is read once, into runs of one worker's consecutive lines. The runs are then joined, so files may come in any
order, and memory grows with the number of workers but not with the number of lines.
"""

from __future__ import annotations

import os
import platform
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from policyengine._chain import Link, mac_function, read_link
from policyengine.dispatch.runtime import moment
from policyengine.fleet.log_lines import after_torn_lines, is_fragment, read_lines, time_of
from policyengine.store.workers import WorkerRecord

Kind = Literal["edit", "gap", "reordering", "cut", "unchained"]

# Reading stops after this many breaks, by when the verdict is plain.
MAX_BREAKS = 1000


class Place(NamedTuple):
    """A line of a file."""

    file: str
    line: int


@dataclass(frozen=True)
class Problem:
    """A sign that the log is not as it was written."""

    kind: Kind
    file: str
    line: int
    message: str


@dataclass
class Verification:
    """What `verify` found. The log is intact if there is no problem."""

    problems: list[Problem] = field(default_factory=list)
    verified: int = 0  # lines whose MAC is right
    workers: int = 0
    unchained: int = 0  # events with no seal, as release 0.1.0 wrote them
    unreadable: int = 0  # lines that are not events, such as half of one that a crash left
    unanchored: int = 0  # lines after their worker's last checkpoint, or of a worker that has none
    open_ended: int = 0  # workers that have not recorded their last line, so that later ones could be missing


@dataclass(slots=True)
class _Run:
    """One worker's consecutive lines in one file."""

    first: Link
    start: Place
    last: Link
    end: int  # the last line's number
    before_last: bytes | None = None  # the MAC that the last line is chained to, if that is known


def verify(
    files: Iterable[str],
    key: str | None = None,
    checkpoints: Iterable[WorkerRecord] = (),
    *,
    partial: bool = False,
    allow_unchained: bool = False,
) -> Verification:
    """Check a log's files. With `partial`, its oldest files have been deleted on purpose."""
    verifier = _Verifier(key, checkpoints, partial)  # it reads the checkpoints first, since the log may be growing
    for file in {os.path.realpath(file): file for file in files}.values():
        verifier.read(file, allow_unchained)
    return verifier.finish()


class _Verifier:
    def __init__(self, key: str | None, checkpoints: Iterable[WorkerRecord], partial: bool) -> None:
        self._mac = mac_function(key)
        self._checkpoints = {record.id.encode(): record for record in checkpoints if record.seq}
        self._partial = partial
        self._result = Verification()
        self._runs: dict[bytes, list[_Run]] = {}
        self._at_checkpoint: set[bytes] = set()  # the workers whose recorded line has been seen
        self._files: list[str] = []
        self._breaks = 0

    def read(self, file: str, allow_unchained: bool) -> None:
        self._files.append(file)
        current: dict[bytes, _Run] = {}
        first_unchained = 0
        unchained_before = self._result.unchained
        for number, text in read_lines(file):
            if self._breaks >= MAX_BREAKS:
                break
            link = read_link(text)
            if link is None and is_fragment(text):
                self._result.unreadable += 1
            elif link is None:
                self._result.unchained += 1
                first_unchained = first_unchained or number
            else:
                current[link.worker] = self._add(current.get(link.worker), link, Place(file, number))
        if first_unchained and not allow_unchained:
            count = self._result.unchained - unchained_before
            message = f"{count:,} events have no seal: release 0.1.0 wrote them, or someone added or altered them"
            self._report("unchained", Place(file, first_unchained), message)

    def finish(self) -> Verification:
        self._result.workers = len(self._runs)
        if self._breaks >= MAX_BREAKS:
            self._report("edit", Place(self._files[-1], 0), f"reading stopped after {MAX_BREAKS:,} breaks")
            return self._result
        times = [time for runs in self._runs.values() for run in runs if (time := time_of(run.first))]
        begins = min(times, default=None)
        for worker, runs in self._runs.items():
            runs.sort(key=lambda run: (run.first.seq, run.last.seq))
            self._check_start(worker, runs[0], begins)
            self._check_end(worker, self._join(runs))
        self._check_absent_workers(begins)
        if not (self._runs or self._result.unchained or self._result.problems):
            self._report("cut", Place(self._files[0], 0), "there is no event in the files")
        self._result.problems.sort(key=lambda problem: (problem.file, problem.line))
        return self._result

    def _add(self, run: _Run | None, link: Link, place: Place) -> _Run:
        """Extend the worker's run in this file with a line, or start a new run."""
        record = self._checkpoints.get(link.worker)
        if record is None or link.seq > record.seq:
            self._result.unanchored += 1
        elif link.seq == record.seq and link.mac.decode() == record.mac:
            self._at_checkpoint.add(link.worker)
        previous = _predecessor(run, link) if run else None
        if run and previous is not None:
            self._check_mac(previous, link, place)
            run.before_last = previous
            run.last = link
            run.end = place.line
            return run
        if run and not _is_retry(run, link):
            self._breaks += 1
        started = _Run(link, place, link, place.line, b"" if link.seq == 1 else None)
        self._runs.setdefault(link.worker, []).append(started)
        return started

    def _check_mac(self, previous: bytes, link: Link, place: Place) -> None:
        if self._mac(previous, link.covered) == link.mac:
            self._result.verified += 1
        elif any(self._mac(previous, covered) == link.mac for covered in after_torn_lines(link.covered)):
            self._result.verified += 1
            self._result.unreadable += 1
        else:
            self._breaks += 1
            self._report("edit", place, "the line does not match its `mac`")

    def _check_start(self, worker: bytes, run: _Run, begins: datetime | None) -> None:
        if run.first.seq == 1:
            self._check_mac(b"", run.first, run.start)
        elif not self._may_be_deleted(self._checkpoints.get(worker), begins):
            self._report("gap", run.start, f"{_span(worker, 1, run.first.seq - 1)} missing before this one")

    def _join(self, runs: list[_Run]) -> _Run:
        """Check that each run continues the one before it, and return the run that reaches furthest."""
        reached = runs[0]
        ends = {reached.start.file: reached.end}
        for run in runs[1:]:
            link = run.first
            previous = _predecessor(reached, link)
            is_retry = _is_retry(reached, link)
            if previous is not None:
                self._check_mac(previous, link, run.start)
                if run.first is run.last:
                    run.before_last = previous
                file = run.start.file
                if file in ends and (file != reached.start.file or run.start.line < ends[file] or not is_retry):
                    self._report("reordering", run.start, f"{_span(link.worker, link.seq, link.seq)} out of order")
            elif link.seq > reached.last.seq:
                missing = _span(link.worker, reached.last.seq + 1, link.seq - 1)
                self._report("gap", run.start, f"{missing} missing before this one")
            else:
                self._report("reordering", run.start, f"{_span(link.worker, link.seq, link.seq)} repeated")
            ends[run.start.file] = run.end
            if run.last.seq >= reached.last.seq:
                reached = run
        return reached

    def _check_end(self, worker: bytes, run: _Run) -> None:
        record = self._checkpoints.get(worker)
        self._result.open_ended += record is None or record.running
        if record is None or worker in self._at_checkpoint:
            return
        end = Place(run.start.file, run.end)
        if run.last.seq < record.seq:
            self._report("cut", end, f"{_span(worker, run.last.seq + 1, record.seq)} missing after this one")
        else:
            self._report("edit", end, f"{_span(worker, record.seq, record.seq)} not what the store recorded")

    def _check_absent_workers(self, begins: datetime | None) -> None:
        """Report the workers that wrote to this log, by its host and path, and of which no line is left."""
        logs = {(record.host, record.log) for worker, record in self._checkpoints.items() if worker in self._runs}
        logs |= {(platform.node(), os.path.abspath(file)) for file in self._files}
        for worker, record in self._checkpoints.items():
            is_absent = worker not in self._runs and record.log != "stderr" and (record.host, record.log) in logs
            if is_absent and not self._may_be_deleted(record, begins):
                when = f"{moment(record.started):%Y-%m-%d %H:%M:%S} UTC"
                message = f"{_span(worker, 1, record.seq)} missing: it started at {when}, and none of its lines is here"
                self._report("cut", Place(self._files[0], 0), message)

    def _may_be_deleted(self, record: WorkerRecord | None, begins: datetime | None) -> bool:
        """Return whether a worker's first lines can have been in the old files that are gone."""
        return self._partial and (record is None or begins is None or moment(record.started) < begins)

    def _report(self, kind: Kind, place: Place, message: str) -> None:
        self._result.problems.append(Problem(kind, place.file, place.line, message))


def _predecessor(run: _Run, link: Link) -> bytes | None:
    """Return the MAC that a line is chained to, if it continues a run."""
    if link.seq == run.last.seq + 1:
        return run.last.mac
    return run.before_last if _is_retry(run, link) else None


def _is_retry(run: _Run, link: Link) -> bool:
    """Return whether a line reuses the `seq` of a run's last line, as it does if the worker saw that write fail."""
    return link.seq == run.last.seq and link.mac != run.last.mac


def _span(worker: bytes, first: int, last: int) -> str:
    if first == last:
        return f"line {first} of worker {worker.decode()} is"
    return f"lines {first} to {last} of worker {worker.decode()} are"
