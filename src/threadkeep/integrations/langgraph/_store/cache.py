"""LangGraph's node cache, over a store."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from langgraph.cache.base import BaseCache, FullKey
from langgraph.cache.base import Namespace as ItemPath

from threadkeep import AsyncStore, InputError, NotFoundError, Store
from threadkeep.integrations._langgraph_rows import ADAPTER
from threadkeep.integrations._langgraph_rows.borrowed import named
from threadkeep.integrations._langgraph_rows.items import in_app, split_app, tree_of
from threadkeep.integrations.adapter import StoreLink, UserRows
from threadkeep.integrations.langgraph._bounds import ANY, ConfigKeys
from threadkeep.integrations.langgraph._checkpointer.saver import ThreadkeepSaver
from threadkeep.integrations.langgraph._internals import (
    Loop,
    calling_loop,
    checkpointer_of,
    is_of_task,
)
from threadkeep.integrations.langgraph._store.reach import reach_of
from threadkeep.integrations.langgraph._values import Values

_logger = logging.getLogger("threadkeep.langgraph")
_KEYS_REMEMBERED = 65_536


class _Home(NamedTuple):
    """Where a run's results are kept. A private thread's have no rows, and are not kept."""

    rows: UserRows | None
    app: str | None = None


class ThreadkeepCache(BaseCache[Any]):
    """A durable node cache, sync and async at once.

    A run has only the results of its user and its app, and they go with the user's erasure. Both
    are what its config names, or else its thread's. A private thread is not cached. With
    `user_key=None`, an app's users share results, and erasure does not reach them. `allow` lists
    the application's own types that a result may hold.

    Another checkpointer keeps no thread's owner, so under one, a run whose config names no user is
    not cached. Two workers that miss at the same moment both run the node.
    """

    def __init__(
        self,
        store: Store | AsyncStore,
        *,
        allow: Iterable[type] = (),
        user_key: str | None = "user_id",
        app_key: str | None = "app_id",
        private_key: str | None = "private",
    ) -> None:
        super().__init__()
        self._link = StoreLink(store)
        self._values = Values(allow)
        self._keys = ConfigKeys(user_key, app_key, private_key)
        # A task is stored under the very key object that it was looked up with, which tells its
        # user. The key is held, so that its id is not reused. No home means an unknown user.
        self._asked: OrderedDict[int, tuple[str, _Home | None]] = OrderedDict()
        self._lock = threading.Lock()
        self._has_warned = False

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        """The results that are stored. With a `user_key`, it raises InputError outside a run."""
        return self._get(keys, self._asking_run(keys))

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        """`get`, off the event loop."""
        run = self._asking_run(keys)
        return await self._link.offload(lambda: self._get(keys, run))

    def set(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        """Store each value, atomically, with its time to live in seconds.

        With a `user_key`, a result is left out unless `get` has shown whose it is.
        """
        for (namespace, key), (value, seconds) in pairs.items():
            if (home := self._home(namespace, key)) is None:
                self._warn()
            if home is None or home.rows is None:
                continue
            tree = self._values.flatten(value, "The node's result")
            with suppress(NotFoundError):  # the user was erased while the node ran
                home.rows.put(in_app(home.app, namespace), key, tree, ttl=seconds)

    async def aset(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        """`set`, off the event loop."""
        await self._link.offload(lambda: self.set(pairs))

    def clear(self, namespaces: Sequence[ItemPath] | None = None) -> None:
        """Remove every user's and app's results in these namespaces, or all. Safe to repeat."""
        doomed = set(map(tuple, namespaces or ()))
        for rows in UserRows.of_everyone(self._link.store(), ADAPTER, cache=True):
            if namespaces is None:
                rows.clear()
            for namespace, _ in list(rows.namespaces()) if doomed else ():
                if split_app(namespace)[1] in doomed:
                    rows.clear(namespace)

    async def aclear(self, namespaces: Sequence[ItemPath] | None = None) -> None:
        """`clear`, off the event loop."""
        await self._link.offload(lambda: self.clear(namespaces))

    def _get(self, wanted: Sequence[FullKey], run: Loop | None) -> dict[FullKey, Any]:
        home = self._home_of(run)
        for _, key in wanted:
            self._note_asking(key, home)
        if home is None or home.rows is None:
            return {}
        stored = home.rows.get(*((in_app(home.app, namespace), key) for namespace, key in wanted))
        found = {}
        for (namespace, key), item in zip(wanted, stored, strict=True):
            try:
                if item:
                    found[tuple(namespace), key] = self._values.revive(tree_of(item))
            except InputError as error:
                _logger.warning("A cached result is passed over, and its node runs. %s", error)
        return found

    def _note_asking(self, key: str, home: _Home | None) -> None:
        with self._lock:
            _, earlier = self._asked.get(id(key), (key, home))
            self._asked[id(key)] = key, home if earlier == home else None
            if len(self._asked) > _KEYS_REMEMBERED:
                self._asked.popitem(last=False)

    def _home(self, namespace: ItemPath, key: str) -> _Home | None:
        with self._lock:
            if asked := self._asked.get(id(key)):
                return asked[1]
        return None if self._needs_run([(namespace, key)]) else self._home_of(None)

    def _needs_run(self, keys: Sequence[FullKey]) -> bool:
        """Whether these keys' results depend on the user, the app or the privacy of a run."""
        is_bounded = self._keys.app or self._keys.private
        return bool(self._keys.user or (is_bounded and any(is_of_task(ns) for ns, _ in keys)))

    def _asking_run(self, keys: Sequence[FullKey]) -> Loop | None:
        """LangGraph gives a cache no config. Guessing could show one user another's result."""
        if (run := calling_loop()) is None and self._needs_run(keys):
            raise InputError(
                "ThreadkeepCache cannot tell whose run is asking. Give it to compile(cache=...) "
                "directly. A wrapper that changes threads must keep context variables, as "
                "asyncio.to_thread does. Or pass user_key=None, app_key=None and private_key=None "
                "if all runs may share results."
            )
        return run

    def _home_of(self, run: Loop | None) -> _Home | None:
        """Where the run's results are kept, or None if its user is unknown or gone."""
        store, saver = self._link.store(), run and (run.checkpointer or checkpointer_of(run.config))
        if (reach := reach_of(store, self._keys, run.config, saver) if run else ANY) is None:
            return None
        if reach.private:
            return _Home(None)
        user = named(reach.user, "user") if self._keys.user else None
        if self._keys.user and user is None and saver and not isinstance(saver, ThreadkeepSaver):
            return None  # another saver keeps no owner
        return _Home(UserRows.open(store, ADAPTER, user, cache=True), named(reach.app, "app"))

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            _logger.warning(
                "A node's result is not cached, since its user is not known. Give %s in the "
                "config, or pass user_key=None if all runs may share results.",
                self._keys.user,
            )
