"""What differs between a blocking run and an async one: the lease, waiting, and running tools."""

import contextvars
import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any

from threadkeep._agent.calls import Job
from threadkeep._agent.events import Event
from threadkeep._api.aio import AsyncSession
from threadkeep._api.executor import Executor
from threadkeep._api.session import Session
from threadkeep._log import clock
from threadkeep._models.runtime import AsyncRuntime, Runtime, SyncRuntime
from threadkeep._models.tracing import tool_span

if TYPE_CHECKING:
    from asyncio import Task


class Driver(ABC):
    runtime: Runtime
    session: Session

    @abstractmethod
    def leased(
        self, ttl: clock.Duration, wait: clock.Duration
    ) -> AbstractAsyncContextManager[AsyncSession]:
        """The session as its one owner. A lease that the caller already holds is used as it is."""

    @abstractmethod
    def run(self, jobs: Sequence[Job], at_once: int) -> AsyncGenerator[Event | None, None]:
        """Each job's result as it ends. No tool is left running when this ends, however it does."""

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
            if self.session._log.lease:
                yield AsyncSession(self.session, executor)
            else:
                with self.session.lease(ttl=ttl, wait=wait) as owned:
                    yield AsyncSession(owned, executor)
        finally:
            executor.close()

    async def run(self, jobs: Sequence[Job], at_once: int) -> AsyncGenerator[Event | None, None]:
        from concurrent.futures import ThreadPoolExecutor, as_completed

        if len(jobs) == 1 or at_once == 1:
            for job in jobs:
                yield _run_blocking(job)
            return
        pool = ThreadPoolExecutor(at_once, thread_name_prefix="threadkeep-tool")
        try:
            runs = [pool.submit(contextvars.copy_context().run, _run_blocking, j) for j in jobs]
            for ended in as_completed(runs):
                yield ended.result()
        finally:
            pool.shutdown(cancel_futures=True)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class AsyncDriver(Driver):
    def __init__(self, session: AsyncSession) -> None:
        self.session = session._sync
        self.runtime = AsyncRuntime(session._hop)
        self._twin = session

    @asynccontextmanager
    async def leased(
        self, ttl: clock.Duration, wait: clock.Duration
    ) -> AsyncIterator[AsyncSession]:
        if self.session._log.lease:
            yield self._twin
        else:
            async with self._twin.lease(ttl=ttl, wait=wait) as owned:
                yield owned

    async def run(self, jobs: Sequence[Job], at_once: int) -> AsyncGenerator[Event | None, None]:
        import asyncio

        room = asyncio.Semaphore(at_once)
        threads = Executor()  # not the store's, which slow tools would starve

        async def run_one(job: Job) -> Event | None:
            async with room:
                if job.tool.is_async:
                    return await self._run_awaiting(job)
                # A thread cannot be stopped, so a cancellation waits for its result to be logged.
                return await threads.hop(lambda: _run_blocking(job))

        tasks = [asyncio.create_task(run_one(job)) for job in jobs]
        try:
            running = set(tasks)
            while running:
                ended, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in ended:
                    yield task.result()
        finally:
            try:
                await _stop(tasks)
            finally:
                threads.close()

    async def _run_awaiting(self, job: Job) -> Event | None:
        storage = self.runtime.storage
        if not await storage(job.start):
            return None
        with tool_span(job.tool.name, job.run.call_id) as span:
            try:
                value = job.cached or await job.tool.function(**job.bound)
            except Exception as error:  # noqa: BLE001 (it becomes the call's result)
                failure = error
                return await storage(lambda: job.fail(failure, span))
        return await storage(lambda: job.succeed(value))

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


def _run_blocking(job: Job) -> Event | None:
    if not job.start():
        return None
    with tool_span(job.tool.name, job.run.call_id) as span:
        try:
            value = job.cached or job.tool.function(**job.bound)
            if inspect.isawaitable(value):
                value = _wait_for(value)
        except Exception as error:  # noqa: BLE001 (it becomes the call's result)
            return job.fail(error, span)
    return job.succeed(value)


def _wait_for(awaitable: Awaitable[Any]) -> Any:
    """On a loop of its own, in another thread, since this one may have a loop running."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait() -> Any:
        return await awaitable

    with ThreadPoolExecutor(1, thread_name_prefix="threadkeep-tool") as pool:
        return pool.submit(contextvars.copy_context().run, lambda: asyncio.run(wait())).result()
