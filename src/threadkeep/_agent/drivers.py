"""What differs between a blocking run and an async one: the lease, waiting, and running tools."""

import contextvars
import inspect
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, closing
from typing import TYPE_CHECKING, Any

from threadkeep._agent.calls import RunnableCall
from threadkeep._agent.events import Event
from threadkeep._api.aio import AsyncSession
from threadkeep._api.internals import executor_of, log_of, sync_of
from threadkeep._api.sessions.session import Session
from threadkeep._models.runtime import AsyncRuntime, Runtime, SyncRuntime, iterate_sync
from threadkeep._models.tracing import tool_span
from threadkeep._storage import clock
from threadkeep._threads import Executor

if TYPE_CHECKING:
    from asyncio import Task
    from concurrent.futures import Future

Work = AsyncGenerator[Event, None]


class Driver(ABC):
    """Does the loop's waiting, either by blocking or on an event loop."""

    runtime: Runtime
    session: Session

    @abstractmethod
    def leased(
        self, ttl: clock.Duration, wait: clock.Duration
    ) -> AbstractAsyncContextManager[AsyncSession]:
        """The session as its one owner. A lease that the caller already holds is used as it is."""

    @abstractmethod
    def on(self, session: Session) -> "Driver":
        """A driver of the same kind for another session."""

    @abstractmethod
    def merge(self, works: Sequence[Work], at_once: int) -> Work:
        """Run the works side by side, and yield their events. No tool outlasts this."""

    @abstractmethod
    async def call(self, job: RunnableCall) -> Event | None:
        """Run a tool, and log its result."""

    @abstractmethod
    async def commit(self, write: Callable[[], object]) -> None:
        """Store what was paid for, even if the caller is cancelled before the write begins."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...


class SyncDriver(Driver):
    def __init__(self, session: Session) -> None:
        self.session = session
        self.runtime = SyncRuntime()

    @asynccontextmanager
    async def leased(
        self, ttl: clock.Duration, wait: clock.Duration
    ) -> AsyncIterator[AsyncSession]:
        executor = Executor()  # starts no thread unless an async tool uses the session
        try:
            if log_of(self.session).lease:
                yield AsyncSession(self.session, executor)
            else:
                with self.session.lease(ttl=ttl, wait=wait) as owned:
                    yield AsyncSession(owned, executor)
        finally:
            executor.close()

    def on(self, session: Session) -> Driver:
        return SyncDriver(session)

    async def merge(self, works: Sequence[Work], at_once: int) -> Work:
        from concurrent.futures import ThreadPoolExecutor
        from queue import SimpleQueue

        if len(works) == 1 or at_once == 1:
            for work in works:
                async with aclosing(work):
                    async for event in work:
                        yield event
            return
        news: SimpleQueue[Event | Future[None]] = SimpleQueue()
        leaving = threading.Event()

        def pump(work: Work) -> None:
            with closing(iterate_sync(work)) as events:
                for event in events:
                    news.put(event)
                    if leaving.is_set():
                        return

        pool = ThreadPoolExecutor(at_once, thread_name_prefix="threadkeep-tool")
        try:
            for work in works:
                pool.submit(contextvars.copy_context().run, pump, work).add_done_callback(news.put)
            for _ in works:
                while isinstance(item := news.get(), Event):
                    yield item
                item.result()
        finally:
            leaving.set()
            pool.shutdown(cancel_futures=True)

    async def call(self, job: RunnableCall) -> Event | None:
        return _run_blocking(job)

    async def commit(self, write: Callable[[], object]) -> None:
        write()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class AsyncDriver(Driver):
    def __init__(self, session: AsyncSession) -> None:
        self.session = sync_of(session)
        self.runtime = AsyncRuntime(executor_of(session).run)
        self._awaited = session

    @asynccontextmanager
    async def leased(
        self, ttl: clock.Duration, wait: clock.Duration
    ) -> AsyncIterator[AsyncSession]:
        if log_of(self.session).lease:
            yield self._awaited
        else:
            async with self._awaited.lease(ttl=ttl, wait=wait) as owned:
                yield owned

    def on(self, session: Session) -> Driver:
        return AsyncDriver(AsyncSession(session, executor_of(self._awaited)))

    async def merge(self, works: Sequence[Work], at_once: int) -> Work:
        import asyncio

        room = asyncio.Semaphore(at_once)
        news: asyncio.Queue[Event | Task[None]] = asyncio.Queue()

        async def pump(work: Work) -> None:
            async with room, aclosing(work):
                async for event in work:
                    news.put_nowait(event)

        tasks = [asyncio.create_task(pump(work)) for work in works]
        for task in tasks:
            task.add_done_callback(news.put_nowait)
        try:
            for _ in tasks:
                while isinstance(item := await news.get(), Event):
                    yield item
                item.result()
        finally:
            await _stop(tasks)

    async def call(self, job: RunnableCall) -> Event | None:
        if not job.tool.is_async:
            with closing(Executor()) as thread:  # not the store's, which slow tools would starve
                # A thread cannot be stopped, so a cancellation waits for its result to be logged.
                return await thread.run(lambda: _run_blocking(job))
        storage = self.runtime.storage
        if not await storage(job.start):
            return job.refusal
        with tool_span(job.tool.name, job.run.call_id) as span:
            try:
                value = job.cached or await job.tool.function(**job.bound)
            except Exception as error:  # noqa: BLE001 (it becomes the call's result)
                failure = error
                return await storage(lambda: job.fail(failure, span))
        return await storage(lambda: job.succeed(value))

    async def commit(self, write: Callable[[], object]) -> None:
        await executor_of(self._awaited).finish(write)

    async def sleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)


async def _stop(tasks: "Sequence[Task[Any]]") -> None:
    """Cancel the tasks and see them end. A cancellation of ours is passed on only then."""
    import asyncio

    for task in tasks:
        task.cancel()
    ended = asyncio.gather(*tasks, return_exceptions=True)
    cancelled = None
    while not ended.done():
        try:
            await asyncio.wait([ended])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled


def _run_blocking(job: RunnableCall) -> Event | None:
    if not job.start():
        return job.refusal
    with tool_span(job.tool.name, job.run.call_id) as span:
        try:
            value = job.cached or job.tool.function(**job.bound)
            if inspect.isawaitable(value):
                value = _wait_for(value)
        except Exception as error:  # noqa: BLE001 (it becomes the call's result)
            return job.fail(error, span)
    return job.succeed(value)


def _wait_for(awaitable: Awaitable[Any]) -> Any:
    """Await it on a new loop in another thread, since this thread may have a loop running."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait() -> Any:
        return await awaitable

    with ThreadPoolExecutor(1, thread_name_prefix="threadkeep-tool") as pool:
        return pool.submit(contextvars.copy_context().run, lambda: asyncio.run(wait())).result()
