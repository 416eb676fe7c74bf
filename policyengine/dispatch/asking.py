"""`Session.ask`: puts a call's approval question to a person ahead of the call."""

from __future__ import annotations

from msgspec import structs

from policyengine.dispatch import approvals, pipeline
from policyengine.dispatch.activation import Context
from policyengine.dispatch.executor import SyncExecutor
from policyengine.dispatch.request import Request
from policyengine.dispatch.runtime import unique_id
from policyengine.dispatch.verdicts import FAILURES, NeedsApproval
from policyengine.policy.sections import Approve


async def ask(request: Request, executor: SyncExecutor) -> str | None:
    """Ask for the approval that a call would need, and run nothing. Returns the record's id while it is pending."""
    if request.tool not in request.policy.tools or not request.policy.rules[request.tool].has(Approve):
        return None
    context = Context(executor=executor)
    try:
        attempt = await executor.run(pipeline.make_attempt, structs.replace(request, id=unique_id()), context)
        if not (attempt.call and isinstance(attempt.verdict, NeedsApproval)):
            return None
        attempt = structs.replace(attempt, verdict=await executor.run(approvals.ask, attempt.call, attempt.verdict))
        if await pipeline.wait(attempt, context, set()):
            attempt = await executor.run(pipeline.make_attempt, attempt.next_request(), context)
    except FAILURES:
        return None  # the call itself is then denied, with the cause
    return attempt.approval if isinstance(attempt.verdict, NeedsApproval) and attempt.verdict.record else None
