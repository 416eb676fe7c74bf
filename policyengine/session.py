"""One user's conversation with an agent. It joins the two halves: what the model sees, and what may run."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import MappingProxyType
from typing import Any, Literal

from policyengine._json import NotJson, as_object, digest
from policyengine._sync import run_sync
from policyengine._text import printable
from policyengine.assembly import Plan
from policyengine.audit import masked
from policyengine.catalog import CALL, SEARCH, Tool
from policyengine.dispatch import queue
from policyengine.dispatch.call import RESTRICTED, Call, Restriction
from policyengine.dispatch.caller import Caller, checked_name, unique_id
from policyengine.dispatch.decision import judge, unavailable
from policyengine.dispatch.executor import SYNC, AsyncExecutor, SyncExecutor
from policyengine.dispatch.explain import Explanation, explain
from policyengine.dispatch.pipeline import ask, dispatch, in_order
from policyengine.dispatch.types import ALLOW, Decision, Outcome
from policyengine.errors import PolicyEngineError, StoreError
from policyengine.policy import Policy
from policyengine.toolset import CatalogSnapshot, Toolset
from policyengine.tracing import find_tracer, traced

Format = Literal["anthropic", "openai", "openai-responses", "mcp"]
Deferral = Literal["native", "bridge", "append"]
Arguments = Mapping[str, Any] | str | bytes
Handler = Callable[..., Any]

_NO_ARGUMENTS: Arguments = MappingProxyType({})


class Session:
    """Made by `Engine.session`. Safe to share between threads and tasks.

    A method that may wait for the store has an async twin, whose name begins with `a`.
    """

    def __init__(self, caller: Caller, snapshot: CatalogSnapshot, view: str = "", bounds: Restriction = ()) -> None:
        self._caller, self._bounds = caller, bounds
        self._toolset = Toolset(caller, snapshot, view, bounds)
        self._warm = self._toolset.warm
        self._tracer = find_tracer()
        self._unread = bool(view)  # `child` must not block, so a sub-agent reads its warm set on first use
        if not view:
            with suppress(StoreError):  # calls that need no store go on without it
                self._toolset.catch_up()

    @property
    def id(self) -> str:
        return self._caller.id

    @property
    def user(self) -> str:
        return self._caller.user

    @property
    def scopes(self) -> frozenset[str]:
        return self._caller.scopes

    @property
    def policy(self) -> Policy:
        return self._caller.runtime.policy

    @property
    def request(self) -> str:
        """The current request, as of this session's last use of the store."""
        return str(self._caller.names["request"])

    @property
    def steps(self) -> int | None:
        """How many model turns the policy allows one run, if it says."""
        steps = self._caller.runtime.policy.budgets.steps
        return None if steps is None else self._toolset.budget(steps)

    def tools(
        self, format: Format = "anthropic", deferral: Deferral | None = None, *, fixed: bool = True
    ) -> list[dict[str, Any]]:
        """The request's `tools[]`: the same bytes for the session's whole life, on any worker.

        With `fixed=False` it follows the current catalog instead, for a client that keeps its own prefix.
        """
        return self._toolset.tools(format, deferral, fixed)

    def plan(self) -> Plan:
        """What a new `tools[]` would cost, and why each tool is loaded or deferred. Changes and logs nothing."""
        return self._toolset.plan(self._toolset.snapshot.assembler)

    def search(self, query: str, limit: int | None = None) -> list[Tool]:
        """The best tools for a query, which join the warm set."""
        return self._toolset.search(query, limit)

    def decide(self, name: str, args: Arguments = _NO_ARGUMENTS) -> Decision:
        """What `call` would do now. Changes and logs nothing."""
        call = self._prepare(name, args)
        return ALLOW if call.name == SEARCH else judge(call)

    def explain(self, name: str, args: Arguments = _NO_ARGUMENTS) -> Explanation:
        """`decide`, with the verdict of every rule that covers the tool."""
        call = self._prepare(name, args)
        return Explanation(ALLOW, []) if call.name == SEARCH else explain(call)

    def call(
        self, name: str, args: Arguments = _NO_ARGUMENTS, *, handler: Handler | None = None, ticket: str | None = None
    ) -> Outcome:
        """Run a tool if the policy allows it. Never raises for anything that a model or a handler does.

        `ticket` is for a host that resumes by calling again: with the same ticket and arguments, that is `resume`.
        """
        return run_sync(self._start(SYNC, self._ticketed(name, args, ticket), handler))

    def ask(self, name: str, args: Arguments = _NO_ARGUMENTS, *, ticket: str | None = None) -> str | None:
        """Ask for the approval that `call` would need, and run nothing. Gives the record's id while it waits."""
        return run_sync(ask(self._ticketed(name, args, ticket)))

    def call_all(self, calls: Iterable[tuple[str, Arguments]]) -> list[Outcome]:
        """Run one model turn's calls, with one outcome each. Those that use `state` run in order, the rest at once."""
        return run_sync(self._run_all(SYNC, calls))

    def resume(self, approval: str, *, handler: Handler | None = None) -> Outcome:
        """Go on with a call that was `pending`: under its original request, by today's policy, once."""
        return run_sync(self._resume(SYNC, approval, handler))

    def new_request(self, request: str | None = None) -> None:
        """Mark the user's next turn. Give the host's own id, and a re-run of that request is recognised."""
        self._caller.start_request(unique_id() if request is None else checked_name("request", request))

    @contextmanager
    def restrict(self, tools: str | Iterable[str]) -> Iterator[None]:
        """Deny all but these names, globs and categories, in this task. Nested blocks allow only what all allow."""
        token = RESTRICTED.set((*RESTRICTED.get(), (self._caller.key, _items(tools))))
        try:
            yield
        finally:
            RESTRICTED.reset(token)

    def child(self, name: str, tools: str | Iterable[str] | None = None) -> Session:
        """A sub-agent: its own `tools[]`, this session's state and limits, and no more rights than it has now."""
        bounds = self._restriction() + (() if tools is None else (_items(tools),))
        return Session(self._caller, self._toolset.snapshot, digest([self._warm.view, name, bounds])[:32], bounds)

    async def atools(
        self, format: Format = "anthropic", deferral: Deferral | None = None, *, fixed: bool = True
    ) -> list[dict[str, Any]]:
        return await AsyncExecutor().run(self._toolset.tools, format, deferral, fixed)

    async def adecide(self, name: str, args: Arguments = _NO_ARGUMENTS) -> Decision:
        call = self._prepare(name, args)
        call.io = AsyncExecutor()
        return ALLOW if call.name == SEARCH else await call.io.run(judge, call)

    async def acall(
        self, name: str, args: Arguments = _NO_ARGUMENTS, *, handler: Handler | None = None, ticket: str | None = None
    ) -> Outcome:
        return await self._start(AsyncExecutor(), self._ticketed(name, args, ticket), handler)

    async def aask(self, name: str, args: Arguments = _NO_ARGUMENTS, *, ticket: str | None = None) -> str | None:
        call = self._ticketed(name, args, ticket)
        call.io = AsyncExecutor()
        return await ask(call)

    async def acall_all(self, calls: Iterable[tuple[str, Arguments]]) -> list[Outcome]:
        return await self._run_all(AsyncExecutor(), calls)

    async def aresume(self, approval: str, *, handler: Handler | None = None) -> Outcome:
        return await self._resume(AsyncExecutor(), approval, handler)

    async def anew_request(self, request: str | None = None) -> None:
        await AsyncExecutor().run(self.new_request, request)

    def _restriction(self) -> Restriction:
        return self._bounds + tuple(items for session, items in RESTRICTED.get() if session == self._caller.key)

    def _prepare(self, name: str, args: Any) -> Call:
        call = Call(self._caller, name, args, self._restriction() if RESTRICTED.get() else self._bounds)
        if type(name) is not str or name not in call.policy.tools:
            resolve(call)
        if call.name in self._warm.shown and (tool := call.policy.tools.get(call.name)) and self._warm.is_stale(tool):
            call.refusal = self._toolset.refusal(tool)
        return call

    def _ticketed(self, name: str, args: Any, ticket: str | None) -> Call:
        call = self._prepare(name, args)
        if ticket:
            call.ticket = ticket
        return call

    def _start(
        self, io: SyncExecutor, call: Call, handler: Handler | None, confirm: bool = True
    ) -> Coroutine[Any, Any, Outcome]:
        call.io, call.handler = io, handler
        work = self._run(call, confirm)
        return work if self._tracer is None else traced(self._tracer, call.name, self.id, work)

    async def _run(self, call: Call, confirm: bool) -> Outcome:
        if call.name == SEARCH:
            return await call.io.run(self._toolset.answer, call.arguments)
        if confirm and (call.refusal or self._unread):
            await call.io.run(self._confirm, [call])
        outcome = await dispatch(call)
        if outcome.rule == "schema" and not call.refusal and (tool := call.policy.tools.get(call.name)):
            outcome.message = await call.io.run(self._toolset.correction, call.policy, tool, outcome.message)
        return outcome

    def _confirm(self, calls: Sequence[Call]) -> None:
        """Another worker may have shown the model the new schema already. If not, these refusals now do."""
        self._unread = False
        with suppress(PolicyEngineError):
            self._toolset.catch_up()
        known = [(call, tool) for call in calls if (tool := call.policy.tools.get(call.name))]
        for call, tool in known:
            call.refusal = self._toolset.refusal(tool)
        self._warm.add((tool.name, tool.fingerprint) for call, tool in known if call.refusal)

    async def _run_all(self, io: SyncExecutor, requested: Iterable[tuple[str, Arguments]]) -> list[Outcome]:
        calls = [self._prepare(name, args) for name, args in requested]
        if self._unread or any(call.refusal for call in calls):
            await io.run(self._confirm, calls)
        lanes: dict[int, list[int]] = {}
        for index, call in enumerate(calls):
            lanes.setdefault(-1 if call.name == SEARCH or in_order(call) else index, []).append(index)
        outcomes: dict[int, Outcome] = {}

        async def run(lane: list[int], waiter: SyncExecutor) -> None:
            for index in lane:
                outcomes[index] = await self._start(waiter, calls[index], None, confirm=False)

        await io.gather([partial(run, lane) for lane in lanes.values()])
        return [outcomes[index] for index in range(len(calls))]

    async def _resume(self, io: SyncExecutor, approval: str, handler: Handler | None) -> Outcome:
        try:
            row = await io.run(queue.find, self._caller.runtime, approval)
        except StoreError as error:
            refusal = unavailable(error)
            return Outcome("denied", None, refusal.rule, refusal.message, approval)
        if row is None or (row.body["session"], row.body["user"]) != (self.id, self.user):
            return Outcome("denied", message="Nothing was run: this session has no such approval.")
        bound = tuple(tuple(items) for items in row.body["restriction"])
        call = Call(self._caller, row.body["tool"], row.body["args"], self._restriction() + bound)
        call.go_on_from(row)
        return await self._start(io, call, handler, confirm=False)


def resolve(call: Call) -> None:
    """Find the tool behind `tool_call` or a wire alias. Policy only ever sees the inner tool's own name."""
    if call.name == CALL:
        try:
            wrapper = as_object(call.arguments)
            if not isinstance(name := wrapper.get("name"), str) or not wrapper.keys() <= {"name", "arguments"}:
                raise NotJson("it takes `name`, a string, and `arguments`, an object that holds the tool's own")
            call.name, call.arguments = name, wrapper.get("arguments", {})
        except NotJson as error:
            call.refusal = Decision("deny", "schema", f"{CALL} is refused: {error}.")
    name = call.name[:300] if isinstance(call.name, str) else ""  # it goes in the log, and no tool's name is as long
    call.name = call.policy.aliases.get(name) or (name if name in call.policy.tools else masked(printable(name)))


def _items(tools: str | Iterable[str]) -> tuple[str, ...]:
    return (tools,) if isinstance(tools, str) else tuple(sorted(tools))
