"""Blocking model calls, for async callers.

Each gets a daemon thread rather than a place in a pool: a cancelled call is abandoned, and must
hold up neither other calls nor the exit of the loop or the process.
"""

import asyncio
import contextvars
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing, suppress
from typing import Any, TypeVar

T = TypeVar("T")

_END = object()


async def call_on_thread(work: Callable[[], T]) -> T:
    def once() -> Generator[T, None, None]:
        yield work()

    async with aclosing(iterate_on_thread(once())) as results:
        return await anext(results)


async def iterate_on_thread(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    """Once this is closed or cancelled, the thread closes `items` at their next step."""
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
