"""What audit logs say about deferral: which tools to keep loaded, which to defer, and which searches fail."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

# One session is an anecdote. Nothing is advised on fewer than this.
MIN_SESSIONS = 2
# A loaded tool that is called in no more than this share of its sessions costs more than the odd search for it would.
UNUSED_SHARE = 0.02
# Tokens for `tool_search` with a short menu. Where nothing is deferred yet, a smaller saving is a loss.
SEARCH_COST = 220


@dataclass(frozen=True, slots=True)
class Event:
    """The part of an audit line that matters here. `tools` are those loaded, found or called."""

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
    tool: str
    sessions: int  # those that called it
    of: int  # those that had it loaded
    tokens: int | None  # what deferring it saves on each request


@dataclass(frozen=True)
class Fruitless:
    """Equal searches after which no hit was called. The query is None unless the policy lets the log hold it."""

    query: str | None
    hits: tuple[str, ...]
    round_trips: int


@dataclass(frozen=True)
class Advice:
    policy: str
    sessions: int
    searches: int
    never_defer: list[Opener]
    defer: list[Unused]
    fruitless: list[Fruitless]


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
    """`share` is how many of the sessions must open with a tool for it to be worth keeping loaded."""
    ordered = sorted(events, key=lambda event: event.time)
    by_session: dict[str, list[Event]] = defaultdict(list)
    for event in ordered:
        by_session[event.session].append(event)
    sessions = [_summarize(own) for own in by_session.values()]
    costs = {tool: cost for event in ordered for tool, cost in zip(event.tools, event.costs, strict=False)}
    # Advice that the newest policy has already taken is not given again.
    whole = [session for session in sessions if session.assembled]
    newest = [session for session in whole if session.policy == whole[-1].policy]
    openers = [it for it in _openers(whole, costs, share) if any(it.tool not in each.loaded for each in newest)]
    unused = [it for it in _unused(whole, costs) if any(it.tool in each.loaded for each in newest)]
    if not any(each.defers for each in newest) and sum(it.tokens or SEARCH_COST for it in unused) < SEARCH_COST:
        unused = []
    failed = Counter((search.query, search.tools) for session in sessions for search in session.fruitless)
    fruitless = [Fruitless(query, hits, count) for (query, hits), count in failed.most_common()]
    searches = sum(event.kind == "tool_search" for event in ordered)
    return Advice(policy, len(sessions), searches, openers, unused, fruitless)


def _summarize(events: Sequence[Event]) -> _Session:
    session = _Session(events[0].policy)
    first = next((event.request for event in events if event.kind != "tools_assembled"), None)
    for event in events:
        if event.kind == "tools_assembled":
            session.assembled, session.defers = True, session.defers or event.defers
            session.loaded.update(event.tools)
        elif event.kind == "decision" and event.request == first and not event.denied:
            session.opened_with.update(event.tools)  # a framework's own search is not logged, so none is asked for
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
    return [it for it in found if it.round_trips >= max(MIN_SESSIONS, share * it.of)]


def _unused(sessions: Sequence[_Session], costs: dict[str, int]) -> list[Unused]:
    loaded = Counter(tool for session in sessions for tool in session.loaded)
    used = Counter(tool for session in sessions for tool in session.loaded & session.called)
    found = (Unused(tool, used[tool], count, costs.get(tool)) for tool, count in loaded.items())
    unused = (it for it in found if it.of >= MIN_SESSIONS and it.sessions <= UNUSED_SHARE * it.of)
    return sorted(unused, key=lambda it: (-(it.tokens or 0), it.tool))
