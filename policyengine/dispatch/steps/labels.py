"""`labels`: marks that a call leaves on its session before it runs, and that are never removed."""

from __future__ import annotations

from typing import NamedTuple

from policyengine.dispatch.activation import Activation
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.steps import Step
from policyengine.policy.model import ToolRules
from policyengine.policy.sections import Label
from policyengine.store import sources as records


class Mark(NamedTuple):
    """A label that the call sets if it runs, or is answered as a duplicate."""

    rule: str
    label: str


def compile_step(rules: ToolRules) -> Step | None:
    """Return the step that notes a call's labels. It never stops a call."""
    return _note if rules.has(Label) else None


def _note(call: Activation, effects: Effects) -> None:
    effects.extend(Mark(rule.name, rule.id) for rule in call.rules.of(Label) if _applies(rule, call))


def _applies(rule: Label, call: Activation) -> bool:
    try:
        return rule.when(call)
    except Exception:
        return True  # a label only restricts, so this fails closed


def mark(call: Activation, effects: Effects) -> None:
    """Write the labels that the session lacks. Raises `StoreError`, and the call must then be denied."""
    marks = effects.all(Mark)
    if not marks:
        return
    caller = call.request.caller
    runtime = caller.runtime
    caller.confirm()
    new = {mark.label for mark in marks}.difference(records.labels(runtime.store, caller.key))
    if not new:
        return
    runtime.on_store_use()
    with runtime.store.transaction() as sql:
        for label in sorted(new):
            records.add_label(sql, caller.key, label)
    call.forget("session")  # so that the rules on this call's result see its labels


def marked_by(effects: Effects) -> list[str]:
    """Return the names of the rules that label the session."""
    return [mark.rule for mark in effects.all(Mark)]
