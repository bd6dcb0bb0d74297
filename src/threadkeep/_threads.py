"""The one hop from an event loop to synchronous storage."""

import contextvars
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from threadkeep._errors import StorageError, ThreadkeepError

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")

_THREADS = 32


class Executor:
    """A bounded pool of its own, so that storage and the application cannot starve each other."""

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._process = 0
        self._closed = False

    async def run(self, work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
        """If cancelled, work that has started settles first, and `undo` gets its unseen result."""
        import asyncio

        started = self._submit(work)
        settled = asyncio.wrap_future(started)
        try:
            return await asyncio.shield(settled)
        except asyncio.CancelledError:
            if not started.cancel():
                await _outlast(settled)
                if settled.exception() is None and undo:
                    with suppress(ThreadkeepError):  # the caller is owed its cancellation
                        undone = self._submit(partial(undo, settled.result()))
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
