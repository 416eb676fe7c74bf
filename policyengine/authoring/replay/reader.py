"""Reads traces and audit logs as one stream of recorded calls. Each line's keys show which kind it is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from pydantic import ValidationError

from policyengine._json import NotJson
from policyengine.authoring.lines import parse_line, read_lines
from policyengine.authoring.replay.log import Log
from policyengine.authoring.replay.records import Assembled, Assumed, Decided, Ended, Event, Loaded, Recorded, Run
from policyengine.authoring.replay.scratch import Scratch

_EVENTS: dict[str, type[Event]] = {
    "policy_loaded": Loaded,
    "tools_assembled": Assembled,
    "decision": Decided,
    "outcome": Ended,
}


class Reader:
    """Reads recorded calls. `on_bad_line` gets the file, line and cause. `on_line` is called for every line."""

    def __init__(
        self,
        assumed: Assumed,
        on_bad_line: Callable[[str, int, str], None],
        on_line: Callable[[], None] = lambda: None,
    ) -> None:
        self._assumed = assumed
        self._on_bad_line = on_bad_line
        self._on_line = on_line
        self.lines = 0
        self.notes: list[str] = []

    def calls(self, files: Iterable[str], policy: str) -> Iterator[Recorded]:
        """Yield the traces' calls as they are read, then the logs' in order of time. `policy` is the policy's name."""
        with closing(Scratch()) as store:
            log = Log(store)
            for file in files:
                yield from self._read(file, log)
            yield from log.calls(policy, self._assumed)
        if log.other_calls:
            self.notes.append(f"{log.other_calls:,} calls of policies other than `{policy}` were left out.")
        if log.history_start:
            self.notes.append("The log begins midway through its store's history. Give the earlier files too.")
        if log.assumes_empty_store:
            self.notes.append(
                "The log is from release 0.1.0, so its store is assumed to have been empty at the start. "
                "If the engine had run before, give the earlier files too."
            )

    def _read(self, file: str, log: Log) -> Iterator[Recorded]:
        for number, text in self._numbered(file):
            try:
                line = _parse(text)
            except NotJson as error:
                self._on_bad_line(file, number, str(error))
                continue
            if isinstance(line, Run):
                yield from line.recorded(file, number, self._assumed)
            elif line:
                log.add(line, file, number, text)

    def _numbered(self, file: str) -> Iterator[tuple[int, str]]:
        number = 0
        try:
            for number, text in enumerate(read_lines(file), 1):
                self.lines += 1
                self._on_line()
                yield number, text
        except OSError as error:
            self._on_bad_line(file, number + 1, f"the file cannot be read from here on: {error.strerror or error}")


def _parse(text: str) -> Run | Event | None:
    """Parse a line. Returns None for a blank line, and for an event that replay does not need."""
    if text.isspace():
        return None
    data = parse_line(text)
    if not isinstance(data, dict) or not ("calls" in data or isinstance(data.get("event"), str)):
        raise NotJson("a line must be an object with `calls` (a trace) or `event` (an audit log)")
    model = Run if "calls" in data else _EVENTS.get(data["event"])
    try:
        return model.model_validate(data) if model else None
    except ValidationError as error:
        problem = error.errors()[0]
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
        cause = "Input should be an object" if problem["type"] == "model_type" else problem["msg"]
        cause = cause.removeprefix("Value error, ")
        raise NotJson(f"`{path[1:]}`: {cause}") from None
