"""Compares what happened to a call with what its step expects."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from policyengine import Outcome
from policyengine._json import leaves
from policyengine._text import listing
from policyengine.testing import format

# How many characters of a message or result a failure quotes: a few lines of a terminal.
_MAX_QUOTED = 600


class Mismatch(Exception):
    """An expectation of a step did not hold."""

    def __init__(self, key: str, expected: str, actual: str) -> None:
        self.key = key  # the step's key that states the expectation
        self.expected = expected
        self.actual = actual


@dataclass(frozen=True)
class ActualCall:
    """What happened to one call."""

    outcome: Outcome
    ran: bool
    audit: dict[str, Any]  # the fields of its `decision` and `outcome` events
    asking: list[str]  # the approval rules that it waits on

    @property
    def observed(self) -> list[str]:
        observed = [observation["rule"] for observation in self.audit.get("observed", ())]
        return [*observed, *self.audit.get("would_filter", ())]

    @property
    def acted(self) -> list[str]:
        """The rules and exceptions that had an effect, or would have without `observe`."""
        logged = (name for field in ("excepted", "filtered", "labels", "sources") for name in self.audit.get(field, ()))
        return [*self.asking, *self.observed, *logged]

    def check(self, step: format.CallStep) -> None:
        """Raise `Mismatch` for the first expectation that does not hold."""
        self._check_verdict(step)
        text = self.outcome.text
        for part in step.message:
            if part not in text:
                raise Mismatch("message", f"a message with {part!r}", repr(_truncate(text)))
        for part in step.hides:
            if part in text or any(part in value for value in _texts_in(self.outcome.data)):
                raise Mismatch("hides", f"a result without {part!r}", repr(_truncate(text)))
        if step.ran is True and not self.ran:
            raise Mismatch("ran", "the tool runs", f"it did not run: {self._summary}")
        if step.ran is False and self.ran:
            raise Mismatch("ran", "the tool does not run", f"it ran: {self._summary}")
        _check_names("observed", step.observed, self.observed)
        _check_names("logged", step.logged, self.audit.get("args", ()))
        _check_names("remembered", step.remembered, self.audit.get("remembered", ()))
        _check_names("excepted", step.excepted, self.audit.get("excepted", ()))
        _check_names("filtered", step.filtered, self.audit.get("filtered", ()))

    def _check_verdict(self, step: format.CallStep) -> None:
        outcome = self.outcome
        expected = _verdict(step.expect, [step.rule])
        if outcome.status != step.expect:
            raise Mismatch("expect", expected, self._summary)
        if step.rule and step.rule not in (outcome.rule, *self.asking):
            raise Mismatch("rule", expected, self._summary)
        if step.error and not outcome.errored:
            raise Mismatch("error", f"{expected}, because the rule cannot be evaluated", self._summary)
        if outcome.errored and not step.error:
            hint = "write `error: true` if an evaluation error is expected"
            raise Mismatch("rule", f"{expected}, because the rule matches ({hint})", self._summary)

    @property
    def _summary(self) -> str:
        verdict = _verdict(self.outcome.status, self.asking or [self.outcome.rule])
        return f"{verdict}: {_truncate(self.outcome.message)}" if self.outcome.message else verdict


def _texts_in(data: Any) -> list[str]:
    """Return every key and every scalar of JSON data as text."""
    return [str(leaf) for leaf in leaves(data, with_keys=True) if leaf is not None]


def _check_names(key: str, expected: list[str] | None, actual: Iterable[str]) -> None:
    if expected is not None and set(expected) != set(actual):
        raise Mismatch(key, f"{key} {list_names(expected)}", f"{key} {list_names(actual)}")


def _verdict(status: str, rules: Iterable[str | None]) -> str:
    names = ", ".join(filter(None, rules))
    return f"{status} by {names}" if names else status


def list_names(names: Iterable[str]) -> str:
    """Format names for a failure's message."""
    return listing(names, 20) or "nothing"


def _truncate(text: str) -> str:
    return text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "..."
