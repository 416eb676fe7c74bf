"""An admitted call in a form that can be stored, so that another worker can finalize it."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from policyengine.catalog import Tool
from policyengine.dispatch.activation import Activation, Context, with_arguments
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.request import Request
from policyengine.dispatch.state import Place
from policyengine.dispatch.steps.limits import Reservation
from policyengine.dispatch.steps.state import Changes, StateWrites
from policyengine.dispatch.transactions import Commit
from policyengine.policy.model import ToolRules
from policyengine.policy.sections import Capture
from policyengine.store import approvals
from policyengine.store.keys import KeyRecord
from policyengine.store.state import StateRecord


class Handover(Struct, frozen=True, kw_only=True):
    """What `finalize` needs of a call and its commit. Field names are part of the store format."""

    tool: str
    args: dict[str, Any]
    request: str
    seq: int | None
    began: int
    tentative: bool  # its marks on state were taken back, since the host may never report
    lock_names: list[str] = []
    key: KeyRecord | None = None
    key_rule: str | None = None
    retried: KeyRecord | None = None
    approval: str | None = None
    reservations: list[Reservation] = []
    marks: list[tuple[Place, StateRecord, StateRecord]] = []  # each entry without and with its mark
    due: list[tuple[str, Place]] = []  # each `state` rule to evaluate, and what it has marked

    @classmethod
    def of(cls, call: Activation, committed: Commit | None, tentative: bool) -> Handover:
        """Describe an admitted call."""
        request = call.request
        committed = committed or Commit([])
        writes = committed.state or StateWrites({}, {}, {}, [])
        return cls(
            tool=request.tool,
            args=call.repeated().arguments,
            request=call.known_request or request.caller.fields["request"],
            seq=request.seq,
            began=request.caller.runtime.now(),
            tentative=tentative,
            lock_names=committed.lock_names,
            key=committed.key,
            key_rule=committed.key_rule,
            retried=committed.retried,
            approval=committed.approval.id if committed.approval else None,
            reservations=list(committed.reservations),
            marks=[(place, record, writes.marks[place]) for place, record in writes.unmarked.items()],
            due=[(rule.name, place) for rule, place in writes.due],
        )

    def activate(self, caller: Caller, id: str, context: Context) -> Activation:
        """Rebuild the call under the current policy. A tool that has left the catalog has no rules."""
        policy = caller.runtime.policy
        if self.tool in policy.tools:
            rules = policy.rules[self.tool]
        else:
            rules = ToolRules(tool=Tool.parse({"name": self.tool}), sections={}, reads=frozenset(), reads_result=False)
        request = Request(caller, policy, self.tool, self.args, (), self.request, id=id, seq=self.seq)
        return with_arguments(request, rules, context)

    def commit(self, call: Activation, writes: StateWrites | None) -> Commit:
        """Rebuild the call's commit."""
        store, policy = call.request.caller.runtime.store, call.request.policy
        approval = approvals.get(store, policy.name, self.approval) if self.approval else None
        return Commit(self.lock_names, self.key, self.key_rule, self.retried, approval, self.reservations, writes)

    def due_rules(self, call: Activation) -> list[tuple[Capture, Place]]:
        """Return the `state` rules to evaluate. One that the policy no longer has leaves its mark."""
        rules = {rule.name: rule for rule in call.rules.of(Capture)}
        return [(rules[name], place) for name, place in self.due if name in rules and rules[name].into == place[0]]

    def state_writes(self, call: Activation) -> StateWrites | None:
        """Rebuild the call's writes, or return None if a later call has replaced one of its marks."""
        due = self.due_rules(call)
        if any(call.state.record(place).doubt != mark.doubt for place, _, mark in self.marks):
            return None
        places = {place for _, place in due}
        before: Changes = {place: record for place, record, _ in self.marks if place in places}
        return StateWrites(before, {}, {place: mark for place, _, mark in self.marks if place in places}, due)
