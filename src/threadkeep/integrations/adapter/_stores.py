"""What an adapter needs when it is given a whole store, and opens sessions by itself."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from threadkeep._api.aio import AsyncStore
from threadkeep._api.internals import executor_of, log_of, opened_of, resources_of
from threadkeep._api.sessions.session import Session
from threadkeep._api.store import Store
from threadkeep._errors import InputError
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


@dataclass
class _Held(Generic[T]):
    session: Session
    value: T
    size: int = 0


class RecentSessions(Generic[T]):
    """What an adapter holds in memory for its most recent sessions. Erasing a user drops theirs.

    It holds the last `size` of them. If `weigh` can tell a value's bytes, earlier ones stay too,
    while the store's cache has room. `weigh` must be safe while another thread uses the value.
    """

    def __init__(self, size: int = 64, *, weigh: Callable[[T], int] | None = None) -> None:
        self._size, self._weigh = size, weigh
        self._held: OrderedDict[str, _Held[T]] = OrderedDict()
        self._earlier: WeakValueDictionary[str, _Held[T]] = WeakValueDictionary()
        self._name = object()  # of its parts in the store's cache
        self._lock = threading.Lock()

    def get(self, id: str) -> T | None:
        """What is held for the session that last had this id."""
        with self._lock:
            held = self._take(id)
            return self._hold(held) if held else None

    def setdefault(self, session: Session, value: T) -> T:
        """Hold the value, unless one is held for this very session. It returns the one held."""
        resources_of(session).add_cache(self)
        with self._lock:
            held = self._take(session.id)
            if held is None or log_of(held.session).key != log_of(session).key:
                held = _Held(session, value)
            return self._hold(held)

    def discard(self, id: str) -> None:
        """Drop what is held under this id, if anything."""
        with self._lock:
            self._take(id)

    def evict(self, owner: bytes) -> None:
        """The store calls this when text of one owner's has left the database."""
        with self._lock:
            for id, held in [*self._held.items(), *self._earlier.items()]:
                if log_of(held.session).meta.owner == owner:
                    self._take(id)

    def _take(self, id: str) -> _Held[T] | None:
        if held := self._earlier.pop(id, None):
            resources_of(held.session).sessions.put(log_of(held.session), self._name, None)
        return held or self._held.pop(id, None)

    def _hold(self, held: _Held[T]) -> T:
        self._held[held.session.id] = held
        if len(self._held) > self._size:
            id, oldest = self._held.popitem(last=False)
            if self._weigh:
                self._earlier[id], oldest.size = oldest, self._weigh(oldest.value)
                cache = resources_of(oldest.session).sessions
                cache.put(log_of(oldest.session), self._name, oldest)
        return held.value
