"""A store: the sessions in one database.

Each feature is imported by the first call that needs it, so that a short process starts quickly.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from threadkeep._api.admin import Admin
from threadkeep._api.jobs import Queue
from threadkeep._api.listings import Listings
from threadkeep._api.resources import Resources
from threadkeep._api.session_cache import DEFAULT_BYTES
from threadkeep._api.sessions.info import SessionInfo, describe
from threadkeep._errors import InputError, ThreadkeepError
from threadkeep._log import catalog
from threadkeep._log.catalog import Named, Whose
from threadkeep._log.writer import Log
from threadkeep._namespaces import apps
from threadkeep._plain import require_count
from threadkeep._storage import keys
from threadkeep._storage.database import Database
from threadkeep._storage.sqlite.backend import Durability
from threadkeep._storage.urls import Location, connect
from threadkeep._storage.versions import make_current

if TYPE_CHECKING:
    from threadkeep._api.memory.memory import Memory
    from threadkeep._api.sessions.approvals import Pending
    from threadkeep._api.sessions.session import Session
    from threadkeep._handover.build.tally import Reducer
    from threadkeep._handover.resume.verification import Verification
    from threadkeep._handover.schema.conditions import Checker
    from threadkeep._handover.schema.packet import Packet
    from threadkeep._log.permissions import Permissions
    from threadkeep._memory.extraction.settings import Learning
    from threadkeep._models.model import Model
    from threadkeep._privacy.filter import Filter
    from threadkeep._search.embeddings.embedders import Embed
    from threadkeep._search.query import Reranker


class Store(Listings, Queue, Admin):
    """Get one from `threadkeep.open`. It is safe to share between threads."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._db = resources.db

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()
        self._db.backend.close()

    def session(
        self,
        id: str,
        *,
        user: Named = ...,
        app: Named = ...,
        private: bool | None = None,
        create: bool = True,
    ) -> Session:
        """Open a session, or start it. Raises OwnershipError if it is not `user`'s, in `app`.

        Leave either out to open any existing session; None opens only one that has none. Recall
        and learning stay within an app. A `private` session shares nothing with others, either
        way. With `create=False`, a missing session raises NotFoundError.

        A session keeps the `user`, `app` and `private` that it was started with, and its forks,
        subagents and successors inherit them. Another `private` raises ConflictError.
        """
        log = catalog.open_log(self._db, id, user, app=app, private=private, create=create)
        return self._session(log)

    def apps(self, user: str) -> list[str]:
        """The apps in which a user has had a session or a memory, since any erasure."""
        return apps.of_user(self._db, keys.user(catalog.require_id(user, "user")))

    def pending(self, *, user: Named = ..., app: Named = ...) -> list[Pending]:
        """The calls that wait for a person, oldest first, in the sessions that sessions() lists."""
        from threadkeep._api.sessions.approvals import pending_in_store

        return sorted(pending_in_store(self._db, Whose(user, app)), key=lambda call: call.since)

    def resumable(self, *, user: Named = ..., app: Named = ...) -> list[SessionInfo]:
        """The sessions that wait only for `Agent.resume`, the longest idle first.

        Each has a decision that no run has acted on, or a subagent that can go on, and no worker
        holds its lease. Like pending(), this reads only the sessions with such calls.
        """
        from threadkeep._api.sessions.resumable import resumable_in_store

        found = (describe(*session) for session in resumable_in_store(self._db, Whose(user, app)))
        return sorted(found, key=lambda info: info.updated)

    def memory(
        self, user: str | None = None, *, app: str | None = None, scope: str | None = None
    ) -> Memory:
        """A user's memory within an app, or a named one that several users share.

        Without `app` it is the memory of their sessions that have none. This writes nothing.
        """
        from threadkeep._api.memory.memory import Memory
        from threadkeep._memory.store.repository import Scope

        name = user if scope is None else scope
        if name is None or (user is not None and scope is not None):
            raise InputError(
                "Name one scope: memory('mina') or memory(scope='team'). "
                "To search several, pass scopes=[…] to recall()."
            )
        if scope is not None and app is not None:
            raise InputError("A shared scope belongs to no app. Put the app in the scope's name.")
        return Memory(Scope(self._resources.memory, name, scope is not None, app), self._resources)

    def resume(
        self,
        packet: Packet,
        id: str,
        *,
        user: Named = ...,
        app: Named = ...,
        permissions: Permissions | Mapping[str, Any] | None = None,
        root: str | os.PathLike[str] = ".",
        checkers: Mapping[str, Checker] | None = None,
        force: bool = False,
    ) -> Session:
        """Start session `id` from a packet, atomically. A repeat returns the same session.

        If an artifact under `root` or a condition does not hold, this raises ResumeError and
        creates nothing; with `force` it goes on, and tells the model. `permissions` narrow the
        packet's. `user` and `app` are for a packet that names none.

        `checkers` maps a condition's name to a function of its arguments, which returns True,
        False, or a text that says why not. A condition with no checker fails. Paths may not lead
        out of `root`.
        """
        from threadkeep._api.sessions.handover import resume

        whose = Whose(user, app)
        return self._session(
            resume(self._db, packet, id, whose, permissions, root, checkers, force)
        )

    def verify(
        self,
        packet: Packet,
        *,
        reducers: Mapping[str, Reducer] | None = None,
        readable: Callable[[str], bool] | None = None,
    ) -> Verification:
        """Compare a packet with the sessions that it came from, as far as this store has them.

        `readable` is asked about each session's id, and one that it refuses counts as missing. Give
        it for a packet from a user, whom the answer must tell nothing of others' sessions.
        """
        from threadkeep._api.sessions.handover import verify_packet

        return verify_packet(self._db, packet, reducers, readable)

    def _session(self, log: Log) -> Session:
        from threadkeep._api.sessions.session import Session

        return Session(log, self._resources)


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
    cache_bytes: int = DEFAULT_BYTES,
) -> Store:
    """Open a store: a file's path, ":memory:", "postgresql://…", "dynamodb://…", or a backend.

    A new file or PostgreSQL schema is set up on first use. `durability` applies to a file.
    `model` writes summaries and learns memories; `learning` says how, and False leaves that to
    `Memory.learn`. `embedder`, `reranker` and `filter` shape recall. Jobs run on a thread of this
    process, unless `background` is false; then `drain`, `work` or `threadkeep worker` runs them.
    `cache_bytes` bounds the memory in which recent sessions are kept ready for their next request.
    """
    require_count(cache_bytes, "cache_bytes")
    helper = None
    if model is not None:
        from threadkeep._models.model import to_model

        helper = to_model(model)
    db = Database(connect(url, durability=durability))
    try:
        make_current(db, _migrate)
        resources = Resources(
            db, helper, background, embedder, reranker, filter, learning, cache_bytes
        )
    except ThreadkeepError:
        db.backend.close()
        raise
    resources.jobs_were_queued()  # an earlier process may have left some
    return Store(resources)


def _migrate(db: Database) -> None:
    from threadkeep._admin import upgrade

    upgrade.migrate(db)
