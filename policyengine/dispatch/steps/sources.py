"""`sources`: values from a successful call's result, which `cameFrom` then accepts."""

from __future__ import annotations

from collections.abc import Callable

from policyengine._results import Result
from policyengine.cel import CelError
from policyengine.cel.functions.provenance import strings_in
from policyengine.dispatch.activation import Activation, Names
from policyengine.dispatch.endings import Endings
from policyengine.errors import PolicyEngineError
from policyengine.policy.sections import SourceRule
from policyengine.store import sources as records


def collect(call: Activation, endings: Endings, seen_by: Callable[[str], Result]) -> dict[str, list[str]]:
    """Add a success's values to their sources, and return the fields for its `outcome` event.

    `seen_by` returns the result as a layer sees it. A rule that errs adds nothing, and so does a store that fails.
    """
    rules = [rule for rule in call.rules.of(SourceRule) if endings.of(rule.layer) == "succeeded"]
    if not rules:
        return {}
    names: dict[str, Names] = {}  # by layer
    found: list[tuple[SourceRule, list[str]]] = []
    failed = []
    for rule in rules:
        try:
            if rule.layer not in names:
                names[rule.layer] = call.with_result(seen_by(rule.layer), call.state, rule.layer)
            if rule.when(names[rule.layer]):
                found.append((rule, _values(rule, names[rule.layer])))
        except Exception:
            failed.append(rule.name)
    added = [rule.name for rule, _ in found]
    try:
        _write(call, found)
    except PolicyEngineError:
        failed += added
        added = []
    fields = {"sources": added, "failed_sources": failed}
    return {field: listed for field, listed in fields.items() if listed}


def _values(rule: SourceRule, names: Names) -> list[str]:
    strings = strings_in(rule.values(names))
    if strings is None:
        raise CelError("`values` must give strings")
    return strings


def _write(call: Activation, found: list[tuple[SourceRule, list[str]]]) -> None:
    by_source: dict[str, list[str]] = {}
    for rule, values in found:
        by_source.setdefault(rule.into, []).extend(values)
    if not any(by_source.values()):
        return
    caller = call.request.caller
    caller.confirm()
    caller.runtime.on_store_use()
    with caller.runtime.store.transaction(durable=False) as sql:  # losing a value only restricts
        for name in sorted(by_source):
            records.add_values(sql, caller.key, name, by_source[name])
