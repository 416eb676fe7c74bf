"""One module for each rule section that dispatch evaluates, with the section's name.

A module's `compile_step(rules)` returns the function that checks one tool's calls, or None. A step changes nothing: it
reads the activation, notes what the call would do in the effects, and returns a verdict, or None to go on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Literal

from policyengine.dispatch.activation import Activation
from policyengine.dispatch.effects import Effects, Excepted, Observation
from policyengine.dispatch.verdicts import Verdict
from policyengine.policy.model import ToolRules
from policyengine.policy.sections import SECTIONS, Observable, Phase, ResultRule

Step = Callable[[Activation, Effects], Verdict | None]

STEP_PHASES: tuple[Phase, ...] = ("authorize", "deduplicate", "check", "approve")  # those before the handler


def steps_of(phase: Phase, rules: ToolRules) -> list[Step | None]:
    """Compile a tool's step for each section of a phase."""
    return [_module(name).compile_step(rules) for name, section in SECTIONS.items() if section.phase == phase]


@cache
def _module(section: str) -> ModuleType:
    return import_module(f"{__name__}.{section}")


def check_sections(finalized_by: Iterable[ModuleType]) -> None:
    """Raise unless dispatch evaluates every section in the table, so that a new one cannot be skipped."""
    finalized = {module.__name__ for module in finalized_by}
    for name, section in SECTIONS.items():
        if section.phase in STEP_PHASES:
            _module(name)
        elif section.phase == "finalize" and f"{__name__}.{name}" not in finalized:
            raise NotImplementedError(f"`recording.record_ending` does not evaluate the section `{name}`")


def applies(rule: Observable, call: Activation, effects: Effects) -> bool:
    """Return whether a rule matches and no exception switches it off. Raises what its `when` raises."""
    try:
        return rule.when(call) and not _is_excepted(rule, call, effects)
    except Exception:
        if _is_excepted(rule, call, effects):
            return False
        raise


def _is_excepted(rule: Observable, call: Activation, effects: Effects) -> bool:
    for exception in rule.exceptions:
        with suppress(Exception):  # an exception that errs does not apply
            if call["now"] < exception.until and exception.when(call):
                effects.append(Excepted(exception.name))
                return True
    return False


def observe(
    rules: Iterable[Observable], effect: Literal["deny", "approve"], call: Activation, effects: Effects
) -> None:
    """Note what each rule with `observe: true` would have done. One that errs would have denied the call."""
    for rule in rules:
        try:
            if rule.observe and applies(rule, call, effects):
                effects.append(Observation(rule.name, effect))
        except Exception:
            effects.append(Observation(rule.name, "deny"))


def message_of(rule: Observable | ResultRule, call: Activation, default: str) -> str:
    """Render a rule's message. One that cannot be rendered must not hide the verdict."""
    try:
        return rule.message(call) if rule.message else default
    except Exception:
        return default
