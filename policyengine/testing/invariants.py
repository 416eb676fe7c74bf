"""Checks an invariant: a property of every possible call, which a solver proves or refutes."""

from __future__ import annotations

from policyengine._text import listing
from policyengine.errors import PolicyEngineError
from policyengine.policy.selection import Selector
from policyengine.testing.reading import Claim
from policyengine.testing.running import Failure


def check_claim(claim: Claim) -> Failure | None:
    """Return a failure unless the invariant is proved. One that cannot be checked fails, and other tests still run."""
    from policyengine.authoring.diff import check_invariant  # only files with invariants pay for this import

    invariant = claim.invariant
    tools = sorted(claim.policy.select(invariant.tools))
    expected = f"every matching call is {' or '.join(invariant.expect)}"
    if skipped := _unusable_tools(claim):
        reason = f"it covers {listing(skipped)}, quarantined or left out of --tools; give a usable definition of each"
        return Failure.at(claim.key, "invariant", expected, "not checked", reason)
    try:
        result = check_invariant(claim.policy, tools, claim.when, invariant.expect, claim.since)
    except PolicyEngineError as error:  # `when` does not type-check, or z3 is not installed
        return Failure.at(claim.key, "invariant", expected, "not checked", str(error))
    if result.verdict == "proved":
        return None
    return Failure.at(claim.key, "invariant", expected, result.verdict, result.reason)


def _unusable_tools(claim: Claim) -> list[str]:
    """Return the tools that an invariant selects and the policy cannot call. A host may still supply them."""
    policy = claim.policy
    tools = policy.checked.tools
    unusable = {*policy.quarantined, *tools.known, *tools.definitions} - policy.tools.keys()
    return sorted(unusable & Selector(unusable, policy.checked.categories).resolve(tuple(claim.invariant.tools)))
