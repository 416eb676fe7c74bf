"""The sync and async executors. Dispatch is written once, as a coroutine that does all its waiting through one.

`SyncExecutor` never suspends, so `run_sync` runs that coroutine to its end with no event loop.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import io
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent import futures
from contextlib import suppress
from functools import partial
from types import AsyncGeneratorType
from typing import Any, TypeVar

from policyengine._process import PerProcess
from policyengine._sync import run_sync

T = TypeVar("T")
Lane = Callable[["SyncExecutor"], Coroutine[Any, Any, None]]

# Threads start on demand. Sized for many slow sync handlers at once; past it, further work queues.
MAX_THREADS = 512

_JSON_TYPES = frozenset({str, dict, list, int, float, bool, type(None)})  # the usual results, which are complete
# Not the event loop's own pool, which a fact may need.
_POOL = PerProcess(partial(futures.ThreadPoolExecutor, MAX_THREADS, "policyengine"))
_IN_POOL = contextvars.ContextVar("in_pool", default=False)


class SyncExecutor:
    """Waits in the caller's thread."""

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """Do work that may wait for the store."""
        return function(*args)

    async def complete(self, function: Callable[..., T], *args: Any) -> T:
        """Like `run`, for work that must be done even if the caller is cancelled before it starts."""
        return function(*args)

    async def invoke(self, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Call the host's code, sync or async."""
        return self.resolve(_guarded(function, args, keywords))

    def resolve(self, value: Any) -> Any:
        """Wait for a value from inside `run`, where nothing can be awaited."""
        if not _is_async(value):
            return value
        [future] = _in_new_threads(partial(asyncio.run, _awaited(value)))  # this thread may have a loop of its own
        return future.result()

    async def sleep(self, seconds: float) -> None:
        """Pause the call."""
        time.sleep(seconds)

    async def wait(self, future: futures.Future[Any], timeout: float) -> None:
        """Wait until a future completes, for at most `timeout` seconds."""
        futures.wait([future], timeout)

    async def clean_up(self, function: Callable[..., None], *args: Any) -> None:
        """Do work that must happen although the call was interrupted."""
        function(*args)

    async def consult(self, approver: Callable[[Any], Any], record: Any, settled: Callable[[], bool]) -> Any:
        """Ask an approver. An executor that can do so gives up once the record is `settled` some other way."""
        return await self.invoke(approver, [record], {})

    def finished_work(self) -> futures.Future[Any] | None:
        """Return the sync handler's work, if it went on in its thread after a cancellation and has now ended."""
        return None

    async def gather(self, lanes: Sequence[Lane]) -> None:
        """Run each lane at once, with an executor of its own."""
        if len(lanes) == 1:
            return await lanes[0](self)
        executor = _Threaded()
        try:
            for future in _in_new_threads(*(partial(run_sync, lane(executor)) for lane in lanes)):
                future.result()
        finally:
            executor.abandoned.set_result(None)


SYNC = SyncExecutor()


class _Threaded(SyncExecutor):
    """Runs one lane of a batch, and passes on the Ctrl-C that only the gathering thread gets, except to a handler."""

    def __init__(self) -> None:
        self.abandoned: futures.Future[None] = futures.Future()

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        if self.abandoned.done():
            raise KeyboardInterrupt
        return function(*args)

    async def wait(self, future: futures.Future[Any], timeout: float) -> None:
        futures.wait([future, self.abandoned], timeout, futures.FIRST_COMPLETED)

    async def consult(self, approver: Callable[[Any], Any], record: Any, settled: Callable[[], bool]) -> Any:
        [answer] = _in_new_threads(partial(run_sync, self.invoke(approver, [record], {})))
        futures.wait([answer, self.abandoned], return_when=futures.FIRST_COMPLETED)
        return await self.run(answer.result)


class AsyncExecutor(SyncExecutor):
    """Waits in worker threads, so the event loop never does. One instance serves one call at a time."""

    _work: futures.Future[Any] | None = None
    _handler: futures.Future[Any] | None = None
    _fact: futures.Future[Any] | None = None
    _loop: asyncio.AbstractEventLoop

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        self._loop = asyncio.get_running_loop()
        self._work = work = _submit(function, *args)
        return await asyncio.wrap_future(work)

    async def complete(self, function: Callable[..., T], *args: Any) -> T:
        return await asyncio.shield(asyncio.wrap_future(_submit(function, *args)))

    async def invoke(self, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if inspect.iscoroutinefunction(function):
            value = function(*args, **keywords)
        else:
            self._work = self._handler = _submit(_guarded, function, args, keywords)
            value = await asyncio.wrap_future(self._work)
        return await _awaited(value) if _is_async(value) else value

    async def consult(self, approver: Callable[[Any], Any], record: Any, settled: Callable[[], bool]) -> Any:
        answer = asyncio.ensure_future(AsyncExecutor().invoke(approver, [record], {}))
        try:
            while not (await asyncio.wait([answer], timeout=0.5))[0]:
                if await self.run(settled):
                    return None
            return answer.result()
        finally:
            answer.cancel()

    def resolve(self, value: Any) -> Any:
        if not _is_async(value):
            return value
        self._fact = asyncio.run_coroutine_threadsafe(_awaited(value), self._loop)
        while not (self._fact.done() or self._loop.is_closed()):
            with suppress(TimeoutError):
                self._fact.exception(timeout=1)
        return self._fact.result(timeout=0)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, future: futures.Future[Any], timeout: float) -> None:
        waiting = asyncio.wrap_future(future)
        try:
            await asyncio.wait([waiting], timeout=timeout)
        finally:
            waiting.cancel()

    async def clean_up(self, function: Callable[..., None], *args: Any) -> None:
        """Clean up after any thread that is still committing or running the handler, since it cannot be cancelled."""
        if self._fact:
            self._fact.cancel()
        if self._work and not self._work.done():
            self._work.add_done_callback(lambda _: function(*args))
        else:
            with suppress(asyncio.CancelledError):
                await self.complete(function, *args)

    def finished_work(self) -> futures.Future[Any] | None:
        work = self._handler
        if work is None or not work.done() or work.cancelled():
            return None
        return work if work.exception() or not _is_async(work.result()) else None

    async def gather(self, lanes: Sequence[Lane]) -> None:
        await asyncio.gather(*(lane(AsyncExecutor()) for lane in lanes))


def _guarded(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Call the host's sync code, whose work is not done until a generator has been read to its end."""
    try:
        return _drained(function(*args, **keywords))
    except (StopIteration, asyncio.CancelledError, futures.CancelledError) as error:  # a future would misread these
        raise RuntimeError(type(error).__name__) from error


def _drained(value: Any) -> Any:
    kind = type(value)
    is_lazy = kind not in _JSON_TYPES and hasattr(kind, "__next__") and not isinstance(value, io.IOBase)
    return list(value) if is_lazy else value


def _is_async(value: Any) -> bool:
    """Return whether a value must be awaited. This asks the type, since some results answer for any attribute."""
    kind = type(value)
    return kind not in _JSON_TYPES and (hasattr(kind, "__await__") or kind is AsyncGeneratorType)


async def _awaited(value: Any) -> Any:
    """Await the host's value. A cancellation that nobody asked of this task is the host code's own failure."""
    try:
        return [item async for item in value] if type(value) is AsyncGeneratorType else _drained(await value)
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        raise RuntimeError("cancelled from within") from error


def _in_new_threads(*work: Callable[[], T]) -> list[futures.Future[T]]:
    """Start work in threads of its own. A pooled thread that waited for the same pool could wait for ever."""
    threads = futures.ThreadPoolExecutor(MAX_THREADS, "policyengine")
    started = [threads.submit(contextvars.copy_context().run, function) for function in work]
    threads.shutdown(wait=False)
    return started


def _submit(function: Callable[..., T], *args: Any) -> futures.Future[T]:
    if _IN_POOL.get():  # a pooled thread may be waiting for this work, as it does for an async fact
        return _in_new_threads(partial(function, *args))[0]
    context = contextvars.copy_context()
    context.run(_IN_POOL.set, True)
    return _POOL.get().submit(context.run, function, *args)
