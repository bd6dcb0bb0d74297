"""Runs blocking code on a thread for a caller on an event loop.

Storage runs in an `Executor`, where work that has started finishes even if its caller is cancelled.
A blocking model call runs detached instead, on a daemon thread of its own: when it is cancelled it
is abandoned, and holds up neither other calls nor the exit of the loop or the process.

asyncio is imported inside the functions, so that synchronous programs never load it.
"""

import contextvars
import os
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from threadkeep._errors import StorageError, ThreadkeepError

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

P = ParamSpec("P")
T = TypeVar("T")

_THREADS = 32
_MOST_THREADS = 1_024  # with those that have stepped aside
_END = object()
_CLOSED = "The store is closed. Open it again."
_current = threading.local()


class Executor:
    """A bounded thread pool apart from the application's, so that neither starves the other."""

    def __init__(self) -> None:
        self._pool: _Pool | None = None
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

    async def finish(self, work: Callable[[], T]) -> T:
        """Like `run`, but work that is still in the queue outlasts a cancellation too."""
        import asyncio

        finished = asyncio.wrap_future(self._submit(work))
        try:
            return await asyncio.shield(finished)
        except asyncio.CancelledError:
            await _outlast(finished)
            finished.exception()  # the caller is owed its cancellation, and not this
            raise

    def close(self) -> None:
        self._closed = True
        if self._pool and self._process == os.getpid():
            self._pool.close()

    def _submit(self, work: Callable[[], T]) -> "Future[T]":
        if self._closed:
            raise StorageError(_CLOSED)
        if self._pool is None or self._process != os.getpid():  # threads do not survive fork()
            self._pool, self._process = _Pool(), os.getpid()
        return self._pool.submit(partial(contextvars.copy_context().run, _guarded, work))


class _Pool:
    """Runs `_THREADS` calls at once, not counting those that have stepped aside."""

    def __init__(self) -> None:
        from concurrent.futures import Future, ThreadPoolExecutor

        self._future = Future
        self._threads = ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="threadkeep")
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._places = _THREADS
        self._closed = False

    def submit(self, work: Callable[[], T]) -> "Future[T]":
        future: Future[T] = self._future()
        with self._lock:
            if self._closed:
                raise StorageError(_CLOSED)
            if self._places:
                self._threads.submit(self._serve)
                self._places -= 1
            self._waiting.append((future, work))
        return future

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._threads.shutdown(wait=False)

    def pass_place_on(self) -> bool:
        with self._lock:
            if not self._waiting:
                self._places += 1
                return True
            try:
                self._threads.submit(self._serve)
            except RuntimeError:  # the pool has closed, so this thread has to finish the queue
                return False
            return True

    def _serve(self) -> None:
        _current.pool = self
        while _current.pool:
            with self._lock:
                if not self._waiting:
                    self._places += 1
                    return
                call = self._waiting.popleft()
            _settle(*call)


def step_aside() -> None:
    """Say that this call is in for a long wait, so that its executor starts another meanwhile."""
    if (pool := getattr(_current, "pool", None)) and pool.pass_place_on():
        _current.pool = None


def start_detached(work: Callable[[], T], name: str) -> "Future[T]":
    """Call a function on a daemon thread of its own, which the caller is free to abandon."""
    from concurrent.futures import Future

    future: Future[T] = Future()
    arguments = future, partial(contextvars.copy_context().run, work)
    threading.Thread(target=_settle, args=arguments, name=name, daemon=True).start()
    return future


def _settle(future: "Future[T]", work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001 (raised again in whoever waits)
            future.set_exception(error)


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
