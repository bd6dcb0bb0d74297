"""Looks up the tokens of all the requests that are waiting, in one read of the store."""

import asyncio

from threadkeep import CorruptionError
from threadkeep._admin import tokens
from threadkeep._storage.database import Database
from threadkeep._threads import on_thread

_AT_ONCE = 2  # so that one slow read does not hold up everyone
_MOST_TOKENS = 100


class TokenLookups:
    """Nothing is cached: a request's read starts after it came, so a revocation holds at once."""

    def __init__(self, db: Database) -> None:
        self._db = db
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

    def _read(self, batch: list[str]) -> list[bytes | Exception | None]:
        try:
            return [*self._db.get_many([*filter(None, map(tokens.address_of, batch))])]
        except Exception as error:  # noqa: BLE001 (raised in each request)
            if isinstance(error, CorruptionError) and len(batch) > 1:  # it fails only its own
                return [self._read([token])[0] for token in batch]
            return [error] * len(batch)
