"""What follows the handler: the rules that read its result, and the record of how the call ended."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from policyengine._results import Result
from policyengine.dispatch import outcomes, transactions
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.steps import check_sections, failures, results, sources, state
from policyengine.dispatch.transactions import Commit
from policyengine.dispatch.types import Outcome
from policyengine.policy.model import OWN_LAYER


def record_ending(
    call: Activation, committed: Commit | None, result: Result, error: BaseException | None
) -> tuple[Outcome, dict[str, Any]]:
    """Apply the rules that read the result, and record the ending. Returns the outcome, and fields for its event."""
    writes = committed.state if committed else None
    filtered = results.apply(call, result, error)
    matches = failures.match(call, filtered.seen_by, writes) if filtered.error is None else {}
    endings = outcomes.classify(filtered.result, filtered.error, matches, committed)
    captured = state.settle(call, writes, endings, filtered.seen_by)
    collected = sources.collect(call, endings, filtered.seen_by)
    recorded = transactions.record(call, committed, endings, filtered.result, captured.changes)
    outcome = outcomes.ran(filtered.result, filtered.error, endings.of(OWN_LAYER), matches.get(OWN_LAYER), committed)
    details = filtered.event_fields() | collected | captured.event_fields()
    return (outcome if recorded else replace(outcome, recorded=False)), details


check_sections(finalized_by=(results, failures, sources))
