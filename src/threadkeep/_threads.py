"""Runs blocking code on a thread for a caller on an event loop.

Storage runs in an `Executor`, where work that has started finishes even if its caller is cancelled.
A blocking model call runs detached instead, on a daemon thread of its own: when it is cancelled it
is abandoned, and holds up neither other calls nor the exit of the loop or the process.

asyncio is imported inside the functions, so that synchronous programs never load it.
"""

import contextvars
import os
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from threadkeep._errors import StorageError, ThreadkeepError

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future, ThreadPoolExecutor

P = ParamSpec("P")
T = TypeVar("T")

_THREADS = 32
_END = object()


class Executor:
    """A bounded thread pool apart from the application's, so that neither starves the other."""

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._process = 0
        self._closed = False

    async def run(self, work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
        """The work's result. If cancelled, started work finishes first and `undo` gets that."""
        import asyncio

        started = self._submit(work)
        finished = asyncio.wrap_future(started)
        try:
            return await asyncio.shield(finished)
        except asyncio.CancelledError:
            if not started.cancel():
                await _outlast(finished)
                if finished.exception() is None and undo:
                    with suppress(ThreadkeepError):  # the caller is owed its cancellation
                        undone = self._submit(partial(undo, finished.result()))
                        await _outlast(undoing := asyncio.wrap_future(undone))
                        undoing.result()
            raise

    def close(self) -> None:
        self._closed = True
        if self._pool and self._process == os.getpid():
            self._pool.shutdown(wait=False)

    def _submit(self, work: Callable[[], T]) -> "Future[T]":
        try:
            if not self._closed:
                return self._threads().submit(contextvars.copy_context().run, _guarded, work)
        except RuntimeError:
            if not self._closed:  # else another thread closed it just now
                raise
        raise StorageError("The store is closed. Open it again.")

    def _threads(self) -> "ThreadPoolExecutor":
        if self._pool is None or self._process != os.getpid():  # threads do not survive fork()
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="threadkeep")
            self._process = os.getpid()
        return self._pool


def _guarded(work: Callable[[], T]) -> T:
    try:
        return work()
    except StopIteration as error:
        # An asyncio future cannot hold this one, and its awaiter would hang.
        raise RuntimeError("A function given to threadkeep raised StopIteration.") from error


async def _outlast(future: "asyncio.Future[T]") -> None:
    """Wait for it, however often the waiting task is cancelled."""
    import asyncio

    while not future.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([future])


_shared = Executor()


async def on_thread(work: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> T:
    """Call a function in the process's shared Executor, for code that belongs to no one store."""
    return await _shared.run(partial(work, *arguments, **keywords))


async def call_detached(work: Callable[[], T]) -> T:
    def once() -> Generator[T, None, None]:
        yield work()

    async with aclosing(iterate_detached(once())) as results:
        return await anext(results)


async def iterate_detached(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    """A blocking generator's items. Once this is closed, it is closed too, at its next step."""
    import asyncio

    loop = asyncio.get_running_loop()
    arrived: asyncio.Queue[Any] = asyncio.Queue()
    abandoned = threading.Event()

    def deliver(item: object) -> None:
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(arrived.put_nowait, item)

    def pump() -> None:
        try:
            with closing(items):
                for item in items:
                    if abandoned.is_set():
                        return
                    deliver(item)
        except BaseException as error:  # noqa: BLE001 (raised again in the caller's task)
            deliver(error)
        else:
            deliver(_END)

    run = contextvars.copy_context().run
    threading.Thread(target=run, args=(pump,), name="threadkeep-model", daemon=True).start()
    try:
        while (item := await arrived.get()) is not _END:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        abandoned.set()
