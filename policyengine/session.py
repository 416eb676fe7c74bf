"""One user's conversation with an agent. It joins assembly (what the model sees) and dispatch (what may run)."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from datetime import timedelta
from functools import partial
from types import MappingProxyType
from typing import Any, Literal

from policyengine._sync import run_sync
from policyengine.assembly import Plan
from policyengine.catalog import SEARCH, Tool
from policyengine.dispatch import asking, external, outcomes, pipeline
from policyengine.dispatch.activation import Context
from policyengine.dispatch.attempt import Invocation
from policyengine.dispatch.caller import Caller, checked_name
from policyengine.dispatch.executor import SYNC, AsyncExecutor, SyncExecutor
from policyengine.dispatch.explain import Explanation, explain
from policyengine.dispatch.leases import inside_call
from policyengine.dispatch.request import Request, Restriction
from policyengine.dispatch.runtime import Handler as Handler
from policyengine.dispatch.runtime import micros, unique_id
from policyengine.dispatch.sources import record_user_text
from policyengine.dispatch.types import ALLOW, Decision, Outcome
from policyengine.dispatch.verdicts import fail_closed
from policyengine.errors import StoreError, ToolError
from policyengine.policy import Policy, parse_duration
from policyengine.store import approvals
from policyengine.toolset import Toolset
from policyengine.tracing import find_tracer, tool_call, traced

Format = Literal["anthropic", "openai", "openai-responses", "mcp"]
Deferral = Literal["native", "bridge", "append"]
Arguments = Mapping[str, Any] | str | bytes
BatchedCall = tuple[str, Arguments] | tuple[str, Arguments, str | None]  # the third is the model's id, for tracing

# Model turns for one user message, where the policy sets no `steps`. Sized for a long task.
DEFAULT_STEPS = 50

_NO_ARGUMENTS: Arguments = MappingProxyType({})
# Each `restrict` block in force in this task, with the key of its session.
_RESTRICTED: ContextVar[tuple[tuple[str, tuple[str, ...]], ...]] = ContextVar("restricted", default=())


class Session:
    """Made by `Engine.session`. Safe to share between threads and tasks.

    A method that may wait for the store has an async twin, whose name begins with `a`.
    """

    def __init__(self, caller: Caller, toolset: Toolset) -> None:
        self._caller = caller
        self._toolset = toolset
        self._tracer = find_tracer()

    @property
    def id(self) -> str:
        """The session's id."""
        return self._caller.id

    @property
    def user(self) -> str:
        """The user who owns the session."""
        return self._caller.user

    @property
    def scopes(self) -> frozenset[str]:
        """The scopes that the host gave the session."""
        return self._caller.scopes

    @property
    def policy(self) -> Policy:
        """The engine's current policy."""
        return self._caller.runtime.policy

    @property
    def request(self) -> str:
        """The request that this object started, or else the stored one as of its last use of the store."""
        return str(self._caller.fields["request"])

    @property
    def steps(self) -> int:
        """The most model turns that one run may take."""
        steps = self.policy.budgets.steps
        return DEFAULT_STEPS if steps is None else self._toolset.budget("steps", steps)

    def tools(
        self, format: Format = "anthropic", deferral: Deferral | None = None, *, fixed: bool = True
    ) -> list[dict[str, Any]]:
        """Return the request's `tools[]`, which is the same bytes for the session's whole life, on any worker.

        With `fixed=False` it follows the current catalog instead, for a client that keeps its own prefix.
        """
        return self._toolset.tools(format, deferral, fixed)

    def plan(self) -> Plan:
        """Return what a new `tools[]` would cost, and why each tool is loaded or deferred. Changes and logs nothing."""
        return self._toolset.plan()

    def search(self, query: str, limit: int | None = None) -> list[Tool]:
        """Return the best tools for a query, and add them to the warm set."""
        return self._toolset.search(query, limit)

    def decide(self, name: str, args: Arguments = _NO_ARGUMENTS) -> Decision:
        """Return what `call` would do now. This is a dry run, which changes and logs nothing."""
        request = self._request(name, args)
        return ALLOW if request.tool == SEARCH else pipeline.decide(request)

    def explain(
        self, name: str, args: Arguments = _NO_ARGUMENTS, *, assume: Mapping[str, Any] | None = None
    ) -> Explanation:
        """Return the decision, with the verdict of every rule that covers the tool.

        `assume` replaces CEL names such as `state` for this dry run, and adds to `session`, `call` and `sources`.
        """
        request = self._request(name, args)
        return Explanation(ALLOW, []) if request.tool == SEARCH else explain(request, assume or {})

    def call(
        self, name: str, args: Arguments = _NO_ARGUMENTS, *, handler: Handler | None = None, ticket: str | None = None
    ) -> Outcome:
        """Run a tool if the policy allows it. Never raises for anything that a model or a handler does.

        `ticket` is for a host that resumes by calling again: with the same ticket and arguments, that is `resume`.
        """
        return run_sync(self._call(self._request(name, args, ticket), handler, SYNC))

    def begin(
        self,
        name: str,
        args: Arguments = _NO_ARGUMENTS,
        *,
        ticket: str | None = None,
        timeout: str | timedelta = "5m",
        tentative: bool = False,
    ) -> Outcome:
        """Admit a call that the host will run itself. If the status is `started`, run it with `args`, then `finish`.

        A call that is not finished within `timeout` counts as a dead worker's. A `tentative` call, which the host may
        never hear of again, puts no `state` in doubt and makes no other call wait.
        """
        return run_sync(self._begin(self._request(name, args, ticket), timeout, tentative, SYNC))

    def finish(
        self, call: str, *, result: Any = None, error: str | None = None, nothing_happened: bool = False
    ) -> Outcome:
        """Report how a call from `begin` ended, on any worker, and return what the model may read.

        `error` counts as an exception, or with `nothing_happened` as a `ToolError`. Raises `SessionError` if the call
        is not this session's, and `StoreError` if the store is down; `finish` can then be called again.
        """
        return external.finish(self._caller, call, _reported(result, error, nothing_happened), SYNC)

    def ask(self, name: str, args: Arguments = _NO_ARGUMENTS, *, ticket: str | None = None) -> str | None:
        """Ask for the approval that `call` would need, and run nothing. Returns the record's id while it is pending."""
        return run_sync(asking.ask(self._request(name, args, ticket), SYNC))

    def call_all(self, calls: Iterable[BatchedCall]) -> list[Outcome]:
        """Run one model turn's calls, with one outcome each. Those that use `state` run in order, the rest at once."""
        return run_sync(self._call_all(calls, SYNC))

    def resume(self, approval: str, *, handler: Handler | None = None) -> Outcome:
        """Resume a pending call at most once. It keeps its request id and is checked against the current policy."""
        return run_sync(self._resume(approval, handler, SYNC))

    def new_request(self, request: str | None = None, *, text: str | None = None) -> None:
        """Mark the user's next turn. Give the host's own id, and a re-run of that request is recognised.

        `text` is what the user wrote, as for `add_user_text`.
        """
        self._caller.start_request(unique_id() if request is None else checked_name("request", request))
        if text is not None:
            self.add_user_text(text)

    def add_user_text(self, text: str) -> None:
        """Add what the user wrote to the source `user`. A sub-agent or a handler cannot speak for the user."""
        if self._speaks_for_user():
            record_user_text(self._caller, text)

    def for_request(self, request: str, *, continuing: bool = False) -> Session:
        """Start a request, and return this session for it alone. This is for requests that overlap.

        A host that does this for each call passes `continuing=True`, so that `call.seq` goes on counting.
        """
        caller = self._caller.for_request(checked_name("request", request), continuing)
        return Session(caller, self._toolset.for_caller(caller))

    def imply_request(
        self, id: str, *, window: timedelta | None = None, text: str | Iterable[str] | None = None
    ) -> None:
        """Mark the user's next turn on the host's behalf, as an agent loop does, unless the host marks requests.

        An id that is already current starts nothing; with `window`, that holds only for so long after its start.
        `text` is the user's messages, which count unless the host gives them itself. A sub-agent or a handler does
        nothing here.
        """
        if self._speaks_for_user():
            self._caller.imply_request(checked_name("request", id), window)
            if text is not None:
                record_user_text(self._caller, text, implied=True)

    @contextmanager
    def restrict(self, tools: str | Iterable[str]) -> Iterator[None]:
        """Deny all but these names, globs and categories, in this task. Nested blocks allow only what all allow."""
        token = _RESTRICTED.set((*_RESTRICTED.get(), (self._caller.key, _sorted_items(tools))))
        try:
            yield
        finally:
            _RESTRICTED.reset(token)

    def child(self, name: str, tools: str | Iterable[str] | None = None) -> Session:
        """Return a sub-agent's session: its own `tools[]`, this session's state and limits, and no more rights."""
        restriction = self._restriction() + (() if tools is None else (_sorted_items(tools),))
        return Session(self._caller, self._toolset.child(name, restriction))

    async def atools(
        self, format: Format = "anthropic", deferral: Deferral | None = None, *, fixed: bool = True
    ) -> list[dict[str, Any]]:
        """The async twin of `tools`."""
        return await AsyncExecutor().run(self._toolset.tools, format, deferral, fixed)

    async def adecide(self, name: str, args: Arguments = _NO_ARGUMENTS) -> Decision:
        """The async twin of `decide`."""
        request = self._request(name, args)
        if request.tool == SEARCH:
            return ALLOW
        if not request.may_block():
            return pipeline.decide(request)
        executor = AsyncExecutor()
        return await executor.run(pipeline.decide, request, Context(executor=executor))

    async def acall(
        self, name: str, args: Arguments = _NO_ARGUMENTS, *, handler: Handler | None = None, ticket: str | None = None
    ) -> Outcome:
        """The async twin of `call`."""
        return await self._call(self._request(name, args, ticket), handler, AsyncExecutor())

    async def abegin(
        self,
        name: str,
        args: Arguments = _NO_ARGUMENTS,
        *,
        ticket: str | None = None,
        timeout: str | timedelta = "5m",
        tentative: bool = False,
    ) -> Outcome:
        """The async twin of `begin`."""
        return await self._begin(self._request(name, args, ticket), timeout, tentative, AsyncExecutor())

    async def afinish(
        self, call: str, *, result: Any = None, error: str | None = None, nothing_happened: bool = False
    ) -> Outcome:
        """The async twin of `finish`."""
        executor = AsyncExecutor()
        invocation = _reported(result, error, nothing_happened)
        return await executor.run(external.finish, self._caller, call, invocation, executor)

    async def aask(self, name: str, args: Arguments = _NO_ARGUMENTS, *, ticket: str | None = None) -> str | None:
        """The async twin of `ask`."""
        return await asking.ask(self._request(name, args, ticket), AsyncExecutor())

    async def acall_all(self, calls: Iterable[BatchedCall]) -> list[Outcome]:
        """The async twin of `call_all`."""
        return await self._call_all(calls, AsyncExecutor())

    async def aresume(self, approval: str, *, handler: Handler | None = None) -> Outcome:
        """The async twin of `resume`."""
        return await self._resume(approval, handler, AsyncExecutor())

    async def anew_request(self, request: str | None = None, *, text: str | None = None) -> None:
        """The async twin of `new_request`."""
        await AsyncExecutor().run(partial(self.new_request, request, text=text))

    async def aadd_user_text(self, text: str) -> None:
        """The async twin of `add_user_text`."""
        await AsyncExecutor().run(self.add_user_text, text)

    async def afor_request(self, request: str, *, continuing: bool = False) -> Session:
        """The async twin of `for_request`."""
        return await AsyncExecutor().run(partial(self.for_request, request, continuing=continuing))

    async def aimply_request(
        self, id: str, *, window: timedelta | None = None, text: str | Iterable[str] | None = None
    ) -> None:
        """The async twin of `imply_request`."""
        await AsyncExecutor().run(partial(self.imply_request, id, window=window, text=text))

    def _speaks_for_user(self) -> bool:
        return not self._toolset.is_child and not inside_call(self._caller)

    def _restriction(self) -> Restriction:
        blocks = tuple(items for session, items in _RESTRICTED.get() if session == self._caller.key)
        return self._toolset.restriction + blocks

    def _request(self, name: str, args: Any, ticket: str | None = None) -> Request:
        caller, toolset = self._caller, self._toolset
        policy = caller.runtime.policy
        restriction = self._restriction() if _RESTRICTED.get() else toolset.restriction
        request = Request(caller, policy, name, args, restriction, caller.own_request, ticket)
        if type(name) is not str or name not in policy.tools:
            request = request.resolved()
        return toolset.refuse_if_changed(request) if request.tool in toolset.warm.expected else request

    def _call(
        self, request: Request, handler: Handler | None, executor: SyncExecutor, recheck: bool = True
    ) -> Coroutine[Any, Any, Outcome]:
        work = self._run(request, lambda request: pipeline.dispatch(request, handler, executor), executor, recheck)
        if self._tracer is None:
            return work
        tool = request.policy.tools.get(request.tool)
        return traced(self._tracer, request.tool, self.id, work, tool.description if tool else None)

    def _begin(
        self, request: Request, timeout: str | timedelta, tentative: bool, executor: SyncExecutor
    ) -> Coroutine[Any, Any, Outcome]:
        span = micros(timeout if isinstance(timeout, timedelta) else parse_duration(timeout))
        if span <= 0:
            raise ValueError("`timeout` must be longer than zero")
        return self._run(request, lambda request: external.begin(request, span, tentative, executor), executor)

    async def _run(
        self,
        request: Request,
        dispatch: Callable[[Request], Awaitable[Outcome]],
        executor: SyncExecutor,
        recheck: bool = True,
    ) -> Outcome:
        """Answer a search, or dispatch a call and tell the model of a schema that it has not seen."""
        toolset = self._toolset
        if request.tool == SEARCH:
            return await executor.run(toolset.answer_search, request.arguments)
        if recheck and toolset.must_recheck(request):
            [request] = await executor.run(toolset.recheck, [request])
        outcome = await dispatch(request)
        if outcome.rule == "schema" and not request.refusal and (tool := request.policy.tools.get(request.tool)):
            message = await executor.run(toolset.correction, request.policy, tool, outcome.message)
            return replace(outcome, message=message)
        return outcome

    async def _call_all(self, calls: Iterable[BatchedCall], executor: SyncExecutor) -> list[Outcome]:
        batch = list(calls)
        call_ids = [call[2] if len(call) == 3 else None for call in batch]
        requests = [self._request(call[0], call[1]) for call in batch]
        if any(map(self._toolset.must_recheck, requests)):
            requests = await executor.run(self._toolset.recheck, requests)
        lanes: dict[int | None, list[int]] = {}  # the calls whose order matters share the lane None
        for index, request in enumerate(requests):
            in_order = request.tool == SEARCH or request.depends_on_order()
            lanes.setdefault(None if in_order else index, []).append(index)
        finished: dict[int, Outcome] = {}

        async def run(lane: list[int], lane_executor: SyncExecutor) -> None:
            for index in lane:
                with tool_call(call_ids[index]):
                    finished[index] = await self._call(requests[index], None, lane_executor, recheck=False)

        await executor.gather([partial(run, lane) for lane in lanes.values()])
        return [finished[index] for index in range(len(requests))]

    async def _resume(self, approval: str, handler: Handler | None, executor: SyncExecutor) -> Outcome:
        policy = self.policy
        try:
            record = await executor.run(approvals.get, self._caller.runtime.store, policy.name, approval)
        except StoreError as error:
            return outcomes.not_run(fail_closed(error), approval)
        if record is None or (record.session, record.user) != (self.id, self.user):
            return Outcome("denied", message="Nothing was run: this session has no such approval.")
        restriction = self._restriction() + tuple(tuple(items) for items in record.restriction)
        request = Request(self._caller, policy, record.tool, record.args, restriction).resuming(record)
        return await self._call(request, handler, executor, recheck=False)


def _reported(result: Any, error: str | None, nothing_happened: bool) -> Invocation:
    if error is None and not nothing_happened:
        return Invocation(result)
    if result is not None:
        raise ValueError("give `finish` a result, or an error, but not both")
    return Invocation(error=ToolError(error or "") if nothing_happened else Exception(error))


def _sorted_items(tools: str | Iterable[str]) -> tuple[str, ...]:
    return (tools,) if isinstance(tools, str) else tuple(sorted(tools))
