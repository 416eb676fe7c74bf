"""Runs one test's steps on the real engine, and stops at the first failure."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

from policyengine import Outcome
from policyengine._text import listing, printable
from policyengine.authoring.layers import declared_facts, fact_problem
from policyengine.catalog import SEARCH
from policyengine.errors import ApprovalError, PolicyEngineError, ToolError
from policyengine.policy import Node
from policyengine.session import Session
from policyengine.testing import format
from policyengine.testing.coverage import Coverage
from policyengine.testing.expectations import ActualCall, Mismatch, list_names
from policyengine.testing.format import LAST, SessionFields, Step
from policyengine.testing.reading import Scenario
from policyengine.testing.sandbox import Sandbox


@dataclass(frozen=True)
class Failure:
    """An expectation that did not hold: where it is written, and what happened instead."""

    file: str
    line: int
    column: int
    step: str  # a YAML alias has its anchor's position, so the position alone may be ambiguous
    expected: str
    actual: str
    detail: str = ""  # further lines, such as the call that refutes an invariant

    @classmethod
    def at(cls, node: Node, step: str, expected: str, actual: str, detail: str = "") -> Failure:
        """Return a failure at a node's position."""
        return cls(node.source.file, *node.source.position(node.start), step, expected, actual, detail)

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}:{self.column} ({self.step})"
        lines = [place, f"  expected: {self.expected}", f"  actual:   {self.actual}"]
        lines += (f"    {line}".rstrip() for line in self.detail.splitlines())
        return "\n".join(map(printable, lines))


def run_scenario(scenario: Scenario) -> tuple[Failure | None, set[str]]:
    """Run a test, and return its failure, if any, and the rules that it exercised. A failed test exercises none."""
    policy = scenario.policy
    coverage = Coverage(policy)
    with Sandbox(coverage.policy, now=scenario.defaults.now) as engine:
        runner = _Runner(engine, coverage, scenario.defaults)
        for label, steps in ("setup step", scenario.setup), ("step", scenario.steps):
            for number, (step, node) in enumerate(steps, 1):
                if mismatch := runner.try_step(step):
                    key = node.at(mismatch.key, key=True)
                    return Failure.at(key, f"{label} {number}", mismatch.expected, mismatch.actual), set()
    return None, coverage.exercised & {*policy.rule_names, *policy.exception_names}


class _Runner:
    """Plays the host, the model, the tools and the approvers of one test."""

    def __init__(self, engine: Sandbox, coverage: Coverage, defaults: format.Defaults) -> None:
        self.engine = engine
        self.coverage = coverage
        self.results = defaults.results
        self.session_id = ""
        self.user = "tester"
        self.scopes: list[str] = []
        self.facts: dict[str, Any] = {}
        self.restriction: list[str] | None = None
        self.calls: dict[str, tuple[str, dict[str, Any]]] = {}  # by the step's `name`, and the latest under LAST
        self.approvals: dict[str, str] = {}  # the ids of pending calls, under the same names
        self.update_session(defaults.session)

    def try_step(self, step: Step) -> Mismatch | None:
        try:
            self.run_step(step)
        except Mismatch as mismatch:
            return mismatch
        except (PolicyEngineError, OverflowError) as error:  # another user's session, or a clock past the year 9999
            return Mismatch("", "a valid step", str(error))
        return None

    def run_step(self, step: Step) -> None:
        match step:
            case format.Call():
                self.call(step, step.call, step.args)
            case format.Repeat():
                tool, args = self.calls[step.repeat]
                self.call(step, tool, args | step.args)
            case format.Resume():
                record = self.engine.approvals.get(self.approvals[step.resume])
                self.dispatch(step, record.tool, partial(Session.resume, approval=record.id))
            case format.Approve() | format.Reject():
                self.answer(step)
            case format.Placement():
                self.check_placement(step)
            case format.Search():
                self.search(step)
            case format.SetSession():
                self.update_session(step.session)
            case format.SetFacts():
                self.update_session(SessionFields(facts=step.facts))
            case format.SetClock():
                self.engine.clock.now = step.now
            case format.Wait():
                self.engine.clock.advance(step.wait)
            case format.NewRequest():
                self.session().new_request(None if step.new_request is True else step.new_request)
            case format.UserSays():
                self.session().new_request(text=step.user_says)
            case format.Restrict():
                self.restriction = step.restrict

    def update_session(self, changes: SessionFields) -> None:
        if changes.user not in (None, self.user):
            self.session_id = ""
        self.session_id = changes.id or self.session_id
        self.user = changes.user or self.user
        if changes.scopes is not None:
            self.scopes = changes.scopes
        for name, value in changes.facts.items():
            if value is None and fact_problem(declared_facts(self.engine.policy)[name], None):
                self.facts.pop(name, None)
            else:
                self.facts[name] = value

    def session(self) -> Session:
        """Open the session again for each step, as a web worker would."""
        id = self.session_id or f"session-of-{self.user}"
        return self.engine.session(id, user=self.user, scopes=self.scopes, facts=self.facts)

    def call(self, step: format.NewCall, tool: str, args: dict[str, Any]) -> None:
        names = LAST, step.name or LAST
        self.calls |= dict.fromkeys(names, (tool, args))
        for count in range(1, step.times + 1):
            try:
                outcome = self.dispatch(step, tool, partial(Session.call, name=tool, args=args))
            except Mismatch as mismatch:
                if step.times > 1:
                    mismatch.actual += f" (call {count} of {step.times})"
                raise
            if outcome.status == "pending" and outcome.approval:
                self.approvals |= dict.fromkeys(names, outcome.approval)

    def dispatch(self, step: format.CallStep, tool: str, make_call: Callable[..., Outcome]) -> Outcome:
        ran = False

        def handler(**args: Any) -> Any:
            nonlocal ran
            ran = True
            if step.fails:
                raise ToolError(step.fails)
            if step.crashes:
                raise RuntimeError(step.crashes)
            return deepcopy(step.returns if "returns" in step.model_fields_set else self.results.get(tool))

        self.coverage.begin_call()
        self.engine.events.clear()
        session = self.session()
        with nullcontext() if self.restriction is None else session.restrict(self.restriction):
            outcome = make_call(session, handler=handler)
        events = {event["event"]: event for event in self.engine.events}
        asking = []
        if outcome.status == "pending" and outcome.approval:
            asking = self.engine.approvals.get(outcome.approval).rules
        actual = ActualCall(outcome, ran, events.get("decision", {}) | events.get("outcome", {}), asking)
        actual.check(step)
        self.coverage.end_call(outcome, ran, actual.acted)
        if SEARCH in events:
            self.coverage.record_search()
        return outcome

    def answer(self, step: format.Approve | format.Reject) -> None:
        queue = self.engine.approvals
        approval = self.approvals[step.of]
        try:
            if isinstance(step, format.Approve):
                record = queue.approve(approval, step.approve, step.groups, step.comment, remember=step.remember)
            else:
                record = queue.reject(approval, step.reject, step.groups, step.comment)
        except ApprovalError as error:
            if step.expect != "refused":
                raise Mismatch("expect", step.expect, f"refused: {error}") from None
            return
        if record.status != step.expect:
            actual = f"pending on {listing(record.waiting_on)}" if record.status == "pending" else record.status
            raise Mismatch("expect", step.expect, actual)

    def check_placement(self, step: format.Placement) -> None:
        entries = {entry.name: entry for entry in self.session().plan().tools}
        for expected, items in step:
            names = sorted(self.engine.policy.select(items))
            for name in names:
                if entry := entries.get(name):
                    actual = "loaded" if entry.loaded else "deferred"
                    reason = entry.reason
                else:
                    actual = "hidden"
                    reason = "no scope that the session holds covers it"
                if actual != expected:
                    raise Mismatch(expected, f"`{name}` is {expected}", f"it is {actual}: {reason}")
            self.coverage.record_placement(entries.keys() & names)

    def search(self, step: format.Search) -> None:
        found = [tool.name for tool in self.session().search(step.search)]
        if missing := sorted(self.engine.policy.select(step.finds).difference(found)):
            raise Mismatch("finds", f"the search finds {listing(missing)}", f"it finds {list_names(found)}")
        self.coverage.record_search()
