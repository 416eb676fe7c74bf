"""Checks an invariant: a property of every possible call, which a solver proves or refutes."""

from __future__ import annotations

from policyengine.errors import PolicyEngineError
from policyengine.testing.reading import Claim
from policyengine.testing.running import Failure


def check_claim(claim: Claim) -> Failure | None:
    """Return a failure unless the invariant is proved. One that cannot be checked fails, and other tests still run."""
    from policyengine.authoring.diff import check_invariant  # only files with invariants pay for this import

    invariant = claim.invariant
    tools = sorted(claim.policy.select(invariant.tools))
    expected = f"every matching call is {' or '.join(invariant.expect)}"
    try:
        result = check_invariant(claim.policy, tools, claim.when, invariant.expect, claim.since)
    except PolicyEngineError as error:  # `when` does not type-check, or z3 is not installed
        return Failure.at(claim.key, "invariant", expected, "not checked", str(error))
    if result.verdict == "proved":
        return None
    return Failure.at(claim.key, "invariant", expected, result.verdict, result.reason)
