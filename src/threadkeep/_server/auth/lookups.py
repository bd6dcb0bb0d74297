"""Looks up the tokens of all the requests that are waiting, in one read of the store."""

import asyncio
from collections.abc import Callable

from threadkeep._admin import tokens
from threadkeep._threads import on_thread

_AT_ONCE = 2  # so that one slow read does not hold up everyone
_MOST_TOKENS = 100


class TokenLookups:
    """Nothing is cached: a request's read starts after it came, so a revocation holds at once."""

    def __init__(self, read: Callable[[list[str]], list[bytes | Exception | None]]) -> None:
        self._read = read
        self._waiting: list[tuple[str, asyncio.Future[bytes | None]]] = []
        self._readers: set[asyncio.Task[None]] = set()

    async def row_of(self, token: str) -> bytes | None:
        """The stored row that would stand for this token, if there is one."""
        if tokens.address_of(token) is None:
            return None
        answer: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((token, answer))
        self._readers = {task for task in self._readers if not task.done()}
        if len(self._readers) < _AT_ONCE:
            self._readers.add(asyncio.create_task(self._serve()))
        return await answer

    async def _serve(self) -> None:
        while batch := self._waiting[:_MOST_TOKENS]:
            del self._waiting[:_MOST_TOKENS]
            found = await on_thread(self._read, [token for token, _ in batch])
            for (_, answer), row in zip(batch, found, strict=True):
                if answer.done():  # its request was cancelled
                    continue
                if isinstance(row, Exception):
                    answer.set_exception(row)
                else:
                    answer.set_result(row)
