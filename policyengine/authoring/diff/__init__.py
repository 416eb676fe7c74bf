"""Says what a change to a policy newly permits, and checks invariants, with the z3 solver.

| Modules                                 | Job                                                                  |
|-----------------------------------------|----------------------------------------------------------------------|
| `rules`, `signatures`, `changes`        | Find each tool's rules, and the changes that the proof cannot model  |
| `tightening`                            | Compare two schemas                                                  |
| `gaps`                                  | Find what comparing the callable tools would leave out               |
| `bases`, `expansion`, `extender`        | Compare a base for every policy that may extend it                   |
| `terms`, `problem`                      | Build and solve a question for z3                                    |
| `values`, `translate`                   | Turn checked CEL into symbolic values, errors included               |
| `segments`, `containers`, `records`     | Model lists and maps                                                 |
| `summaries`                             | Keep chains of comprehensions small                                  |
| `functions`, `patterns`, `regex`        | Model CEL's functions                                                |
| `names`, `inputs`, `schemas`            | Model a call's inputs                                                |
| `decision`                              | Model dispatch                                                       |
| `examples`, `variants`, `trial`         | Find a call, confirm it with the real engine, and tidy it            |
| `fuzzing`, `tracing`, `corpus`          | Find a call that the solver cannot, such as a shell line             |
| `fragments`, `mutation`, `lines`        | Write the text of such calls                                         |
| `loosening`, `search`, `compare`        | Put those together: a proof, an example, and the verdict             |
| `invariants`, `guarantees`              | Do the same for an invariant                                         |
| `results`, `extra`                      | Hold what callers import, whether or not z3 is installed             |

A proof may rely only on what is true of every real call. Anything else is an unknown function that both policies share.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from policyengine.authoring.diff.extra import require_z3, start_of_day
from policyengine.authoring.diff.invariants import check_invariant
from policyengine.authoring.diff.results import ASSUMPTIONS, Example, InvariantResult, Judgement, ToolDiff
from policyengine.policy import Policy

__all__ = ["ASSUMPTIONS", "Example", "InvariantResult", "Judgement", "ToolDiff", "check_invariant", "diff"]


def diff(old: Policy, new: Policy, *, now: datetime | None = None, other_changes: Sequence[str] = ()) -> list[ToolDiff]:
    """Return a verdict for each tool of either policy, for calls from the day of `now` on.

    `other_changes` describes changes outside the policies, which make every tool `not_compared` at best. Raises
    PolicyEngineError if z3 is not installed.
    """
    with require_z3("Comparing policies"):
        from policyengine.authoring.diff.compare import compare_tools

        return compare_tools(old, new, start_of_day(now), other_changes)
