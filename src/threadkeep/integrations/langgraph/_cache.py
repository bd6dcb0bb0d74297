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
from threadkeep._errors import InputError, NotFoundError
from threadkeep._log import catalog, clock
from threadkeep._log.spaces import ErasedError, Space
from threadkeep._memory.graph_items import CACHE, Item, Items, all_annexes, item_id, open_annex
from threadkeep._plain import require_text
from threadkeep.integrations.langgraph._internals import (
    Loop,
    calling_loop,
    checkpointer_of,
    configurable,
    user_in,
)
from threadkeep.integrations.langgraph._saver import ThreadkeepSaver, connection
from threadkeep.integrations.langgraph._values import Values

_logger = logging.getLogger("threadkeep.langgraph")
_KEYS_REMEMBERED = 65_536


class ThreadkeepCache(BaseCache[Any]):
    """A durable node cache, sync and async at once.

    A run has only the results of its user, and they go with the user's erasure. That is the user
    whom its config names under `user_key`, or else its thread's owner. With `user_key=None`, all
    runs share all results. `allow` lists the application's own types that a result may hold.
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
        # user. The key is held, so that its id is not reused. No space means an unknown user.
        self._asked: OrderedDict[int, tuple[str, Space | None]] = OrderedDict()
        self._lock = threading.Lock()
        self._has_warned = False

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        """The results that are stored. With a `user_key`, it raises InputError outside a run."""
        return self._get(keys, self._asking_run())

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        """`get`, off the event loop."""
        run = self._asking_run()
        return await self._executor.hop(lambda: self._get(keys, run))

    def set(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        """Store each value, atomically, with its time to live in seconds.

        With a `user_key`, a result is left out unless `get` has shown whose it is.
        """
        for (namespace, key), (value, seconds) in pairs.items():
            ttl = None if seconds is None else clock.read_duration(seconds, "ttl")
            if (space := self._home(key)) is None:
                self._warn()
                continue
            tree, now = self._values.flatten(value, "The node's result"), clock.now()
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

    def _get(self, wanted: Sequence[FullKey], run: Loop | None) -> dict[FullKey, Any]:
        space = self._space_of(run) if run else open_annex(self._store()._db, None)
        for _, key in wanted:
            self._note_asking(key, space)
        if space is None:
            return {}
        stored = Items(space, CACHE).get([item_id(tuple(ns), key) for ns, key in wanted])
        found = {}
        for (namespace, key), item in zip(wanted, stored, strict=True):
            try:
                if item:
                    found[tuple(namespace), key] = self._values.revive(item.value)
            except InputError as error:
                _logger.warning("A cached result is passed over, and its node runs. %s", error)
        return found

    def _note_asking(self, key: str, space: Space | None) -> None:
        with self._lock:
            _, earlier = self._asked.get(id(key), (key, space))
            is_same = earlier and space and earlier.owner == space.owner
            self._asked[id(key)] = key, space if is_same else None
            if len(self._asked) > _KEYS_REMEMBERED:
                self._asked.popitem(last=False)

    def _home(self, key: str) -> Space | None:
        if self._user_key is None:
            return open_annex(self._store()._db, None)
        with self._lock:
            return self._asked.get(id(key), (key, None))[1]

    def _asking_run(self) -> Loop | None:
        """LangGraph gives a cache no config. Guessing could show one user another's result."""
        if self._user_key is None:
            return None
        if (run := calling_loop()) is None:
            raise InputError(
                "ThreadkeepCache cannot tell whose run is asking. Give it to compile(cache=...) "
                "directly, or pass user_key=None if all runs may share results."
            )
        return run

    def _space_of(self, run: Loop) -> Space | None:
        """None if the user is unknown or gone. A snapshot's config names only the thread."""
        assert self._user_key
        db, user = self._store()._db, user_in(run.config, self._user_key)
        id = configurable(run.config).get("thread_id")
        saver = run.checkpointer or checkpointer_of(run.config)
        if isinstance(saver, ThreadkeepSaver):
            found = saver._threads.use(str(id), None, lambda t: (t.log.meta.user, t.log.head()))
            if found is None:
                return None
            user = found[0] if user is None else user
        elif user is None and saver:
            return None  # another saver keeps no owner
        elif user is None and id is not None:
            with suppress(NotFoundError, InputError):  # the middleware may have started a session
                user = catalog.open_log(db, str(id), None, create=False).meta.user
        return open_annex(db, user)

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            _logger.warning(
                "A node's result is not cached, since its user is not known. Give %s in the "
                "config, or pass user_key=None if all runs may share results.",
                self._user_key,
            )
