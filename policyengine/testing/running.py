"""Playing one test's steps on the real engine, up to the first that does not go as expected."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

from policyengine import Outcome
from policyengine._text import listing, printable
from policyengine.catalog import SEARCH
from policyengine.errors import ApprovalError, PolicyEngineError, ToolError
from policyengine.policy import Policy
from policyengine.session import Session
from policyengine.testing import format
from policyengine.testing.coverage import Probe
from policyengine.testing.format import LAST, Step, Who
from policyengine.testing.reading import Script
from policyengine.testing.sandbox import Sandbox

# Characters of a message or result that a failure quotes: a few lines of a terminal. The rest is cut.
_QUOTED = 600


@dataclass(frozen=True)
class Failure:
    """The place of an expectation that did not hold, and what happened instead."""

    file: str
    line: int
    column: int
    step: str  # an alias has its anchor's place, so the place alone may not tell
    expected: str
    actual: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}:{self.column} ({self.step})"
        lines = place, f"  expected: {self.expected}", f"  actual:   {self.actual}"
        return "\n".join(map(printable, lines))


class _Mismatch(Exception):
    def __init__(self, key: str, expected: str, actual: str) -> None:
        self.key, self.expected, self.actual = key, expected, actual


def play(policy: Policy, script: Script) -> tuple[Failure | None, set[str]]:
    """Gives the failure, if any, and the rules that were exercised. A test that fails exercises none."""
    probe = Probe(policy)
    with Sandbox(probe.policy, now=script.head.now) as engine:
        player = _Player(engine, probe, script.head)
        for part, steps in ("setup step", script.setup), ("step", script.steps):
            for number, (step, node) in enumerate(steps, 1):
                if wrong := player.take(step):
                    key = node.at(wrong.key, key=True)
                    place = key.source.file, *key.source.position(key.start)
                    return Failure(*place, f"{part} {number}", wrong.expected, wrong.actual), set()
    return None, probe.exercised & set(policy.rule_names)


class _Player:
    def __init__(self, engine: Sandbox, probe: Probe, head: format.Head) -> None:
        self.engine, self.probe, self.results = engine, probe, head.results
        self.id, self.user = "", "tester"
        self.scopes: list[str] = []
        self.facts: dict[str, Any] = {}
        self.restriction: list[str] | None = None
        self.calls: dict[str, tuple[str, dict[str, Any]]] = {}  # by name, and the latest under LAST
        self.pending: dict[str, str] = {}  # the same for approvals
        self.become(head.session)

    def take(self, step: Step) -> _Mismatch | None:
        try:
            self.play(step)
        except _Mismatch as mismatch:
            return mismatch
        except (PolicyEngineError, OverflowError) as error:  # a session of another user; a clock past the year 9999
            return _Mismatch("", "a step that can be taken", str(error))
        return None

    def play(self, step: Step) -> None:
        match step:
            case format.Call():
                self.call(step, step.call, step.args)
            case format.Repeat():
                tool, args = self.calls[step.repeat]
                self.call(step, tool, args | step.args)
            case format.Resume():
                record = self.engine.approvals.get(self.pending[step.resume])
                self.attempt(step, record.tool, partial(Session.resume, approval=record.id))
            case format.Approve() | format.Reject():
                self.answer(step)
            case format.Sees():
                self.sees(step)
            case format.Search():
                self.search(step)
            case format.Switch():
                self.become(step.session)
            case format.Facts():
                self.become(Who(facts=step.facts))
            case format.Now():
                self.engine.clock.now = step.now
            case format.Wait():
                self.engine.clock.advance(step.wait)
            case format.NewRequest():
                self.session().new_request(None if step.new_request is True else step.new_request)
            case format.Restrict():
                self.restriction = step.restrict

    def become(self, who: Who) -> None:
        self.id = who.id or ("" if who.user not in (None, self.user) else self.id)
        self.user = who.user or self.user
        self.scopes = self.scopes if who.scopes is None else who.scopes
        declared, facts = self.engine.policy.facts, self.facts | who.facts
        self.facts = {name: it for name, it in facts.items() if it is not None or not declared[name].problem(None)}

    def session(self) -> Session:
        """Opened anew for each step, as a web worker would."""
        id = self.id or f"session-of-{self.user}"
        return self.engine.session(id, user=self.user, scopes=self.scopes, facts=self.facts)

    def call(self, step: format.Request, tool: str, args: dict[str, Any]) -> None:
        names = LAST, step.name or LAST
        self.calls |= dict.fromkeys(names, (tool, args))
        for count in range(1, step.times + 1):
            try:
                outcome = self.attempt(step, tool, partial(Session.call, name=tool, args=args))
            except _Mismatch as mismatch:
                mismatch.actual += f" (call {count} of {step.times})" * (step.times > 1)
                raise
            if outcome.status == "pending" and outcome.approval:
                self.pending |= dict.fromkeys(names, outcome.approval)

    def attempt(self, step: format.Attempt, tool: str, make: Callable[..., Outcome]) -> Outcome:
        runs = []

        def handler(**args: Any) -> Any:
            runs.append(args)
            if step.fails or step.crashes:
                raise ToolError(step.fails) if step.fails else RuntimeError(step.crashes)
            return deepcopy(step.returns if "returns" in step.model_fields_set else self.results.get(tool))

        self.probe.begin()
        self.engine.events.clear()
        session = self.session()
        with nullcontext() if self.restriction is None else session.restrict(self.restriction):
            outcome = make(session, handler=handler)
        decision = next((event for event in self.engine.events if event["event"] == "decision"), {})
        waits = outcome.approval if outcome.status == "pending" else None
        seen = _Seen(outcome, bool(runs), decision, self.engine.approvals.get(waits).rules if waits else [])
        seen.check(step)
        self.probe.called(outcome, seen.ran, outcome.errored, [*seen.asked, *seen.observed])
        if any(event["event"] == SEARCH for event in self.engine.events):
            self.probe.searched()
        return outcome

    def answer(self, step: format.Approve | format.Reject) -> None:
        queue = self.engine.approvals
        say, by = (queue.approve, step.approve) if isinstance(step, format.Approve) else (queue.reject, step.reject)
        try:
            record = say(self.pending[step.of], by, step.groups, step.comment)
            status, detail = str(record.status), f" on {listing(record.waiting_on)}" * (record.status == "pending")
        except ApprovalError as error:
            status, detail = "refused", f": {error}"
        if status != step.expect:
            raise _Mismatch("expect", step.expect, status + detail)

    def sees(self, step: format.Sees) -> None:
        entries = {entry.name: entry for entry in self.session().plan().tools}
        for key, items in step:
            names = sorted(self.engine.policy.select(items))
            for name in names:
                entry = entries.get(name)
                place = "hidden" if entry is None else "loaded" if entry.loaded else "deferred"
                if place != key:
                    why = entry.reason if entry else "no scope that the session holds covers it"
                    raise _Mismatch(key, f"`{name}` is {key}", f"it is {place}: {why}")
            self.probe.placed(entries.keys() & names)

    def search(self, step: format.Search) -> None:
        found = [tool.name for tool in self.session().search(step.search)]
        if missing := sorted(self.engine.policy.select(step.finds).difference(found)):
            raise _Mismatch("finds", f"the search finds {listing(missing)}", f"it finds {_all(found)}")
        self.probe.searched()


@dataclass(frozen=True)
class _Seen:
    """All that can be known of one call."""

    outcome: Outcome
    ran: bool
    decision: dict[str, Any]  # its audit event
    asked: list[str]  # the approval rules that it waits on

    @property
    def observed(self) -> list[str]:
        return [note["rule"] for note in self.decision.get("observed", ())]

    def check(self, step: format.Attempt) -> None:
        outcome, text = self.outcome, self.outcome.text
        wanted, actual = _verdict(step.expect, [step.rule]), _verdict(outcome.status, self.asked or [outcome.rule])
        actual += f": {_cut(outcome.message)}" if outcome.message else ""
        if outcome.status != step.expect:
            raise _Mismatch("expect", wanted, actual)
        if step.rule and step.rule not in (outcome.rule, *self.asked):
            raise _Mismatch("rule", wanted, actual)
        if outcome.errored != step.error:
            how = "that cannot be evaluated" if step.error else "that holds (write `error: true` if an error is meant)"
            raise _Mismatch("error" if step.error else "rule", f"{wanted}, a rule {how}", actual)
        if missing := [part for part in step.message if part not in text]:
            raise _Mismatch("message", f"a message with {missing[0]!r}", repr(_cut(text)))
        if step.ran not in (None, self.ran):
            raise _Mismatch(
                "ran", f"the tool {'runs' if step.ran else 'does not run'}", f"it {_did(self.ran)}: {actual}"
            )
        logged = self.decision.get("args", ())
        for key, expected, found in ("observed", step.observed, self.observed), ("logged", step.logged, logged):
            if expected is not None and set(expected) != set(found):
                raise _Mismatch(key, f"{key} {_all(expected)}", f"{key} {_all(found)}")


def _verdict(status: str, rules: Iterable[str | None]) -> str:
    names = ", ".join(filter(None, rules))
    return f"{status} by {names}" if names else status


def _did(ran: bool) -> str:
    return "ran" if ran else "did not run"


def _all(names: Iterable[str]) -> str:
    return listing(names, 20) or "nothing"


def _cut(text: str) -> str:
    return text if len(text) <= _QUOTED else text[:_QUOTED] + "..."
