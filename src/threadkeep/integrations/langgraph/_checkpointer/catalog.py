"""A store's threads: finds and starts them, remembers the recent ones, and acts on whole ones."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import TypeVar

from threadkeep._api.internals import log_of
from threadkeep._api.sessions.session import Session
from threadkeep._api.store import Store
from threadkeep._errors import ConflictError, CorruptionError, NotFoundError
from threadkeep._log import catalog, delegations
from threadkeep._log.reader import session_name
from threadkeep._log.writer import Log
from threadkeep._storage import keys
from threadkeep._storage.database import attempts
from threadkeep._storage.port import Put
from threadkeep.integrations._langgraph_rows import checkpoints, pruning
from threadkeep.integrations._langgraph_rows.checkpoints import Saved
from threadkeep.integrations.adapter import Caller, link_subagent
from threadkeep.integrations.langgraph._bounds import ANY, Bounds
from threadkeep.integrations.langgraph._checkpointer.thread import Thread, commit_beside
from threadkeep.integrations.langgraph._values import Values

T = TypeVar("T")

_REMEMBERED = 64


class Threads:
    def __init__(self, store: Callable[[], Store], values: Values, messages_key: str) -> None:
        self.values = values
        self._store = store
        self.messages_key = messages_key
        self._recent: OrderedDict[str, Thread] = OrderedDict()
        self._lock = threading.Lock()

    def allowing(self, kinds: Collection[type]) -> "Threads":
        return Threads(self._store, Values([*self.values.allowed, *kinds]), self.messages_key)

    def use(
        self,
        id: str,
        bounds: Bounds,
        work: Callable[[Thread], T],
        *,
        create: bool = False,
        caller: Caller | None = None,
    ) -> T | None:
        """None if there is no such thread. Raises as `Store.session` does if it is out of bounds.

        A thread that is started under a `caller` is that run's subagent.
        """
        while thread := self._open(id, bounds, create, caller):
            try:
                return work(thread)
            except NotFoundError:
                if not self._is_deleted(thread.log):
                    raise
                self._forget(id)
        return None

    def live_log(self, id: str) -> Log | None:
        """The thread's log, once its head has shown that it is still there."""
        found = self.use(id, ANY, lambda thread: (thread.log, thread.log.head()))
        return found[0] if found else None

    def live_session(self, id: str) -> Session | None:
        log = self.live_log(id)
        return Session(log, self._store()._resources) if log else None

    def ids(self, bounds: Bounds = ANY) -> Iterator[str]:
        listed = list(catalog.by_recency(self._store()._db, bounds.user, app=bounds.app))
        return (log.meta.id for log, _ in listed if bounds.admit(log.meta))

    def delete(self, id: str) -> None:
        self._forget(id)
        with suppress(NotFoundError, CorruptionError):  # damage must not stop a deletion
            log = catalog.open_log(self._store()._db, id, create=False)
            for child in delegations.children(log):
                if delegations.own_child(log, child.key):
                    self.delete(child.meta.id)
        with suppress(NotFoundError):
            self._store().delete(id)

    def keep_latest(self, id: str) -> None:
        choose = pruning.latest_of_each
        self.use(id, ANY, lambda thread: pruning.keep_only(thread.log, choose))

    def delete_runs(self, run_ids: Collection[str]) -> None:
        def is_doomed(saved: Saved) -> bool:
            return str(self.values.revive(saved.metadata.get("run_id"))) in run_ids

        def survivors(history: list[Saved], tip: str | None) -> list[Saved]:
            return [saved for saved in history if not is_doomed(saved) or saved.id == tip]

        def delete(thread: Thread) -> None:
            if doomed := list(filter(is_doomed, thread.rows.history(None))):
                thread.step_back(saved.id for saved in doomed if not saved.namespace)
                pruning.keep_only(thread.log, survivors)

        for id in self.ids():
            self.use(id, ANY, delete)

    def copy(self, source: str, target: str) -> None:
        """The target is a fork, which shares the source's messages and has rows of its own."""
        db = self._store()._db
        log = catalog.open_log(db, source, create=False)
        for _ in attempts(log.name):
            head, rows = log.head(), list(db.scan(log.key, keys.GRAPH))
            if log.head() == head:
                break
        fork = catalog.fork(log, target, head.seq)
        # Values first and the tip last, so that no reader meets half a checkpoint.
        puts = [Put(fork.key, keys.GRAPH + key, value) for key, value in reversed(rows)]
        puts.sort(key=lambda put: put.key == checkpoints.TIP)
        started = fork.head()
        if not (
            commit_beside(fork, started, puts[:-1]) and fork.try_append(started, [], puts[-1:])
        ):
            raise ConflictError(
                f"{session_name(target)} was written to while it was being copied into. "
                "Delete it and copy again."
            )

    def evict(self, owner: bytes) -> None:
        with self._lock:
            for id in [id for id, one in self._recent.items() if one.log.meta.owner == owner]:
                del self._recent[id]

    def _open(self, id: str, bounds: Bounds, create: bool, caller: Caller | None) -> Thread | None:
        with self._lock:
            thread = self._recent.get(id)
            if thread and bounds.admit(thread.log.meta):
                self._recent.move_to_end(id)
                return thread
        store = self._store()
        store._resources.add_cache(self)
        db = store._db
        parent = caller.find_session() if create and caller and not catalog.find(db, id) else None
        if parent and bounds.user in (..., parent.user):
            bounds = bounds.completed_by(log_of(parent).meta)
        user, app, private = bounds
        try:
            log = catalog.open_log(db, id, user, app=app, private=private, create=create)
        except NotFoundError:
            return None
        if parent:
            link_subagent(parent, Session(log, store._resources))
        with self._lock:
            thread = self._recent.get(id)
            if thread is None or thread.log.key != log.key:
                thread = Thread(log, store._resources, self.values, self.messages_key)
                self._recent[id] = thread
            if len(self._recent) > _REMEMBERED:
                self._recent.popitem(last=False)
            return thread

    def _forget(self, id: str) -> None:
        with self._lock:
            self._recent.pop(id, None)

    def _is_deleted(self, log: Log) -> bool:
        return all(head.deleted for _, head in catalog.load(log.db, [log.key]))
