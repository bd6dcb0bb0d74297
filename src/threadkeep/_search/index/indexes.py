"""A store's indexes in this process, each caught up when it is asked for."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Final

from threadkeep._errors import CorruptionError, StorageError
from threadkeep._namespaces.namespaces import ErasedError, Namespace, find_namespace, open_namespace
from threadkeep._search import setbacks
from threadkeep._search.index.catch_up import BacklogError, CatchUp
from threadkeep._search.index.index import Index, IndexCache, IndexDamagedError, MovedOnError
from threadkeep._search.index.snapshot import Snapshot
from threadkeep._search.index.texts import Texts
from threadkeep._search.index.vectors import Vectors
from threadkeep._search.query import Mask, Query
from threadkeep._storage import keys
from threadkeep._storage.database import Database, attempts
from threadkeep._storage.urgency import optional_writes

_logger = logging.getLogger("threadkeep.search")
_LOCK_SECONDS: Final = 0.25


@dataclass(frozen=True, slots=True)
class View:
    """An owner's index, caught up."""

    owner: bytes
    index: Index
    snapshot: Snapshot
    vectors: Sequence[Vectors | None] = ()
    damaged: Sequence[str] = ()


class Indexes:
    """Finds, loads and updates the index of each owner.

    `index_later` is given each namespace whose backlog a turn has passed over. It answers False if
    no worker is seeing to that, and the turn then indexes a part of it itself.
    """

    def __init__(
        self,
        db: Database,
        mask: Mask,
        fingerprint: Callable[[], str],
        with_vectors: bool,
        cache_bytes: int,
        index_later: Callable[[Namespace], bool],
    ) -> None:
        self._index_later = index_later
        self._db = db
        self._mask = mask
        self._fingerprint = fingerprint
        self._with_vectors = with_vectors
        self.cache = IndexCache(cache_bytes)

    def view(self, owner: bytes, write: bool, query: Query | None = None) -> View:
        """The index with all that its owner has, but for a backlog if the query is a turn's.

        For a query, it is stored only where that is possible at once.
        """
        if query is None or not write:
            return self._view(owner, write, query)
        try:
            with optional_writes():
                return self._view(owner, True, query)
        except CorruptionError:
            raise
        except StorageError as error:
            _logger.info("The search index is brought up to date in memory only. %s", error)
            return self._view(owner, False, query)

    def build(self, namespace: Namespace, *, steps: int | None = None) -> None:
        """Index a backlog, in a copy of the index, so that searches go on meanwhile."""
        mask = self._fingerprint()
        with self._shared(namespace, mask).building:
            copy = self.new(namespace, mask)
            CatchUp(self._db, namespace.owner, copy, self._mask, True, bounded=False).run(
                steps=steps
            )

    def new(self, namespace: Namespace | None, mask: str | None = None) -> Index:
        """An index that nothing has been loaded into, and that no other thread knows."""
        texts = Texts(self._db, namespace.partition if namespace else None, self._mask)
        return Index(namespace, texts, self._fingerprint() if mask is None else mask)

    def _view(self, owner: bytes, write: bool, query: Query | None) -> View:
        for _ in attempts("the search index"):
            with suppress(ErasedError, MovedOnError):
                namespace = find_namespace(self._db, owner)
                if not namespace and write and next(self._db.scan(owner, keys.MEMBER, page=1), 0):
                    namespace = open_namespace(self._db, owner)
                try:
                    return self._caught_up(owner, namespace, write, query, bounded=True)
                except BacklogError:
                    if write and namespace:
                        self.build(namespace)
                    return self._caught_up(owner, namespace, write, query, bounded=False)
        raise AssertionError("attempts() ends by raising")

    def _shared(self, namespace: Namespace, mask: str) -> Index:
        return self.cache.get(namespace, mask, lambda: self.new(namespace, mask))

    @contextmanager
    def _held(self, namespace: Namespace | None, *, for_search: bool) -> Iterator[Index]:
        """The cached index, locked. If its holder is stuck on a write, a search loads its own."""
        mask = self._fingerprint()
        index = self._shared(namespace, mask) if namespace else None
        if index is None or not index.lock.acquire(timeout=_LOCK_SECONDS if for_search else -1):
            yield self.new(namespace, mask)
            return
        try:
            yield index
        finally:
            index.lock.release()

    def _caught_up(
        self,
        owner: bytes,
        namespace: Namespace | None,
        write: bool,
        query: Query | None,
        *,
        bounded: bool,
    ) -> View:
        is_neglected = False
        with self._held(namespace, for_search=query is not None) as index:
            run = CatchUp(self._db, owner, index, self._mask, write, bounded=bounded)
            try:
                snapshot = run.run(query.exclude if query else ())
                index.texts.drop_long()
            except BacklogError:
                if query is None or not query.relevant_only:
                    raise
                snapshot = run.with_newest(query)
                setbacks.note(
                    "Older messages of this user are still being indexed, so recall may have "
                    "missed some. The newest were searched."
                )
                is_neglected = bool(write and namespace and not self._index_later(namespace))
            vectors: Sequence[Vectors | None] = [None] * len(snapshot.parts)
            try:
                if self._with_vectors:
                    vectors = index.vectors_or_outlines(snapshot.parts)
            except IndexDamagedError as error:
                _logger.warning("Vectors are damaged, and will be made again. %s", error)
                if write:
                    index.reset()
                    raise MovedOnError from error
        if is_neglected and namespace and not index.building.locked():
            self.build(namespace, steps=1)
        self.cache.weigh(owner)
        return View(owner, index, snapshot, vectors, tuple(run.damaged.values()))
