"""Runs the gateway's calls to the store on threads, a few at a time and in order of arrival."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from threadkeep._threads import on_thread

T = TypeVar("T")

# Hundreds of streams can end at once. With a thread each, some would time out at SQLite's lock.
_AT_ONCE = 12


class Pool:
    def __init__(self) -> None:
        self._places = asyncio.Semaphore(_AT_ONCE)

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        async with self._places:
            return await on_thread(work, *arguments)

    async def finish(self, work: Callable[..., T], *arguments: Any) -> T:
        """As `run`, even if the client leaves meanwhile: a response that was paid for is logged."""
        running = asyncio.ensure_future(self.run(work, *arguments))
        try:
            return await asyncio.shield(running)
        finally:
            await asyncio.gather(running, return_exceptions=True)
