"""A store: the sessions in one database."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Self

from threadkeep._api.approvals import Pending, pending_in_store
from threadkeep._api.memory import Memories
from threadkeep._api.queue import Queue
from threadkeep._api.resources import Resources
from threadkeep._api.resuming import Resuming
from threadkeep._api.session import Session
from threadkeep._api.upkeep import Upkeep
from threadkeep._backends.sqlite import Durability
from threadkeep._backends.urls import Location, connect
from threadkeep._errors import InputError, ThreadkeepError
from threadkeep._log import catalog, clock
from threadkeep._log.database import Database
from threadkeep._log.head import Head
from threadkeep._log.log import Log
from threadkeep._memory.settings import Learning
from threadkeep._models.model import Model, to_model
from threadkeep._plain import require_count
from threadkeep._privacy.filter import Filter
from threadkeep._search.embedders import Embed
from threadkeep._search.query import Reranker
from threadkeep._upkeep.copying import require_complete


@dataclass(frozen=True, slots=True)
class SessionInfo:
    id: str
    user: str | None
    head: int
    created: datetime
    updated: datetime
    parent: str | None
    """The session that it was forked from."""


class Page(list[SessionInfo]):
    """A list of sessions. Pass `cursor` to get the next page; it is None on the last."""

    def __init__(self, sessions: Iterable[SessionInfo], cursor: str | None) -> None:
        super().__init__(sessions)
        self.cursor = cursor


class Store(Queue, Upkeep, Memories, Resuming):
    """Get one from `threadkeep.open`. It is safe to share between threads."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._db = resources.db

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.worker.close()
        self._db.backend.close()

    def session(self, id: str, *, user: str | None = None, create: bool = True) -> Session:
        """Open a session, or start it. Raises OwnershipError if it is not `user`'s.

        Without `user`, any existing session opens. With `create=False`, a missing one raises
        NotFoundError.
        """
        return Session(catalog.open_log(self._db, id, user, create=create), self._resources)

    def sessions(
        self, *, user: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Page:
        """One user's sessions, or everyone's, the last written first."""
        require_count(limit, "limit", least=1)
        before = None if cursor is None else _read_cursor(cursor)
        found = list(islice(catalog.by_recency(self._db, user, before), limit + 1))
        page = found[:limit]
        more = f"{page[-1][1].updated}-{page[-1][0].key.hex()}" if len(found) > limit else None
        return Page((describe(*session) for session in page), more)

    def pending(self, *, user: str | None = None) -> list[Pending]:
        """The tool calls that wait for a person, in every session or in one user's."""
        return list(pending_in_store(self._db, user))


def open(
    url: Location,
    *,
    model: str | Model | None = None,
    embedder: str | Embed | None = None,
    reranker: Reranker | None = None,
    filter: Filter | None = None,
    learning: Learning | bool = True,
    durability: Durability = "full",
    background: bool = True,
) -> Store:
    """Open a store: a file's path, ":memory:", "postgresql://…", "dynamodb://…", or a backend.

    A new file or PostgreSQL schema is set up on first use. `durability` applies to a file.
    `model` writes summaries and learns memories; `learning` says how, and False leaves that to
    `Memory.learn`. `embedder`, `reranker` and `filter` shape recall. Jobs run on a thread of this
    process, unless `background` is false; then `drain`, `work` or `threadkeep worker` runs them.
    """
    helper = None if model is None else to_model(model)
    db = Database(connect(url, durability=durability))
    try:
        require_complete(db)
        resources = Resources(db, helper, background, embedder, reranker, filter, learning)
    except ThreadkeepError:
        db.backend.close()
        raise
    resources.jobs_were_queued()  # an earlier process may have left some
    return Store(resources)


def describe(log: Log, head: Head) -> SessionInfo:
    meta = log.meta
    created, updated = clock.to_datetime(meta.created), clock.to_datetime(head.updated)
    return SessionInfo(meta.id, meta.user, head.seq, created, updated, meta.parent)


def _read_cursor(cursor: str) -> catalog.Position:
    try:
        updated, log = cursor.split("-")
        if len(updated) < 20:
            return int(updated), bytes.fromhex(log)
    except (ValueError, AttributeError):
        pass
    raise InputError(f"{cursor!r:.60} is not a cursor. Pass the `cursor` of the page before.")
