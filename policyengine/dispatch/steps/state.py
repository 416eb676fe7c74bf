"""`state`: what a call writes to its session. `dispatch/state.py` explains marks and doubt."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from policyengine._json import integral, leaves
from policyengine._results import Result
from policyengine.cel import CelError
from policyengine.dispatch.activation import Activation, Names
from policyengine.dispatch.codec import encode
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.endings import Endings
from policyengine.dispatch.state import NEEDS_LOCK, UNCLEARABLE, Place, StateView, slot_of, with_suspects
from policyengine.dispatch.steps import Step
from policyengine.dispatch.verdicts import Wait
from policyengine.policy.model import ToolRules
from policyengine.policy.sections import Capture
from policyengine.store import Sql
from policyengine.store import state as records
from policyengine.store.state import WHOLE_MAP, StateRecord

_MAX_SUSPECTS = 100  # sized for ordinary arguments; past it, every older entry of the map is suspect

Changes = dict[Place, StateRecord]


class StateWrites(NamedTuple):
    """The entries that a call writes, as far as they are known before it runs."""

    before: Changes  # every entry that the commit changes, as it was
    attempts: Changes  # the values of `at: attempt` rules
    marks: Changes
    due: list[tuple[Capture, Place]]  # the rules to evaluate after a success, and what each has marked

    @property
    def unmarked(self) -> Changes:
        """The marked entries as they would be without their marks."""
        return {place: self.attempts.get(place, self.before[place]) for place in self.marks}


class Captured(NamedTuple):
    """What the `state` rules made of a result."""

    changes: Changes
    failed: list[str]  # the rules that could not be evaluated, whose entries stay in doubt

    def event_fields(self) -> dict[str, list[str]]:
        """Return the names of the rules that failed, for the audit log."""
        return {"failed_captures": self.failed} if self.failed else {}


_NOTHING = Captured({}, [])


def needs_lock(rules: ToolRules) -> bool:
    """Return whether a tool's calls use state after the handler, when it is too late to wait for the session lock."""
    return rules.has(Capture) or (rules.reads_result and "state" in rules.reads)


def require_lock(call: Activation, effects: Effects) -> Wait | None:
    """Stop a call that does not hold the session lock, so that the pipeline takes it. A dry run needs none."""
    lock = call.context.lock
    return NEEDS_LOCK if lock and not lock.held else None


def compile_step(rules: ToolRules) -> Step | None:
    """Return the step that evaluates all that does not need the result, so that an error denies the call."""
    return _prepare if rules.has(Capture) else None


def _prepare(call: Activation, effects: Effects) -> Wait | None:
    state = call.state
    attempts: Changes = {}
    due = []
    for rule in call.rules.of(Capture):
        if not rule.late_when and not call.evaluate(rule, rule.when):
            continue
        if rule.at == "attempt":
            place, record = call.evaluate(rule, partial(_evaluate, rule, state))
            attempts[place] = record
        elif rule.late_key:
            due.append((rule, (rule.into, WHOLE_MAP)))
        else:
            due.append((rule, call.evaluate(rule, partial(_locate, rule))[0]))
    writes = plan_writes(call, attempts, due)
    if writes is None:
        return None
    effects.append(writes)
    return next(filter(None, map(state.wait_for_writer, writes.before.values())), None)


def plan_writes(call: Activation, attempts: Changes, due: list[tuple[Capture, Place]]) -> StateWrites | None:
    """Read the entries that a call will write, and build its marks."""
    before = {place: call.state.record(place) for place in (*attempts, *(place for _, place in due))}
    marks = {place: _marked(call, rule, place, attempts.get(place, before[place])) for rule, place in due}
    return StateWrites(before, attempts, marks, due) if before else None


def _marked(call: Activation, rule: Capture, place: Place, record: StateRecord) -> StateRecord:
    if place[1] == WHOLE_MAP:  # a key that comes from the result usually repeats an argument
        keys = (leaf for leaf in leaves(call.sent) if type(leaf) in (str, int))
        named = list(islice(keys, _MAX_SUSPECTS + 1))
        record = with_suspects(record, [WHOLE_MAP] if len(named) > _MAX_SUSPECTS else list(map(slot_of, named)))
    is_own = record.doubt is None or _marked_by(record, rule)  # another rule's doubt must not become this one's
    return record._replace(doubt=f"{call.request.id} {rule.name if is_own else '-'}")


def _marked_by(record: StateRecord, rule: Capture) -> bool:
    """Return whether an entry's mark is this rule's. A mark of release 0.1.0 names no rule, and counts for any."""
    return record.doubt is not None and record.doubt.partition(" ")[2] in (rule.name, "")


def settle(
    call: Activation, writes: StateWrites | None, endings: Endings, seen_by: Callable[[str], Result | None]
) -> Captured:
    """Return what replaces a call's marks. They stay if its outcome is unknown, unless the tool only reads."""
    if writes is None:
        return _NOTHING
    unmarked = writes.unmarked
    state = call.state.overlaid(writes.attempts)
    restored: Changes = {}
    written: Changes = {}
    in_doubt: set[Place] = set()
    failed = []
    for rule, marked in writes.due:
        ending = endings.of(rule.layer)
        if rule.layer in endings.unreadable:
            written[marked] = _unreadable(writes.marks[marked])
        elif ending == "unknown" and not call.rules.tool.annotations["readOnlyHint"]:
            in_doubt.add(marked)
        if ending != "succeeded":
            continue
        bind = partial(call.with_result, seen_by(rule.layer), layer=rule.layer)
        view = state
        if _is_clearable(call, rule, unmarked[marked]):
            cleared = unmarked[marked]._replace(doubt=None)
            if not _is_tally(rule, bind, state, state.overlaid({marked: cleared})):
                restored[marked] = cleared
                view = state.overlaid({marked: cleared})
        names = bind(view)
        try:
            if not rule.late_when or rule.when(names):
                place, record = _evaluate(rule, view, names)
                written[place] = record
        except Exception:
            failed.append(rule.name)
            place, record = marked, writes.marks[marked]
            with suppress(Exception):  # a known key confines the doubt to its own entry
                place = _locate(rule, names)[0]
                record = state.record(place)
            written[place] = _unreadable(record)
    cleared_marks = {place: record for place, record in (unmarked | restored).items() if place not in in_doubt}
    return Captured(cleared_marks | written, failed)


def _unreadable(record: StateRecord) -> StateRecord:
    """Mark an entry whose rule could not read a result. The model did read it, so only a new value ends the doubt."""
    return record._replace(doubt=UNCLEARABLE)


def _is_clearable(call: Activation, rule: Capture, record: StateRecord) -> bool:
    """Return whether an entry is in doubt because an earlier call gave this rule no result, which this one has."""
    lock = call.context.lock
    if lock and lock.nested:  # the mark may be that of the enclosing call, which still runs
        return False
    return _marked_by(record, rule) and (rule.late_when or rule.late_key or rule.late_value)


def _is_tally(rule: Capture, bind: Callable[[StateView], Names], doubtful: StateView, cleared: StateView) -> bool:
    """Return whether a rule adds a number or an argument to its own entry. No later call makes up for a missed one."""
    doubts = len(doubtful.found_in_doubt)
    with suppress(Exception):
        rule.value(bind(doubtful))
    if len(doubtful.found_in_doubt) == doubts:
        return False
    with suppress(Exception):
        return not rule.late_value or isinstance(rule.value(bind(cleared)), int | float)
    return True


def put(sql: Sql, session: str, changes: Mapping[Place, StateRecord]) -> None:
    """Write entries."""
    for place, record in changes.items():
        records.put(sql, session, *place, record)


def replace_marks(sql: Sql, session: str, writes: StateWrites, changes: Changes) -> None:
    """Write a call's final entries. Where the handler's own calls have replaced a mark, their newer value stands."""
    for place, record in changes.items():
        if place in writes.marks:
            records.replace_mark(sql, session, *place, record, writes.marks[place].doubt)
        else:
            records.put(sql, session, *place, record)


def _evaluate(rule: Capture, state: StateView, names: Names) -> tuple[Place, StateRecord]:
    place, key = _locate(rule, names)
    entry = json.dumps([key, encode(rule.value(names))])
    return place, StateRecord(entry, None, state.record((rule.into, WHOLE_MAP)).epoch)


def _locate(rule: Capture, names: Names) -> tuple[Place, Any]:
    if rule.key is None:
        return (rule.into, ""), None
    key = integral(rule.key(names))
    if not isinstance(key, str | int):
        raise CelError("a state key must be a string, a whole number or a bool")
    return (rule.into, slot_of(key)), key
