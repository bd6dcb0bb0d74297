"""What an adapter needs when it is given a whole store, and opens sessions by itself."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from threadkeep._api.aio import AsyncStore
from threadkeep._api.internals import executor_of, log_of, opened_of, resources_of
from threadkeep._api.sessions.session import Session
from threadkeep._api.store import Store
from threadkeep._errors import InputError
from threadkeep._log.writer import Log
from threadkeep._threads import Executor

T = TypeVar("T")


class StoreLink:
    """An adapter's hold on a store, sync or async. The store stays its owner's to close."""

    def __init__(self, store: Store | AsyncStore) -> None:
        if not isinstance(store, Store | AsyncStore):
            raise InputError(
                f"{store!r:.60} is not a store. Pass what threadkeep.open or open_async returned."
            )
        self._store = store
        self._executor = Executor() if isinstance(store, Store) else executor_of(store)

    def store(self) -> Store:
        """Return the sync store. It blocks, since an async one is opened by its first use."""
        return self._store if isinstance(self._store, Store) else opened_of(self._store)

    async def offload(self, work: Callable[[], T]) -> T:
        """Run blocking work on the store's threads. If cancelled, what has begun still finishes."""
        return await self._executor.run(work)


class RecentSessions(Generic[T]):
    """What an adapter holds in memory for its most recent sessions. Erasing a user drops theirs."""

    def __init__(self, size: int = 64) -> None:
        self._size = size
        self._held: OrderedDict[str, tuple[Log, T]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, id: str) -> T | None:
        """What is held for the session that last had this id."""
        with self._lock:
            if id not in self._held:
                return None
            self._held.move_to_end(id)
            return self._held[id][1]

    def setdefault(self, session: Session, value: T) -> T:
        """Hold the value, unless one is held for this very session. It returns the one held."""
        log = log_of(session)
        resources_of(session).add_cache(self)
        with self._lock:
            if session.id not in self._held or self._held[session.id][0].key != log.key:
                self._held[session.id] = log, value
            held = self._held[session.id][1]
            if len(self._held) > self._size:
                self._held.popitem(last=False)
            return held

    def discard(self, id: str) -> None:
        """Drop what is held under this id, if anything."""
        with self._lock:
            self._held.pop(id, None)

    def evict(self, owner: bytes) -> None:
        """The store calls this when text of one owner's has left the database."""
        with self._lock:
            for id in [id for id, (log, _) in self._held.items() if log.meta.owner == owner]:
                del self._held[id]
