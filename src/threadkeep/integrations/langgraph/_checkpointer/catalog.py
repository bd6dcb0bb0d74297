"""A store's threads: finds and starts them, remembers the recent ones, and acts on whole ones."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

from threadkeep import ConflictError, CorruptionError, NotFoundError, Session, Store
from threadkeep.integrations._langgraph_rows import ADAPTER, checkpoints, pruning
from threadkeep.integrations._langgraph_rows.checkpoints import CheckpointRow
from threadkeep.integrations.adapter import (
    Caller,
    RecentSessions,
    SessionRow,
    SessionRows,
    SessionSnapshot,
    link_subagent,
)
from threadkeep.integrations.langgraph._bounds import ANY, Bounds
from threadkeep.integrations.langgraph._checkpointer.thread import Thread
from threadkeep.integrations.langgraph._values import Values

T = TypeVar("T")


def find_session(store: Store, id: str) -> Session | None:
    with suppress(NotFoundError):
        return store.session(id, create=False)
    return None


class Threads:
    """The threads of one store, as one saver or middleware reads them."""

    def __init__(self, store: Callable[[], Store], values: Values, messages_key: str) -> None:
        self.values = values
        self.messages_key = messages_key
        self._store = store
        self._recent = RecentSessions[Thread](weigh=Thread.weigh)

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
        """Run `work` on the thread, or return None if there is none.

        It raises as `Store.session` does if the thread is out of bounds. One that is started under
        a `caller` is that run's subagent.
        """
        while thread := self._open(id, bounds, create, caller):
            try:
                return work(thread)
            except NotFoundError:
                if not _is_deleted(thread.session):
                    raise
                self._recent.discard(id)
        return None

    def live_session(self, id: str) -> Session | None:
        """The thread's session, once its head has shown that it is still there."""
        found = self.use(id, ANY, lambda thread: (thread.session, thread.session.head))
        return found[0] if found else None

    def ids(self, bounds: Bounds = ANY) -> list[str]:
        everyone = self._store().sessions(
            user=bounds.user, app=bounds.app, subagents=True, limit=2**62
        )
        return [info.id for info in everyone if bounds.admit(info)]

    def delete(self, id: str) -> None:
        """Delete the thread and its own subagents' sessions. Those that a fork inherited stay."""
        self._recent.discard(id)
        store = self._store()
        with suppress(NotFoundError, CorruptionError):  # damage must not stop a deletion
            for name in store.session(id, create=False).subagents():
                if (child := find_session(store, name)) and child.delegated_by() == id:
                    self.delete(name)
        with suppress(NotFoundError):
            store.delete(id)

    def keep_latest(self, id: str) -> None:
        self.use(id, ANY, lambda thread: pruning.keep_only(thread.stored, pruning.latest_of_each))

    def delete_runs(self, run_ids: Collection[str]) -> None:
        def is_doomed(saved: CheckpointRow) -> bool:
            return str(self.values.revive(saved.metadata.get("run_id"))) in run_ids

        def survivors(history: list[CheckpointRow], tip: str | None) -> list[CheckpointRow]:
            return [saved for saved in history if not is_doomed(saved) or saved.id == tip]

        def delete(thread: Thread) -> None:
            if doomed := list(filter(is_doomed, thread.rows.history(None))):
                thread.step_back(saved.id for saved in doomed if not saved.namespace)
                pruning.keep_only(thread.stored, survivors)

        for id in self.ids():
            self.use(id, ANY, delete)

    def copy(self, source: str, target: str) -> None:
        """Make the target a fork, which shares the source's messages and has rows of its own."""
        session = self._store().session(source, create=False)
        stored, rows, head = SessionRows(session, ADAPTER), list[SessionRow](), 0

        def read_whole(before: SessionSnapshot) -> bool:
            nonlocal rows, head
            rows, head = [SessionRow(*row) for row in stored.scan(reverse=True)], before.head
            return stored.read(lambda after: after == before)

        stored.update(read_whole)
        fork = SessionRows(session.fork(target, at=head), ADAPTER)
        # Values first and the tip last, so that no reader meets half a checkpoint.
        rows.sort(key=lambda row: row.key == checkpoints.TIP)
        if not fork.read(lambda new: fork.stage(new, rows[:-1]) and fork.commit(new, rows[-1:])):
            raise ConflictError(
                f"{fork.name} was written to while it was being copied into. "
                "Delete it and copy again."
            )

    def _open(self, id: str, bounds: Bounds, create: bool, caller: Caller | None) -> Thread | None:
        if (thread := self._recent.get(id)) and bounds.admit(thread.session):
            return thread
        store = self._store()
        parent = (
            caller.find_session() if create and caller and not find_session(store, id) else None
        )
        if parent and bounds.user in (..., parent.user):
            bounds = bounds.completed_by(parent)
        user, app, private = bounds
        try:
            session = store.session(id, user=user, app=app, private=private, create=create)
        except NotFoundError:
            return None
        if parent:
            link_subagent(parent, session)
        return self._recent.setdefault(session, Thread(session, self.values, self.messages_key))


def _is_deleted(session: Session) -> bool:
    try:
        _ = session.head
    except NotFoundError:
        return True
    return False
