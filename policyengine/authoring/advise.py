"""Derives deferral advice from audit logs: which tools to keep loaded, which to defer, and which searches fail."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

# No advice is based on fewer sessions than this.
MIN_SESSIONS = 2
# A loaded tool that is called in no more than this share of its sessions costs more than searching for it would.
UNUSED_SHARE = 0.02
# Tokens for `tool_search` with a short menu. Where nothing is deferred yet, a smaller saving is a loss.
SEARCH_COST = 220


@dataclass(frozen=True, slots=True)
class Event:
    """The fields of an audit event that advice needs. `tools` are those loaded, found or called."""

    kind: str
    time: str
    policy: str
    session: str
    request: Any
    tools: tuple[str, ...]
    costs: tuple[int, ...] = ()
    query: str | None = None
    denied: bool = False
    defers: bool = False  # whether `tools[]` has `tool_search`


@dataclass(frozen=True)
class Opener:
    """A deferred tool that sessions call in their first request."""

    tool: str
    round_trips: int  # one for each session that did so
    of: int  # the sessions that had it deferred
    tokens: int | None  # what loading it adds to each request


@dataclass(frozen=True)
class Unused:
    """A loaded tool that sessions rarely call."""

    tool: str
    sessions: int  # those that called it
    of: int  # those that had it loaded
    tokens: int | None  # what deferring it saves on each request


@dataclass(frozen=True)
class FailedSearch:
    """Equal searches after which no hit was called. The query is None unless an `audit` rule logs it."""

    query: str | None
    hits: tuple[str, ...]
    round_trips: int


@dataclass(frozen=True)
class Advice:
    """The advice for one policy."""

    policy: str
    sessions: int
    searches: int
    never_defer: list[Opener]
    defer: list[Unused]
    fruitless: list[FailedSearch]


@dataclass
class _Session:
    policy: str
    assembled: bool = False  # if not, it began before the log did
    defers: bool = False
    loaded: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    opened_with: set[str] = field(default_factory=set)
    fruitless: list[Event] = field(default_factory=list)


def advise(policy: str, events: Iterable[Event], share: float) -> Advice:
    """Analyse one policy's events. A tool is worth loading if the first request calls it in `share` of sessions."""
    ordered = sorted(events, key=lambda event: event.time)
    by_session: dict[str, list[Event]] = defaultdict(list)
    for event in ordered:
        by_session[event.session].append(event)
    sessions = [_summarize(own) for own in by_session.values()]
    costs = {tool: cost for event in ordered for tool, cost in zip(event.tools, event.costs, strict=False)}
    # Advice that the newest policy has already taken is not given again.
    complete = [session for session in sessions if session.assembled]
    newest = [session for session in complete if session.policy == complete[-1].policy]
    openers = _openers(complete, costs, share)
    openers = [opener for opener in openers if any(opener.tool not in session.loaded for session in newest)]
    unused = [item for item in _unused(complete, costs) if any(item.tool in session.loaded for session in newest)]
    saving = sum(item.tokens or SEARCH_COST for item in unused)
    if saving < SEARCH_COST and not any(session.defers for session in newest):
        unused = []
    failed = Counter((search.query, search.tools) for session in sessions for search in session.fruitless)
    fruitless = [FailedSearch(query, hits, count) for (query, hits), count in failed.most_common()]
    searches = sum(event.kind == "tool_search" for event in ordered)
    return Advice(policy, len(sessions), searches, openers, unused, fruitless)


def _summarize(events: Sequence[Event]) -> _Session:
    session = _Session(events[0].policy)
    first = next((event.request for event in events if event.kind != "tools_assembled"), None)
    for event in events:
        if event.kind == "tools_assembled":
            session.assembled = True
            session.defers |= event.defers
            session.loaded.update(event.tools)
        elif event.kind == "decision" and event.request == first and not event.denied:
            session.opened_with.update(event.tools)  # no search is required, since a framework's is not logged
    session.opened_with -= session.loaded
    for event in reversed(events):  # so that `called` holds what came after each search
        if event.kind == "decision":
            session.called.update(event.tools)
        elif event.kind == "tool_search" and session.called.isdisjoint(event.tools):
            session.fruitless.append(event)
    return session


def _openers(sessions: Sequence[_Session], costs: dict[str, int], share: float) -> list[Opener]:
    loaded = Counter(tool for session in sessions for tool in session.loaded)
    opened = Counter(tool for session in sessions for tool in sorted(session.opened_with))
    found = (Opener(tool, n, len(sessions) - loaded[tool], costs.get(tool)) for tool, n in opened.most_common())
    return [opener for opener in found if opener.round_trips >= max(MIN_SESSIONS, share * opener.of)]


def _unused(sessions: Sequence[_Session], costs: dict[str, int]) -> list[Unused]:
    loaded = Counter(tool for session in sessions for tool in session.loaded)
    used = Counter(tool for session in sessions for tool in session.loaded & session.called)
    found = (Unused(tool, used[tool], count, costs.get(tool)) for tool, count in loaded.items())
    unused = (item for item in found if item.of >= MIN_SESSIONS and item.sessions <= UNUSED_SHARE * item.of)
    return sorted(unused, key=lambda item: (-(item.tokens or 0), item.tool))
