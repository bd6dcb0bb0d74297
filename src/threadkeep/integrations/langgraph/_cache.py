"""LangGraph's node cache, over a store."""

import inspect
import logging
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langgraph.cache.base import BaseCache, FullKey, Namespace
from langgraph.pregel._loop import PregelLoop

from threadkeep._api.aio import AsyncStore
from threadkeep._api.store import Store
from threadkeep._errors import InputError
from threadkeep._log import clock
from threadkeep._log.spaces import ErasedError, Space
from threadkeep._memory.graph_items import CACHE, Item, Items, all_annexes, item_id, open_annex
from threadkeep._plain import require_text
from threadkeep.integrations.langgraph._saver import connection
from threadkeep.integrations.langgraph._values import Values

_logger = logging.getLogger("threadkeep.langgraph")
_MOST_MISSES = 65_536
_CALLERS_SEARCHED = 8
_SWEPT_AT_A_WRITE = 2


class ThreadkeepCache(BaseCache[Any]):
    """A durable node cache, sync and async at once.

    A run whose config names a user under `user_key` has that user's results only, and they go
    with the user's erasure. With `user_key=None`, all runs share all results. `allow` lists the
    application's own types that a result may hold.
    """

    def __init__(
        self,
        store: Store | AsyncStore,
        *,
        allow: Iterable[type] = (),
        user_key: str | None = "user_id",
    ) -> None:
        super().__init__()
        self._store, self._executor = connection(store)
        self._values = Values(allow)
        self._user_key = None if user_key is None else require_text(user_key, "user_key")
        # A task is stored under the very key object that it missed with, so that tells its user.
        self._misses: OrderedDict[int, tuple[str, Space]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return self._get(keys, self._asking_user())

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        user = self._asking_user()
        return await self._executor.hop(lambda: self._get(keys, user))

    def set(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        """`pairs` hold each value with its time to live, in seconds."""
        for (namespace, key), (value, seconds) in pairs.items():
            ttl = None if seconds is None else clock.read_duration(seconds, "ttl")
            tree, now = self._values.flatten(value, "The node's result"), clock.now()
            with self._lock:
                missed = self._misses.get(id(key))
            items = Items(missed[1] if missed else open_annex(self._store()._db, None), CACHE)
            with suppress(ErasedError):  # the user was erased while the node ran
                items.put(Item(tuple(namespace), key, tree, now, now, ttl))
                if ttl is not None:
                    items.remove_expired(_SWEPT_AT_A_WRITE)

    async def aset(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        await self._executor.hop(lambda: self.set(pairs))

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """For every user."""
        for space in all_annexes(self._store()._db):
            with suppress(ErasedError):
                for namespace in [None] if namespaces is None else map(tuple, namespaces):
                    Items(space, CACHE).clear(namespace)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self._executor.hop(lambda: self.clear(namespaces))

    def _get(self, wanted: Sequence[FullKey], user: str | None) -> dict[FullKey, Any]:
        space = open_annex(self._store()._db, user)
        stored = Items(space, CACHE).get([item_id(tuple(ns), key) for ns, key in wanted])
        found = {}
        for (namespace, key), item in zip(wanted, stored, strict=True):
            try:
                if item:
                    found[tuple(namespace), key] = self._values.revive(item.value)
                    continue
            except InputError as error:
                _logger.warning("A cached result is passed over, and its node runs. %s", error)
            if user is not None:
                self._note_miss(key, space)
        return found

    def _note_miss(self, key: str, space: Space) -> None:
        with self._lock:
            self._misses[id(key)] = key, space  # held, so that its id is not reused
            if len(self._misses) > _MOST_MISSES:
                self._misses.popitem(last=False)

    def _asking_user(self) -> str | None:
        """LangGraph gives a cache no config, so it is read from the loop that is calling."""
        frame = inspect.currentframe() if self._user_key else None
        for _ in range(_CALLERS_SEARCHED):
            if (frame := frame and frame.f_back) is None:
                break
            if isinstance(loop := frame.f_locals.get("self"), PregelLoop):
                user = loop.config["configurable"].get(self._user_key or "")
                return None if user is None else str(user)
        return None
