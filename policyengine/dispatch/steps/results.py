"""`results`: what the model may read of a result or an error.

The bases' rules go first, then the policy's own. In each group every `when` is evaluated, and then the rules withhold,
drop and mask. The lowest `max_tokens` comes last of all, since a result that has been cut has no structure left.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from policyengine._conversion import Converted, carried_over, with_decimals
from policyengine._results import Result
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.steps import message_of
from policyengine.dispatch.verdicts import NOT_EVALUATED, Deny, Duplicate
from policyengine.errors import ToolError
from policyengine.filtering import results as filters
from policyengine.filtering.masking import masker_for
from policyengine.policy.model import always
from policyengine.policy.sections import ResultRule

_NOT_EVALUATED = f"{NOT_EVALUATED}."
_NO_STRUCTURE = "The rule removes fields, and the result is not JSON with named fields."


class Filtered(NamedTuple):
    """What the `results` rules made of a call's result or exception."""

    result: Result
    error: BaseException | None
    original: Result
    after_bases: Result
    acted: Sequence[str] = ()
    observed: Sequence[str] = ()  # rules with `observe: true` that would have acted

    def seen_by(self, layer: str) -> Result:
        """Return the result that a layer's other rules read."""
        return self.original if layer else self.after_bases

    def event_fields(self) -> dict[str, list[str]]:
        """Return the names of the rules that acted, for the audit log."""
        fields = {"filtered": self.acted, "would_filter": self.observed}
        return {field: list(dict.fromkeys(rules)) for field, rules in fields.items() if rules}


class _FilteredResult(Result):
    """Plain JSON that filters have produced. It is an error if the original was, whatever is left of it."""

    def __init__(self, data: Any, source: Result, is_error: bool, filtered_by: Sequence[str] = ()) -> None:
        super().__init__(data)
        self.data = data
        self.filtered_by = filtered_by
        self._is_error = is_error
        if not source.converted.is_json:  # its decimals are text in `data`, and must stay numbers for rules
            self.converted = Converted(carried_over(data, source.converted.tree), is_json=False)

    @property
    def is_error(self) -> bool:
        return self._is_error


def apply(call: Activation, result: Result, error: BaseException | None) -> Filtered:
    """Filter a call's result, or the text of its `ToolError`. The model reads no other exception's text."""
    if not call.rules.has(ResultRule) or not isinstance(error, ToolError | None):
        return Filtered(result, error, result, result)
    if error is None:
        return _Filtering(call, result).run()
    text = str(error)
    filtered = _Filtering(call, _FilteredResult(text, Result(text), is_error=True)).run()
    if filtered.result.value != text:
        error = ToolError(filtered.result.value)
    return filtered._replace(result=result, error=error, original=result, after_bases=result)


def filter_duplicate(call: Activation, verdict: Duplicate, effects: Effects) -> Duplicate:
    """Filter a stored result again, since the rules or the session may have changed since it was stored."""
    if verdict.result is None or not call.rules.has(ResultRule):
        return verdict
    stored = Result(with_decimals(verdict.result, verdict.notes.decimals))
    filtered = _Filtering(call, stored, verdict.notes.filtered_by).run()
    effects.append(filtered)
    return structs.replace(verdict, result=filtered.result.data)


def filter_error(call: Activation, denial: Deny) -> Deny:
    """Leave out the cause of a rule's error, if it could quote a value that `state` took from a filtered result."""
    if denial.rule not in call.request.policy.rule_names:
        return denial
    if call.state.found_in_doubt or not call.state.may_have_given_filtered:  # the model needs to hear of doubt
        return denial
    return structs.replace(denial, message=_NOT_EVALUATED)


class _Filtering:
    """One result on its way through the rules. A stored one may have been changed by `earlier` ones."""

    def __init__(self, call: Activation, result: Result, earlier: Sequence[str] = ()) -> None:
        self._call = call
        self._earlier = earlier
        self._original = result
        self._is_error = result.is_error
        self._current: Result = _FilteredResult(result.data, result, self._is_error)
        self._enforced: list[ResultRule] = []
        self._acted: list[str] = []
        self._observed: list[str] = []
        self._is_withheld = False

    def run(self) -> Filtered:
        rules = self._call.rules.of(ResultRule)
        self._apply_group([rule for rule in rules if rule.layer], self._original)
        after_bases = self._current if self._acted else self._original
        self._apply_group([rule for rule in rules if not rule.layer], after_bases)
        limits = [rule for rule in self._enforced if rule.max_tokens]
        if limits and not self._is_withheld:
            self._change(min(limits, key=lambda rule: rule.max_tokens or 0), self._cut)
        # Once a rule applies, only what it has inspected is passed on: an object may hold more than its JSON form.
        result = self._current if self._enforced else self._original
        return Filtered(result, None, self._original, after_bases, self._acted, self._observed)

    def _apply_group(self, rules: list[ResultRule], seen: Result) -> None:
        if self._is_withheld:
            return
        matching = []
        withholding = []
        for rule in rules:
            matches = self._matches(rule, seen)
            if matches is False:
                continue
            withholds = (rule.withhold or matches is None) and not self._is_error
            if rule.observe:
                if withholds or self._would_change(rule):
                    self._observed.append(rule.name)
                continue
            matching.append(rule)
            if withholds:
                withholding.append((rule, message_of(rule, self._call, "") if matches else _NOT_EVALUATED))
        self._enforced += matching
        if withholding:
            self._withhold(*withholding[0])
            self._acted += [rule.name for rule, _ in withholding]
        for step in (self._drop, self._mask):
            for rule in matching:
                if not self._is_withheld:
                    self._change(rule, step)

    def _matches(self, rule: ResultRule, seen: Result) -> bool | None:
        """Evaluate a rule's `when`. None means that it erred."""
        if rule.when is always or rule.name in self._earlier:  # what it tested may since have been removed
            return True
        # The first call's answer holds only for that call's session, and what is left may give a wrong one.
        readable = None if self._earlier and rule.reads_context else seen
        try:
            return rule.when(self._call.with_result(readable, self._call.state, rule.layer))
        except Exception:
            return None

    def _would_change(self, rule: ResultRule) -> bool:
        try:
            return any(step(rule) is not self._data for step in (self._drop, self._mask, self._cut))
        except Exception:
            return True

    def _change(self, rule: ResultRule, step: Callable[[ResultRule], Any]) -> None:
        """Take one step of a rule. If that fails, the result is withheld."""
        try:
            data = step(rule)
        except Exception as error:
            self._withhold(rule, _NO_STRUCTURE if isinstance(error, filters.NoStructure) else _NOT_EVALUATED)
            return
        if data is not self._data:
            self._replace(rule, data)

    def _drop(self, rule: ResultRule) -> Any:
        if not rule.drop:
            return self._data
        # An error is usually plain text, and the model needs it.
        return filters.drop(self._data, rule.drop, strict=not self._is_error)

    def _mask(self, rule: ResultRule) -> Any:
        if not rule.mask and not rule.patterns:
            return self._data
        return filters.mask(self._data, masker_for(rule.mask, rule.patterns))

    def _cut(self, rule: ResultRule) -> Any:
        if not rule.max_tokens:
            return self._data
        return filters.cut(self._data, rule.max_tokens, self._call.request.policy.budgets.bytes_per_token)

    def _withhold(self, rule: ResultRule, reason: str) -> None:
        self._replace(rule, f"The call ran, but its result is withheld ({rule.name}). {reason}".strip())
        self._is_withheld = True

    @property
    def _data(self) -> Any:
        return self._current.data

    def _replace(self, rule: ResultRule, data: Any) -> None:
        self._acted.append(rule.name)
        self._current = _FilteredResult(data, self._current, self._is_error, sorted(set(self._acted)))
