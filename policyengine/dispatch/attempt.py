"""The values that `finalize` takes: the admitted attempt, and what its handler did."""

from __future__ import annotations

from typing import Any

from msgspec import Struct, structs

from policyengine._json import copies
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.request import Request
from policyengine.dispatch.steps import idempotency
from policyengine.dispatch.steps.approve import approval_of
from policyengine.dispatch.transactions import Commit
from policyengine.dispatch.verdicts import Deny, NeedsApproval, Verdict


class Invocation(Struct, frozen=True):
    """What a handler did: it returned `value`, or raised `error`."""

    value: Any = None
    error: BaseException | None = None
    seconds: float | None = None


class Attempt(Struct, frozen=True):
    """One pass over a call. It may run if `verdict` is None."""

    request: Request
    call: Activation | None  # None if the tool or its arguments were refused
    effects: Effects
    verdict: Verdict | None

    @property
    def approval(self) -> str | None:
        """The id of the approval that the call waits for, uses, resumes or was rejected by."""
        verdict = self.verdict
        if verdict is None and not self.effects:
            return None
        if isinstance(verdict, Deny) and verdict.approval:
            return verdict.approval
        asked = verdict.record if isinstance(verdict, NeedsApproval) else None
        record = asked or approval_of(self.effects) or self.request.resumes
        return record.id if record else None

    def arguments_to_run(self) -> dict[str, Any]:
        """Return what the tool of an admitted call gets: the arguments that were judged, and the injected ones."""
        call = self.call
        assert call
        committed = self.effects.one(Commit)
        # What is recorded afterwards must describe the call that was judged, whatever the tool does to its arguments.
        arguments: dict[str, Any] = copies(call.sent)[0] if committed or call.rules.reads_result else call.sent
        if call.rules.tool.hidden:
            return arguments | idempotency.injected_arguments(call, committed.key if committed else None)
        return arguments

    def next_request(self) -> Request:
        """Return the request for another attempt, which is judged by the newest policy."""
        assert self.call
        request = structs.replace(self.call.repeated(), policy=self.request.caller.runtime.policy)
        if isinstance(self.verdict, NeedsApproval) and self.verdict.record:
            return structs.replace(request, resumes=self.verdict.record)
        return request
