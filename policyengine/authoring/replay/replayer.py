"""One policy's verdicts on a stream of recorded calls. Dispatch judges each, and then plays it to build up history."""

from __future__ import annotations

import copy
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from policyengine._json import digest
from policyengine._sync import run_sync
from policyengine.audit import AuditLog
from policyengine.authoring.replay.call import Replayed
from policyengine.authoring.replay.gaps import Gaps
from policyengine.authoring.replay.records import ABSENT, Recorded
from policyengine.authoring.replay.scratch import Scratch
from policyengine.catalog import SEARCH
from policyengine.dispatch.background import BackgroundTasks
from policyengine.dispatch.caller import EPOCH, Caller, Runtime
from policyengine.dispatch.decision import judge
from policyengine.dispatch.pipeline import dispatch
from policyengine.dispatch.types import Decision, Errored
from policyengine.errors import ToolError
from policyengine.policy import Policy
from policyengine.policy.sections import Approve, Audit, Capture, Deny, Failure, Idempotency, Limit
from policyengine.session import resolve
from policyengine.store import sessions

NOT_JUDGED = "not judged"
_FOR_GOOD = timedelta(days=365)  # as a lease, it is never due for renewal during a replay


class Verdict(NamedTuple):
    effect: str  # a decision's, or NOT_JUDGED
    rule: str | None = None
    message: str = ""
    lacks: str | None = None  # what the record would need for the call to be judged
    error: bool = False  # the rule denied because it could not be evaluated
    observed: tuple[tuple[str, str], ...] = ()  # each `observe` rule that acted, and its effect


class Replayer:
    def __init__(self, policy: Policy) -> None:
        self._policy, self._time, self._store = policy, EPOCH, Scratch()
        self._store.prepare()

        def clock() -> datetime:
            return self._time

        log = AuditLog("off", clock)
        self._runtime = Runtime(
            policy, self._store, log, clock, _FOR_GOOD, _FOR_GOOD, BackgroundTasks(tick=1), {}, None
        )
        self._gaps = Gaps(self._runtime)
        self._players: dict[tuple[str, bool, bool], Policy] = {}

    def judge(self, record: Recorded) -> Verdict:
        """Calls must come in the order in which they were made."""
        if record.starts_afresh:
            self._store.clear()
            self._time, self._gaps = EPOCH, Gaps(self._runtime)
        self._time = record.time or self._time
        caller = Caller(self._runtime, record.session, record.user or "", record.scopes, record.facts)
        caller.verified = True  # a record's user needs no confirming
        call = self._call(caller, record)
        if call.name == SEARCH:
            return Verdict("allow")
        call.seq = self._count(call)
        if record.session_cut:
            self._gaps.join_late(call)
        if record.restricted:
            return Verdict(NOT_JUDGED, lacks="restrict")
        verdict = Verdict(NOT_JUDGED, lacks="args") if record.args is ABSENT else self._verdict(call, judge(call))
        if call.name in self._policy.tools:
            self._remember(call, verdict)
        return verdict

    def close(self) -> None:
        self._store.close()

    def _call(self, caller: Caller, record: Recorded) -> Replayed:
        call = Replayed(caller, record, self._gaps)
        if call.name not in self._policy.tools:
            resolve(call)
        return call

    def _count(self, call: Replayed) -> int | None:
        if not self._policy.counts_calls:
            return None
        request = digest([call.record.session, call.record.request])
        sessions.touch(self._store, request, "", "", "", 0)
        return sessions.count_call(self._store, request)

    def _verdict(self, call: Replayed, decision: Decision) -> Verdict:
        error = isinstance(decision, Errored)
        unsure = [charge.rule for charge in call.charges if self._gaps.could_fill(call, charge)]
        if error and call.lacks:
            return Verdict(NOT_JUDGED, lacks=call.lacks)
        if call.claim and call.claim.rule and self._gaps.could_repeat(call):
            return Verdict(NOT_JUDGED, lacks=f"the history of {call.claim.rule.name}")
        if decision.effect != "deny" and (limit := next((rule for rule in unsure if not rule.observe), None)):
            return Verdict(NOT_JUDGED, lacks=f"the history of {limit.name}")
        observed = [(it["rule"], NOT_JUDGED if call.lacks else it["effect"]) for it in call.observed]
        observed += [(rule.name, NOT_JUDGED) for rule in unsure if rule.observe]
        return Verdict(*decision, error=error, observed=tuple(observed))

    def _remember(self, call: Replayed, verdict: Verdict) -> None:
        """A call that needs approval is taken to get it if, in the record, it ran."""
        rules = call.rules = self._policy.rules[call.name]
        if not (rules.has(Capture, Limit, Idempotency)):
            return
        if verdict.effect == NOT_JUDGED:
            self._gaps.skip(call)
        elif verdict.effect == "allow" or (verdict.effect == "approve" and call.record.ran):
            self._play(call)

    def _play(self, judged: Replayed) -> None:
        record, rules = judged.record, judged.rules
        has_result = record.result is not ABSENT
        has_ending = has_result or record.ending is not None
        call = self._call(judged.caller, record)
        call.seq, call.policy = judged.seq, self._player(call.name, has_result, has_ending)
        call.handler = partial(_stand_in, record)
        run_sync(dispatch(call))
        if call.lacks or not has_ending:
            for rule in rules.of(Capture):
                self._gaps.doubt_state(call, rule.into)
        if not has_ending:
            self._gaps.doubt_limits(judged, [rule for rule in rules.of(Limit) if rule.count == "effects"])

    def _player(self, tool: str, has_result: bool, has_ending: bool) -> Policy:
        """The policy less the rules that have had their say, and those that this record cannot feed."""
        key = tool, has_result, has_ending
        if key not in self._players:
            rules = self._policy.rules[tool]
            limits = tuple(rule for rule in rules.of(Limit) if has_ending or rule.count == "attempts")
            failures = rules.of(Failure) if has_result else ()
            player = self._players[key] = copy.copy(self._policy)
            player.rules = {
                tool: replace(
                    rules,
                    sections={**rules.sections, Deny: (), Approve: (), Audit: (), Limit: limits, Failure: failures},
                )
            }
        return self._players[key]


def _stand_in(record: Recorded, /, **_: Any) -> Any:
    """Takes the handler's place, and ends as the record says that it did."""
    if record.result is not ABSENT:
        return record.result
    if record.ending == "succeeded":
        return None
    raise ToolError if record.ending == "nothing happened" else RuntimeError
