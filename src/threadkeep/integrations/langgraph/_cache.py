"""LangGraph's node cache, over a store."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langgraph.cache.base import BaseCache, FullKey, Namespace

from threadkeep._api.aio import AsyncStore
from threadkeep._api.store import Store
from threadkeep._errors import InputError
from threadkeep._log import clock
from threadkeep._log.spaces import ErasedError, Space
from threadkeep._memory.graph_items import CACHE, Item, Items, all_annexes, item_id, open_annex
from threadkeep._plain import require_text
from threadkeep.integrations.langgraph._internals import calling_config, user_in
from threadkeep.integrations.langgraph._saver import connection
from threadkeep.integrations.langgraph._values import Values

_logger = logging.getLogger("threadkeep.langgraph")
_KEYS_REMEMBERED = 65_536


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
        # A task is stored under the very key object that it was looked up with, which tells its
        # user. The key is held, so that its id is not reused. No space means that several asked.
        self._asked: OrderedDict[int, tuple[str, Space | None]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        """The results that are stored. With a `user_key`, it raises InputError outside a run."""
        return self._get(keys, self._asking_user())

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        """`get`, off the event loop."""
        user = self._asking_user()
        return await self._executor.hop(lambda: self._get(keys, user))

    def set(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        """Store each value, atomically, with its time to live in seconds.

        With a `user_key`, a result is left out unless `get` has shown whose it is.
        """
        for (namespace, key), (value, seconds) in pairs.items():
            ttl = None if seconds is None else clock.read_duration(seconds, "ttl")
            tree, now = self._values.flatten(value, "The node's result"), clock.now()
            if (space := self._home(key)) is None:
                _logger.warning(
                    "A node's result is not cached, since its user is not known. "
                    "This is harmless if one step ran the node twice with the same input."
                )
                continue
            with suppress(ErasedError):  # the user was erased while the node ran
                Items(space, CACHE).put(Item(tuple(namespace), key, tree, now, now, ttl))

    async def aset(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        """`set`, off the event loop."""
        await self._executor.hop(lambda: self.set(pairs))

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """Remove the results in these namespaces, or all, for every user. Safe to repeat."""
        for space in all_annexes(self._store()._db):
            with suppress(ErasedError):
                for namespace in [None] if namespaces is None else map(tuple, namespaces):
                    Items(space, CACHE).clear(namespace)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """`clear`, off the event loop."""
        await self._executor.hop(lambda: self.clear(namespaces))

    def _get(self, wanted: Sequence[FullKey], user: str | None) -> dict[FullKey, Any]:
        space = open_annex(self._store()._db, user)
        stored = Items(space, CACHE).get([item_id(tuple(ns), key) for ns, key in wanted])
        found = {}
        for (namespace, key), item in zip(wanted, stored, strict=True):
            self._note_asking(key, space)
            try:
                if item:
                    found[tuple(namespace), key] = self._values.revive(item.value)
            except InputError as error:
                _logger.warning("A cached result is passed over, and its node runs. %s", error)
        return found

    def _note_asking(self, key: str, space: Space) -> None:
        with self._lock:
            _, earlier = self._asked.get(id(key), (key, space))
            self._asked[id(key)] = key, space if earlier and earlier.owner == space.owner else None
            if len(self._asked) > _KEYS_REMEMBERED:
                self._asked.popitem(last=False)

    def _home(self, key: str) -> Space | None:
        if self._user_key is None:
            return open_annex(self._store()._db, None)
        with self._lock:
            return self._asked.get(id(key), (key, None))[1]

    def _asking_user(self) -> str | None:
        """LangGraph gives a cache no config. Guessing could show one user another's result."""
        if self._user_key is None:
            return None
        if (config := calling_config()) is None:
            raise InputError(
                "ThreadkeepCache cannot tell whose run is asking. Give it to compile(cache=...) "
                "directly, or pass user_key=None if all runs may share results."
            )
        return user_in(config, self._user_key)
