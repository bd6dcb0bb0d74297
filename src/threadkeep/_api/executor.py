"""The one hop from an event loop to synchronous storage."""

import contextvars
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from threadkeep._errors import StorageError

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")

_THREADS = 32


class Executor:
    """A bounded pool of its own, so that storage and the application cannot starve each other."""

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._process = 0
        self._closed = False

    async def hop(self, work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
        """If cancelled, work that has started settles first, and `undo` gets its unseen result."""
        import asyncio

        started = self._threads().submit(contextvars.copy_context().run, work)
        settled = asyncio.wrap_future(started)
        try:
            return await asyncio.shield(settled)
        except asyncio.CancelledError:
            if not started.cancel():
                while not settled.done():
                    with suppress(asyncio.CancelledError):
                        await asyncio.wait([settled])
                if settled.exception() is None and undo:
                    self._threads().submit(undo, settled.result())
            raise

    def close(self) -> None:
        self._closed = True
        if self._pool and self._process == os.getpid():
            self._pool.shutdown(wait=False)

    def _threads(self) -> "ThreadPoolExecutor":
        if self._closed:
            raise StorageError("The store is closed. Open it again.")
        if self._pool is None or self._process != os.getpid():  # threads do not survive fork()
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="threadkeep")
            self._process = os.getpid()
        return self._pool
