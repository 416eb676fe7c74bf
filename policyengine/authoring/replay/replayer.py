"""Judges a stream of recorded calls by one policy. Each call is then committed, so that later ones see its effects."""

from __future__ import annotations

from datetime import timedelta
from typing import NamedTuple

from msgspec import structs

from policyengine._json import digest
from policyengine._results import Result
from policyengine.audit import AuditLog
from policyengine.authoring.replay import provenance
from policyengine.authoring.replay.exceptions import may_be_excepted
from policyengine.authoring.replay.gaps import Gaps
from policyengine.authoring.replay.holes import Holes
from policyengine.authoring.replay.records import ABSENT, Recorded
from policyengine.authoring.replay.scratch import Scratch
from policyengine.catalog import SEARCH
from policyengine.dispatch import pipeline, transactions, verdicts
from policyengine.dispatch.activation import Activation, Context, activate
from policyengine.dispatch.attempt import Attempt, Invocation
from policyengine.dispatch.background import BackgroundTasks
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.effects import Effects, Observation
from policyengine.dispatch.endings import Ending, Endings
from policyengine.dispatch.request import Request
from policyengine.dispatch.runtime import EPOCH, Runtime, unique_id
from policyengine.dispatch.sources import record_user_text
from policyengine.dispatch.steps import labels, results, state
from policyengine.dispatch.steps.idempotency import Claim
from policyengine.dispatch.steps.limits import Charge
from policyengine.dispatch.transactions import Commit
from policyengine.policy import Policy
from policyengine.policy.sections import (
    Capture,
    Failure,
    Idempotency,
    Label,
    Limit,
    ResultRule,
    SourceRule,
)
from policyengine.store import sessions

NOT_JUDGED = "not judged"
FILTERED = "filtered"
UNCHANGED = ""
_FOREVER = timedelta(days=365)  # as a lease or a retention, it never ends during one call


class Verdict(NamedTuple):
    """A policy's verdict on one recorded call."""

    effect: str  # a decision's, or NOT_JUDGED
    rule: str | None = None
    message: str = ""
    lacks: str | None = None  # what the record would need for the call to be judged
    error: bool = False  # the rule denied because it could not be evaluated
    observed: tuple[tuple[str, str], ...] = ()  # each `observe` rule that acted, and its effect
    filtered: tuple[str, ...] = ()  # the `results` rules that acted
    output: str | None = UNCHANGED  # a hash of the result that they leave, or None if the record does not show it


class Replayer:
    """Judges recorded calls on a scratch store, with the clock set to each call's time."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._time = EPOCH
        self._store = Scratch()
        self._store.prepare()
        self._runtime = Runtime(
            policy=policy,
            store=self._store,
            audit=AuditLog("off", lambda: self._time),
            clock=lambda: self._time,
            lease=_FOREVER,
            retention=_FOREVER,
            background=BackgroundTasks(tick=1),
        )
        self._gaps = Gaps(self._runtime)

    def judge(self, record: Recorded) -> Verdict:
        """Judge the next call. Calls must come in the order in which they were made."""
        if record.resets_history:
            self._store.clear()
            self._time = EPOCH
            self._gaps = Gaps(self._runtime)
        self._time = record.time or self._time
        request = self._request(record)
        if record.user_says:
            record_user_text(request.caller, record.user_says)
        if request.tool == SEARCH:
            return Verdict("allow")
        if record.session_predates_log:
            self._gaps.join_late(request.caller)
        if record.stopped_by:
            return Verdict(NOT_JUDGED, lacks=record.stopped_by)

        holes = Holes(record, self._gaps)
        context = Context(resolver=holes.resolve)
        if record.args is ABSENT:
            if request.tool in self._policy.tools:
                self._gaps.skip(Activation(request, self._policy.rules[request.tool], {}, context))
            return Verdict(NOT_JUDGED, lacks="args")
        call = activate(request, context)
        if isinstance(call, verdicts.Deny):
            return Verdict(*verdicts.as_decision(call))
        effects = Effects()
        verdict = self._verdict(call, effects, pipeline.judge(call, effects), record, holes)
        if verdict.effect == NOT_JUDGED:
            self._gaps.skip(call)
        elif verdict.effect == "duplicate":
            self._label(call, effects, holes)
        elif verdict.effect == "allow" or (verdict.effect == "approve" and record.ran):
            self._label(call, effects, holes)
            verdict = self._filter(call, verdict, record, holes)
            self._commit(call, effects, record, holes)
        return verdict

    def close(self) -> None:
        """Discard the scratch store."""
        self._store.close()

    def _request(self, record: Recorded) -> Request:
        caller = Caller(self._runtime, record.session, record.user or "", record.scopes, record.facts, trusted=True)
        request = Request(caller, self._policy, record.tool, record.args, (), record.request, id=unique_id())
        if request.tool not in self._policy.tools:
            request = request.resolved()
        if self._policy.counts_calls and request.tool != SEARCH:
            seq = sessions.count_call(self._store, digest(record.session), "", record.request, 0)
            return structs.replace(request, seq=seq)
        return request

    def _verdict(
        self, call: Activation, effects: Effects, verdict: verdicts.Verdict | None, record: Recorded, holes: Holes
    ) -> Verdict:
        """Report the pipeline's verdict, unless something that the record lacks could have changed it."""
        decision = verdicts.as_decision(verdict)
        errored = isinstance(verdict, verdicts.Deny) and verdict.errored
        lacks = holes.lacks(call)
        if lacks and (errored or may_be_excepted(call, decision, holes)):
            return Verdict(NOT_JUDGED, lacks=lacks)
        claim = effects.one(Claim)
        is_repeat = verdict is not None and verdict.status == "duplicate"
        if claim and claim.rule and not is_repeat and self._gaps.could_repeat(call, record, claim.key, claim.rule):
            return Verdict(NOT_JUDGED, lacks=f"the history of {claim.rule.name}")
        unsure = [charge.rule for charge in effects.all(Charge) if self._gaps.could_fill(call, record, charge)]
        enforced = [rule for rule in unsure if not rule.observe]
        if enforced and decision.effect != "deny":
            return Verdict(NOT_JUDGED, lacks=f"the history of {enforced[0].name}")
        observed = [(rule, NOT_JUDGED if lacks else effect) for rule, effect in effects.all(Observation)]
        observed += [(rule.name, NOT_JUDGED) for rule in unsure if rule.observe]
        return Verdict(*decision, error=errored, observed=tuple(observed))

    def _label(self, call: Activation, effects: Effects, holes: Holes) -> None:
        """Set the call's labels. An error in `when` sets one, unless the record's gaps may have caused the error."""
        undecided = [rule.id for rule in call.rules.of(Label) if holes.prevents(call, rule.when)]
        if undecided:
            provenance.doubt_labels(call.request.caller, undecided)
        labels.mark(call, Effects(mark for mark in effects.all(labels.Mark) if mark.label not in undecided))

    def _filter(self, call: Activation, verdict: Verdict, record: Recorded, holes: Holes) -> Verdict:
        """Add what the `results` rules make of the recorded result."""
        if not call.rules.has(ResultRule):
            return verdict
        if record.result is ABSENT:
            return verdict._replace(output=None)
        holes_before = holes.count
        filtered = results.apply(call, Result(record.result), None)
        if holes.count > holes_before:
            return verdict._replace(output=None)
        return verdict._replace(
            observed=(*verdict.observed, *((rule, FILTERED) for rule in dict.fromkeys(filtered.observed))),
            filtered=tuple(dict.fromkeys(filtered.acted)),
            output=digest(filtered.result.data) if filtered.acted else UNCHANGED,
        )

    def _commit(self, call: Activation, effects: Effects, record: Recorded, holes: Holes) -> None:
        """Commit a call's effects, and end it as the record says that it ended."""
        if not call.rules.has(Capture, Limit, Idempotency, SourceRule):
            return
        ending = _known_ending(call, record)
        has_ending = record.result is not ABSENT or ending is not None
        if not has_ending:  # so it is unknown whether these were refunded
            refundable = [charge for charge in effects.all(Charge) if charge.rule.count == "effects"]
            effects = Effects(effect for effect in effects if effect not in refundable)
            self._gaps.doubt_limits(call, [charge.rule for charge in refundable])
        if transactions.commit(call, effects) is not None:
            return
        committed = effects.one(Commit)
        writes = committed.state if committed else None
        if record.result is not ABSENT:
            pipeline.finalize(Attempt(call.request, call, effects, None), Invocation(record.result))
        elif ending is None:
            transactions.record(call, committed, Endings("unknown"))  # the marks stay, even a read-only tool's
        else:
            captured = state.settle(call, writes, Endings(ending), lambda _: None)
            transactions.record(call, committed, Endings(ending), Result(None), captured.changes)
        if writes and (not has_ending or holes.lacks(call)):
            self._gaps.doubt_writes(call.request.caller, writes)
        if (record.result is ABSENT and ending in ("succeeded", None)) or holes.lacks(call):
            self._gaps.doubt_sources(call)


def _known_ending(call: Activation, record: Recorded) -> Ending | None:
    """Return how a logged call ended in every layer, if that is known. A log shows only the policy's own layer."""
    in_bases = {section for section, rules in call.rules.sections.items() if any(rule.layer for rule in rules)}
    failed_by_rule = record.ending == "failed by a rule"
    if in_bases & {Capture, Limit, SourceRule} and (failed_by_rule or Failure in in_bases):
        return None
    return "nothing happened" if record.ending == "failed by a rule" else record.ending
